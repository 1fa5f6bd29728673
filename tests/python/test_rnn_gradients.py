"""Each cell's values and derivatives, for every option, against its formula in float64."""

import itertools
from functools import partial

import pytest
import torch
from norm_cases import assert_matches
from random_tensors import FLOATS, assert_equal
from rnn_cases import (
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
    each_form,
    expected_derivatives,
    formula,
    in_float64,
    inputs_for,
    joined,
    layer,
    leaves_of,
    run,
    split,
    step,
    widths_of,
)
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import trimtab.torch as tt

pytestmark = pytest.mark.usefixtures("_no_tf32")


def build(form, device, hidden=HIDDEN, dtype=torch.float64, **keywords):
    return layer(form, FEATURES, hidden, dtype=dtype, **keywords).to(device)


@pytest.mark.parametrize("form", ["gru", "gru_reset_before"])
@pytest.mark.parametrize("update_selects", ["state", "candidate"])
@pytest.mark.parametrize("clip", [None, 0.6])
@pytest.mark.parametrize("gate", ACTIVATIONS)
def test_every_formula_of_a_gru(device, form, update_selects, clip, gate):
    for candidate in ACTIVATIONS:
        module = build(
            form,
            device,
            update_selects=update_selects,
            gate_activation=gate,
            candidate_activation=candidate,
            clip=clip,
        )
        assert_follows_formula(module, *inputs_for(module, 3, 2))


@pytest.mark.parametrize("form", ["lstm", "lstm_projected"])
@pytest.mark.parametrize("clip", [None, 0.6])
@pytest.mark.parametrize("gate", ACTIVATIONS)
def test_every_formula_of_an_lstm(device, form, clip, gate):
    for candidate, output in itertools.product(ACTIVATIONS, repeat=2):
        module = build(
            form,
            device,
            gate_activation=gate,
            candidate_activation=candidate,
            output_activation=output,
            clip=clip,
        )
        assert_follows_formula(module, *inputs_for(module, 3, 2))


@each_form
@pytest.mark.parametrize("has_resets", [False, True])
def test_a_layer_that_is_given_one_step(device, form, has_resets):
    for keywords in {}, {"num_layers": 2, "bidirectional": True}, {"num_layers": 2, "bias": False}:
        module = build(form, device, **keywords)
        resets = RESETS[1:2] if has_resets else None
        assert_follows_formula(module, *inputs_for(module, 1), 3, resets=resets)


@each_form
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("has_resets", [False, True])
def test_lengths_and_resets(device, form, batch_first, lengths, has_resets):
    module = build(form, device, batch_first=batch_first, bidirectional=True)
    resets = (RESETS.t() if batch_first else RESETS).to(device) if has_resets else None
    assert_follows_formula(module, *inputs_for(module), lengths=lengths, resets=resets)


