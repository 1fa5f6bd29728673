"""Norms with their blocks, and pointwise blocks, against their formulas in float64."""

import os

import pytest
import torch
from block_cases import KINKS, norm_case, pointwise_case
from torch.autograd import grad

SEEDS = range(0, int(os.environ.get("TRIMTAB_TEST_BLOCKS", "600")), 20)
TOLERANCES = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
each_case = pytest.mark.parametrize("draw", [norm_case, pointwise_case], ids=["norm", "pointwise"])


def gradients(outputs, inputs, upstream, keeps_graph):
    """Zeros stand for those that are not there."""
    pairs = [
        (y, dy.to(y.dtype)) for y, dy in zip(outputs, upstream, strict=True) if y.requires_grad
    ]
    if not pairs:
        return [*map(torch.zeros_like, inputs)]
    roots, seeds = zip(*pairs, strict=True)
    return grad(
        roots, inputs, seeds, retain_graph=True, create_graph=keeps_graph, materialize_grads=True
    )


def derivatives(outputs, inputs, upstream, directions, order):
    """The first comes twice, since a recorded one takes another route."""
    upstream = [dy.to(y.dtype).requires_grad_() for y, dy in zip(outputs, upstream, strict=True)]
    found = {"value": outputs, "first": gradients(outputs, inputs, upstream, False)}
    found["recorded"] = first = gradients(outputs, inputs, upstream, True)
    found["second"] = second = gradients(first, [*inputs, *upstream], directions, order > 2)
    if order > 2:
        found["third"] = gradients(second, inputs, [*directions, *upstream], False)
    return found


def check(case, order=2):
    given = {name: each.requires_grad_() for name, each in case.tensors.items()}
    wide = {name: each.detach().double().requires_grad_() for name, each in given.items()}
    outputs = case.fused(**given)
    if len(outputs) > 1:  # a sum that rounds the other way would hide all else
        torch.testing.assert_close(outputs[1], case.formula(**wide)[1].to(outputs[1].dtype))
    rounded = {"rounded": outputs[1].detach()} if len(outputs) > 1 else {}
    *expected, t = case.formula(**wide, **rounded)
    dtypes = [each.dtype for each in (*given.values(), *outputs)]
    tolerance = max(TOLERANCES[dtype] for dtype in dtypes)
    generator = torch.Generator().manual_seed(2**31)  # no input's

    def noise(like):
        return torch.randn(like.shape, generator=generator).bfloat16().to(like.device).clamp(-4, 4)

    upstream, directions = [*map(noise, outputs)], [*map(noise, given.values())]
    for kink in KINKS.get(case.activation, ()):  # where rounding decides the side
        upstream[0] = upstream[0].masked_fill((t - kink).abs() < 0.05, 0)
    actual = derivatives(outputs, [*given.values()], upstream, directions, order)
    wanted = derivatives(expected, [*wide.values()], upstream, directions, order)
    is_clear = upstream[0] != 0
    for what, tensors in wanted.items():
        names = ["y", "sum"] if what == "value" else [*given, "dy", "dsum"]
        # Terms that cancel in a sum still round, and have about the size of the largest gradient's.
        terms = max(each.square().mean().sqrt() for each in tensors if each.shape == t.shape)
        for name, ours, exact in zip(names, actual[what], tensors, strict=False):
            error = (ours - exact) * is_clear if name == "dy" else ours - exact
            size = exact.norm() + (terms + 0.1) * t.numel() ** 0.5
            assert error.norm() <= tolerance * size, f"{what} {name}: {case.label}"


@each_case
@pytest.mark.parametrize("first_seed", SEEDS)
def test_random_blocks(device, draw, first_seed):
    largest = 60_000 if device == "cpu" or first_seed % 40 else 3_000_000
    for seed in range(first_seed, first_seed + SEEDS.step):
        check(draw(seed, device, largest))


@each_case
def test_third_derivatives(device, draw):
    cases = (draw(seed, device, 1000) for seed in range(200))
    for case in cases:
        if case.tensors["input"].dtype is torch.float64:
            check(case, order=3)
