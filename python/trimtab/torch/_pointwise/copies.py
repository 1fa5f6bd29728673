"""Copies into another layout, which PyTorch's `clone` does several times as slowly."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab.torch._kernel import bind

# A block with no operands and no activation is a copy, and passes its gradient on as it comes.
_offer = bind("pointwise_forward", "x .is_row_major", "y", label="copy").offer


def _row_major_copy(x: Tensor) -> Tensor:
    moves = not (is_dynamo_compiling() or x.is_contiguous())
    copy: Tensor | None = _offer(x, True) if moves else None
    return x.clone(memory_format=torch.contiguous_format) if copy is None else copy


def copy_in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """`order` lists the axes as they are to lie in memory, the slowest first."""
    axes = list(range(x.dim()))
    if list(order) == axes:
        return _row_major_copy(x)
    return _row_major_copy(x.permute(*order)).permute([order.index(axis) for axis in axes])


def fresh_copy(x: Tensor, channels_last: bool) -> Tensor:
    return copy_in_order(x, (0, *range(2, x.dim()), 1) if channels_last else range(x.dim()))
