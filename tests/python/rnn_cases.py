"""The cells' formulas in float64, one sequence at a time, and a way to compare two orders.

An LSTM's two states go side by side in one tensor here, so that every test serves every cell.
"""

import copy

import pytest
import torch
from norm_cases import assert_matches
from torch.autograd import grad

import trimtab.torch as tt

STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
LENGTHS = [3, 0, 4]
RESETS = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]], dtype=torch.bool)
ACTIVATIONS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "identity": lambda z: z,
}

# As a share of the largest expected value. The 16-bit types get eight roundings, since every step
# of every sweep rounds what it hands on.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2**-8, torch.bfloat16: 2**-5}


# What the kernels tell apart: a class, and its keywords for a hidden size.
FORMS = {
    "gru": ("GRU", lambda hidden: {}),
    "gru_reset_before": ("GRU", lambda hidden: {"reset_after": False}),
    "lstm": ("LSTM", lambda hidden: {}),
    "lstm_projected": ("LSTM", lambda hidden: {"proj_size": 2 * hidden // 3}),
    "rnn": ("RNN", lambda hidden: {}),
    "rnn_relu": ("RNN", lambda hidden: {"nonlinearity": "relu"}),
}
each_form = pytest.mark.parametrize("form", FORMS)
each_cell = pytest.mark.parametrize("name", ["GRU", "LSTM", "RNN"])


def layer(form, features=FEATURES, hidden=HIDDEN, **keywords):
    name, own = FORMS[form]
    return getattr(tt, name)(features, hidden, **own(hidden), **keywords)


def name_of(module):
    mode = getattr(module, "mode", None) or module.__class__.__name__
    return mode[:4].strip("_C")


def widths_of(module):
    """Of h, and of an LSTM's c."""
    hidden = module.hidden_size
    return (getattr(module, "proj_size", 0) or hidden, hidden)[: 1 + (name_of(module) == "LSTM")]


def split(module, hx):
    if hx is None or name_of(module) != "LSTM":
        return hx
    return tuple(each.contiguous() for each in hx.split(widths_of(module), -1))


def joined(states):
    return torch.cat(states, -1) if isinstance(states, tuple) else states


def run(module, x, hx=None, **keywords):
    """Gives y and the final state, or a cell's next state."""
    result = module(x, split(module, hx), **keywords)
    return (result[0], joined(result[1])) if hasattr(module, "mode") else joined(result)


def step(module, suffix, x, state):
    def affine(kind, vector):
        weight, bias = (getattr(module, f"{n}_{kind}{suffix}", None) for n in ("weight", "bias"))
        return vector if weight is None else weight @ vector + (0 if bias is None else bias)

    def activate(name, z):
        return ACTIVATIONS[name](z if module.clip is None else z.clamp(-module.clip, module.clip))

    if name_of(module) == "RNN":
        return activate(module.nonlinearity, affine("ih", x) + affine("hh", state))
    if name_of(module) == "LSTM":
        h, c = state.split(widths_of(module))
        i, f, g, o = (affine("ih", x) + affine("hh", h)).chunk(4)
        i, f, o = (activate(module.gate_activation, z) for z in (i, f, o))
        c = f * c + i * activate(module.candidate_activation, g)
        return torch.cat((affine("hr", o * ACTIVATIONS[module.output_activation](c)), c))
    (x_r, x_u, x_c), (p_r, p_u, p_c) = affine("ih", x).chunk(3), affine("hh", state).chunk(3)
    r, u = activate(module.gate_activation, x_r + p_r), activate(module.gate_activation, x_u + p_u)
    recurrent = r * p_c if module.reset_after else affine("hh", r * state).chunk(3)[2]
    c = activate(module.candidate_activation, x_c + recurrent)
    kept = u if module.update_selects == "state" else 1 - u
    return kept * state + (1 - kept) * c


def one_sequence(module, rows, starts, resets):
    finals = []
    for index in range(module.num_layers):
        sides = []
        for suffix in ("", "_reverse")[: 1 + module.bidirectional]:
            h, states = starts[len(finals)], {}
            for t in sorted(range(len(rows)), reverse=bool(suffix)):
                previous = torch.zeros_like(h) if resets[t] else h
                h = states[t] = step(module, f"_l{index}{suffix}", rows[t], previous)
            sides.append(states)
            finals.append(h)
        rows = [
            torch.cat([side[t][: widths_of(module)[0]] for side in sides]) for t in range(len(rows))
        ]
    return rows, torch.stack(finals)


def formula(module, x, hx=None, lengths=None, resets=None):
    """Reads only the attributes and parameters of `module`."""
    resets = torch.zeros(x.shape[:2]) if resets is None else resets
    if not module.batch_first:
        x, resets = x.transpose(0, 1), resets.t()
    (batch, steps, _), ways = x.shape, 1 + module.bidirectional
    if hx is None:
        hx = x.new_zeros(module.num_layers * ways, batch, sum(widths_of(module)))
    outputs, finals = [], []
    for b, length in enumerate([steps] * batch if lengths is None else lengths):
        rows, final = one_sequence(module, x[b, :length].unbind(), hx[:, b], resets[b])
        outputs.append(
            torch.stack(rows + [x.new_zeros(ways * widths_of(module)[0])] * (steps - length))
        )
        finals.append(final)
    return torch.stack(outputs, 0 if module.batch_first else 1), torch.stack(finals, 1)


def inputs_for(module, steps=STEPS, batch=BATCH):
    """x and hx, in the dtype and on the device of `module`."""
    like = next(module.parameters())
    rows = (batch, steps) if module.batch_first else (steps, batch)
    states = module.num_layers * (1 + module.bidirectional)
    shapes = (*rows, module.input_size), (states, batch, sum(widths_of(module)))
    return [torch.randn(shape).to(like).requires_grad_() for shape in shapes]


def pattern(like, salt):
    """Values in quarters, which are the same in every dtype and on every device."""
    index = torch.arange(like.numel(), device=like.device).view(like.shape)
    return ((index * (2 * salt + 3) + salt) % 7 - 3).to(like.dtype) / 4


def derivatives(outputs, leaves, orders=2):
    """The outputs and their gradients of each order, also for the gradients that go in."""
    results = list(outputs)
    for order in range(orders):
        outputs = [each for each in outputs if each is not None and each.requires_grad]
        seeds = [pattern(each, order + k).requires_grad_() for k, each in enumerate(outputs)]
        is_last = order == orders - 1
        found = grad(outputs, leaves, seeds, create_graph=not is_last, allow_unused=True)
        results += found
        outputs, leaves = found, [*leaves, *(seeds if order == 0 else [])]
    return results


def leaves_of(module, *tensors):
    return [t for t in (*tensors, *module.parameters()) if t is not None and t.requires_grad]


def in_float64(module, *tensors):
    """Copies on the CPU."""
    copies = [
        None if t is None else t.detach().cpu().double().requires_grad_(t.requires_grad)
        for t in tensors
    ]
    return copy.deepcopy(module).cpu().double(), *copies


def expected_derivatives(module, x, hx, orders=2, **keywords):
    exact = in_float64(module, x, hx)
    return derivatives(formula(*exact, **keywords), leaves_of(*exact), orders)


def assert_follows_formula(module, x, hx, orders=2, **keywords):
    actual = derivatives(run(module, x, hx, **keywords), leaves_of(module, x, hx), orders)
    assert actual[0].dtype == actual[1].dtype == x.dtype
    expected = expected_derivatives(module, x, hx, orders, **keywords)
    assert_matches(actual, expected, TOLERANCE[x.dtype])
