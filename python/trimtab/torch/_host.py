"""Lends PyTorch's tensors, threads and allocator to the extension, when imported."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from trimtab import _native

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
    return torch._C._has_storage(tensor) and tensor.data_ptr() % tensor.element_size() != 0


def _allocate(beside: Tensor, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=beside.device)


def address_of(function: str) -> int:
    """A look-up in torch._C also searches the libraries that it links to."""
    found = getattr(ctypes.CDLL(torch._C.__file__), function)
    return ctypes.cast(found, ctypes.c_void_p).value or 0


_native.attach(Tensor, address_of("torch_parallel_for"), _resolve, _allocate)
_native.attach_profiler(
    torch.autograd.profiler, "_is_profiler_enabled", torch._C._profiler._RecordFunctionFast
)

# The allocators that Inductor's code calls. The second uses the current GPU.
_guards: Any = torch._C._dynamo.guards
_native.attach_plain(
    _PLAIN,
    (*FLOATS, torch.bool),
    _guards._empty_strided_cpu,
    _guards._empty_strided_cuda,
    getattr(torch._C, "_cuda_getDevice", None),  # a CPU build has none
)
_native.attach_autograd(torch.is_grad_enabled, torch._C._any_requires_grad)
