"""The C library. include/trimtab.h has each call's contract; None is an absent tensor."""

from collections.abc import Callable, Sequence
from typing import Any, Final

from torch import Tensor

VERSION: Final[str]
MAX_RANK: Final[int]
CPU: Final[int]
CUDA: Final[int]

def attach(
    tensor_type: type[Tensor],
    parallel_for: int,
    resolve: Callable[[Tensor, str, bool, bool], Tensor],
    allocate: Callable[[Tensor, int], Tensor],
    /,
) -> None:
    """Lends PyTorch to all later calls.

    `parallel_for` is the address of torch_parallel_for. `allocate(beside, size)` gives the
    workspace. `resolve(argument, name, is_written, takes_any_dtype)` gets each argument that cannot
    be used as it is.
    """

def attach_profiler(profiler: object, flag: str, range_type: Callable[[str], object], /) -> None:
    """While `profiler` has that attribute set, each pass runs inside `range_type(name)`."""

def attach_cublas(get_math_mode: int, set_math_mode: int, gemm_ex: int, /) -> None:
    """Takes the addresses of cuBLAS's functions."""

def cublas_product(options: tuple[int, bool, bool], a: Tensor, b: Tensor, out: Tensor, /) -> None:
    """`out = a @ b`, for dense matrices of one dtype that are not empty.

    The options are a cuBLAS handle, whether to allow TF32, and whether to add to `out`.
    """

def code_path(device_type: int, index: int, /) -> str: ...

# Norms. `statistics` stacks the mean and rstd along a first axis of 2.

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
FORWARD: Final[int]
BACKWARD: Final[int]
DOUBLE_BACKWARD: Final[int]

def norm_sums_width(options: tuple[object, ...], which: int, /) -> int: ...
def norm_forward(
    options: tuple[object, ...],
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    y: Tensor | None,
    sum: Tensor | None,
    statistics: Tensor | None,
    local_sums: Tensor | None = None,
    global_sums: Tensor | None = None,
    /,
) -> None: ...
def norm_backward(
    options: tuple[object, ...],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    statistics: Tensor,
    dy: Tensor,
    dsum: Tensor | None,
    dx: Tensor | None,
    dweight: Tensor | None,
    dbias: Tensor | None,
    dresidual: Tensor | None,
    local_sums: Tensor | None = None,
    global_sums: Tensor | None = None,
    /,
) -> None: ...
def norm_double_backward(
    options: tuple[object, ...],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    statistics: Tensor,
    dy: Tensor,
    ddx: Tensor | None,
    ddweight: Tensor | None,
    ddbias: Tensor | None,
    dx: Tensor | None,
    dweight: Tensor | None,
    dbias: Tensor | None,
    ddy: Tensor | None,
    local_sums: Tensor | None = None,
    global_sums: Tensor | None = None,
    /,
) -> None: ...

# The short route for plain tensors, which plain_tensor.h defines. A call that it cannot serve, or
# whose shapes are wrong, gives None and has done nothing.

def attach_plain(
    classes: tuple[type, type],
    dtypes: tuple[object, ...],
    empty_on_cpu: Callable[..., Tensor],
    empty_on_gpu: Callable[..., Tensor],
    current_gpu: Callable[[], int] | None,
    /,
) -> None:
    """`dtypes` are float64, float32, float16, bfloat16 and bool. `empty(shape, strides, dtype)`."""

def attach_autograd(
    is_grad_enabled: Callable[[], bool], any_requires_grad: Callable[..., bool], /
) -> None: ...
def attach_plain_norm(record: Callable[..., Tensor], /) -> None:
    """`record` applies the autograd function whose forward is `plain_norm_save`."""

def plain_norm(
    options: tuple[object, ...],
    row: Sequence[int],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    /,
) -> Tensor | None:
    """Gives y. In a layer or RMS norm, the normalized_shape `row` stands in for the axis."""

def plain_norm_save(*arguments: object) -> Tensor:
    """Sets `ctx.options`, and saves x, weight, bias and the statistics."""

def plain_norm_backward(
    options: tuple[object, ...], wanted: tuple[bool, ...], /, *saved_and_dy: Tensor | None
) -> tuple[Tensor | None, ...] | None:
    """Gives dx, dweight, dbias and None. The rank of the statistics stands in for the axis."""

def attach_plain_binary(
    describe: Callable[..., tuple[object, ...]], record: Callable[..., Tensor], /
) -> None:
    """`describe(kind, x_layout, y_layout)` gives the options.

    `record(x, y, (z, options, tensors, numbers))` applies an autograd function. The last two are
    pairs, which between them hold the operands to save.
    """

def plain_binary(kind: int, x: Tensor | float, y: Tensor | float, /) -> Tensor | None: ...
def plain_binary_backward(
    options: tuple[object, ...],
    wanted: tuple[bool, bool],
    x: Tensor | float | None,
    y: Tensor | float | None,
    dz: Tensor,
    /,
) -> tuple[Tensor | None, ...] | None:
    """Gives dx, dy and None."""

