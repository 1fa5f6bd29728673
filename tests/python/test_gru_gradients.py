"""The GRU's values and derivatives, for every option, against its formula in float64."""

import itertools

import pytest
import torch
from gru_cases import (
    ACTIVATIONS,
    BATCH,
    FEATURES,
    HIDDEN,
    LENGTHS,
    RESETS,
    STEPS,
    TOLERANCE,
    assert_follows_formula,
    derivatives,
    expected_derivatives,
    formula,
    in_float64,
    inputs_for,
    leaves_of,
    step,
)
from norm_cases import assert_matches
from random_tensors import FLOATS, assert_equal
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import trimtab.torch as tt
from trimtab.torch._rnn import projection

pytestmark = pytest.mark.usefixtures("_no_tf32")
both_resets = pytest.mark.parametrize("reset_after", [True, False])


@pytest.fixture(params=["library", "pytorch"], autouse=True)
def _projected_by(request, device, monkeypatch):
    """So that a machine with no GPU holds a GPU's route to float64's tolerance too."""
    if request.param == "pytorch":
        monkeypatch.setattr(projection, "_LIBRARY_DTYPES", ())
    elif device != "cpu":
        pytest.skip("the library projects only on the CPU")


def gru(device, hidden=HIDDEN, dtype=torch.float64, **keywords):
    return tt.GRU(FEATURES, hidden, dtype=dtype, **keywords).to(device)


@both_resets
@pytest.mark.parametrize("update_selects", ["state", "candidate"])
@pytest.mark.parametrize("clip", [None, 0.6])
@pytest.mark.parametrize("gate", ACTIVATIONS)
def test_every_formula(device, reset_after, update_selects, clip, gate):
    for candidate in ACTIVATIONS:
        module = gru(
            device,
            reset_after=reset_after,
            update_selects=update_selects,
            gate_activation=gate,
            candidate_activation=candidate,
            clip=clip,
        )
        assert_follows_formula(module, *inputs_for(module, 3, 2))


@both_resets
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("has_resets", [False, True])
def test_lengths_and_resets(device, reset_after, batch_first, lengths, has_resets):
    module = gru(device, reset_after=reset_after, batch_first=batch_first, bidirectional=True)
    resets = (RESETS.t() if batch_first else RESETS).to(device) if has_resets else None
    assert_follows_formula(module, *inputs_for(module), lengths=lengths, resets=resets)


