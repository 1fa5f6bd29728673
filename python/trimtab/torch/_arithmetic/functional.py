"""The binary operators as functions."""

from typing import Literal

from torch import Tensor

from trimtab import _native
from trimtab.torch._arithmetic.operands import Operand, prepare
from trimtab.torch._arithmetic.passes import Binary
from trimtab.torch._arithmetic.plain import plain_binary
from trimtab.torch._modes import is_traced

RoundingMode = Literal["trunc", "floor"] | None

_DIVISIONS: dict[RoundingMode, int] = {
    None: _native.DIV,
    "trunc": _native.DIV_TRUNCATE,
    "floor": _native.DIV_FLOOR,
}


def add(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x + y`, with PyTorch's type promotion. Either may be a Python number.

    Args:
        axis: None broadcasts by NumPy's rule. Otherwise y loses its trailing axes of size 1, and
            the rest line up with those of x from `axis` on; -1 stands for `x.dim() - y.dim()`.
    """
    return _operate(_native.ADD, x, y, axis)


def sub(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x - y`, with the arguments of `add`."""
    return _operate(_native.SUB, x, y, axis)


def mul(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x * y`, with the arguments of `add`."""
    return _operate(_native.MUL, x, y, axis)


def div(
    x: Operand, y: Operand, *, axis: int | None = None, rounding_mode: RoundingMode = None
) -> Tensor:
    """`torch.div`, with the arguments of `add`. A rounded quotient of integers by 0 is 0."""
    try:
        kind = _DIVISIONS[rounding_mode]
    except (KeyError, TypeError):
        raise RuntimeError(
            f"rounding_mode: {rounding_mode!r} is not one of {(*_DIVISIONS,)}"
        ) from None
    return _operate(kind, x, y, axis)


def maximum(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`torch.maximum`, with the arguments of `add`. On a tie each gets half of the gradient."""
    return _operate(_native.MAXIMUM, x, y, axis)


def minimum(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`torch.minimum`, with the arguments of `add`. On a tie each gets half of the gradient."""
    return _operate(_native.MINIMUM, x, y, axis)


def less(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x < y`, with the arguments of `add`."""
    return _operate(_native.LESS, x, y, axis)


def equal(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x == y` for each element, as `torch.eq` and not `torch.equal`. See `add` for `axis`."""
    return _operate(_native.EQUAL, x, y, axis)


def _operate(kind: int, x: Operand, y: Operand, axis: int | None) -> Tensor:
    if axis is None and not is_traced() and (plain := plain_binary(kind, x, y)) is not None:
        return plain
    z: Tensor = Binary.call(*prepare(kind, x, y, axis), kind)[0]
    return z
