"""Random shapes of the sizes at which planners change their minds, against float64 stock.

TRIMTAB_TEST_SHAPES sets how many each operator gets.
"""

import math
import os
import random
from functools import partial

import pytest
import torch
from torch.nn import functional as F

import trimtab.torch as tt

SHAPES = int(os.environ.get("TRIMTAB_TEST_SHAPES", "100"))
# Of the largest value. These catch a misplaced element; test_error_bounds.py has the real bounds.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-3, torch.bfloat16: 0.1}


class Draw(random.Random):
    def begin(self, device):
        self.device, self.dtype = device, self.choice([*TOLERANCES])
        shares = [self.random() + 0.1 for _ in range(self.choice((2, 2, 3, 4, 4)))]
        count = 2 ** self.uniform(13, 19)
        self.shape = [max(2, round(count ** (share / sum(shares)))) for share in shares]

    def tensor(self, shape=None):
        # Some versions draw many zeros in 16 bits, and stock's norm of those has no second order.
        x = torch.randn(self.shape if shape is None else shape, dtype=torch.float64)
        x = x.to(self.device, self.dtype)
        layout = self.choice(("first", "last", "last", "sliced", "transposed"))
        if x.dim() < 2 or layout == "first":
            return x
        if layout == "sliced":
            return torch.cat([x, x], -1)[..., : x.shape[-1]]
        fastest = 1 if layout == "last" else -2
        return x.movedim(fastest, -1).contiguous().movedim(-1, fastest)

    def broadcast(self):
        return self.tensor([self.choice((size, 1)) for size in self.shape])


def norm(draw, kind):
    shape = draw.shape
    width = shape[-1 if kind in ("layer", "RMS") else 1]
    groups = draw.choice([n for n in range(1, 33) if width % n == 0])
    sets = {"group": shape[0] * groups, "batch": width}.get(kind, math.prod(shape) // width)
    activation, running = draw.choice((None, "silu")), draw.tensor([2, width]).abs() + 0.5

    def plain(library, x, w, b, **block):
        if kind == "group":
            return library.group_norm(x, groups, w, b, **block)
        if kind == "batch":
            return library.batch_norm(x, None, None, w, b, True, **block)
        if kind == "frozen":  # stock's gradient is wrong with strided statistics
            return library.batch_norm(x, *running.to(x.dtype).contiguous(), w, b, False, **block)
        if kind == "RMS":
            return library.rms_norm(x, (width,), w * b, 1e-5, **block)
        if kind == "layer":
            return library.layer_norm(x, (width,), w, b, **block)
        if library is tt:
            return tt.layer_norm(x, (width,), w, b, dim=1, **block)
        return F.layer_norm(x.movedim(1, -1), (width,), w, b).movedim(-1, 1)

    def ours(x, w, b, residual=None):
        return plain(tt, x, w, b, residual=residual, activation=activation)

    def stock(x, w, b, residual=0):
        y = plain(F, x + residual, w, b)
        return F.silu(y) if activation else y

    if math.prod(shape) < 8 * sets:  # a variance of so few is ill-conditioned
        return None
    inputs = [draw.tensor(), draw.tensor([width]), draw.tensor([width])]
    return ours, stock, [*inputs, draw.tensor()] if draw.random() < 0.3 else inputs


def arithmetic(draw):
    name = draw.choice(("add", "mul", "maximum"))
    x = draw.tensor() if draw.random() < 0.7 else draw.broadcast()
    return getattr(tt, name), getattr(torch, name), [x, draw.broadcast()]


def block(draw):
    inputs = [draw.tensor(), draw.broadcast(), draw.broadcast()]
    return partial(tt.pointwise, activation="silu"), lambda x, b, g: F.silu(x + b) * g, inputs


def reduction(draw, name):
    rank = len(draw.shape)
    dim = draw.sample(range(rank), draw.randint(1, rank))

    def reduce(library, x):
        y = getattr(library, name)(x, dim=dim)
        return y[0] + y[1] if name == "var_mean" else y

    stock = torch.linalg if name == "vector_norm" else torch
    return partial(reduce, tt), partial(reduce, stock), [draw.tensor()]


NORMS = "layer", "RMS", "channel", "group", "batch", "frozen"
OPERATORS = {
    **{f"{kind} norm": partial(norm, kind=kind) for kind in NORMS},
    **{name: partial(reduction, name=name) for name in ("sum", "amax", "vector_norm", "var_mean")},
    "arithmetic": arithmetic,
    "block": block,
}


def three_orders(operator, inputs, dy, directions):
    leaves = [each.detach().requires_grad_() for each in (*inputs, dy)]
    y = operator(*leaves[:-1])
    first = torch.autograd.grad(y, leaves[:-1], leaves[-1], create_graph=True)
    return y, *first, *torch.autograd.grad(first, leaves, directions, materialize_grads=True)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_random_shape_gives_stocks_results_to_second_order(name, device):
    for seed in range(SHAPES):
        draw = Draw(f"{name} {seed}")
        draw.begin(device)
        if (case := OPERATORS[name](draw)) is None:
            continue
        ours, stock, inputs = case
        dy, directions = draw.tensor(stock(*inputs).shape), [draw.tensor(x.shape) for x in inputs]
        found = three_orders(ours, inputs, dy, directions)
        exact = [[each.double().contiguous() for each in some] for some in (inputs, directions)]
        expected = three_orders(stock, exact[0], dy.double().contiguous(), exact[1])
        for index, (a, b) in enumerate(zip(found, expected, strict=True)):
            limit = TOLERANCES[draw.dtype] * (b.abs().max() + 1)
            assert (a - b).abs().max() <= limit, (seed, index, draw.shape, draw.dtype)
