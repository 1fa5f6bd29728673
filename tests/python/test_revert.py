"""revert() gives back PyTorch's modules, or an error and no change."""

import copy
import pickle

import pytest
import torch
from convert_cases import Block, Operators, assert_exports_to_onnx, classes, pair
from library_models import scrambled
from norm_cases import assert_matches, assert_same_state, penalty_step
from stock_cases import watching_kernels
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils._pytree import tree_leaves

import trimtab.torch as tt


class States(nn.Module):
    def __init__(self, gru):
        super().__init__()
        self.gru = gru

    def forward(self, x):
        states = self.gru(x)
        return states[0] if isinstance(states, tuple) else states


class SquareGRU(nn.GRU):
    def __init__(self):
        super().__init__(4, 4)


def network():
    grus = nn.GRU(4, 4, 2), SquareGRU(), nn.GRUCell(4, 4)
    return scrambled(nn.Sequential(pair(), Block(), nn.RMSNorm(4), *map(States, grus)))


def test_undoes_convert(device):
    stock = network().to(device)
    ours, x, calls = copy.deepcopy(stock), torch.randn(5, 4, device=device), []
    objects = [*ours.modules(), *ours.parameters(), *ours.buffers()]
    ours[2].register_forward_hook(lambda *_: calls.append(1))
    assert tt.revert(tt.revert(tt.convert(ours))) is ours
    assert classes(ours) == classes(stock)
    assert [set(vars(m)) for m in ours.modules()] == [set(vars(m)) for m in stock.modules()]
    after = [*ours.modules(), *ours.parameters(), *ours.buffers()]
    assert list(map(id, after)) == list(map(id, objects))
    assert torch.equal(ours(x), stock(x))
    assert calls == [1]


def test_a_pickle_of_a_reverted_model_does_not_need_trimtab():
    model = tt.convert(network())
    assert b"trimtab.torch" in pickle.dumps(model)
    assert b"trimtab.torch" not in pickle.dumps(tt.revert(model))


def test_a_parametrised_module():
    model = parametrize.register_parametrization(nn.LayerNorm(4), "weight", nn.Softplus())
    x = torch.randn(5, 4)
    expected = model(x)
    assert torch.equal(tt.revert(tt.convert(model))(x), expected)
    assert type(parametrize.remove_parametrizations(model, "weight")) is nn.LayerNorm


NORMS = {"LayerNorm": (4,), "RMSNorm": (4,), "GroupNorm": (2, 4), "BatchNorm1d": (4,)}
NORMS["InstanceNorm1d"] = (4,)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("activation", [None, "relu", "leaky_relu", "silu"])
def test_a_norm_built_from_trimtabs_class(device, name, activation):
    ours = getattr(tt, name)(*NORMS[name], activation=activation, negative_slope=0.3)
    ours = scrambled(ours).to(device, torch.float64)
    x, residual = torch.randn(2, 3, 4, 4).to(device, torch.float64)
    reverted = pickle.loads(pickle.dumps(tt.revert(tt.revert(copy.deepcopy(ours)))))
    assert isinstance(reverted, getattr(nn, name))
    assert not isinstance(reverted, getattr(tt, name))
    assert_matches(reverted(x), ours(x))
    if activation is None:
        assert type(reverted) is getattr(nn, name)
    else:
        assert_matches(reverted(x, residual=residual), ours(x, residual=residual))
    assert_same_state(reverted, ours)

    assert type(tt.convert(reverted)) is (getattr(nn, name) if activation is None else type(ours))
    with Operators() as operators:
        assert_matches(reverted(x), ours(x))
    assert operators.seen == []


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("update_selects", ["state", "candidate"])
@pytest.mark.parametrize(
    ("name", "options"), [("GRU", {"num_layers": 2, "bidirectional": True}), ("GRUCell", {})]
)
def test_a_gru_built_from_trimtabs_class(name, options, update_selects, bias):
    gru = getattr(tt, name)(4, 3, bias=bias, update_selects=update_selects, **options)
    model, x = States(gru).double(), torch.randn(5, 4, dtype=torch.float64)
    expected, checkpoint = penalty_step(model, x), copy.deepcopy(model.state_dict())
    model = pickle.loads(pickle.dumps(tt.revert(model)))
    assert isinstance(model.gru, getattr(nn, name))
    assert (type(model.gru) is getattr(nn, name)) == (update_selects == "state")
    for change in tt.revert, tt.convert:
        change(model).load_state_dict(checkpoint)
        model.zero_grad()
        with watching_kernels() as kernels:
            assert_matches(penalty_step(model, x), expected)
        assert bool(kernels) == (change is tt.convert)


def test_a_computed_weight_keeps_its_meaning():
    gru = tt.GRU(4, 4, update_selects="candidate")
    model, x = States(parametrizations.weight_norm(gru, "weight_hh_l0")), torch.randn(5, 4)
    expected = model(x)
    assert_matches(tt.revert(model)(x), expected)


class Derived(tt.LayerNorm):
    pass


def with_replaced_forward():
    norm = tt.LayerNorm(4)
    norm.forward = lambda x, own=norm.forward: 2 * own(x)
    return norm


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: tt.GRU(4, 4, reset_after=False), "reset_after=False"),
        (lambda: tt.GRU(4, 4, gate_activation="tanh"), "gate_activation='tanh'"),
        (lambda: tt.GRUCell(4, 4, candidate_activation="relu"), "candidate_activation='relu'"),
        (lambda: tt.GRUCell(4, 4, clip=3.0), "clip=3.0"),
        (lambda: Derived(4), "derives from one of trimtab's"),
        (with_replaced_forward, "forward has been replaced"),
    ],
)
def test_no_equivalent_is_an_error_and_changes_nothing(build, reason):
    first = tt.GRU(4, 4, update_selects="candidate")
    model = nn.ModuleDict({"first": first, "pair": tt.convert(pair()), "odd": build()})
    before, state = classes(model), copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=rf"^model: .*\n  odd.*{reason}"):
        tt.revert(model)
    assert classes(model) == before
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_refuses_what_is_not_a_module():
    with pytest.raises(TypeError, match="model"):
        tt.revert(pair().state_dict())


def test_exports_to_onnx():
    gru = States(tt.GRU(4, 4, update_selects="candidate"))
    model = nn.Sequential(pair(), tt.GroupNorm(2, 4, activation="silu"), Block(), gru)
    assert_exports_to_onnx(tt.revert(scrambled(model)), torch.randn(5, 4, 4))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LSTM", {"proj_size": 2}),
        ("LSTMCell", {}),
        ("RNN", {"nonlinearity": "relu"}),
        ("RNNCell", {}),
    ],
)
def test_the_other_cells_get_pytorchs_classes(name, options):
    module, x = getattr(tt, name)(4, 3, **options), torch.randn(5, 4)
    expected = tree_leaves(module(x))
    assert type(tt.revert(module)) is getattr(nn, name)
    assert vars(module).keys() == vars(getattr(nn, name)(4, 3, **options)).keys()
    assert_matches(tree_leaves(module(x)), expected)
    with pytest.raises(ValueError, match="clip=3"):
        tt.revert(getattr(tt, name)(4, 3, clip=3))
