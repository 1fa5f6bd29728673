"""The description of an operation that all its passes share: its kind, shapes and layouts."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, cast

import torch

from trimtab import _native
from trimtab.torch._modes import is_traced

Sizes = tuple[int, ...]
Layout = tuple[Sizes, Sizes]  # a shape and its strides


class Options(NamedTuple):
    """The layouts are dense: those to allocate."""

    kind: int
    x: Layout
    y: Layout
    z: Layout
    passes_on: tuple[bool, bool]  # whether dx, and whether dy, is dz itself


def describe(kind: int, x: Layout, y: Layout) -> Options:
    if not torch.compiler.is_dynamo_compiling():
        with suppress(TypeError):  # a symbolic size has no hash
            return _describe_concrete(kind, x, y)
    return _describe(kind, x, y, tuple(torch.broadcast_shapes(x[0], y[0])))


@lru_cache(4096)
def _describe_concrete(kind: int, x: Layout, y: Layout) -> Options:
    return _describe(kind, x, y, _native.binary_shape(x[0], y[0], None))


def _describe(kind: int, x: Layout, y: Layout, shape: Sizes) -> Options:
    dx_is_dz = kind in (_native.ADD, _native.SUB) and _same(x[0], shape)
    dy_is_dz = kind == _native.ADD and _same(y[0], shape)
    return Options(kind, dense(x[0], x), dense(y[0], y), dense(shape, x, y), (dx_is_dz, dy_is_dz))


def _same(first: Sizes, second: Sizes) -> bool:
    """Tuples compare their items first, which would tie unrelated symbolic sizes together."""
    return len(first) == len(second) and all(map(operator.eq, first, second))


def lined_up_shapes(x: Sizes, y: Sizes, axis: int) -> tuple[Sizes, Sizes]:
    """The shapes that broadcast by NumPy's rule as these do from `axis` by Paddle's."""
    if not is_traced():  # under a tracer, later steps find any other fault
        _native.binary_shape(x, y, axis)
    if (inner := _inside(y, len(x), axis)) is not None:
        return x, inner
    if len(x) < len(y) and (inner := _inside(x, len(y), axis)) is not None:
        return inner, y
    raise RuntimeError(f"axis: {axis} is out of range for x of rank {len(x)} and y of {len(y)}")


def _inside(shape: Sizes, outer_rank: int, axis: int) -> Sizes | None:
    rank = len(shape) if axis == -1 else outer_rank - int(axis)
    if not 0 <= rank <= outer_rank or any(size != 1 for size in shape[rank:]):
        return None
    return (*shape, *[1] * rank)[:rank] if shape else ()


def dense(shape: Sizes, *operands: Layout) -> Layout:
    """Orders the axes as PyTorch's TensorIterator does. No plain sort would: 0 has no rank."""
    guides = [_broadcast_strides(operand, shape) for operand in operands]
    fastest_first = list(reversed(range(len(shape))))
    for start in range(1, len(shape)):
        at = start
        for before in reversed(range(start)):
            order = _compare(fastest_first[before], fastest_first[at], shape, guides)
            if order < 0:
                break
            if order > 0:
                fastest_first[before], fastest_first[at] = fastest_first[at], fastest_first[before]
                at = before
    strides, step = [0] * len(shape), 1
    for axis in fastest_first:
        strides[axis] = step
        step *= cast(int, torch.sym_max(shape[axis], 1))
    return tuple(shape), tuple(strides)


def _broadcast_strides(operand: Layout, shape: Sizes) -> Sizes:
    missing = len(shape) - len(operand[0])
    axes = zip(*operand, shape[missing:], strict=True)
    return (*[0] * missing, *(stride if size == full else 0 for size, stride, full in axes))


def _compare(first: int, second: int, shape: Sizes, guides: Sequence[Sizes]) -> int:
    """Positive if `first` is the slower axis, by the first operand that tells them apart."""
    for strides in guides:
        if strides[first] and strides[second]:
            if strides[first] != strides[second]:
                return strides[first] - strides[second]
            if shape[first] > shape[second]:
                return 1
    return 0