def attach_plain_reduction(
    plan: Callable[..., tuple[object, ...]], record: Callable[..., object], /
) -> None:
    """`plan(kind, shape, dim, keepdim, correction, dtype)` gives the options and y's shape.

    `record(x, (outputs, options))` applies an autograd function.
    """

def plain_reduction(
    kind: int, x: Tensor, dim: object, keepdim: bool, correction: float, /
) -> Tensor | Any | None:
    """Gives y, or for moments y and the variance."""

def plain_reduction_backward(
    options: tuple[object, ...], x: Tensor, dy: Tensor | None, dvariance: Tensor | None, /
) -> tuple[Tensor, None] | None:
    """Gives dx and None."""

# int8. The options of the two conversions are (scale,).

def quantize(options: tuple[float], x: Tensor, q: Tensor, /) -> None: ...
def dequantize(options: tuple[float], q: Tensor, x: Tensor, /) -> None: ...
def int8_norm_forward(
    options: tuple[int, int, float, float, int, float, float],
    q: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    y: Tensor,
    /,
) -> None:
    """Options: num_groups, activation, negative_slope, eps, channels, and the two scales."""

# Broadcast arithmetic. The first option is the kind. An int or a float is the library's number.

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
def binary_forward(
    options: tuple[object, ...], x: Tensor | float, y: Tensor | float, z: Tensor, /
) -> None: ...
def binary_backward(
    options: tuple[object, ...],
    x: Tensor | float | None,
    y: Tensor | float | None,
    dz: Tensor,
    dx: Tensor | None,
    dy: Tensor | None,
    /,
) -> None: ...
def binary_double_backward(
    options: tuple[object, ...],
    x: Tensor | float | None,
    y: Tensor | float | None,
    dz: Tensor,
    ddx: Tensor | None,
    ddy: Tensor | None,
    dx: Tensor | None,
    dy: Tensor | None,
    ddz: Tensor | None,
    /,
) -> None: ...

# Reductions. The options start with the kind, a tuple of axes and the correction.

SUM: Final[int]
MEAN: Final[int]
MIN: Final[int]
MAX: Final[int]
L1: Final[int]
L2: Final[int]
MOMENTS: Final[int]
MIN_ABS: Final[int]
MAX_ABS: Final[int]

def reduction_forward(
    options: tuple[object, ...], x: Tensor, y: Tensor, variance: Tensor | None, /
) -> None: ...
def reduction_backward(
    options: tuple[object, ...],
    x: Tensor,
    dy: Tensor | None,
    dvariance: Tensor | None,
    dx: Tensor,
    /,
) -> None: ...
def reduction_double_backward(
    options: tuple[object, ...],
    x: Tensor,
    dy: Tensor | None,
    dvariance: Tensor | None,
    ddx: Tensor,
    dx: Tensor | None,
    ddy: Tensor | None,
    ddvariance: Tensor | None,
    /,
) -> None: ...

# The GRU's scan, in one direction: x is the projected input. The last option is `reverse`.

SIGMOID: Final[int]
TANH: Final[int]

def gru_forward(options: tuple[float, ...], x: Tensor, /, *tensors: Tensor | None) -> None:
    """Tensors: h0, the weights, the sequences; then the outputs y, h_final and gates.

    The weights are weight_ih, weight_hh, bias_ih and bias_hh. Without weight_ih, x is projected
    already. The sequences are lengths, offsets and resets.
    """

def gru_backward(options: tuple[float, ...], y: Tensor, /, *tensors: Tensor | None) -> None:
    """Tensors: h0, the weights, the sequences, gates, dy, dh_final, x; then dx, dh0, dweights."""

def gru_double_backward(options: tuple[float, ...], y: Tensor, /, *tensors: Tensor | None) -> None:
    """Tensors: those of `gru_backward`, with ddx, ddh0 and ddweights in place of its outputs.

    Then the outputs: dx, dh0, dweights, ddy and ddh_final.
    """

# The array API. A capsule is what `__dlpack__` returns, and is left unconsumed.

GRU_PYTORCH: Final[int]
GRU_ONNX: Final[int]
GRU_KERAS: Final[int]
GRU_PADDLE: Final[int]

def describe(
    capsule: object, name: str, /
) -> tuple[tuple[int, ...], str, tuple[int, ...], int, bool | None]:
    """The shape, dtype, strides and address, and whether it is writable: None before DLPack 1."""

def run(
    name: str,
    options: tuple[tuple[str, object], ...],
    tensors: dict[str, object],
    device: tuple[int, int],
    stream: int,
    threads: int,
    allocate: Callable[[int], object],
    /,
) -> None:
    """Calls trimtab_`name`, without the GIL.

    An option is like ("norm.epsilon", 1e-5). A tensor is a capsule or a number, under its name in
    C. `allocate(size)` gives the workspace, as a capsule.
    """
