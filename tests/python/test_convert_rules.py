"""Rules for a user's own classes: convert tests a rule, and does not take it on trust."""

import copy
import functools
import importlib
import linecache
import pickle
import traceback

import pytest
import torch
from convert_cases import classes, decisions, left_to_pytorch
from library_models import scrambled
from norm_cases import assert_matches, penalty_step
from torch import nn
from torch.nn.utils import parametrize, prune

import trimtab.torch as tt


class PlainNorm(nn.Module):
    def __init__(self, formula=None):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.epsilon = 1e-3
        self.formula = formula or rms

    def forward(self, rows):
        return self.formula(self, rows)


def scale(norm, x):
    return (x.square().mean(-1, keepdim=True) + norm.epsilon).rsqrt()


def rms(norm, x):
    return x * scale(norm, x) * norm.weight


def counting(norm, x):
    norm.calls = getattr(norm, "calls", 0) + 1
    return rms(norm, x)


RULES = [tt.NormRule(PlainNorm, "rms", eps_attribute="epsilon")]


@pytest.mark.parametrize("target", [PlainNorm, f"{__name__}.PlainNorm", "*.Plain*"])
def test_a_norm_rule_converts_and_fuses(device, target):
    class Inheriting(PlainNorm):
        pass

    stock = scrambled(nn.Sequential(PlainNorm(), nn.SiLU(), Inheriting())).to(device, torch.float64)
    ours, x = copy.deepcopy(stock), torch.randn(5, 4).to(device, torch.float64)
    assert left_to_pytorch(ours, x, [tt.NormRule(target, "rms", eps_attribute="epsilon")]) == []
    assert [each.action for each in decisions(ours)] == ["swapped", "fused", "swapped"]
    assert_matches(penalty_step(ours, x), penalty_step(stock, x))
    assert_matches(ours[0](rows=x), stock[0](rows=x))
    assert classes(tt.revert(ours)) == classes(stock)


IMPOSTORS = {
    "offset": (lambda n, x: x * scale(n, x) * (1 + n.weight), "results differ"),
    "no weight": (lambda n, x: x * scale(n, x), "results differ"),
    "centred": (lambda n, x: rms(n, x - x.mean(-1, keepdim=True)), "results differ"),
    "eps outside": (
        lambda n, x: x / (x.square().mean(-1, keepdim=True).sqrt() + n.epsilon) * n.weight,
        "results differ",
    ),
    "clamped": (lambda n, x: rms(n, x.clamp(-100, 100)), "results differ"),
    "dropout": (lambda n, x: nn.functional.dropout(rms(n, x), 0.5, n.training), "results differ"),
    "detached": (lambda n, x: x * scale(n, x).detach() * n.weight, "gradients differ"),
    "other axis": (lambda n, x: rms(n, x.movedim(1, -1)).movedim(-1, 1), "normalized_shape"),
    "tuple": (lambda n, x: (rms(n, x), x), "takes no test input"),
    "stateful": (counting, "changes an attribute"),
}


@pytest.mark.parametrize(("formula", "reason"), IMPOSTORS.values(), ids=IMPOSTORS)
def test_a_norm_that_does_something_else_is_left_alone(formula, reason):
    model = nn.ModuleList([PlainNorm(), PlainNorm(formula)])
    honest, impostor = decisions(model, RULES)
    assert (honest.action, impostor.action) == ("swapped", "left alone")
    assert reason in impostor.reason
    assert type(model[1]) is PlainNorm


def test_a_norm_that_keeps_a_log_is_left_alone():
    model = PlainNorm(lambda norm, x: norm.log.append(x.shape) or rms(norm, x))
    model.log = []
    assert decisions(model, RULES)[0].reason == "its forward changes an attribute"
    assert model.log == []


def test_a_norm_of_another_form_is_left_alone():
    class Gated(PlainNorm):
        def forward(self, rows, gate=None):
            return super().forward(rows if gate is None else rows * gate)

    parent, patched, nameless = PlainNorm(), PlainNorm(), PlainNorm()
    parent.child = nn.Identity()
    patched.forward = lambda rows: rows
    del nameless.epsilon
    model = nn.ModuleList([Gated(), parent, patched, nameless])
    rules = [tt.NormRule(f"{__name__}.*", "rms", eps_attribute="epsilon")]
    assert [each.reason for each in decisions(model, rules)] == [
        "its forward takes more than an input",
        "it has a submodule 'child'",
        "it has its own forward",
        "it has no attribute 'epsilon'",
    ]


def test_the_test_of_a_rule_leaves_no_trace():
    model, calls = nn.ModuleList([PlainNorm(), PlainNorm(IMPOSTORS["dropout"][0])]), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    random_state = torch.get_rng_state()
    tt.convert(model, rules=RULES)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not calls
    assert model[0].weight.grad is None
    assert model[0].weight.tolist() == [1] * 4


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
    ],
)
def test_a_rule_works_in_any_mode(context):
    with context():
        assert decisions(PlainNorm(), RULES)[0].action == "swapped"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda norm: parametrize.register_parametrization(norm, "weight", nn.Softplus()),
        lambda norm: prune.l1_unstructured(norm, "weight", 0.5),
    ],
    ids=["parametrized", "pruned"],
)
def test_a_computed_weight(wrap):
    model = nn.Sequential(wrap(scrambled(PlainNorm())), nn.Identity())
    x = torch.randn(5, 4)
    expected = model(x)
    assert decisions(model, RULES)[0].action == "swapped"
    assert_matches(model(x), expected)
    assert torch.equal(tt.revert(model)(x), expected)


