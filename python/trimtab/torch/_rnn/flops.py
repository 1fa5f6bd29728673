"""The cost of the products inside the GRU's passes, which is all that FlopCounterMode counts."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from trimtab.torch._rnn.options import INPUT_COUNT, count_ways, weights_of


def _products(x: Tensor, weights: Sequence[Any]) -> list[tuple[int, int]]:
    """For each direction, the cost of one product with weight_ih, and of one with weight_hh."""
    rows = x.shape[:-1].numel()
    ways = [weights_of(weights, way) for way in range(count_ways(weights))]
    return [(2 * rows * ih.numel(), 2 * rows * hh.numel()) for ih, hh, _, _ in ways]


def forward(x: Tensor, _: object, *others: Any) -> int:
    return sum(ih + hh for ih, hh in _products(x, others))


def backward(x: Tensor, _: object, *others: Any) -> int:
    options, wanted = others[-2:]
    steps = options.longest if options.longest >= 0 else x.shape[options.batch_first]
    total = 0
    for way, (ih, hh) in enumerate(_products(x, others)):
        wants_ih, wants_hh, _, _ = weights_of(wanted[2:INPUT_COUNT], way)
        carried = hh if wanted[1] else hh - hh // max(steps, 1)  # the last step back is for hx
        total += (wanted[0] + wants_ih) * ih + wants_hh * hh + carried
    return total


def double_backward(*arguments: Any) -> int:
    """Each of the backward pass's two products has two factors to differentiate."""
    return 4 * forward(*arguments)
