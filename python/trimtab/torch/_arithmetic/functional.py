"""The binary operators as functions."""

from typing import Literal

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab import _native
from trimtab.torch._arithmetic.composed import operate_as_stock
from trimtab.torch._arithmetic.operands import Operand, lined_up, prepare
from trimtab.torch._arithmetic.passes import Binary
from trimtab.torch._kernel import bind
from trimtab.torch._stock import kernels_take

RoundingMode = Literal["trunc", "floor"] | None

_DIVISIONS: dict[RoundingMode, int] = {
    None: _native.DIV,
    "trunc": _native.DIV_TRUNCATE,
    "floor": _native.DIV_FLOOR,
}
_offer = bind("binary_forward", "binary.kind operand:x operand:y", "z").offer


def add(x: Operand, y: Operand, *, alpha: float = 1, axis: int | None = None) -> Tensor:
    """`x + alpha * y`, with PyTorch's type promotion. Either may be a Python number.

    Args:
        alpha: Any but 1 runs `torch.add`.
        axis: None broadcasts by NumPy's rule. Otherwise y loses its trailing axes of size 1, and
            the rest line up with those of x from `axis` on; -1 stands for `x.dim() - y.dim()`.
            If y does not fit and x has the lower rank, the two change roles.
    """
    return _operate(_native.ADD, x, y, axis, alpha)


def sub(x: Operand, y: Operand, *, alpha: float = 1, axis: int | None = None) -> Tensor:
    """`x - alpha * y`, with the arguments of `add`."""
    return _operate(_native.SUB, x, y, axis, alpha)


def mul(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x * y`, with the `axis` of `add`."""
    return _operate(_native.MUL, x, y, axis)


def div(
    x: Operand, y: Operand, *, axis: int | None = None, rounding_mode: RoundingMode = None
) -> Tensor:
    """`torch.div`, with the `axis` of `add`. A rounded quotient of integers by 0 is 0."""
    try:
        kind = _DIVISIONS[rounding_mode]
    except (KeyError, TypeError):
        raise RuntimeError(
            f"rounding_mode: {rounding_mode!r} is not one of {(*_DIVISIONS,)}"
        ) from None
    return _operate(kind, x, y, axis)


def maximum(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`torch.maximum`, with the `axis` of `add`. On a tie each gets half of the gradient."""
    return _operate(_native.MAXIMUM, x, y, axis)


def minimum(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`torch.minimum`, with the `axis` of `add`. On a tie each gets half of the gradient."""
    return _operate(_native.MINIMUM, x, y, axis)


def less(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x < y`, with the `axis` of `add`."""
    return _operate(_native.LESS, x, y, axis)


def equal(x: Operand, y: Operand, *, axis: int | None = None) -> Tensor:
    """`x == y` for each element, as `torch.eq` and not `torch.equal`. See `add` for `axis`."""
    return _operate(_native.EQUAL, x, y, axis)


def _operate(kind: int, x: Operand, y: Operand, axis: int | None, alpha: float = 1) -> Tensor:
    is_unscaled = type(alpha) is int and alpha == 1
    if is_unscaled and axis is None and not is_dynamo_compiling():
        z: Tensor | None = _offer(kind, x, y)
        if z is not None:
            return z
    if not (is_unscaled and kernels_take(x, y)):
        return operate_as_stock(kind, *lined_up(x, y, axis), alpha)
    outputs: tuple[Tensor] = Binary.call(*prepare(kind, x, y, axis), kind)
    return outputs[0]
