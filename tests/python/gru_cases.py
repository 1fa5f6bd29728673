"""The GRU's formula in float64, one sequence at a time, and a way to compare two orders."""

import copy

import torch
from norm_cases import assert_matches
from torch.autograd import grad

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


def step(module, suffix, x, p):
    def affine(kind, vector):
        weight, bias = (getattr(module, f"{n}_{kind}{suffix}", None) for n in ("weight", "bias"))
        return (weight @ vector + (0 if bias is None else bias)).chunk(3)

    def activate(name, z):
        return ACTIVATIONS[name](z if module.clip is None else z.clamp(-module.clip, module.clip))

    (x_r, x_u, x_c), (p_r, p_u, p_c) = affine("ih", x), affine("hh", p)
    r, u = activate(module.gate_activation, x_r + p_r), activate(module.gate_activation, x_u + p_u)
    recurrent = r * p_c if module.reset_after else affine("hh", r * p)[2]
    c = activate(module.candidate_activation, x_c + recurrent)
    return u * p + (1 - u) * c if module.update_selects == "state" else (1 - u) * p + u * c


def one_sequence(module, rows, starts, resets):
    finals = []
    for layer in range(module.num_layers):
        sides = []
        for suffix in ("", "_reverse")[: 1 + module.bidirectional]:
            h, states = starts[len(finals)], {}
            for t in sorted(range(len(rows)), reverse=bool(suffix)):
                previous = torch.zeros_like(h) if resets[t] else h
                h = states[t] = step(module, f"_l{layer}{suffix}", rows[t], previous)
            sides.append(states)
            finals.append(h)
        rows = [torch.cat([side[t] for side in sides]) for t in range(len(rows))]
    return rows, torch.stack(finals)


def formula(module, x, hx=None, lengths=None, resets=None):
    """Reads only the attributes and parameters of `module`."""
    resets = torch.zeros(x.shape[:2]) if resets is None else resets
    if not module.batch_first:
        x, resets = x.transpose(0, 1), resets.t()
    (batch, steps, _), ways = x.shape, 1 + module.bidirectional
    if hx is None:
        hx = x.new_zeros(module.num_layers * ways, batch, module.hidden_size)
    outputs, finals = [], []
    for b, length in enumerate([steps] * batch if lengths is None else lengths):
        rows, final = one_sequence(module, x[b, :length].unbind(), hx[:, b], resets[b])
        outputs.append(
            torch.stack(rows + [x.new_zeros(ways * module.hidden_size)] * (steps - length))
        )
        finals.append(final)
    return torch.stack(outputs, 0 if module.batch_first else 1), torch.stack(finals, 1)


def inputs_for(module, steps=STEPS, batch=BATCH):
    """x and hx, in the dtype and on the device of `module`."""
    like = next(module.parameters())
    rows = (batch, steps) if module.batch_first else (steps, batch)
    states = module.num_layers * (1 + module.bidirectional)
    shapes = (*rows, module.input_size), (states, batch, module.hidden_size)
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
    actual = derivatives(module(x, hx, **keywords), leaves_of(module, x, hx), orders)
    assert actual[0].dtype == actual[1].dtype == x.dtype
    expected = expected_derivatives(module, x, hx, orders, **keywords)
    assert_matches(actual, expected, TOLERANCE[x.dtype])
