"""PyTorch's type promotion, and the form in which the library takes each operand."""

import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_exporting

from trimtab import _native
from trimtab.torch._arithmetic.options import Layout, lined_up_shapes
from trimtab.torch._host import FLOATS_AND_INTEGERS, check_strided, result_type
from trimtab.torch._modes import is_transformed

Operand = Tensor | float

COMPARISONS = (_native.LESS, _native.EQUAL)


def prepare(kind: int, x: Operand, y: Operand, axis: int | None) -> tuple[Operand, Operand]:
    """Gives operands that broadcast by NumPy's rule: of one dtype, unless one is a number."""
    x, y = _checked("x", x), _checked("y", y)
    dtype = _common_dtype(kind, x, y)
    x, y = lined_up(x, y, axis)
    # Of two scalars on the CPU, the library learns which is the number from the result's dtype.
    if not isinstance(x, Tensor) and (
        not isinstance(y, Tensor) or (kind in COMPARISONS and is_host_scalar(y))
    ):
        wide = torch.float64 if dtype.is_floating_point else torch.int64
        x = torch.tensor(x, dtype=wide, device="cpu")
    return _converted(x, y, dtype), _converted(y, x, dtype)


def lined_up(x: Any, y: Any, axis: int | None) -> tuple[Any, Any]:
    """Gives operands that broadcast by NumPy's rule as these do from `axis`."""
    if axis is None:
        return x, y
    own = layout_of(x)[0], layout_of(y)[0]
    x, y = (
        each.reshape(shape) if isinstance(each, Tensor) and len(shape) != len(before) else each
        for each, before, shape in zip((x, y), own, lined_up_shapes(*own, axis), strict=True)
    )
    return x, y


def layout_of(operand: Operand) -> Layout:
    return (operand.shape, operand.stride()) if isinstance(operand, Tensor) else ((), ())


def is_host_scalar(operand: Operand) -> bool:
    return not isinstance(operand, Tensor) or (operand.dim() == 0 and operand.is_cpu)


def _checked(name: str, operand: object) -> Operand:
    if isinstance(operand, Tensor):
        check_strided(name, operand)
        return operand
    if isinstance(operand, torch.SymInt | torch.SymFloat):
        return cast(float, operand)
    if type(operand) not in (int, float) and getattr(operand, "shape", None) == ():
        operand = cast(Any, operand).item()  # NumPy's scalars
    if isinstance(operand, float):
        return float(operand)
    if isinstance(operand, int):
        if not -(2**63) <= operand < 2**63:
            raise OverflowError(f"{name}: {operand} does not fit in int64")
        return operand
    raise TypeError(f"{name}: expected a Tensor or a real number, got {type(operand).__name__}")


def _common_dtype(kind: int, x: Operand, y: Operand) -> torch.dtype:
    # The usual cases need no call to PyTorch's dispatcher.
    if isinstance(x, Tensor) and (
        x.dtype is y.dtype if isinstance(y, Tensor) else x.dtype.is_floating_point
    ):
        dtype = x.dtype
    else:
        dtype = result_type(x, y)
    if kind == _native.DIV and not (dtype.is_floating_point or dtype.is_complex):
        return torch.get_default_dtype()
    if dtype not in FLOATS_AND_INTEGERS:
        x_type, y_type = (getattr(each, "dtype", type(each).__name__) for each in (x, y))
        raise NotImplementedError(
            f"x and y: {x_type} and {y_type} promote to {dtype}, which is not one of "
            f"{FLOATS_AND_INTEGERS}"
        )
    return dtype


def _converted(operand: Operand, other: Operand, dtype: torch.dtype) -> Operand:
    """A number keeps its own type, except beside int32, to which PyTorch wraps it."""
    if not isinstance(operand, Tensor):
        if is_exporting() and _is_not_finite(operand) and not is_host_scalar(other):
            return torch.tensor(operand, dtype=torch.float64, device="cpu")  # for AOTInductor
        return (operand + 2**31) % 2**32 - 2**31 if dtype is torch.int32 else operand
    if is_host_scalar(operand) and isinstance(other, Tensor) and not is_host_scalar(other):
        if operand.requires_grad or is_transformed():  # a number has no gradient, and no batch
            return operand.to(other.device, dtype)
        if operand.dtype in FLOATS_AND_INTEGERS and dtype is not torch.int32:
            return operand
    return operand if operand.dtype is dtype else operand.to(dtype)


def _is_not_finite(number: float) -> bool:
    return isinstance(number, float) and not math.isfinite(number)
