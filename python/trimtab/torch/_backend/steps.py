"""The operators that a fused call stands for: the layout that they give, and how to run them.

A kernel's result has the layout of x. Stock's may follow another operand, so a call works that out
once for each set of strides, and runs stock's operators if somebody could tell the two apart.
"""

import operator
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from torch import Tensor

from trimtab.torch._backend.leeway import LayoutLeeway
from trimtab.torch._layouts import compiled_strides, suggests_last

Sizes = Sequence[int]
Operands = Mapping[str, Any]

MOST_PLANS = 256  # that a call remembers, since dynamic shapes have no end


class Way(Enum):
    FOLLOWS = "value + operand"
    LEADS = "operand + value"
    INTO_VALUE = "value += operand"
    INTO_OPERAND = "operand += value"


class Step(NamedTuple):
    role: str  # the name of its operand, or "activation"
    way: Way = Way.FOLLOWS


def run_step(step: Step, value: Tensor, operand: Tensor) -> Tensor:
    """Changes neither of them."""
    operand = 1 + operand if step.role == "scale" else operand
    is_product = step.role in ("gate", "scale")
    if step.way in (Way.LEADS, Way.INTO_OPERAND):
        value, operand = operand, value
    if step.way in (Way.FOLLOWS, Way.LEADS):
        result: Tensor = (operator.mul if is_product else operator.add)(value, operand)
        return result
    return value.clone().mul_(operand) if is_product else value.clone().add_(operand)


def run_steps(steps: Sequence[Step], value: Tensor, operands: Operands) -> Tensor:
    for step in steps:
        value = run_step(step, value, operands[step.role])
    return value


def keeps_layout(
    steps: Sequence[Step],
    x: Tensor,
    operands: Operands,
    leeway: LayoutLeeway,
    strides: Sizes | None = None,
) -> bool:
    """Whether the layout of x will do for the result. `strides` stand in for its own."""
    if not steps:
        return True
    if not has_known_sizes(x, *(operands.get(step.role) for step in steps)):
        return strides is None and _keeps_symbolic_layout(steps, x, operands)
    shape, stocks = x.shape, strides or x.stride()
    if any(size == 0 or (size > 1 and not step) for size, step in zip(shape, stocks, strict=True)):
        return False
    ours = dense_strides(shape, stocks)
    for role, way in steps:
        pair = [(shape, stocks)]
        if role != "activation":
            pair.insert(way in (Way.FOLLOWS, Way.INTO_VALUE), _form(operands[role]))
        stocks = result_strides(shape, pair) if way in (Way.FOLLOWS, Way.LEADS) else pair[0][1]
    return will_do(shape, ours, stocks, leeway)


def _form(x: Tensor) -> tuple[Any, Sizes]:
    return x.shape, x.stride()


def has_known_sizes(*tensors: Tensor | None) -> bool:
    return all(type(n) is int for x in tensors if x is not None for n in (*x.shape, *x.stride()))


def _keeps_symbolic_layout(steps: Sequence[Step], x: Tensor, operands: Operands) -> bool:
    strides = compiled_strides(x)
    for role, way in steps:
        operand = operands.get(role)
        if operand is None or way in (Way.FOLLOWS, Way.INTO_VALUE):
            continue
        if not (strides.is_contiguous and operand.is_contiguous()) and _form(operand) != _form(x):
            return False
    return strides.is_fresh_first or strides.is_fresh_last


def will_do(shape: Sizes, ours: Sizes, stocks: Sizes, leeway: LayoutLeeway) -> bool:
    is_last, is_stocks_last = suggests_last(shape, ours), suggests_last(shape, stocks)
    if leeway:
        return leeway is LayoutLeeway.ANY or is_last or not is_stocks_last
    is_same = all(a == b for size, a, b in zip(shape, ours, stocks, strict=True) if size > 1)
    return is_same and is_last == is_stocks_last


def strides_in_order(shape: Sizes, slowest_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(slowest_first):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def channels_last_order(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def _is_in_order(shape: Sizes, strides: Sizes, slowest_first: Sequence[int]) -> bool:
    dense = strides_in_order(shape, slowest_first)
    return all(a == b for size, a, b in zip(shape, strides, dense, strict=True) if size > 1)


def _is_dense(shape: Sizes, strides: Sizes) -> bool:
    return _is_in_order(shape, strides, sorted(range(len(shape)), key=lambda a: -strides[a]))


def dense_strides(shape: Sizes, strides: Sizes) -> Sizes:
    """Those of `empty_like`."""
    return strides if _is_dense(shape, strides) else _sorted_strides(shape, [strides])


def result_strides(shape: Sizes, operands: Sequence[tuple[Sizes, Sizes]]) -> Sizes:
    """Those that PyTorch's TensorIterator gives a result, from its operands' shapes and strides."""
    rank, first = len(shape), operands[0][1]
    if all(own == shape for own, _ in operands):
        for order in (range(rank), *([channels_last_order(4)] if rank == 4 else [])):
            if all(_is_in_order(shape, strides, order) for _, strides in operands):
                return strides_in_order(shape, order)
        if _is_dense(shape, first) and all(strides == first for _, strides in operands):
            return first
    broadcast = []
    for own, strides in operands:
        absent = rank - len(own)
        sizes = zip(own, shape[absent:], strides, strict=True)
        broadcast.append([0] * absent + [step if a == b else 0 for a, b, step in sizes])
    return _sorted_strides(shape, broadcast)


def _sorted_strides(shape: Sizes, operands: Sequence[Sizes]) -> Sizes:
    """The comparison is no order, so this must be the very sort that PyTorch uses."""

    def compare(a: int, b: int) -> int:
        for strides in operands:
            if strides[a] and strides[b] and strides[a] != strides[b]:
                return strides[a] - strides[b]
            if strides[a] and strides[b] and shape[a] > shape[b]:
                return 1
        return 0

    axes = list(reversed(range(len(shape))))
    for at in range(1, len(axes)):
        moving = at
        for other in reversed(range(at)):
            if (comparison := compare(axes[other], axes[moving])) < 0:
                break
            if comparison > 0:
                axes[other], axes[moving], moving = axes[moving], axes[other], other
    return strides_in_order(shape, axes[::-1])


def remember(plans: dict[Any, Any], key: Any, plan: Any) -> None:
    if len(plans) >= MOST_PLANS:
        plans.clear()
    plans[key] = plan
