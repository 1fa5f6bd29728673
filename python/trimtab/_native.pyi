"""The C library. include/trimtab.h has each call's contract; None is an absent tensor."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

from torch import Tensor

VERSION: Final[str]
MAX_RANK: Final[int]
CPU: Final[int]
CUDA: Final[int]

DTYPES: Final[tuple[str, ...]]
CALL_PATH: Final[object]  # for the node

def attach(lent: type, exchange_api: object, parallel_for: int, /) -> None:
    """Lends PyTorch to the stable host. The last is the address of torch_parallel_for."""

def attach_host(capsule: object, /) -> None:
    """Makes the node's host that of eager calls."""

def bind(
    name: str, label: str | None, parameters: tuple[Any, ...], outputs: tuple[str, ...], /
) -> Any:
    """See trimtab.torch._kernel."""

def attach_function(kernel: object, apply: Callable[..., object], /) -> str:
    """The stable host records a forward pass with `apply`. Gives its family's name."""

def save(ctx: object, /, *arguments: object) -> Any:
    """That function's forward method, which sets `ctx.tape`."""

def backward(
    tape: bytes, wanted: Sequence[bool], saved: Sequence[object], gradients: Sequence[object], /
) -> tuple[Tensor | None, ...] | None:
    """Its backward method, or None if that is for Python to run."""

def recall(tape: bytes, /) -> tuple[str, tuple[Any, ...], tuple[Any, ...], tuple[Any, Any]]:
    """Gives the family's name, its options, each input's shape and dtype, and its first two inputs.

    An input is None, or its shape and strides, and then its value if it is a number that is needed.
    """

def attach_cpu_blas(address_of: Callable[[str], int], /) -> None:
    """Finds PyTorch's functions for a product on the CPU."""

def attach_cublas(address_of: Callable[[str], int], /) -> None:
    """Finds cuBLAS's functions, and PyTorch's for its handle."""

def cublas_product(a: Tensor, b: Tensor, out: Tensor, allow_tf32: bool, /) -> None:
    """`out = a @ b`, for dense matrices of one dtype that are not empty."""

def code_path(device_type: int, index: int, /) -> str: ...

LAYER_NORM: Final[int]
RMS_NORM: Final[int]
GROUP_NORM: Final[int]
INSTANCE_NORM: Final[int]
BATCH_NORM: Final[int]
IDENTITY: Final[int]
RELU: Final[int]
LEAKY_RELU: Final[int]
SILU: Final[int]
GELU_TANH: Final[int]
GELU: Final[int]
RELU6: Final[int]
HARDSWISH: Final[int]
PRELU: Final[int]
FORWARD: Final[int]
BACKWARD: Final[int]
DOUBLE_BACKWARD: Final[int]

def norm_sums_width(activation: int, which: int, /) -> int: ...

ADD: Final[int]
SUB: Final[int]
MUL: Final[int]
DIV: Final[int]
MAXIMUM: Final[int]
MINIMUM: Final[int]
DIV_TRUNCATE: Final[int]
DIV_FLOOR: Final[int]
LESS: Final[int]
EQUAL: Final[int]

def binary_shape(
    x: tuple[int, ...], y: tuple[int, ...], axis: int | None, /
) -> tuple[int, ...]: ...

SUM: Final[int]
MEAN: Final[int]
MIN: Final[int]
MAX: Final[int]
L1: Final[int]
L2: Final[int]
MOMENTS: Final[int]
MIN_ABS: Final[int]
MAX_ABS: Final[int]

SIGMOID: Final[int]
TANH: Final[int]

# The array API. A capsule is what `__dlpack__` returns, and is left unconsumed.

GRU_CELL: Final[int]
LSTM_CELL: Final[int]
RNN_CELL: Final[int]

RNN_PYTORCH: Final[int]
RNN_ONNX: Final[int]
RNN_KERAS: Final[int]
RNN_PADDLE: Final[int]

_Form: TypeAlias = tuple[tuple[int, ...], str, tuple[int, ...]]  # a shape, a dtype and strides

def describe(capsule: object, name: str, /) -> tuple[_Form, int, bool | None]:
    """Also gives the address, and whether it is writable: None before DLPack 1."""

def operands(name: str, /) -> dict[str, bool]:
    """The rows of a pass's table, and whether each is required."""

def outline(
    name: str, options: dict[str, object], tensors: dict[str, object], output: str, /
) -> _Form:
    """An output of the call that `run` would make. It needs all the required inputs."""

def run(
    name: str,
    options: dict[str, object],
    tensors: dict[str, object],
    device: tuple[int, int],
    stream: int,
    threads: int,
    allocate: Callable[[int], object],
    /,
) -> None:
    """Calls trimtab_`name`, without the GIL.

    Options and tensors have their names in C, and a tensor is a capsule or a number.
    `allocate(size)` gives the workspace, as a capsule.
    """
