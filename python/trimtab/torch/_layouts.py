"""Layouts, told from strides alone: `vmap` has no `is_contiguous` for a memory format."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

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


def suggests_channels_last(x: Tensor) -> bool:
    """The test by which PyTorch's operators choose a layout. Axes of size 1 count too."""
    shape, strides = x.shape, x.stride()
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if shape[axis] == 0 or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def has_fresh_strides(x: Tensor, channels_last: bool = False) -> bool:
    """Whether x has the very strides of a new tensor: a convolution goes by all of them."""
    if is_compiling():  # a size may be unknown, and a compiler does not keep the others
        return (x.movedim(1, -1) if channels_last else x).is_contiguous()
    shape, strides, step = x.shape, x.stride(), 1
    rank = len(shape)
    for axis in (1, *range(rank - 1, 1, -1), 0) if channels_last else range(rank - 1, -1, -1):
        if strides[axis] != step:
            return False
        step *= shape[axis] or 1
    return True


def fresh_layout(x: Tensor) -> bool | None:
    """If x has a new tensor's strides in just one layout, says whether that is channels-last."""
    return None if is_traced() else _fresh_layout(x.shape, x.stride())


@lru_cache(4096)
def _fresh_layout(shape: torch.Size, strides: tuple[int, ...]) -> bool | None:
    x = torch.empty_strided(shape, strides, device="meta")
    is_last = suggests_channels_last(x)
    return is_last if has_fresh_strides(x, is_last) and x.is_contiguous() != is_last else None


def with_fresh_strides(x: Tensor, channels_last: bool = False) -> Tensor:
    if has_fresh_strides(x, channels_last):
        return x
    if channels_last:
        return x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
    return x.clone(memory_format=torch.contiguous_format)


def unviewed(view: Tensor) -> Tensor:
    """For a view of a tensor that nothing else holds or saves: autograd then takes it for none."""
    tensor: Tensor = torch.ops.aten._unsafe_view.default(view, view.shape)
    return tensor
