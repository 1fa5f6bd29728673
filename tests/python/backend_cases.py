"""Runs a function stock and through a backend of torch.compile, and compares all that shows."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest
import torch
from norm_cases import assert_matches
from torch import nn
from torch.utils._pytree import tree_leaves


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Report(list):
    def reasons(self, action):
        return [each.reason for each in self if each.action == action]

    def count_of(self, action, words):
        return sum(words in reason for reason in self.reasons(action))


def compiled(function, backend="trimtab", **keywords):
    report = Report()
    options = {"report": report.append}
    return torch.compile(function, backend=backend, options=options, **keywords), report


def ran(function, *inputs):
    """The names of the operators that a call runs. A dispatch mode would turn the compiler off."""
    function(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)
    return [each.name for each in profile.events()]


def spellings(name, functions):
    return pytest.mark.parametrize(name, functions.values(), ids=functions)


def left_to_pytorch(function, *inputs):
    names = ran(compiled(function)[0], *(each.detach().requires_grad_() for each in inputs))
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


@dataclass
class Step:
    """Everything that one step of training with a penalty leaves behind."""

    outputs: list
    inputs: list
    gradients: list = field(default_factory=list)
    penalty_gradients: list = field(default_factory=list)
    buffers: list = field(default_factory=list)
    random_state: torch.Tensor | None = None


def take_step(model, call, inputs, order, context=nullcontext):
    torch.manual_seed(1)
    leaves = [each.detach().clone().requires_grad_(each.is_floating_point()) for each in inputs]
    given = [each.clone() for each in leaves]  # which the model may change
    with context():
        outputs = [each for each in tree_leaves(call(*given)) if torch.is_tensor(each)]
    step = Step(outputs, given, random_state=torch.rand(4, device=inputs[0].device))
    leaves = [each for each in leaves if each.requires_grad]
    variables = [*leaves, *(each for each in model.parameters() if each.requires_grad)]
    terms = [each for each in outputs if each.requires_grad]
    if order and terms:
        weights = [torch.randn(each.shape, device=each.device) for each in terms]
        loss = sum(
            (each * w).sum() / each.numel() ** 0.5 for each, w in zip(terms, weights, strict=True)
        )
        step.gradients = torch.autograd.grad(
            loss, variables, create_graph=order > 1, allow_unused=True
        )
        slopes = [each for each in step.gradients[: len(leaves)] if each is not None]
        if order > 1 and any(each.requires_grad for each in slopes):
            penalty = sum(each.square().sum() for each in slopes)
            step.penalty_gradients = torch.autograd.grad(penalty, variables, allow_unused=True)
    step.buffers = list(model.buffers())
    return step


def strides(tensor):
    """That of an axis of size 1 leads nowhere."""
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_same_step(ours, stock, tolerance):
    for actual, expected in zip(ours.outputs, stock.outputs, strict=True):
        assert (actual.dtype, strides(actual)) == (expected.dtype, strides(expected))
        assert actual.requires_grad == expected.requires_grad
    assert torch.equal(ours.random_state, stock.random_state)
    for name in "outputs", "inputs", "buffers", "gradients", "penalty_gradients":
        actual, expected = getattr(ours, name), getattr(stock, name)
        if name == "penalty_gradients" and not expected:
            actual = [None] * len(actual)
            expected = actual
        pairs = enumerate(zip(actual, expected, strict=True))
        assert not [(name, at) for at, (a, e) in pairs if a is None and e is not None]
        if name == "penalty_gradients" and any(each is not None for each in expected):
            actual, expected = as_one_vector(actual, expected), as_one_vector(expected, actual)
        assert_matches(list(actual), list(expected), tolerance)


def as_one_vector(gradients, others):
    """A bias before a batch norm has a gradient of zero, but for the rounding of the others."""
    pairs = [(a, b) for a, b in zip(gradients, others, strict=True) if not a is b is None]
    return [torch.cat([(torch.zeros_like(b) if a is None else a).flatten() for a, b in pairs])]


def check(model, *inputs, order=2, tolerance=1e-9, context=nullcontext, prepare=None, **keywords):
    """Takes a module or a function. Gives the backend's report."""
    is_module = isinstance(model, nn.Module)
    stock, ours = (copy.deepcopy(model) if is_module else nn.Module() for _ in range(2))
    expected = take_step(stock, stock if is_module else model, inputs, order, context)
    ours = prepare(ours) if prepare else ours
    call, report = compiled(ours if is_module else model, **{"fullgraph": True} | keywords)
    assert_same_step(take_step(ours, call, inputs, order, context), expected, tolerance)
    return report


def doubles(device, *shapes):
    return [torch.randn(each, dtype=torch.float64, device=device) for each in shapes]


def last(x):
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return x.contiguous(memory_format=layout)


def randomised(model):
    """Ones and zeros would hide a weight or a bias that is dropped, or a branch that is scaled."""
    with torch.no_grad():
        for each in model.parameters():
            if each.is_floating_point() and (each == each.flatten()[0]).all():
                each.add_(torch.randn_like(each) / 4)
    return model
