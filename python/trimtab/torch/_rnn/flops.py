"""The cost of the products inside a layer's passes, which is all that FlopCounterMode counts."""

from collections.abc import Sequence
from typing import Any

from trimtab.torch._rnn.options import CELLS


def _products(arguments: Sequence[Any], way: int) -> list[int]:
    """The cost of one product with each of a direction's weights, which is 0 for a bias."""
    weights, rows = (
        CELLS[arguments[-2].cell].weights_of(arguments, way),
        arguments[0].shape[:-1].numel(),
    )
    return [0 if each is None or each.dim() < 2 else 2 * rows * each.numel() for each in weights]


def forward(*arguments: Any) -> int:
    return sum(sum(_products(arguments, way)) for way in range(2))


def backward(*arguments: Any) -> int:
    options, wanted = arguments[-2:]
    steps = options.longest if options.longest >= 0 else arguments[0].shape[options.batch_first]
    total = 0
    for way in range(2):
        ih, hh, *others = costs = _products(arguments, way)
        wants = CELLS[options.cell].weights_of(wanted, way)
        carried = hh if wanted[1] else hh - hh // max(steps, 1)  # the last step back is for hx
        total += wanted[0] * ih + carried + sum(others)
        total += sum(cost for cost, is_wanted in zip(costs, wants, strict=True) if is_wanted)
    return total


def double_backward(*arguments: Any) -> int:
    """Each of the backward pass's two products has two factors to differentiate."""
    return 4 * forward(*arguments)
