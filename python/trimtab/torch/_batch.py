"""The axis that `vmap` maps over."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    size: int
    is_mapped: Sequence[bool]  # for each tensor of a pass: whether it has the batch as a first axis

    def spread(self, tensors: Sequence[Any]) -> list[Any]:
        """Gives that axis to every tensor, without a copy."""
        return [
            each.expand(self.size, *each.shape) if isinstance(each, Tensor) and not mapped else each
            for each, mapped in zip(tensors, self.is_mapped, strict=True)
        ]

    def sample(self, tensors: Sequence[Any], index: int) -> list[Any]:
        """An empty batch has a sample of zeros, which shows the outputs' shapes."""
        return [
            (each[index] if self.size else each.new_zeros(each.shape[1:])) if mapped else each
            for each, mapped in zip(tensors, self.is_mapped, strict=True)
        ]


def with_rank(batched: Tensor, rank: int) -> Tensor:
    """Puts axes of size 1 after the batch, so that the others still line up from the end."""
    return batched[(slice(None), *[None] * (rank - batched.dim()))]
