"""Real architectures through the backend, against stock in float64."""

import re
from functools import partial

import pytest
import torch
from architectures import OTHERS, QUICK
from backend_cases import _fresh_compiler, check, last, randomised  # noqa: F401
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

EVERY = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
# Stock's norms compute in float32, whatever they are given.
IN_FLOAT32 = re.compile("llama|t5|gemma|qwen|olmo|cohere|deberta")
FIRST_ORDER_ONLY = re.compile("mobilenet v3|ghostnet")  # stock's hardsigmoid has no second
NORMS = (nn.LayerNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase)


def built(name, device, is_last):
    dtype = torch.float64
    model, shape = (QUICK | OTHERS)[name]()
    model, x = randomised(model).to(device, dtype), torch.randn(shape, device=device, dtype=dtype)
    if is_last and x.dim() == 4:
        return model.to(memory_format=torch.channels_last), last(x)
    return model, x


def count_norms(model, x):
    """The calls of modules that are norms by class or by name."""
    calls, hooks = [], []
    for each in model.modules():
        is_norm = isinstance(each, NORMS) or re.search("(RMS|Layer)Norm$", type(each).__name__)
        if is_norm and not any(isinstance(child, NORMS) for child in each.children()):
            hooks.append(each.register_forward_hook(lambda *_: calls.append(1)))
    model(x)
    for hook in hooks:
        hook.remove()
    return len(calls)


def check_against_stock(name, model, x, **keywords):
    report = check(
        model,
        x,
        order=1 if FIRST_ORDER_ONLY.search(name) else 2,
        tolerance=2e-5 if IN_FLOAT32.search(name) else 1e-8,
        context=partial(sdpa_kernel, SDPBackend.MATH),  # the only one with a second derivative
        fullgraph=False,
        **keywords,
    )
    assert not report.reasons("left alone")
    assert report.count_of("swapped", " norm") >= count_norms(model, x)


@pytest.mark.parametrize("name", EVERY)
def test_a_channels_last_penalty_step_matches_stock(name, device):
    model, x = built(name, device, is_last=True)
    check_against_stock(name, model.train(), x)


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK | OTHERS)
def test_eval_mode_with_dynamic_shapes_matches_stock(name, device):
    model, x = built(name, device, is_last=False)
    check_against_stock(name, model.eval(), x, dynamic=True)