@both_resets
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_stack_in_each_dtype(device, reset_after, dtype):
    module = gru(device, 19, dtype, num_layers=2, bidirectional=True, reset_after=reset_after)
    assert_follows_formula(module, *inputs_for(module), lengths=LENGTHS, resets=RESETS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_input_beside_float32_parameters_to_third_order(device, dtype):
    module = gru(device, dtype=dtype, bidirectional=True)
    x, hx = inputs_for(module)
    with torch.autocast(device, dtype):
        assert_follows_formula(module.float(), x, hx, 3, lengths=LENGTHS)


@pytest.mark.parametrize(("hidden", "batch"), [(1, 1), (8, 37), (67, 9), (256, 1), (300, 2)])
def test_sizes(device, hidden, batch):
    module = gru(device, hidden, torch.float32)
    assert_follows_formula(module, *inputs_for(module, 3, batch))


@both_resets
def test_without_biases_or_a_state(device, reset_after):
    module = gru(device, bias=False, num_layers=2, reset_after=reset_after)
    assert_follows_formula(module, inputs_for(module)[0], None)


@pytest.mark.parametrize("only", range(10))
def test_one_gradient_alone(device, only):
    module = gru(device, bidirectional=True)
    x, hx = inputs_for(module, 3, 2)
    for index, leaf in enumerate(leaves_of(module, x, hx)):
        leaf.requires_grad_(index == only)
    assert_follows_formula(module, x, hx)


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("penalised", [0, 1, 2, 3, 8])
def test_a_penalty_on_one_gradient_of_one_output(device, output, penalised):
    def penalty_gradients(forward, module, x, hx):
        leaves = leaves_of(module, x, hx)
        (slope,) = grad(forward(module, x, hx)[output].sum(), leaves[penalised], create_graph=True)
        return grad(slope.square().sum(), leaves, allow_unused=True)

    module = gru(device, bidirectional=True).eval()
    inputs = inputs_for(module, 3, 2)
    expected = penalty_gradients(formula, *in_float64(module, *inputs))
    assert_matches(penalty_gradients(tt.GRU.forward, module, *inputs), expected)


@both_resets
@pytest.mark.parametrize("batch_first", [False, True])
def test_third_order(device, reset_after, batch_first):
    keywords = {"update_selects": "candidate", "clip": 0.9} if batch_first else {"bias": False}
    module = gru(
        device, reset_after=reset_after, batch_first=batch_first, bidirectional=True, **keywords
    )
    resets = RESETS.t() if batch_first else RESETS
    assert_follows_formula(module, *inputs_for(module), 3, lengths=LENGTHS, resets=resets)


def test_fourth_order(device):
    module = gru(device, gate_activation="tanh", candidate_activation="identity")
    assert_follows_formula(module, inputs_for(module, 2, 2)[0], None, 4)


@both_resets
def test_a_packed_sequence_to_third_order(device, reset_after):
    module = gru(device, bidirectional=True, reset_after=reset_after)
    x, hx = inputs_for(module)
    lengths = [3, 1, 4]
    packed, resets = (
        pack_padded_sequence(each, lengths, enforce_sorted=False) for each in (x, RESETS)
    )
    y, h_final = module(packed, hx, resets=resets)
    actual = derivatives([pad_packed_sequence(y)[0], h_final], leaves_of(module, x, hx), 3)
    assert_matches(actual, expected_derivatives(module, x, hx, 3, lengths=lengths, resets=RESETS))


@both_resets
def test_finite_differences(device, reset_after):
    module = gru(device, 2, num_layers=2, bidirectional=True, reset_after=reset_after)
    names = [name for name, _ in module.named_parameters()]

    def forward(x, hx, *weights):
        parameters = dict(zip(names, weights, strict=True))
        return functional_call(module, parameters, (x, hx), {"lengths": LENGTHS, "resets": RESETS})

    leaves = leaves_of(module, *inputs_for(module))
    assert gradcheck(forward, leaves, fast_mode=True)
    assert gradgradcheck(forward, leaves, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_past_the_end_reaches_nothing(device, dtype):
    module = gru(device, dtype=dtype, num_layers=2, bidirectional=True)
    clean, hx = inputs_for(module)
    dead = (torch.arange(STEPS)[:, None] >= torch.tensor(LENGTHS))[..., None].to(device)

    def run(padding):
        x = clean.detach().masked_fill(dead, padding).requires_grad_()
        leaves = leaves_of(module, x, hx)
        y, h_final = module(x, hx, lengths=LENGTHS)
        first = grad(y, leaves, torch.ones_like(y).masked_fill(dead, padding), create_graph=True)
        directions = [torch.ones_like(each) for each in first]
        directions[0].masked_fill_(dead, padding)
        with torch.no_grad():
            inferred = module(x, hx, lengths=LENGTHS)
        return [y, h_final, *inferred, *first, *grad(first, leaves, directions)]

    actual = run(float("nan"))
    assert all(each.isfinite().all() for each in actual)
    assert_equal(actual, run(0))


@both_resets
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_cell(device, reset_after, dtype):
    keywords = {"reset_after": reset_after, "update_selects": "candidate"}
    cell = tt.GRUCell(FEATURES, HIDDEN, dtype=dtype, **keywords).to(device)
    x, hx = (torch.randn(BATCH, n).to(device, dtype).requires_grad_() for n in (FEATURES, HIDDEN))
    actual = derivatives([cell(x, hx, resets=RESETS[1])], leaves_of(cell, x, hx))

    cell, x, hx = in_float64(cell, x, hx)
    states = [step(cell, "", x[b], hx[b] * ~RESETS[1, b]) for b in range(BATCH)]
    expected = derivatives([torch.stack(states)], leaves_of(cell, x, hx))
    assert_matches(actual, expected, TOLERANCE[dtype])


def test_no_steps_and_no_sequences(device):
    module = gru(device, num_layers=2, bidirectional=True)
    for (steps, batch), has_lengths in itertools.product([(0, 3), (4, 0), (0, 0)], [False, True]):
        x, hx = inputs_for(module, steps, batch)
        y, h_final = module(x, hx, lengths=[0] * batch if has_lengths else None)
        assert y.shape == (steps, batch, 2 * HIDDEN)
        assert_equal(h_final, hx)
        assert_equal(module(x)[1], torch.zeros_like(hx))
        leaves = leaves_of(module, x, hx)
        first = grad(y.sum() + h_final.square().sum(), leaves, create_graph=True)
        second = grad(sum(each.sum() for each in first), leaves)
        zeros = [torch.zeros_like(each) for each in leaves]
        assert_equal(list(first), [zeros[0], 2 * hx, *zeros[2:]])
        assert_equal(list(second), [zeros[0], zeros[1] + 2, *zeros[2:]])