@pytest.mark.parametrize(
    ("error", "name", "arguments"),
    [
        (TypeError, "target", {"target": PlainNorm()}),
        (ValueError, "kind", {"kind": "RMS"}),
        (TypeError, "eps_attribute", {"eps_attribute": 1e-5}),
        (TypeError, "weight_offset", {"weight_offset": None}),
        (TypeError, "followed_by", {"followed_by": "act"}),
        (ValueError, "channels_first", {"kind": "group", "channels_first": True}),
    ],
)
def test_a_bad_rule_is_refused(error, name, arguments):
    with pytest.raises(error, match=f"^{name}:"):
        tt.NormRule(**{"target": PlainNorm, "kind": "rms"} | arguments)


class Unit(nn.Module):
    mode = "plain"

    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(4), nn.LeakyReLU(0.3)

    def forward(self, x):
        h = self.norm(x)
        h = self.act(h)
        return h + self.act(x)


class Nested(Unit):
    def forward(self, x, *, times=2):
        for _ in range(times):
            x = self.act(self.norm(x + 1))
        return x


class Returned(Unit):
    def forward(self, x):
        x = self.norm(x)
        return self.act(x)


class Branching(Unit):
    def forward(self, x):
        if self.mode == "plain":
            x = self.norm(x)
        elif self.mode == "scaled":
            x = self.norm(x)
            x = x * 2
        x = self.act(x)
        return x + 1


class ScaledBranch(Branching):
    mode = "scaled"


class NoBranch(Branching):
    mode = "none"


class ReadAgain(Unit):
    def forward(self, x):
        h = self.norm(x)
        y = self.act(h)
        return y + h


def doubled(forward):
    @functools.wraps(forward)
    def wrapper(*arguments):
        return 2 * forward(*arguments)

    return wrapper


class Decorated(Unit):
    __shift = 3

    @doubled
    @torch.enable_grad()
    def forward(self, x):
        return self.act(self.norm(super().forward(x))) + self.__shift


BLOCKS = [tt.BlockRule(f"{__name__}.*")]


@pytest.mark.parametrize(
    ("block", "action", "left"),
    [
        (Unit, "fused", 1),
        (Nested, "fused", 0),
        (Returned, "fused", 0),
        (Branching, "fused", 0),
        (ScaledBranch, "not fused", 1),
        (NoBranch, "not fused", 1),
        (ReadAgain, "not fused", 1),
        (Decorated, "fused", 2),
    ],
)
def test_a_block_rule_fuses_only_what_nothing_else_reads(device, block, action, left):
    stock = scrambled(block()).to(device, torch.float64)
    ours, x = copy.deepcopy(stock), torch.randn(5, 4).to(device, torch.float64)
    assert left_to_pytorch(ours, x, BLOCKS) == ["relu"] * left
    assert [each.action for each in decisions(ours, BLOCKS)] == ["swapped", action]
    assert_matches(penalty_step(ours, x), penalty_step(stock, x))
    assert_matches([ours.norm(x), ours.act(x)], [stock.norm(x), stock.act(x)])
    assert classes(tt.revert(ours)) == classes(stock)


def test_a_block_without_a_rule_is_reported():
    model = Unit()
    assert "no BlockRule names its class" in decisions(model)[0].reason
    assert type(model) is Unit


def test_a_block_follows_later_changes():
    stock, ours, x = Branching(), tt.convert(Branching(), rules=BLOCKS), torch.randn(5, 4)
    seen = []
    with ours.norm.register_forward_hook(lambda *values: seen.append(values[-1])):
        assert_matches(ours(x), stock(x))
    assert_matches(seen, [stock.norm(x)])
    for name, value in ("act", nn.Tanh()), ("mode", "scaled"):
        setattr(ours, name, value)
        setattr(stock, name, value)
        assert_matches(ours(x), stock(x))


def test_a_traceback_shows_the_blocks_own_line():
    with pytest.raises(RuntimeError, match="normalized_shape") as caught:
        tt.convert(Nested(), rules=BLOCKS)(torch.randn(5, 3))
    lines = [frame.line for frame in traceback.extract_tb(caught.tb)]
    assert "x = self.act(self.norm(x + 1))" in lines


SOURCE = """
from torch import nn

class Edited(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(4), nn.ReLU()

    def forward(self, x):
        return self.act(self.norm(x)) + 1
"""


@pytest.mark.parametrize(
    ("name", "later"), [("edited", SOURCE.replace("+ 1", "+ 2")), ("gone", ""), ("broken", "(")]
)
def test_a_block_whose_source_has_changed_is_not_fused(tmp_path, monkeypatch, name, later):
    path = tmp_path / f"{name}_block.py"
    path.write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module(path.stem).Edited()
    path.write_text(later)
    linecache.clearcache()
    rules = [tt.BlockRule(type(model))]
    assert left_to_pytorch(model, rules=rules) == ["relu"]
    assert "source of its forward" in decisions(model, rules)[0].reason


def test_a_copy_needs_no_rules():
    model = tt.convert(nn.Sequential(Returned(), PlainNorm(), nn.ReLU()), rules=RULES + BLOCKS)
    for each in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert classes(each) == classes(model)
        assert left_to_pytorch(each) == []
        actions = [decision.action for decision in decisions(each)]
        assert actions == ["swapped", "fused"] * 2