@each_form
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_stack_in_each_dtype(device, form, dtype):
    module = build(
        form,
        device,
        19,
        dtype,
        num_layers=2,
        bidirectional=True,
    )
    assert_follows_formula(module, *inputs_for(module), lengths=LENGTHS, resets=RESETS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@each_form
def test_short_input_beside_float32_parameters_to_third_order(device, form, dtype):
    module = build(form, device, dtype=dtype, bidirectional=True)
    x, hx = inputs_for(module)
    with torch.autocast(device, dtype):
        assert_follows_formula(module.float(), x, hx, 3, lengths=LENGTHS)


@pytest.mark.parametrize(("hidden", "batch"), [(1, 1), (8, 37), (67, 9), (256, 1), (300, 2)])
@each_form
def test_sizes(device, form, hidden, batch):
    module = build(form, device, hidden, torch.float32)
    assert_follows_formula(module, *inputs_for(module, 3, batch))


@each_form
def test_without_biases_or_a_state(device, form):
    module = build(
        form,
        device,
        bias=False,
        num_layers=2,
    )
    assert_follows_formula(module, inputs_for(module)[0], None)


@pytest.mark.parametrize("only", range(10))
@each_form
def test_one_gradient_alone(device, form, only):
    module = build(form, device, bidirectional=True)
    x, hx = inputs_for(module, 3, 2)
    leaves = leaves_of(module, x, hx)
    for index, leaf in enumerate(leaves):
        leaf.requires_grad_(index == only * len(leaves) // 10)
    assert_follows_formula(module, x, hx)


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("penalised", [0, 1, 2, 3, 8])
@each_form
def test_a_penalty_on_one_gradient_of_one_output(device, form, output, penalised):
    def penalty_gradients(forward, module, x, hx):
        leaves = leaves_of(module, x, hx)
        (slope,) = grad(forward(module, x, hx)[output].sum(), leaves[penalised], create_graph=True)
        return grad(slope.square().sum(), leaves, allow_unused=True)

    module = build(form, device, bidirectional=True).eval()
    inputs = inputs_for(module, 3, 2)
    expected = penalty_gradients(formula, *in_float64(module, *inputs))
    assert_matches(penalty_gradients(run, module, *inputs), expected)


@each_form
@pytest.mark.parametrize("batch_first", [False, True])
def test_third_order(device, form, batch_first):
    keywords = {"clip": 0.9} if batch_first else {"bias": False}
    module = build(form, device, batch_first=batch_first, bidirectional=True, **keywords)
    resets = RESETS.t() if batch_first else RESETS
    assert_follows_formula(module, *inputs_for(module), 3, lengths=LENGTHS, resets=resets)


@each_form
def test_fourth_order(device, form):
    module = build(form, device)
    assert_follows_formula(module, inputs_for(module, 2, 2)[0], None, 4)


@each_form
def test_a_packed_sequence_to_third_order(device, form):
    module = build(
        form,
        device,
        bidirectional=True,
    )
    x, hx = inputs_for(module)
    lengths = [3, 1, 4]
    packed, resets = (
        pack_padded_sequence(each, lengths, enforce_sorted=False) for each in (x, RESETS)
    )
    y, h_final = run(module, packed, hx, resets=resets)
    actual = derivatives([pad_packed_sequence(y)[0], h_final], leaves_of(module, x, hx), 3)
    assert_matches(actual, expected_derivatives(module, x, hx, 3, lengths=lengths, resets=RESETS))


@each_form
def test_finite_differences(device, form):
    module = build(
        form,
        device,
        3,
        num_layers=2,
        bidirectional=True,
    )
    names = [name for name, _ in module.named_parameters()]

    def forward(x, hx, *weights):
        parameters = dict(zip(names, weights, strict=True))
        keywords = {"lengths": LENGTHS, "resets": RESETS}
        y, final = functional_call(module, parameters, (x, split(module, hx)), keywords)
        return y, joined(final)

    leaves = leaves_of(module, *inputs_for(module))
    assert gradcheck(forward, leaves, fast_mode=True)
    assert gradgradcheck(forward, leaves, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@each_form
def test_nan_past_the_end_reaches_nothing(device, form, dtype):
    module = build(form, device, dtype=dtype, num_layers=2, bidirectional=True)
    clean, hx = inputs_for(module)
    dead = (torch.arange(STEPS)[:, None] >= torch.tensor(LENGTHS))[..., None].to(device)

    def results(padding):
        x = clean.detach().masked_fill(dead, padding).requires_grad_()
        leaves = leaves_of(module, x, hx)
        y, h_final = run(module, x, hx, lengths=LENGTHS)
        first = grad(y, leaves, torch.ones_like(y).masked_fill(dead, padding), create_graph=True)
        directions = [torch.ones_like(each) for each in first]
        directions[0].masked_fill_(dead, padding)
        with torch.no_grad():
            inferred = run(module, x, hx, lengths=LENGTHS)
        return [y, h_final, *inferred, *first, *grad(first, leaves, directions)]

    actual = results(float("nan"))
    assert all(each.isfinite().all() for each in actual)
    assert_equal(actual, results(0))


CELLS = {
    "gru": partial(tt.GRUCell, update_selects="candidate"),
    "gru_reset_before": partial(tt.GRUCell, reset_after=False),
    "lstm": tt.LSTMCell,
    "lstm_clipped": partial(tt.LSTMCell, bias=False, clip=0.7),
    "rnn": tt.RNNCell,
    "rnn_relu": partial(tt.RNNCell, nonlinearity="relu"),
}


@pytest.mark.parametrize("form", CELLS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("has_resets", [False, True])
@pytest.mark.parametrize("orders", [1, 2, 3])
def test_the_cell(device, form, dtype, has_resets, orders):
    if "clipped" in form and dtype.itemsize == 2:
        pytest.skip("a 16-bit product may round across the clip, where the derivative jumps")
    cell = CELLS[form](FEATURES, HIDDEN, dtype=dtype).to(device)
    sizes, resets = (FEATURES, sum(widths_of(cell))), RESETS[1] & has_resets
    x, hx = (torch.randn(BATCH, n).to(device, dtype).requires_grad_() for n in sizes)
    keywords = {"resets": resets} if has_resets else {}
    actual = derivatives([run(cell, x, hx, **keywords)], leaves_of(cell, x, hx), orders)

    cell, x, hx = in_float64(cell, x, hx)
    states = [step(cell, "", x[b], hx[b] * ~resets[b]) for b in range(BATCH)]
    expected = derivatives([torch.stack(states)], leaves_of(cell, x, hx), orders)
    assert_matches(actual, expected, TOLERANCE[dtype])


@each_form
def test_no_steps_and_no_sequences(device, form):
    module = build(form, device, num_layers=2, bidirectional=True)
    for (steps, batch), has_lengths in itertools.product([(0, 3), (4, 0), (0, 0)], [False, True]):
        x, hx = inputs_for(module, steps, batch)
        y, h_final = run(module, x, hx, lengths=[0] * batch if has_lengths else None)
        assert y.shape == (steps, batch, 2 * widths_of(module)[0])
        assert_equal(h_final, hx)
        assert_equal(run(module, x)[1], torch.zeros_like(hx))
        leaves = leaves_of(module, x, hx)
        first = grad(y.sum() + h_final.square().sum(), leaves, create_graph=True)
        second = grad(sum(each.sum() for each in first), leaves)
        zeros = [torch.zeros_like(each) for each in leaves]
        assert_equal(list(first), [zeros[0], 2 * hx, *zeros[2:]])
        assert_equal(list(second), [zeros[0], zeros[1] + 2, *zeros[2:]])
