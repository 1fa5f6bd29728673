"""Lends PyTorch's tensors, threads, allocator and products to the extension, when imported."""

import ctypes
import os
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch import _private
from trimtab.torch._modes import is_unwatched

_DEVICE_TYPES = {"cpu": _native.CPU, "cuda": _native.CUDA}
FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
FLOATS_AND_INTEGERS = (*FLOATS, torch.int64, torch.int32)
_PLAIN = (Tensor, torch.nn.Parameter)
_ALL_DTYPES = (*FLOATS_AND_INTEGERS, torch.int8, torch.bool)


class OpaqueTensorError(NotImplementedError):
    """A meta, fake, batched or wrapper tensor. Only PyTorch's dispatcher knows what it holds."""


def code_path(device: torch.device | str | int) -> str:
    """Names the kernels that run on `device`, such as "avx2" or "hopper", or raises why none do."""
    device = torch.device(device)
    _check_device(device, "device")
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    index = current if device.index is None else device.index
    return _native.code_path(_DEVICE_TYPES[device.type], index)


def not_a_tensor(name: str, argument: object) -> TypeError:
    return TypeError(f"{name}: expected a Tensor, got {type(argument).__name__}")


def check_strided(name: str, argument: object) -> None:
    """Whatever passes has a shape and strides, from which outputs can be allocated."""
    if not isinstance(argument, Tensor):
        raise not_a_tensor(name, argument)
    if argument.layout is not torch.strided or argument.is_nested:
        raise NotImplementedError(f"{name}: sparse and nested tensors are not supported")


def check_dtype(name: str, dtype: torch.dtype, known: tuple[torch.dtype, ...]) -> None:
    if dtype not in known:
        error = NotImplementedError if isinstance(dtype, torch.dtype) else TypeError
        raise error(f"{name}: is {dtype!r}, and must be one of {known}")


def check_rank(name: str, rank: int) -> None:
    if rank > _native.MAX_RANK:
        raise NotImplementedError(f"{name}: has rank {rank}, above {_native.MAX_RANK}")


def result_type(x: Tensor | float, y: Tensor | float) -> torch.dtype:
    if not torch.compiler.is_dynamo_compiling():
        return torch.result_type(x, y)
    # Dynamo cannot trace that function, but knows the dtype of a product that nothing uses.
    x, y = (
        torch.empty((1,) * min(each.dim(), 1), dtype=each.dtype)
        if isinstance(each, Tensor)
        else each
        for each in (x, y)
    )
    return torch.mul(x, y).dtype


def _check_device(device: torch.device, name: str) -> None:
    if device.type not in _DEVICE_TYPES:
        raise NotImplementedError(f"{name}: trimtab runs on cpu and cuda, not on {device.type}")


def _resolve(argument: Tensor, name: str, is_written: bool, takes_any_dtype: bool) -> Tensor:
    """Gives a copy that the library can read in place of `argument`, or raises why it cannot."""
    check_strided(name, argument)
    if not argument.is_meta:
        _check_device(argument.device, name)
    check_dtype(name, argument.dtype, _ALL_DTYPES if takes_any_dtype else FLOATS)
    check_rank(name, argument.dim())
    # Autograd itself makes both of these lazy kinds, as gradients.
    if not is_written and argument._is_zerotensor():
        return argument.new_zeros(()).expand(argument.shape)
    if not is_written and argument.is_neg():
        return argument.resolve_neg()
    if type(argument) in _PLAIN and _is_unaligned(argument):
        if is_written:
            raise NotImplementedError(f"{name}: is written, and is not aligned to its dtype")
        return argument.detach().clone()
    raise OpaqueTensorError(
        f"{name}: this {type(argument).__name__} does not keep its values in memory of its own"
    )


def _is_unaligned(tensor: Tensor) -> bool:
    return _private.has_storage(tensor) and tensor.data_ptr() % tensor.element_size() != 0


def _empty(shape: Any, strides: Any, dtype: torch.dtype, gpu: int) -> Tensor:
    device = torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _open_range(name: str) -> Any:
    profiled = _private.ProfiledRange(name)
    profiled.__enter__()
    return profiled.__exit__


def address_of(function: str) -> int:
    """A look-up in PyTorch's extension also searches the libraries that it links to."""
    found = getattr(ctypes.CDLL(_private.EXTENSION_FILE), function)
    return ctypes.cast(found, ctypes.c_void_p).value or 0


class Lent:
    """What the stable host calls."""

    tensor, parameter = _PLAIN
    dtypes = tuple(getattr(torch, name) for name in _native.DTYPES)
    is_neg, storage_offset, requires_grad = Tensor.is_neg, Tensor.storage_offset, "requires_grad"
    resolve, empty, open_range = _resolve, _empty, _open_range
    empty_on_cpu, empty_on_gpu = _private.empty_on_cpu, _private.empty_on_gpu  # or None
    current_gpu, is_profiling = _private.current_gpu, _private.is_profiling
    is_grad_enabled, is_unwatched = torch.is_grad_enabled, is_unwatched


def _load_node() -> Any:
    """The fast host, if the build compiled one for this very PyTorch."""
    name = f"{torch.__version__}-{torch.version.git_version[:12]}"
    path = Path(_native.__file__).parent / "nodes" / (name + sysconfig.get_config_var("EXT_SUFFIX"))
    if os.environ.get("TRIMTAB_HOST") == "stable" or not path.exists():
        return None
    spec: Any = spec_from_file_location("trimtab._node", path)
    try:
        return module_from_spec(spec)
    except ImportError:
        return None


def attach() -> None:
    _native.attach(Lent, Tensor.__dlpack_c_exchange_api__, address_of("torch_parallel_for"))
    _native.attach_cpu_blas(address_of)
    with suppress(AttributeError):  # it was built without CUDA
        _native.attach_cublas(address_of)


def attach_node(backward_in_python: Callable[..., Any]) -> None:
    if node is not None:
        _native.attach_host(node.attach(_native.CALL_PATH, backward_in_python))


attach()
node = _load_node()
