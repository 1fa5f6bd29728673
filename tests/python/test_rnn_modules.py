"""The recurrent modules: arguments, errors, PyTorch's tools for modules, and convert."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from norm_cases import assert_matches, assert_same_state
from random_tensors import assert_equal
from rnn_cases import (
    BATCH,
    FEATURES,
    HIDDEN,
    LENGTHS,
    RESETS,
    STEPS,
    derivatives,
    each_cell,
    inputs_for,
    leaves_of,
    run,
)
from stock_cases import watching_kernels
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils._pytree import tree_leaves

import trimtab.torch as tt

pytestmark = pytest.mark.usefixtures("_no_tf32")


@each_cell
def test_it_is_no_subclass_of_pytorchs(name):
    assert issubclass(getattr(tt, name), nn.RNNBase)
    assert not issubclass(getattr(tt, name), getattr(nn, name))


def test_repr_shows_the_added_keywords():
    module = tt.GRU(2, 3, 2, reset_after=False, clip=1.5)
    assert repr(module) == "GRU(2, 3, num_layers=2, reset_after=False, clip=1.5)"
    assert repr(tt.GRUCell(2, 3, gate_activation="relu")) == "GRUCell(2, 3, gate_activation='relu')"


def test_lengths_and_resets_in_any_usual_form(device):
    module = tt.GRU(FEATURES, HIDDEN, device=device)
    x, hx = inputs_for(module)
    expected = module(x, hx, lengths=LENGTHS, resets=RESETS)
    for place in "cpu", device:
        for dtype in torch.int64, torch.int32, torch.uint8:
            lengths = torch.tensor(LENGTHS, dtype=dtype, device=place).repeat_interleave(2)[::2]
            resets = RESETS.t().contiguous().t().to(place, dtype)
            assert_equal(module(x, hx, lengths=lengths, resets=resets), expected)
    assert_equal(module(x, hx, lengths=tuple(LENGTHS), resets=RESETS.float()), expected)
    alone = module(x[:, 0], hx[:, 0], lengths=LENGTHS[0], resets=RESETS[:, 0])
    assert_matches(alone, [each[:, 0] for each in expected])


def test_lengths_on_a_gpu_are_clamped(gpu):
    for place in gpu, "cpu":
        module = tt.GRU(FEATURES, HIDDEN, bidirectional=True, device=place)
        x, hx = inputs_for(module)
        wild = torch.tensor([3, -7, 2**40], device=gpu)
        actual, expected = (
            derivatives(module(x, hx, lengths=each, resets=RESETS.to(gpu)), leaves_of(module, x))
            for each in (wild, LENGTHS)
        )
        assert_equal(actual, expected)


@each_cell
def test_strides_change_nothing(device, name):
    module = getattr(tt, name)(FEATURES, HIDDEN, 2, bidirectional=True, device=device)
    x = torch.randn(2 * FEATURES, BATCH, STEPS, device=device).permute(2, 1, 0)[..., ::2]
    hx = torch.randn(4, 1, HIDDEN, device=device).expand(4, BATCH, HIDDEN)
    tidy = copy.deepcopy(module)
    for weight in module.parameters():
        weight.data = weight.data.t().contiguous().t()

    def results(module, *tensors):
        x, hx = (each.detach().requires_grad_() for each in tensors)
        outputs = tree_leaves(module(x, (hx, hx) if name == "LSTM" else hx))
        return derivatives(outputs, leaves_of(module, x, hx))

    assert_matches(results(module, x, hx), results(tidy, x.contiguous(), hx.contiguous()))


def test_the_output_has_the_inputs_dtype(device):
    module = tt.GRU(FEATURES, HIDDEN, device=device)
    x, hx = inputs_for(module)
    actual = module(x.double(), hx)
    assert_equal(actual, module.double()(x.double(), hx.double()))


X, HX = torch.zeros(4, 3, 2), torch.zeros(2, 3, 5)
PACKED = pack_sequence([X[:, 0], X[:2, 0]])


@pytest.mark.parametrize(
    ("name", "error", "keywords"),
    [
        ("input", TypeError, {"input": [1.0, 2.0]}),
        ("input", ValueError, {"input": X[None]}),
        ("input", RuntimeError, {"input": X[..., :1]}),
        ("input", NotImplementedError, {"input": X.long()}),
        ("input", RuntimeError, {"input": PackedSequence(X[0], torch.tensor([1, 2]))}),
        ("input", RuntimeError, {"input": PackedSequence(X[0], torch.tensor([2, 2]))}),
        ("hx", RuntimeError, {"hx": torch.zeros(3, 3, 5)}),
        ("hx", RuntimeError, {"hx": HX[:1]}),
        ("hx", RuntimeError, {"hx": HX[:, :1]}),
        ("hx", RuntimeError, {"hx": HX[..., :4]}),
        ("hx", RuntimeError, {"hx": HX[:, 0]}),
        ("hx", RuntimeError, {"input": X[:, 0], "hx": HX[:, :1]}),
        ("hx", RuntimeError, {"input": PACKED, "hx": HX}),
        ("hx", RuntimeError, {"hx": HX.to("meta")}),
        ("hx", TypeError, {"hx": (HX, HX)}),
        ("lengths", RuntimeError, {"lengths": [4, 4]}),
        ("lengths", RuntimeError, {"lengths": [4, 5, 4]}),
        ("lengths", RuntimeError, {"lengths": torch.tensor([4, -1, 4])}),
        ("lengths", TypeError, {"lengths": [4.0, 1.5, 4.0]}),
        ("lengths", TypeError, {"lengths": "all"}),
        ("lengths", ValueError, {"input": PACKED, "lengths": [4, 2]}),
        ("resets", RuntimeError, {"resets": RESETS.t()}),
        ("resets", RuntimeError, {"input": PACKED, "resets": RESETS}),
        ("resets", RuntimeError, {"input": PACKED, "resets": pack_sequence([*RESETS[:2]])}),
        ("resets", TypeError, {"resets": True}),
    ],
)
def test_a_bad_argument_is_named(device, name, error, keywords):
    keywords = {"input": X, **keywords}
    for key in {"input", "hx"} & keywords.keys():
        if hasattr(keywords[key], "to") and not getattr(keywords[key], "is_meta", False):
            keywords[key] = keywords[key].to(device)
    with pytest.raises(error, match=f"^{name}:"):
        tt.GRU(2, 5, 2, device=device)(**keywords)


@pytest.mark.parametrize(
    ("name", "error", "hx"),
    [
        ("hx", TypeError, HX),
        ("hx", TypeError, (HX,)),
        (r"hx\[0\]", RuntimeError, (HX, HX)),
        (r"hx\[1\]", RuntimeError, (HX[..., :3], HX[..., :3])),
        (r"hx\[1\]", TypeError, (HX[..., :3], None)),
    ],
)
def test_a_bad_state_of_an_lstm_is_named(name, error, hx):
    with pytest.raises(error, match=f"^{name}:"):
        tt.LSTM(2, 5, 2, proj_size=3)(X, hx)


@pytest.mark.parametrize("module", [tt.RNN, tt.RNNCell])
def test_a_bad_nonlinearity_is_named(module):
    with pytest.raises(ValueError, match=r"^nonlinearity:"):
        module(2, 5, nonlinearity="sigmoid")


@each_cell
@pytest.mark.parametrize("is_converted", [False, True])
def test_a_cells_step_is_one_call_that_sees_new_weights(device, name, is_converted):
    stock = getattr(nn, f"{name}Cell")(FEATURES, HIDDEN, device=device)
    own = getattr(tt, f"{name}Cell")(FEATURES, HIDDEN, device=device)
    own.load_state_dict(stock.state_dict())
    cells, x = (
        (tt.convert(copy.deepcopy(stock)) if is_converted else own, stock),
        X[0].to(device) + 1,
    )
    for _ in range(3):
        with watching_kernels() as kernels:
            results = [run(cell, x, run(cell, x)) for cell in cells]
            sum(each.square().sum() for each in results).backward()
        assert kernels == ["cell_forward"] * 2 + ["cell_backward"] * 2
        assert_matches(*results)
        for weight in (each for cell in cells for each in cell.parameters()):
            weight.data.sub_(weight.grad, alpha=0.05)  # which no version counter sees


def test_a_bad_argument_of_the_cell_is_named():
    cell = tt.GRUCell(2, 5)
    with pytest.raises(ValueError, match=r"^input:"):
        cell(X)
    with pytest.raises(RuntimeError, match=r"^hx:"):
        cell(X[0], HX[0, :2])
    with pytest.raises(RuntimeError, match=r"^resets:"):
        cell(X[0], resets=RESETS)


@pytest.mark.parametrize("name", ["weight_ih_l1", "weight_hh_l0", "bias_hh_l1"])
def test_a_bad_weight_is_named(name):
    with pytest.raises(RuntimeError, match=f"^{name}: has shape"):
        functional_call(tt.GRU(2, 5, 2), {name: torch.zeros(15, 4)}, X)


@pytest.mark.parametrize("module", [tt.GRU, tt.GRUCell])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("gate_activation", "silu", ValueError),
        ("candidate_activation", torch.tanh, ValueError),
        ("update_selects", "both", ValueError),
        ("reset_after", "no", TypeError),
        ("clip", -1, ValueError),
        ("clip", float("nan"), ValueError),
        ("clip", "1", TypeError),
    ],
)
def test_a_bad_keyword_is_named(module, name, value, error):
    with pytest.raises(error, match=f"^{name}:"):
        module(2, 5, **{name: value})


def reference_for(module):
    """PyTorch's own on the CPU, with the weights that `module` shows now."""
    stock = getattr(nn, module.mode.partition("_")[0])(FEATURES, HIDDEN, dtype=torch.float64)
    stock.load_state_dict({name: getattr(module, name) for name in stock.state_dict()})
    return lambda x: stock(x.cpu())


