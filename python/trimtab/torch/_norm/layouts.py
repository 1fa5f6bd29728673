"""Which layouts the modules keep: channels-first and channels-last, sliced or not.

For any other, PyTorch's modules give a contiguous output, and models call `.view` on it.
"""

from collections.abc import Iterable
from itertools import pairwise

from torch import Tensor, channels_last

from trimtab.torch._host import not_a_tensor


def rows_keep_layout(x: Tensor) -> bool:
    """With 3 axes, channels-last rows are a sequence model's transpose, not a chosen layout."""
    if not isinstance(x, Tensor):
        raise not_a_tensor("input", x)
    return x.is_contiguous() or (x.dim() in (4, 5) and _is_channels_last(x))


def channels_first_or_last(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise not_a_tensor("input", x)
    if x.is_contiguous() or _is_channels_last(x) or _is_stored_as(x, range(x.dim())):
        return x
    return x.contiguous()


def _is_channels_last(x: Tensor) -> bool:
    if x.dim() == 4 and x.is_contiguous(memory_format=channels_last):  # the usual case, quickly
        return True
    return x.dim() > 2 and _is_stored_as(x, (0, *range(2, x.dim()), 1))


def _is_stored_as(x: Tensor, order: Iterable[int]) -> bool:
    shape, strides = x.shape, x.stride()
    steps = [strides[axis] for axis in order if shape[axis] > 1]
    return all(outer >= inner for outer, inner in pairwise((*steps, 1)))
