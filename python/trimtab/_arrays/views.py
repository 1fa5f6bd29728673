"""Borrows an array's memory through DLPack."""

import sys
from functools import lru_cache
from typing import NamedTuple

from trimtab import _native
from trimtab._arrays.hosts import Array, Host, device_name, device_of, libraries_of

NO_SYNCHRONISATION, _DEFAULT_STREAM = -1, 1  # as `__dlpack__` numbers them
# A capsule from before DLPack 1 cannot say that it is read-only. These export none that is.
_ALWAYS_WRITABLE = frozenset({"numpy", "cupy"})


class Form(NamedTuple):
    """What an array looks like. A new one takes only the order of its axes from the strides."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = ()  # row-major by default

    @property
    def is_row_major(self) -> bool:
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and stride != step:
                return False
            step *= size
        return True


@lru_cache(4096)
def order_of(form: Form) -> tuple[int, ...]:
    """The axes from the slowest in memory to the fastest. Those with no extent stay put."""
    order = list(range(len(form.shape)))
    spread = [axis for axis, stride in enumerate(form.strides) if stride and form.shape[axis] > 1]
    by_stride = sorted(spread, key=lambda axis: -abs(form.strides[axis]))
    for place, axis in zip(spread, by_stride, strict=True):
        order[place] = axis
    return tuple(order)


class View(NamedTuple):
    array: Array
    capsule: object  # keeps the memory
    form: Form
    address: int


def as_array(value: Array) -> Array:
    """Arithmetic on a NumPy array of rank 0 gives a scalar, which has no `__dlpack__`."""
    is_scalar = "numpy" in libraries_of(value) and isinstance(value, sys.modules["numpy"].generic)
    return value.__array__() if is_scalar else value


def view(host: Host, name: str, array: Array, *, is_written: bool = False) -> View:
    """The host's stream then waits for whatever the array's library has queued."""
    array = array if is_written else as_array(array)
    device = device_of(name, array)
    if device != host.device:
        raise ValueError(
            f"{name}: is on {device_name(device)}, and the call on {device_name(host.device)}"
        )
    libraries = libraries_of(array)
    if _means_more_than_its_memory(array, libraries):
        raise TypeError(f"{name}: is a {type(array).__name__}, whose own rules would be ignored")
    if "torch" in libraries:
        array = _with_values_in_memory(name, array, is_written)
    capsule = _export(host, name, array)
    described, address, is_writable = _native.describe(capsule, name)
    form = Form(*described)
    if "torch" in libraries and all(form.shape):
        _check_has_memory(name, array, address)
    if is_written and not (libraries & _ALWAYS_WRITABLE if is_writable is None else is_writable):
        raise ValueError(f"{name}: is read-only, and the call writes it")
    return View(array, capsule, form, address)


def note_written(written: View) -> None:
    """Autograd tells by a tensor's version whether what it saved has changed since."""
    if "torch" in libraries_of(written.array):
        sys.modules["torch"].autograd.graph.increment_version(written.array)


def _means_more_than_its_memory(array: Array, libraries: frozenset[str]) -> bool:
    """A masked array, or a subclass that takes over its library's arithmetic, as units do."""
    kind = type(array)
    if "torch" in libraries and hasattr(kind, "__torch_dispatch__"):
        return kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__
    if "numpy" not in libraries:
        return False
    plain = sys.modules["numpy"].ndarray
    is_masked = any(base.__name__ == "MaskedArray" for base in kind.__mro__)
    return is_masked or getattr(kind, "__array_ufunc__", None) is not plain.__array_ufunc__


def _with_values_in_memory(name: str, tensor: Array, is_written: bool) -> Array:
    """PyTorch exports its lazy tensors as they lie: without their sign, or without any memory."""
    if tensor.is_neg() or tensor._is_zerotensor():
        if is_written:
            raise ValueError(f"{name}: is a lazy tensor, and the call writes it")
        return tensor.clone()
    return tensor


def _check_has_memory(name: str, tensor: Array, address: int) -> None:
    """PyTorch exports a fake tensor, or one whose storage was freed, at NULL plus its offset."""
    if address == tensor.storage_offset() * tensor.element_size():
        raise ValueError(f"{name}: the tensor has no memory of its own")


def _export(host: Host, name: str, array: Array) -> object:
    stream = None
    with host.on_device():
        if host.is_gpu:
            stream = NO_SYNCHRONISATION if host.owns(array) else host.stream() or _DEFAULT_STREAM
        try:
            try:
                return array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
            except TypeError:  # how a producer says that it is from before DLPack 1
                return array.__dlpack__(stream=stream)
        except BufferError as error:
            raise BufferError(f"{name}: {error}") from error
