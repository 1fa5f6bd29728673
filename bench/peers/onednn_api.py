"""Calls oneDNN's C API on PyTorch's tensors.

It asks for libgomp, and gets the copy that PyTorch has loaded. So the two share their threads.
"""

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache

import torch
from torch import Tensor

from bench.build import ONEDNN_LIBRARIES

# From dnnl_common_types.h and dnnl_types.h.
CPU_ENGINE, IN_ORDER = 1, 1
DATA_TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3}
Dimensions = c_int64 * 12


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Primitive:
    """An operation bound to its operands, which map each DNNL_ARG_ role to a tensor.

    `description` is what dnnl_`kind`_primitive_desc_create takes between the engine and the
    attributes. A tensor in it stands for its layout.
    """

    def __init__(
        self,
        kind: str,
        description: tuple[object, ...],
        operands: Mapping[int, Tensor],
        attributes: c_void_p | None = None,
    ) -> None:
        described = (_describe(each) if isinstance(each, Tensor) else each for each in description)
        self.descriptor = _create(
            f"{kind}_primitive_desc_create", _engine(), *described, attributes
        )
        self._primitive = _create("primitive_create", self.descriptor)
        self._operands = operands  # oneDNN knows them only by address
        arguments = [_Argument(role, _wrap(tensor)) for role, tensor in operands.items()]
        self._arguments = (_Argument * len(arguments))(*arguments)

    def run(self) -> None:
        """On the CPU it has finished when it returns."""
        _call("primitive_execute", self._primitive, _stream(), len(self._operands), self._arguments)


def followed_by(algorithm: int, alpha: c_float, beta: c_float) -> c_void_p:
    """The attributes that fuse an elementwise function into a primitive."""
    post_ops, attributes = _create("post_ops_create"), _create("primitive_attr_create")
    _call("post_ops_append_eltwise", post_ops, algorithm, alpha, beta)
    _call("primitive_attr_set_post_ops", attributes, post_ops)
    return attributes


def _describe(tensor: Tensor) -> c_void_p:
    shape, strides = Dimensions(*tensor.shape), Dimensions(*tensor.stride())
    data_type = DATA_TYPES[tensor.dtype]
    return _create("memory_desc_create_with_strides", tensor.ndim, shape, data_type, strides)


def _wrap(tensor: Tensor) -> c_void_p:
    return _create("memory_create", _describe(tensor), _engine(), c_void_p(tensor.data_ptr()))


@cache
def _engine() -> c_void_p:
    return _create("engine_create", CPU_ENGINE, c_size_t(0))


@cache
def _stream() -> c_void_p:
    return _create("stream_create", _engine(), IN_ORDER)


@cache
def _library() -> ctypes.CDLL:
    if not ONEDNN_LIBRARIES.exists():
        raise FileNotFoundError(
            f"there is no {ONEDNN_LIBRARIES}, which `make bench` fetches with micromamba"
        )
    library = ctypes.CDLL(str(ONEDNN_LIBRARIES / "libdnnl.so.3"))
    library.dnnl_status2str.restype = ctypes.c_char_p
    return library


def _create(name: str, *arguments: object) -> c_void_p:
    created = c_void_p()
    _call(name, byref(created), *arguments)
    return created


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"dnnl_{name}: {_library().dnnl_status2str(status).decode()}")
