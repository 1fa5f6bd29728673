"""The description of a reduction that all its passes share, and the checks of its axes."""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from trimtab.torch._host import check_rank

Dim = int | Sequence[int] | None
Sizes = tuple[int, ...]


SCHEMA = "int kind, int[] axes, float correction, SymInt[] shape, ScalarType dtype"


class Options(NamedTuple):
    """The extension reads the first three fields by position."""

    kind: int
    axes: Sizes
    correction: float
    shape: Sizes  # of the result
    dtype: torch.dtype  # of the result


def as_tuple(dim: Any) -> Sizes:
    """No axes stand for all of them, as in PyTorch."""
    if type(dim) is int:
        return (dim,)
    if dim is None:
        return ()
    if type(dim) is tuple and {*map(type, dim)} <= {int}:
        return dim
    is_many = isinstance(dim, Iterable) and getattr(dim, "ndim", 1) > 0
    given = tuple(dim) if is_many else (dim,)
    try:
        if bool not in map(type, given):
            return tuple(map(operator.index, given))
    except TypeError:
        pass
    raise TypeError(f"dim: expected None, an integer or a sequence of them, got {dim!r}")


def axes_and_shape(name: str, shape: Sizes, dim: Sizes, keepdim: bool) -> tuple[Sizes, Sizes]:
    """Gives the reduced axes, counted from 0, and the result's shape."""
    check_rank(name, len(shape))
    rank = max(len(shape), 1)  # a scalar takes 0 and -1
    reduced: set[int] = set()
    for axis in dim or range(rank):
        if not -rank <= axis < rank:
            raise IndexError(f"dim: in {dim}, {axis} is out of range for shape {tuple(shape)}")
        if axis % rank in reduced:
            raise RuntimeError(f"dim: in {dim}, {axis} is repeated for shape {tuple(shape)}")
        reduced.add(axis % rank)
    axes = tuple(sorted(reduced)) if shape else ()
    if keepdim:
        return axes, with_ones(shape, axes)
    return axes, tuple(size for axis, size in enumerate(shape) if axis not in axes)


cached_axes_and_shape = lru_cache(4096)(axes_and_shape)


def with_ones(shape: Sizes, axes: Sizes) -> Sizes:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
