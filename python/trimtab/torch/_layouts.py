"""Layouts, told from strides alone: `vmap` has no `is_contiguous` for a memory format."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from trimtab.torch._modes import is_traced


def is_stored_in_order(x: Tensor) -> bool:
    """Channels-first, sliced or not."""
    return x.is_contiguous() or _is_stored_as(x, range(x.dim()))


def is_channels_last(x: Tensor) -> bool:
    """Sliced or not."""
    return x.dim() > 2 and _is_stored_as(x, (0, *range(2, x.dim()), 1))


def _is_stored_as(x: Tensor, order: Sequence[int]) -> bool:
    shape, strides = x.shape, x.stride()
    steps = [strides[axis] for axis in order if shape[axis] > 1]
    return all(outer >= inner for outer, inner in pairwise((*steps, 1)))


class Strides(NamedTuple):
    """A tensor is *fresh* in a layout if it has the very strides of a new one. A convolution goes
    by all of them, those of axes of size 1 too."""

    is_fresh_first: bool
    is_fresh_last: bool
    is_contiguous: bool
    suggests_last: bool  # the test by which PyTorch's operators choose a layout


def strides_of(x: Tensor) -> Strides:
    if not is_traced():
        return _known_strides(x.shape, x.stride(), x.is_contiguous())
    if not is_compiling():
        return _strides(x.shape, x.stride(), x.is_contiguous())
    return compiled_strides(x)


def compiled_strides(x: Tensor) -> Strides:
    """A size may be unknown, and a compiler does not keep the strides of axes of size 1."""
    if x.is_contiguous():
        return Strides(True, False, True, False)
    is_last = x.dim() > 2 and x.movedim(1, -1).is_contiguous()
    return Strides(False, is_last, False, suggests_last(x.shape, x.stride()))


def _strides(shape: Sequence[int], strides: Sequence[int], is_contiguous: bool) -> Strides:
    rank = len(shape)
    is_first = _is_fresh(shape, strides, range(rank - 1, -1, -1))
    is_last = rank > 2 and _is_fresh(shape, strides, _channels_fastest(rank))
    return Strides(is_first, is_last, is_contiguous, suggests_last(shape, strides))


_known_strides = lru_cache(4096)(_strides)


def _channels_fastest(rank: int) -> tuple[int, ...]:
    return 1, *range(rank - 1, 1, -1), 0


def _is_fresh(shape: Sequence[int], strides: Sequence[int], fastest_first: Sequence[int]) -> bool:
    step = 1
    for axis in fastest_first:
        if strides[axis] != step:
            return False
        step *= shape[axis] or 1
    return True


def suggests_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = strides[1]
    for axis in _channels_fastest(len(shape)):
        if shape[axis] == 0 or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def unviewed(view: Tensor) -> Tensor:
    """For a view of a tensor that nothing else holds or saves: autograd then takes it for none."""
    tensor: Tensor = torch.ops.aten._unsafe_view.default(view, view.shape)
    return tensor
