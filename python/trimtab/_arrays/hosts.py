"""The array library that lends a call its memory and its stream: NumPy, CuPy or PyTorch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from numbers import Real
from typing import Any, ClassVar, TypeAlias

from trimtab import _native
from trimtab._checks import dtype_name

Array: TypeAlias = Any
Device: TypeAlias = tuple[int, int]

_CPU: Device = _native.CPU, 0
# DLPack's device types. Pinned memory is the CPU's, and managed memory a GPU's.
_ON_CPU, _ON_GPU = (1, 3), (2, 13)


def device_of(name: str, array: Array) -> Device:
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"{name}: expected a DLPack array, got {type(array).__name__}")
    try:
        kind, index = array.__dlpack_device__()
    except ValueError as error:  # a device that DLPack has no number for
        raise NotImplementedError(f"{name}: {error}") from error
    if kind in _ON_CPU:
        return _CPU
    if kind in _ON_GPU:
        return _native.CUDA, index
    raise NotImplementedError(f"{name}: is on DLPack device type {int(kind)}, not cpu or cuda")


def device_name(device: Device) -> str:
    return "cpu" if device == _CPU else f"cuda:{device[1]}"


def libraries_of(array: object) -> frozenset[str]:
    """The packages that define the array's type and its bases."""
    kind: type = type(array)
    return _packages_of(kind)


@cache
def _packages_of(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


class Host:
    """NumPy. The other two override what they spell differently."""

    library: ClassVar[str] = "numpy"

    def __init__(self, device: Device) -> None:
        self.device = device
        self.is_gpu = device != _CPU
        self.module: Any = import_module(self.library)

    def owns(self, array: Array) -> bool:
        return self.library in libraries_of(array)

    def adopt(self, array: Array) -> Array:
        return array if self.owns(array) else self.module.from_dlpack(array)

    def promote(self, x: Array | float, y: Array | float) -> str:
        """The dtype of `x + y`, by the library's own rule."""
        operands = (v if isinstance(v, Real) else self.adopt(v) for v in (x, y))
        return dtype_name(self.module.result_type(*operands))

    def empty(self, shape: Sequence[int], dtype: str, order: Sequence[int]) -> Array:
        """`order` lists the axes from the slowest in memory to the fastest."""
        stored = self.module.empty([shape[axis] for axis in order], dtype)
        places = sorted(range(len(order)), key=order.__getitem__)
        return stored if places == sorted(places) else stored.transpose(places)

    def on_device(self) -> AbstractContextManager[object]:
        """Makes the device current, which `empty`, `stream` and an export require."""
        return nullcontext()

    def stream(self) -> int:
        """The current cudaStream_t."""
        return 0

    def wait(self) -> None:
        """Returns when the current stream is idle."""


class CuPy(Host):
    library = "cupy"

    def on_device(self) -> AbstractContextManager[object]:
        guard: AbstractContextManager[object] = self.module.cuda.Device(self.device[1])
        return guard

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def wait(self) -> None:
        self.module.cuda.get_current_stream().synchronize()


class PyTorch(Host):
    library = "torch"

    def empty(self, shape: Sequence[int], dtype: str, order: Sequence[int]) -> Array:
        return self.module.empty_permuted(
            shape, order, dtype=getattr(self.module, dtype), device=device_name(self.device)
        )

    def on_device(self) -> AbstractContextManager[object]:
        return self.module.cuda.device(self.device[1]) if self.is_gpu else nullcontext()

    def stream(self) -> int:
        return self.module.cuda.current_stream().cuda_stream if self.is_gpu else 0

    def wait(self) -> None:
        if self.is_gpu:
            self.module.cuda.current_stream().synchronize()


def host_of(name: str, array: Array) -> Host:
    """The array's own library, or for any other NumPy on the CPU and CuPy on a GPU."""
    device = device_of(name, array)
    if PyTorch.library in libraries_of(array):
        return PyTorch(device)
    return Host(device) if device == _CPU else CuPy(device)
