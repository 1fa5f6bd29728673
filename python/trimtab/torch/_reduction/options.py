"""The description of a reduction that all its passes share, and the checks of its axes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from trimtab.torch._host import check_rank

Dim = int | Sequence[int] | None
Sizes = tuple[int, ...]


SCHEMA = "int kind, int[] axes, float correction, bool keepdim, ScalarType dtype"
OPTIONS = "reduction.kind dim:dim=reduction.axes reduction.correction keepdim=.keeps_axes dtype:"


class Options(NamedTuple):
    kind: int
    axes: Sizes  # sorted, and counted from 0
    correction: float
    keepdim: bool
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


def checked_axes(name: str, shape: Sizes, dim: Sizes) -> Sizes:
    check_rank(name, len(shape))
    rank = max(len(shape), 1)  # a scalar takes 0 and -1
    reduced: set[int] = set()
    for axis in dim or range(rank):
        if not -rank <= axis < rank:
            raise IndexError(f"dim: in {dim}, {axis} is out of range for shape {tuple(shape)}")
        if axis % rank in reduced:
            raise RuntimeError(f"dim: in {dim}, {axis} is repeated for shape {tuple(shape)}")
        reduced.add(axis % rank)
    return tuple(sorted(reduced)) if shape else ()


def reduced_shape(shape: Sizes, axes: Sizes, keepdim: bool) -> list[int]:
    sizes = list(shape)
    for axis in reversed(axes):
        sizes[axis : axis + 1] = (1,) if keepdim else ()
    return sizes
