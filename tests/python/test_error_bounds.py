"""The error bounds of docs/numerics.md, against float64 and against PyTorch's own error."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from block_cases import ACTIVATIONS, SQUASHING
from operator_cases import seeded_passes
from torch.nn import functional

import trimtab.torch as tt

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
PASSES = ["forward", "backward", "double backward"]
IMAGES = [(4, 16, 33, 35), (64, 32, 4, 4), (1, 8, 128, 130)]


def rounding(dtype):
    return torch.finfo(dtype).eps / 2


def draw(shape, dtype, mean=0.0):
    return (mean + torch.randn(shape)).to(dtype)


def activated_group_norm(name, f, x, w, b):
    if f is tt:
        return tt.group_norm(x, 4, w, b, activation=name)
    return ACTIVATIONS[name](f.group_norm(x, 4, w, b))


def norm_problems(kind, dtype):
    """Gives trimtab's function, PyTorch's, and the inputs."""
    is_rows = kind in ("layer", "rms")
    for shape in [(300, 35), (64, 768), (3, 40000)] if is_rows else IMAGES:
        width = shape[-1] if is_rows else shape[1]
        call = {
            "layer": lambda f, x, w, b: f.layer_norm(x, w.shape, w, b),
            "rms": lambda f, x, w, b: f.rms_norm(x, w.shape, w, 1e-5),
            "group": lambda f, x, w, b: f.group_norm(x, 4, w, b),
            "instance": lambda f, x, w, b: f.instance_norm(x, weight=w, bias=b),
            "batch": lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True),
        }.get(kind, partial(activated_group_norm, kind.removeprefix("group+")))
        for layout in [torch.contiguous_format, torch.channels_last][: 1 if is_rows else 2]:
            x = draw(shape, dtype, 0.5).contiguous(memory_format=layout)
            inputs = [x, draw(width, dtype, 1), draw(width, dtype)]
            yield partial(call, tt), partial(call, functional), inputs


def modulated(f, x, w, b, scale, shift):
    """Adaptive layer norm, or FiLM after a group norm."""
    norm = partial(f.layer_norm, x, w.shape) if x.ndim == 3 else partial(f.group_norm, x, 4)
    if f is tt:
        return norm(w, b, scale=scale, shift=shift, activation="silu")
    return f.silu(norm(w, b) * (1 + scale) + shift)


def with_skip(f, x, w, b, skip):
    if f is tt:
        return tt.batch_norm(x, None, None, w, b, True, skip=skip, activation="relu")
    return f.relu(f.batch_norm(x, None, None, w, b, True) + skip)


def with_prelu(f, x, w, b, slope):
    if f is tt:
        return tt.group_norm(x, 4, w, b, slope=slope, activation="prelu")
    return f.prelu(f.group_norm(x, 4, w, b), slope)


def with_branch(f, x, w, b, gate, input_bias, residual):
    if f is tt:
        return tt.layer_norm(x, w.shape, w, b, gate=gate, input_bias=input_bias, residual=residual)
    return f.layer_norm(gate * (x + input_bias) + residual, w.shape, w, b)


def over_channels(f, x, w, b):
    if f is tt:
        return tt.layer_norm(x, w.shape, w, b, dim=1)
    return f.layer_norm(x.movedim(1, -1), w.shape, w, b).movedim(-1, 1)


# Each with its shapes of x, and the axes along which its further operands vary.
TOKENS, EVERY_AXIS = [(4, 75, 35), (2, 32, 768)], range(4)
BLOCKS = {
    "adaptive layer": (modulated, TOKENS, [(0, 2), (0, 2)]),
    "FiLM": (modulated, IMAGES, [(0, 1), (0, 1)]),
    "skip": (with_skip, IMAGES, [EVERY_AXIS]),
    "prelu": (with_prelu, IMAGES, [None]),
    "branch": (with_branch, TOKENS, [(0, 2), (2,), EVERY_AXIS]),
    "one axis": (over_channels, IMAGES, []),
}


def along(shape, axes):
    return [size if axis in axes else 1 for axis, size in enumerate(shape)]


def block_problems(name, dtype):
    call, shapes, operands = BLOCKS[name]
    for shape in shapes:
        width = shape[-1] if len(shape) == 3 else shape[1]
        inputs = [draw(shape, dtype, 0.5), draw(width, dtype, 1), draw(width, dtype)]
        inputs += [draw(along(shape, axes) if axes else width, dtype, 0.5) for axes in operands]
        yield partial(call, tt), partial(call, functional), inputs


def pointwise_problems(name, dtype):
    activation = name.removeprefix("pointwise+")

    def ours(x, bias, gate, skip):
        return tt.pointwise(x, bias=bias, gate=gate, skip=skip, activation=activation)

    def theirs(x, bias, gate, skip):
        return (ACTIVATIONS | SQUASHING)[activation](x + bias) * gate + skip

    for shape in IMAGES:
        channels = along(shape, [1])
        for gate in shape, channels:
            yield ours, theirs, [draw(each, dtype, 0.5) for each in (shape, channels, gate, shape)]


def arithmetic_problems(name, dtype):
    for shape in IMAGES:
        for other in (shape, shape[-1:], (shape[1], 1, 1)):
            y = (0.5 + torch.rand(other)).to(dtype)
            yield getattr(tt, name), getattr(torch, name), [draw(shape, dtype, 1), y]


def reduction_problems(name, dtype):
    ours, theirs = {
        "sum": (tt.sum, torch.sum),
        "mean": (tt.mean, torch.mean),
        "L1": (partial(tt.vector_norm, ord=1), partial(torch.linalg.vector_norm, ord=1)),
        "L2": (tt.vector_norm, torch.linalg.vector_norm),
        "variance": (lambda x, dim: tt.var_mean(x, dim)[0], torch.var),
    }[name]
    for shape, dim in [((300, 35), 1), ((9, 30000), 1), ((30000, 9), 0), ((40, 9, 500), (0, 2))]:
        # Terms of one sign, so that a result is the sum of its terms' sizes.
        yield partial(ours, dim=dim), partial(theirs, dim=dim), [torch.rand(shape).to(dtype)]


def recurrent_problems(name, dtype):
    def run(module, x, *weights):
        named = dict(zip(dict(module.named_parameters()), weights, strict=True))
        with torch.backends.cudnn.flags(enabled=False, allow_tf32=False):
            return torch.func.functional_call(module, named, x)[0]

    for steps, batch, hidden in [(30, 1, 5), (12, 9, 40), (6, 3, 256)]:
        stock = getattr(torch.nn, name.upper())(hidden, hidden)
        inputs = [draw((steps, batch, hidden), dtype), *(w.to(dtype) for w in stock.parameters())]
        yield partial(run, getattr(tt, name.upper())(hidden, hidden)), partial(run, stock), inputs


class Operator(NamedTuple):
    problems: Callable
    in_float32: tuple  # the most roundings of error in each pass
    in_16_bits: float = 1.01


NORMS = ["layer", "rms", "group", "instance", "batch", "group+silu", "group+gelu_tanh"]
NORMS += ["group+gelu", "group+relu6", "group+hardswish"]
CURVED = ["silu", "gelu", "gelu_tanh", "relu6", "hardswish", "sigmoid", "tanh"]
OPERATORS = {
    **dict.fromkeys(NORMS, Operator(norm_problems, (6, 40, 80))),
    **dict.fromkeys(["skip", "prelu"], Operator(block_problems, (6, 40, 80))),
    # These round the sum, or a gradient's terms between two jobs.
    **dict.fromkeys(
        ["adaptive layer", "FiLM", "branch", "one axis"], Operator(block_problems, (6, 40, 80), 2)
    ),
    **{f"pointwise+{name}": Operator(pointwise_problems, (4, 8, 8)) for name in CURVED},
    **dict.fromkeys(["add", "sub", "mul", "div"], Operator(arithmetic_problems, (1, 6, 6))),
    **dict.fromkeys(["sum", "mean", "L1", "L2"], Operator(reduction_problems, (4, 4, 6))),
    "variance": Operator(reduction_problems, (4, 6, 60)),
    **dict.fromkeys(["gru", "lstm", "rnn"], Operator(recurrent_problems, (24, 24, 24), 4)),
}


def note_errors(worst, actual, expected):
    """Errors are relative to the largest exact value in the same result."""
    for name, results, exact_results in zip(PASSES, actual, expected, strict=True):
        for each, exact in zip(results, exact_results, strict=True):
            if exact is not None and exact.any():
                error = (each.cpu().double() - exact).abs().max()
                # Below its normal range, a type's rounding does not shrink with the value.
                size = exact.abs().max().clamp(min=torch.finfo(each.dtype).tiny)
                worst[name] = max(worst[name], (error / size).nan_to_num(torch.inf).item())


def largest_errors(name, dtype, device):
    ours, theirs = defaultdict(float), defaultdict(float)
    for function, stock, inputs in OPERATORS[name].problems(name, dtype):
        exact_inputs = [each.detach().double() for each in inputs]
        seeds = [draw(like.shape, dtype, 0.5) for like in (stock(*exact_inputs), inputs[0])]
        expected = seeded_passes(stock, exact_inputs, seeds)
        inputs = [each.to(device) for each in inputs]
        note_errors(ours, seeded_passes(function, inputs, seeds), expected)
        note_errors(theirs, seeded_passes(stock, inputs, seeds), expected)
    return ours, theirs


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operators_error(device, name, dtype):
    ours, theirs = largest_errors(name, dtype, device)
    operator = OPERATORS[name]
    bounds = operator.in_float32 if dtype == torch.float32 else [operator.in_16_bits] * len(PASSES)
    for which, bound in zip(PASSES, bounds, strict=True):
        assert ours[which] <= bound * rounding(dtype), which
        assert ours[which] <= max(2 * theirs[which], rounding(dtype)), which


def through_a_cell(name, x):
    """With no recurrent weight, the new state is u * p + (1 - u) * c."""
    cell = tt.GRUCell(1, 1, device=x.device, dtype=x.dtype).requires_grad_(False)
    for parameter in cell.parameters():
        parameter.zero_()
    is_gate = name == "sigmoid"
    cell.weight_ih[1 if is_gate else 2] = 1
    cell.bias_ih[1] = 0 if is_gate else -1e4
    return cell(x[:, None], torch.full_like(x[:, None], is_gate))[:, 0]


def through_a_norm(name, x):
    mean, variance = x.new_zeros(1), x.new_ones(1)
    return tt.batch_norm(x[None, None], mean, variance, eps=1e-300, activation=name).flatten()


CURVES = {  # how to reach it, and its most roundings of error in float32
    "sigmoid": (through_a_cell, lambda x: 6 + 2 * (-x).clamp(min=0)),
    "silu": (through_a_norm, lambda x: 6 + 2 * (-x).clamp(min=0)),
    "tanh": (through_a_cell, lambda x: 6),
}


@pytest.mark.parametrize("name", CURVES)
def test_an_activations_error(device, name):
    sizes = torch.cat([torch.logspace(-30, 0, 20000), torch.linspace(1, 80, 80000)])
    x = torch.cat([sizes, -sizes])
    reach, bound = CURVES[name]
    stock = getattr(functional, name)
    exact = stock(x.double())
    ours, theirs = (
        (each.cpu().double() - exact).abs() / rounding(torch.float32)
        for each in (reach(name, x.to(device)), stock(x.to(device)))
    )
    assert (ours <= bound(x) * exact.abs()).all()
    assert ours.max() <= 2 * theirs.max()


def test_the_error_of_exact_gelu_and_hardswish(device):
    sizes = torch.cat([torch.logspace(-30, 0, 20000), torch.linspace(1, 80, 80000)])
    x = torch.cat([sizes, -sizes]).double()
    gelu, hardswish = x * torch.special.erfc(-x / 2**0.5) / 2, functional.hardswish(x)

    def error(name, exact):
        ours = tt.pointwise(x.to(device, torch.float32), activation=name).cpu()
        return (ours - exact).abs() / rounding(torch.float32)

    assert (error("gelu", gelu) <= 4 * x.abs()).all()
    assert (error("gelu", gelu) <= 400 * gelu.abs())[x > -12].all()
    assert (error("hardswish", hardswish) <= 4 * hardswish.abs()).all()


@pytest.mark.parametrize(("name", "nearest"), [("gelu", 15), ("gelu_tanh", 12), ("hardswish", 4)])
def test_an_activation_and_its_derivatives_far_from_zero(device, name, nearest):
    sizes = torch.tensor([nearest, 29, 31, 38, 40, 1e7, 1e13, 1e20, 1e37], device=device)
    x = torch.cat([sizes, -sizes]).requires_grad_()
    y = through_a_norm(name, x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    assert y.tolist() == x.relu().tolist()
    assert slope.tolist() == (x > 0).tolist()
    assert not curvature.any()