def test_functional_call_leaves_nothing_behind(device):
    module, other = (tt.GRU(FEATURES, HIDDEN).to(device, torch.float64) for _ in range(2))
    x, _ = inputs_for(module)
    weights = {name: each * 1 for name, each in other.named_parameters()}
    outputs = functional_call(module, weights, x)
    assert_equal(*(derivatives(each, leaves_of(other)) for each in (outputs, other(x))))
    lent = weakref.ref(weights["weight_hh_l0"])
    del weights, outputs
    gc.collect(0)
    assert lent() is None
    assert_matches(copy.deepcopy(module)(x), reference_for(module)(x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda module, name: None, id="plain"),
        pytest.param(parametrizations.weight_norm, id="parametrized"),
        pytest.param(parametrizations.orthogonal, id="orthogonal"),
        pytest.param(nn.utils.weight_norm, id="hooked"),
        pytest.param(lambda module, name: prune.l1_unstructured(module, name, 0.5), id="pruned"),
    ],
)
@each_cell
def test_sees_an_optimisers_update(device, is_converted, wrap, name):
    module = getattr(nn if is_converted else tt, name)(FEATURES, HIDDEN, dtype=torch.float64)
    wrap(module, "weight_hh_l0")
    tt.convert(module).to(device).flatten_parameters()
    x, _ = inputs_for(module)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.002)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        with watching_kernels() as kernels:
            outputs = module(x)
        assert f"{name.lower()}_forward" in kernels
        assert_matches(tree_leaves(outputs), tree_leaves(reference_for(module)(x)))
        losses.append(outputs[0].square().sum())
        losses[-1].backward()
        assert all(each.grad.any() for each in module.parameters())
        optimizer.step()
    assert losses[2] < losses[1] < losses[0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("module", [tt.GRU, tt.GRUCell, tt.LSTM, tt.LSTMCell, tt.RNN, tt.RNNCell])
def test_a_copy_is_alike_and_apart(device, clone, module):
    original = module(FEATURES, HIDDEN, clip=0.5, device=device)
    twin, x = clone(original), torch.randn(3, FEATURES, device=device)
    expected = original(x)
    original.reset_parameters()
    assert_equal(twin(x), expected)


def test_a_parametrized_module_can_be_copied():
    module = parametrizations.weight_norm(tt.GRU(2, 5), "weight_ih_l0").double()
    assert_equal(copy.deepcopy(module)(X), module(X))


def test_skip_init():
    module = nn.utils.skip_init(tt.GRU, 2, 5, reset_after=False)
    source = tt.GRU(2, 5, reset_after=False)
    module.load_state_dict(source.state_dict())
    assert_equal(module(X), source(X))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(2, 5, 2, batch_first=True, bidirectional=True)
        self.cell = nn.GRUCell(10, 3)

    def forward(self, x):
        self.rnn.flatten_parameters()
        return self.cell(self.rnn(x)[0][:, -1])


def test_convert_keeps_parameters_hooks_and_keys(device):
    stock = Tagger().to(device, torch.float64)
    ours = copy.deepcopy(stock)
    parameters, calls = list(ours.parameters()), []
    ours.rnn.register_forward_hook(lambda *_: calls.append("rnn"))
    tt.convert(tt.convert(ours))
    assert (type(ours.rnn), type(ours.cell)) == (nn.GRU, nn.GRUCell)
    assert all(old is new for old, new in zip(parameters, ours.parameters(), strict=True))
    assert repr(ours) == repr(stock)
    assert_same_state(ours, stock)
    x = torch.randn(3, 4, 2).to(device, torch.float64)
    assert_matches(*(derivatives([model(x)], leaves_of(model), 1) for model in (ours, stock)))
    assert calls == ["rnn"]


class Square(nn.GRU):
    def __init__(self, size):
        super().__init__(size, size, batch_first=True)


class SquareCell(nn.GRUCell):
    def __init__(self, size):
        super().__init__(size, size)


@pytest.mark.parametrize("subclass", [Square, SquareCell])
def test_convert_takes_a_subclass_that_inherits_forward(subclass):
    module, x = subclass(2), torch.randn(3, 2)
    expected = module(x)
    assert type(tt.convert(module)) is subclass
    for each in module, pickle.loads(pickle.dumps(module)):
        with watching_kernels() as kernels:
            assert_matches(each(x), expected)
        assert kernels == ["cell_forward" if subclass is SquareCell else "gru_forward"]


def test_convert_leaves_alone_what_it_would_change():
    class OnlyStates(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0]

    class Lenient(nn.GRU):
        def check_forward_args(self, *arguments):
            pass

    model = nn.ModuleList([OnlyStates(2, 2), Lenient(2, 2)])
    with watching_kernels() as kernels:
        for each in tt.convert(model):
            each(torch.randn(3, 2))
    assert kernels == []


def test_an_attribute_named_as_a_keyword_has_no_effect():
    cell, x = nn.GRUCell(2, 2), torch.randn(3, 2)
    cell.clip = 0.01  # say, for its gradients
    expected = cell(x)
    assert_matches(tt.convert(cell)(x), expected)
