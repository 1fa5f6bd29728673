"""Tells FlopCounterMode of the products inside the GRU's operators. It counts nothing else."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from trimtab.torch._gru.batching import INPUTS
from trimtab.torch._gru.composed import Product
from trimtab.torch._gru.options import count_ways, weights_of
from trimtab.torch._gru.passes import Layer, LayerBackward, LayerDoubleBackward


def _counts(chosen: Any) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return register_flop_formula(chosen.operator.overloadpacket)


def _layer_products(x: torch.Size, weights: Sequence[Any]) -> list[tuple[int, int]]:
    """For each direction, the cost of one product with weight_ih, and of one with weight_hh."""
    rows = math.prod(x[:-1])
    ways = [weights_of(weights, way) for way in range(count_ways(weights))]
    return [(2 * rows * math.prod(ih), 2 * rows * math.prod(hh)) for ih, hh, _, _ in ways]


@_counts(Layer)
def _forward(x: torch.Size, _: object, *others: Any, **__: object) -> int:
    return sum(ih + hh for ih, hh in _layer_products(x, others))


@_counts(LayerBackward)
def _backward(x: torch.Size, _: object, *others: Any, **__: object) -> int:
    *_, batch_first, _, longest, wanted = others
    steps = longest if longest >= 0 else x[batch_first]
    total = 0
    for way, (ih, hh) in enumerate(_layer_products(x, others)):
        wants_ih, wants_hh, _, _ = weights_of(wanted[2 : len(INPUTS)], way)
        carried = hh if wanted[1] else hh - hh // max(steps, 1)  # the last step back is for hx
        total += (wanted[0] + wants_ih) * ih + wants_hh * hh + carried
    return total


@_counts(LayerDoubleBackward)
def _double_backward(x: torch.Size, _: object, *others: Any, **__: object) -> int:
    """Each of the backward pass's two products has two factors to differentiate."""
    return 4 * _forward(x, None, *others)


@_counts(Product)
def _product(a: torch.Size, b: torch.Size, *_: object, **__: object) -> int:
    return 2 * math.prod(a) * b[-1]
