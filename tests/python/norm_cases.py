"""Runs any norm through trimtab and through its formula in float64, and compares the two."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

import trimtab.torch as tt

# The "running" ones normalise by running statistics.
KINDS = ["layer", "rms", "group", "instance", "batch", "instance_running", "batch_running"]
GROUPS, EPS, SLOPE = 2, 1e-3, 0.2
ACTIVATIONS = {
    None: lambda t: t,
    "relu": functional.relu,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=SLOPE),
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
}

# As a share of the largest expected value. The 16-bit types get four roundings.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2**-9, torch.bfloat16: 2**-6}


def assert_matches(actual, expected, tolerance=None):
    """Compares tensors, or sequences of them. None is a gradient of zero."""
    if isinstance(expected, list | tuple):
        for each, wanted in zip(actual, expected, strict=True):
            assert_matches(each, wanted, tolerance)
    elif actual is None:
        assert expected is None or not expected.any()
    else:
        tolerance = tolerance or TOLERANCE[actual.dtype]
        actual = actual.detach().cpu().double()
        expected = (
            torch.zeros_like(actual) if expected is None else expected.detach().cpu().double()
        )
        scale = max(expected.abs().max().item(), 1.0) if expected.numel() else 1.0
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def assert_same_state(ours, stock):
    states = ours.state_dict(), stock.state_dict()
    torch.testing.assert_close(*states, rtol=1e-11, atol=1e-11, check_device=False)


@dataclass
class Norm:
    """A norm as a function of (x, residual, weight, bias)."""

    kind: str
    activation: str | None = None

    @property
    def is_rows(self):
        return self.kind in ("layer", "rms")

    def inputs(self, device, shape=(3, 6, 4, 5), dtype=torch.float64, residual_shape=None):
        parameter_shape = shape[-1:] if self.is_rows else shape[1:2]
        bias_shape = None if self.kind == "rms" else parameter_shape
        return [
            None if each is None else torch.randn(each).to(device, dtype).requires_grad_()
            for each in (shape, residual_shape, parameter_shape, bias_shape)
        ]

    def running(self, x):
        if not self.kind.endswith("running"):
            return None, None
        steps = torch.arange(x.shape[1], device=x.device, dtype=torch.float32)
        return steps / 8 - 0.25, steps / 4 + 0.5

    def fused(self, x, residual, weight, bias, **options):
        options.update(residual=residual, activation=self.activation, negative_slope=SLOPE, eps=EPS)
        if self.kind == "layer":
            return tt.layer_norm(x, x.shape[-1:], weight, bias, **options)
        if self.kind == "rms":
            return tt.rms_norm(x, x.shape[-1:], weight, **options)
        if self.kind == "group":
            return tt.group_norm(x, GROUPS, weight, bias, **options)
        function = tt.batch_norm if self.kind.startswith("batch") else tt.instance_norm
        mean, var = self.running(x)
        return function(x, mean, var, weight, bias, mean is None, **options)

    def formula(self, x, residual, weight, bias, storage=torch.float64):
        """Gives y, the sum, the mean and rstd."""
        z = x if residual is None else x + residual
        z = z + (z.to(storage) - z).detach()
        if self.is_rows:
            rows = z
        elif self.kind.startswith("batch"):
            rows = z.transpose(0, 1).flatten(1)
        else:
            rows = z.reshape(len(z), GROUPS if self.kind == "group" else z.shape[1], -1)
        mean = rows.mean(-1) * (self.kind != "rms")
        var = (rows - mean[..., None]).square().mean(-1)
        if self.kind.endswith("running"):
            mean, var = (each.double().expand(mean.shape) for each in self.running(x))
        rstd = (var + EPS).rsqrt()
        y = (rows - mean[..., None]) * rstd[..., None]
        if self.kind.startswith("batch"):
            y = y.reshape(z.transpose(0, 1).shape).transpose(0, 1)
        y = y.reshape(z.shape)
        along = (-1,) if self.is_rows else (-1,) + (1,) * (z.dim() - 2)
        y = y if weight is None else y * weight.reshape(along)
        y = y if bias is None else y + bias.reshape(along)
        return ACTIVATIONS[self.activation](y), z, mean, rstd

    def check(self, inputs, order=2, return_sum=False):
        """Compares the outputs, and then each order of gradients along random directions."""
        exact = [None if each is None else in_float64(each) for each in inputs]
        actual = self.fused(*inputs, return_sum=return_sum)
        actual = list(actual) if return_sum else [actual]
        expected = self.formula(*exact, storage=actual[0].dtype)[: len(actual)]
        assert_matches(actual, expected)
        assert_gradients_match(actual, expected, inputs, exact, order)


def assert_gradients_match(actual, expected, inputs, exact, order):
    """Differentiates two lists of outputs `order` times, along the same random directions."""
    ours, theirs = _requiring_grad(inputs), _requiring_grad(exact)
    for _ in range(order):
        # An output that is wrongly absent or constant gets a seed too, and so is found out.
        used = [
            i for i, pair in enumerate(zip(actual, expected, strict=True)) if _requiring_grad(pair)
        ]
        likes = [expected[i] if actual[i] is None else actual[i] for i in used]
        seeds = [torch.randn(like.shape).to(like).requires_grad_() for like in likes]
        exact_seeds = [in_float64(seed) for seed in seeds]
        actual = _gradients([actual[i] for i in used], seeds, ours)
        expected = _gradients([expected[i] for i in used], exact_seeds, theirs)
        assert_matches(actual, expected)
        ours, theirs = ours + seeds, theirs + exact_seeds


def in_float64(tensor):
    return tensor.detach().cpu().double().requires_grad_(tensor.requires_grad)


def _requiring_grad(tensors):
    return [each for each in tensors if each is not None and each.requires_grad]


def _gradients(outputs, seeds, inputs):
    live = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if _requiring_grad([y])]
    if not live:
        return [None] * len(inputs)
    outputs, seeds = zip(*live, strict=True)
    return torch.autograd.grad(outputs, inputs, seeds, create_graph=True, allow_unused=True)


def penalty_step(model, x, loss=lambda y: y.sin().sum()):
    """Gives a model's output, its gradients, and the gradients of a gradient penalty."""
    x = x.detach().requires_grad_()
    parameters = list(model.parameters())
    y = model(x)
    dx, *first = torch.autograd.grad(
        loss(y), [x, *parameters], create_graph=True, allow_unused=True
    )
    second = torch.autograd.grad(dx.square().sum(), parameters, allow_unused=True)
    return [y, dx, *first, *second]
