"""What torch.nn.functional refuses, with its types of error. The C library checks the rest."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._activate import check_slope
from trimtab.torch._forms import DTYPES, NO_DTYPE, check_operand, has_shape
from trimtab.torch._host import not_a_tensor
from trimtab.torch._norm.options import Block, Options

# What a call raises, before it has written anything, if it does not take its arguments.
REFUSALS = (NotImplementedError, RuntimeError, TypeError, ValueError)


def row_shape(normalized_shape: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(normalized_shape)
    except TypeError:
        raise TypeError(f"normalized_shape: expected a sequence, got {normalized_shape}") from None


def first_axis(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None
) -> int:
    """Checks the shapes of a layer or RMS norm, and says where its rows begin."""
    if not isinstance(input, Tensor):
        raise not_a_tensor("input", input)
    trailing = row_shape(normalized_shape)
    axis = -len(trailing)
    if axis == 0 or input.shape[axis:] != trailing:
        raise RuntimeError(
            f"normalized_shape: {list(trailing)} must be one or more of the last sizes of input, "
            f"{list(input.shape)}"
        )
    check_parameters(trailing, weight, bias)
    return axis


def check_one_axis(
    size: int, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None
) -> None:
    if row_shape(normalized_shape) != (size,):
        raise RuntimeError(
            f"normalized_shape: {list(normalized_shape)} must be the size of dim, [{size}]"
        )
    check_parameters((size,), weight, bias)


def check_block(options: Options, x: Tensor, block: Block) -> None:
    """What the C library checks, for the calls that do not reach it."""
    for name, each in zip(Block._fields, block[:5], strict=False):
        check_operand(name, each, x, is_full=name == "skip")
    slope: Any = block.slope
    check_operand("slope", slope, None)
    check_slope(options.activation, slope)
    if has_shape(slope) and has_shape(x) and slope.numel() != 1:
        row = x.shape[1:2] if options.kind > _native.RMS_NORM else x.shape[options.axis :]
        row = row[:1] if block.only_axis else row
        if slope.numel() != math.prod(row):
            _refuse_shape("slope", slope, row)


def check_out_dtype(x: Tensor, block: Block) -> None:
    dtype = x.dtype if block.y_dtype == NO_DTYPE else DTYPES[block.y_dtype]
    if dtype is not x.dtype and dtype.itemsize + x.dtype.itemsize != 6:
        raise RuntimeError(
            f"out_dtype: {dtype} must be input's {x.dtype}, unless one is float32 and the other "
            "has 16 bits"
        )


def shape_with_channels(input: Tensor) -> torch.Size:
    if not isinstance(input, Tensor):
        raise not_a_tensor("input", input)
    shape = input.shape
    if len(shape) < 2:
        raise RuntimeError(f"input: expected at least 2 dimensions, got size {list(shape)}")
    return shape


def check_parameters(shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None) -> None:
    """The C library would also take them flat, or with further axes of size 1."""
    if getattr(weight, "shape", shape) != shape:
        _refuse_shape("weight", weight, shape)
    if getattr(bias, "shape", shape) != shape:
        _refuse_shape("bias", bias, shape)


def _refuse_shape(name: str, parameter: object, shape: tuple[int, ...]) -> NoReturn:
    if not isinstance(parameter, Tensor):
        raise not_a_tensor(name, parameter)
    raise RuntimeError(f"{name}: has shape {list(parameter.shape)}, and must have {list(shape)}")


def check_groups(num_groups: int, channels: int) -> None:
    try:
        divides = num_groups > 0 and channels % num_groups == 0
    except TypeError:
        raise TypeError(f"num_groups: expected an integer, got {num_groups!r}") from None
    if not divides:
        raise RuntimeError(f"num_groups: {num_groups} does not divide {channels} channels")


def check_batch_eps(eps: float, training: bool) -> None:
    try:
        is_too_small = eps <= 0 if training else eps < 0
    except TypeError:
        raise TypeError(f"eps: expected a number, got {eps!r}") from None
    if is_too_small:
        raise ValueError(f"eps: must be {'positive' if training else 'at least 0'}, got {eps}")


def one_value_error(what: str, shape: torch.Size) -> ValueError:
    return ValueError(f"Expected more than 1 {what} when training, got input size {shape}")


def check_running(mean: Tensor | None, var: Tensor | None, is_required: bool) -> None:
    if mean is None or var is None:
        if is_required:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        if mean is not var:
            raise ValueError("running_mean and running_var must both be None, or neither")
    elif torch.is_grad_enabled() and (_requires_grad(mean) or _requires_grad(var)):
        raise RuntimeError(
            "running_mean and running_var have no gradient, and must not require one"
        )


def _requires_grad(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.requires_grad
