"""A single layer with no gradient is one call of the extension, which changes nothing else."""

import itertools

import pytest
import torch
from backend_cases import ran
from norm_cases import assert_matches
from random_tensors import assert_equal
from rnn_cases import BATCH, FEATURES, HIDDEN, STEPS, each_cell, each_form, layer, name_of
from torch import nn
from torch.nn.utils import parametrize
from torch.utils._pytree import tree_leaves

import trimtab.torch as tt

pytestmark = pytest.mark.usefixtures("_no_tf32")

INPUTS = (
    lambda x: x,
    lambda x: x[:1],
    lambda x: x[:0],
    lambda x: x[:, :0],
    lambda x: x[0],
    lambda x: x[..., :1].contiguous(),
    lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    lambda x: x.bfloat16(),
    lambda x: x.double(),
    lambda x: x.long(),
)
STATES = (
    lambda h: None,
    lambda h: h,
    lambda h: h.bfloat16(),
    lambda h: h.long(),
    lambda h: h[0],
    lambda h: h[:, :1],
    lambda h: h[..., :1],
    lambda h: h[..., :1].expand_as(h),
)


def as_hx(module, h):
    return (h, h) if name_of(module) == "LSTM" and h is not None else h


def outcome(module, *arguments):
    try:
        results = tree_leaves(module(*arguments))
    except (RuntimeError, TypeError, ValueError) as error:
        return [], repr(error)
    return results, [(each.stride(), each._is_view()) for each in results]


@each_form
@pytest.mark.parametrize(("batch_first", "bias"), [(False, True), (True, False)])
@torch.no_grad()
def test_results_and_errors_are_the_checked_routes(device, form, batch_first, bias, monkeypatch):
    module = layer(form, batch_first=batch_first, bias=bias, device=device)
    x = torch.randn(STEPS, BATCH, FEATURES, device=device)
    h = torch.randn(1, STEPS if batch_first else BATCH, HIDDEN, device=device)
    calls = [(f(x), as_hx(module, g(h))) for f, g in itertools.product(INPUTS, STATES)]
    offered = [outcome(module, *each) for each in calls]
    monkeypatch.setattr("trimtab.torch._rnn.calls.offer_inference", lambda *_: None)
    for call, (results, description) in zip(calls, offered, strict=True):
        expected = outcome(module, *call)
        assert description == expected[1]
        assert_equal(results, expected[0])


@each_cell
@pytest.mark.parametrize("batch_first", [False, True])
@torch.no_grad()
def test_it_matches_stock_and_allocates_nothing_in_python(device, name, batch_first):
    stock, ours = (
        getattr(home, name)(FEATURES, HIDDEN, batch_first=batch_first, device=device)
        for home in (nn, tt)
    )
    ours.load_state_dict(stock.state_dict())
    x = torch.randn(BATCH, BATCH, FEATURES, device=device)
    hx = as_hx(ours, torch.randn(1, BATCH, HIDDEN, device=device))
    assert_matches(tree_leaves(ours(x, hx)), tree_leaves(stock(x, hx)))
    names = ran(ours, x, hx)
    assert f"trimtab::{name.lower()}_forward" in names
    assert "aten::new_empty" not in names


@pytest.mark.parametrize("name", ["weight_ih_l0", "weight_hh_l0", "bias_hh_l0"])
@torch.no_grad()
def test_a_parametrised_weight_is_computed_once(name):
    module, calls, identity = tt.GRU(FEATURES, HIDDEN), [], nn.Identity()
    parametrize.register_parametrization(module, name, identity)
    identity.register_forward_hook(lambda *_: calls.append(name))
    module(torch.randn(STEPS, BATCH, FEATURES))
    assert calls == [name]
