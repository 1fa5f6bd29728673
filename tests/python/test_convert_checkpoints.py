"""Activation checkpointing, where hooks and modes may differ between a pass and its repeat."""

import itertools
from contextlib import ExitStack, nullcontext
from functools import partial

import pytest
import torch
from library_models import library_class, scrambled
from norm_cases import assert_matches, assert_same_state
from stock_cases import watching_kernels, with_converted
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import trimtab.torch as tt


class Passive(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.GroupNorm(2, 4), nn.SiLU()

    def forward(self, x):
        return self.act(self.norm(x)).sin()


def hooks_on_all(model):
    stack = ExitStack()
    for module in model.modules():
        stack.enter_context(module.register_forward_hook(lambda *_: None))
    return stack


def counting(_):
    return FlopCounterMode(display=False)


WATCHERS = [lambda _: nullcontext(), counting, hooks_on_all, lambda _: Passive()]
MODELS = {
    "sequential": lambda: nn.Sequential(nn.LayerNorm(4), nn.SiLU(), nn.Dropout()),
    "convolution": lambda: nn.Sequential(nn.InstanceNorm2d(4), nn.Conv2d(4, 4, 1), nn.Tanh()),
    "block": Block,
    "timm": lambda: library_class("timm.layers.BatchNormAct2d")(4, act_layer="silu"),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_watchers_may_come_and_go_between_the_runs(device, build):
    model = scrambled(build()).to(device, torch.float64, memory_format=torch.channels_last)
    x = torch.randn(3, 4, 5, 4).to(device, torch.float64, memory_format=torch.channels_last)

    def gradients(model, first, second):
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        model.zero_grad()
        with first(model):
            y = checkpoint(model, leaf * 1, use_reentrant=False)
        with second(model):
            y.square().sum().backward()
        return leaf.grad, *(each.grad for each in model.parameters())

    stock, ours = with_converted(model, rules=[tt.BlockRule(Block)])
    for watchers in itertools.product(WATCHERS, repeat=2):
        assert_matches(gradients(ours, *watchers), gradients(stock, *watchers))


def test_two_pending_passes_each_repeat_their_own_choice():
    def gradient(model):
        x = torch.linspace(-1, 2, 12, dtype=torch.float64).view(3, 4).square().requires_grad_()
        run = partial(checkpoint, model, x, use_reentrant=False)
        with hooks_on_all(model):
            watched = run()
        return torch.autograd.grad((watched * run()).sum(), x)

    model = scrambled(nn.Sequential(nn.LayerNorm(4), nn.SiLU(), nn.Tanh())).double()
    assert_matches(*map(gradient, with_converted(model)))


def test_a_checkpointed_pair_is_still_fused():
    model = tt.convert(nn.Sequential(nn.LayerNorm(4), nn.SiLU()))
    with watching_kernels() as kernels, torch.profiler.record_function("step"):
        checkpoint(model, torch.randn(3, 4), use_reentrant=False).sum().backward()
    assert sorted(kernels) == ["norm_backward", "norm_forward", "norm_forward"]


STATEFUL = {
    "cumulative": lambda: nn.BatchNorm1d(4, momentum=None),
    "batch": lambda: nn.BatchNorm1d(4),
    "instance": lambda: nn.InstanceNorm1d(4, track_running_stats=True),
}


@pytest.mark.parametrize("build", STATEFUL.values(), ids=STATEFUL)
@pytest.mark.parametrize("after", [nn.Identity, nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("watcher", WATCHERS[:2], ids=["alone", "counted"])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_running_statistics_move_as_stocks_do(device, build, after, watcher, is_reentrant):
    models = with_converted(nn.Sequential(build(), after()).to(device, torch.float64))
    for mean in 0, 3, 6:
        x = torch.randn(5, 4, 3, device=device, dtype=torch.float64, requires_grad=True)
        for model in models:
            with watcher(model):
                checkpoint(model, x + mean, use_reentrant=is_reentrant).sum().backward()
    assert_same_state(*models)
