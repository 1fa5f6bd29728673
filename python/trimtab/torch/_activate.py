"""The activations in PyTorch's operators, for third derivatives and the stock route."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from trimtab import _native

STRAIGHT = (_native.IDENTITY, _native.RELU, _native.LEAKY_RELU, _native.RELU6)

_FUNCTIONS: dict[int, Callable[[Tensor], Tensor]] = {
    _native.IDENTITY: lambda t: t,
    _native.RELU: F.relu,
    _native.RELU6: F.relu6,
    _native.SILU: F.silu,
    _native.GELU: F.gelu,
    _native.GELU_TANH: partial(F.gelu, approximate="tanh"),
    _native.HARDSWISH: F.hardswish,
    _native.SIGMOID: torch.sigmoid,
    _native.TANH: torch.tanh,
}


def activate(
    activation: int, negative_slope: float, t: Tensor, slope: Tensor | None = None
) -> Tensor:
    """`slope` is PReLU's, and broadcasts against t."""
    check_slope(activation, slope)
    if slope is not None:
        return torch.where(t > 0, t, t * slope.to(t.dtype))
    if activation == _native.LEAKY_RELU:
        return F.leaky_relu(t, negative_slope)
    return _FUNCTIONS[activation](t)


def check_slope(activation: int, slope: Tensor | None) -> None:
    if (slope is None) == (activation == _native.PRELU):
        reason = "is required for PReLU" if slope is None else "only PReLU has one"
        raise RuntimeError(f"slope: {reason}")


def is_told_by_output(activation: int, negative_slope: float) -> bool:
    """Whether its output tells its derivative. Whatever reads that saves it anyway."""
    return activation in STRAIGHT[1:] and (activation != _native.LEAKY_RELU or negative_slope >= 0)


def activate_as_told(activation: int, negative_slope: float, t: Tensor, y: Tensor) -> Tensor:
    """Has the derivatives of the activation that gave y, whatever was added to t before it."""
    passes = (y > 0) & (y < 6) if activation == _native.RELU6 else y > 0
    return t.where(passes, negative_slope * t if activation == _native.LEAKY_RELU else 0)
