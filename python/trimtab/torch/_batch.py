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


def as_samples(batched: Tensor | None, like: Tensor | None) -> Tensor | None:
    """Gives each sample of a gradient the shape of `like`, which had been broadcast."""
    if batched is None or like is None:
        return None
    shape = batched.shape[0], *like.shape
    if batched.numel() != shape[0] * like.numel():
        is_single = like.numel() == 1  # it may have more axes than the parameter that it served as
        own = [1] * (batched.dim() - 1) if is_single else like.shape
        batched = batched.sum_to_size(shape[0], *[1] * (batched.dim() - 1 - len(own)), *own)
    return batched.reshape(shape)
