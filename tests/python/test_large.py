"""Tensors of more than 2^31 and 2^32 elements. `pytest -m large` runs them.

Each is one small block, repeated along the first axis, so every element has a known result. The
block's length is odd, so an offset that wraps lands on other values.
"""

from functools import partial

import pytest
import torch
from norm_cases import TOLERANCE, Norm, assert_matches
from torch.autograd import grad

import trimtab.torch as tt

PIECE = 1 << 27  # elements that are compared at a time


def repeated(block, repeats):
    shape = (repeats * len(block), *block.shape[1:])
    is_last = block.dim() == 4 and block.stride(1) == 1
    layout = torch.channels_last if is_last else torch.contiguous_format
    whole = torch.empty(shape, dtype=block.dtype, device=block.device, memory_format=layout)
    whole.unflatten(0, (repeats, len(block))).copy_(block)
    return whole


def assert_repeats(whole, block, tolerance):
    block = block.to(whole.device, torch.float32)
    allowed = tolerance * block.abs().max().clamp(min=1)
    for piece in whole.detach().unflatten(0, (-1, len(block))).split(PIECE // block.numel()):
        assert ((piece - block).abs() <= allowed).all()


def passes(function, x, parameters, seed_for, order):
    """Gives the results that repeat as x does, and those that add up over the repeats."""
    x, *parameters = (each.detach().requires_grad_(order > 0) for each in (x, *parameters))
    y = function(x, *parameters)
    if order == 0:
        return [y], []
    dy = seed_for(y).requires_grad_()
    dx, *first = grad(y, [x, *parameters], dy, create_graph=True)
    x_2, ddy, *second = grad(dx, [x, dy, *parameters], seed_for(x), allow_unused=True)
    return [y, dx, x_2, ddy], [*first, *second]


def check(function, formula, block, parameters, repeats, order=2):
    seeds = []

    def draw(like):
        seeds.append(torch.randn_like(like).to(block.dtype))
        return seeds[-1].double()

    def replay(_):
        return repeated(seeds.pop(0).to(block.device), repeats)

    exact = [each.cpu().double() for each in (block, *parameters)]
    blocks, sums = passes(formula, exact[0], exact[1:], draw, order)
    wholes, totals = passes(function, repeated(block, repeats), parameters, replay, order)
    for whole, expected in zip(wholes, blocks, strict=True):
        if whole is None:
            assert_matches(None, expected)
        else:
            zeros = torch.zeros_like(block)
            assert_repeats(whole, zeros if expected is None else expected, TOLERANCE[block.dtype])
    assert_matches(totals, [None if each is None else each * repeats for each in sums])


def check_norm(kind, shape, is_last, device, repeats, order=2):
    norm = Norm(kind, "silu")
    x, _, *parameters = norm.inputs(device, shape, torch.float32)
    layout = torch.channels_last if is_last else torch.contiguous_format
    check(
        lambda x, weight, bias=None: norm.fused(x, None, weight, bias),
        lambda x, weight, bias=None: norm.formula(x, None, weight, bias)[0],
        x.detach().to(torch.float16, memory_format=layout),
        [each for each in parameters if each is not None],
        repeats,
        order,
    )


def check_operator(name, shape, other_shape, device, repeats):
    function, formula = {
        "mul": (tt.mul, torch.mul),
        "vector_norm": (partial(tt.vector_norm, dim=-1), partial(torch.linalg.vector_norm, dim=-1)),
        "amax": (partial(tt.amax, dim=1), partial(torch.amax, dim=1)),
        "variance": (lambda x: tt.var_mean(x, 1)[0], partial(torch.var, dim=1)),
    }[name]
    shapes = [shape] if other_shape is None else [shape, other_shape]
    x, *parameters = (torch.randn(each).to(device, torch.bfloat16) for each in shapes)
    check(function, formula, x, parameters, repeats)


def check_gru(device, repeats):
    module = tt.GRU(8, 128, batch_first=True, device=device)
    stock = torch.nn.GRU(8, 128, batch_first=True, dtype=torch.float64)
    stock.load_state_dict(module.half().state_dict())
    module.requires_grad_(False)
    x = torch.randn(7, 16, 8).to(device, torch.float16)
    check(lambda x: module(x)[0], lambda x: stock(x)[0], x, [], repeats)


def check_int8(device, repeats):
    block = torch.randint(-128, 128, (7, 2, 1001, 32), dtype=torch.int8)
    x = block.double().transpose(2, 3).flatten(1, 2)
    exact = torch.nn.functional.group_norm(x, 4).unflatten(1, (2, 32)).transpose(2, 3) / 0.02
    q = repeated(block.to(device), repeats)
    y = tt.group_norm_int8(q, 4, input_scale=1, output_scale=0.02)
    assert_repeats(y, exact, 1 / exact.abs().max().item())


IMAGES = (7, 128, 29, 29)
CASES = {  # a check, and the repeats that make it large
    "layer 4194305x512": (partial(check_norm, "layer", (397, 512), False), 10565),
    "rms 175000x12288": (partial(check_norm, "rms", (7, 12288), False), 25000),
    "layer 4.3e9": (partial(check_norm, "layer", (397, 512), False), 21131),
    "batch 2.8e9": (partial(check_norm, "batch", IMAGES, False), 3716),
    "batch last 4.3e9": (partial(check_norm, "batch", IMAGES, True), 5701),
    "group 4.3e9": (partial(check_norm, "group", IMAGES, False), 5701),
    "group last 2.8e9": (partial(check_norm, "group", IMAGES, True), 3716),
    "mul by row 4.3e9": (partial(check_operator, "mul", (397, 512), (512,)), 21131),
    "mul by channel 2.8e9": (partial(check_operator, "mul", IMAGES, (128, 1, 1)), 3716),
    "vector_norm 4.3e9": (partial(check_operator, "vector_norm", (397, 512), None), 21131),
    "amax 2.8e9": (partial(check_operator, "amax", IMAGES, None), 3716),
    "variance 4.3e9": (partial(check_operator, "variance", IMAGES, None), 5701),
    "gru with 2.2e9 gates": (check_gru, 37500),
    "int8 4.3e9": (check_int8, 9600),
}
every_case = pytest.mark.parametrize("name", CASES)


@every_case
def test_a_few_repeats(device, name):
    CASES[name][0](device, 3)


@pytest.mark.large
@every_case
def test_on_a_gpu_with_80_gigabytes(gpu, name):
    run, repeats = CASES[name]
    torch.cuda.empty_cache()
    run(gpu, repeats)


@pytest.mark.large
def test_forward_on_a_host_with_12_gigabytes():
    run, repeats = CASES["layer 4194305x512"]
    run("cpu", repeats, order=0)
