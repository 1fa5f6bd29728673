"""Every operator as a function of float64 tensors, beside the same in PyTorch's operators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import gru_cases
import torch
from norm_cases import KINDS, Norm
from torch.autograd import grad
from torch.func import functional_call

import trimtab.torch as tt


@dataclass
class Case:
    fused: Callable
    formula: Callable
    shapes: Callable  # of a size that a compiler may treat as dynamic, the length of one axis

    def inputs(self, device, size=3, requires_grad=False):
        """They keep away from 0, and never tie."""
        values = [torch.rand(shape, dtype=torch.float64) + 0.5 for shape in self.shapes(size)]
        signed = [each * (2 * torch.randint(2, each.shape) - 1) for each in values]
        return tuple(each.to(device).requires_grad_(requires_grad) for each in signed)


def three_passes(function, inputs):
    y = function(*inputs)
    first = grad(y.sin().sum(), inputs, create_graph=True, materialize_grads=True)
    return [y, *first, *grad(first[0].square().sum(), inputs, materialize_grads=True)]


def seeded_passes(function, inputs, seeds):
    """The results of each pass, along (dy, ddx). A gradient that is surely 0 is None."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    dy, ddx = (each.to(inputs[0]) for each in seeds)
    y = function(*inputs)
    first = grad(y, inputs, dy.requires_grad_(), create_graph=True, allow_unused=True)
    return [y], first, grad(first[0], [*inputs, dy], ddx, allow_unused=True)


def flat(*tensors):
    return torch.cat([each.flatten() for each in tensors])


def norm_case(kind, activation, residual=None):
    """With a residual, of the shape that `residual` makes from the size, the sum is an output."""
    norm = Norm(kind, activation)
    parameters = [(5,) if norm.is_rows else (4,)] * (1 if kind == "rms" else 2)

    def arguments(x, *others):
        others = others if residual else (None, *others)
        return x, *others, *[None] * (kind == "rms")

    def fused(*tensors):
        outputs = norm.fused(*arguments(*tensors), return_sum=bool(residual))
        return flat(*outputs) if residual else outputs

    def formula(*tensors):
        outputs = norm.formula(*arguments(*tensors))
        return flat(*outputs[:2]) if residual else outputs[0]

    return Case(
        fused, formula, lambda n: [(n, 4, 5), *([residual(n)] if residual else []), *parameters]
    )


def gru_case(is_cell=False, lengths=None, has_resets=False, **options):
    module = (tt.GRUCell if is_cell else tt.GRU)(2, 4, **options)
    names, shapes = zip(*((k, v.shape) for k, v in module.named_parameters()), strict=True)
    ways = 1 if is_cell else module.num_layers * (1 + module.bidirectional)
    batch_first = options.get("batch_first", False)

    def keywords(x):
        if not has_resets:
            return {}
        index = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(x.shape[:2])
        return {"resets": index % 4 == 3, "lengths": lengths}

    def fused(x, hx, *weights):
        y = functional_call(module, dict(zip(names, weights, strict=True)), (x, hx), keywords(x))
        return y if is_cell else flat(*y)

    def formula(x, hx, *weights):
        described = SimpleNamespace(**vars(module), **dict(zip(names, weights, strict=True)))
        if is_cell:
            return torch.stack(list(map(partial(gru_cases.step, described, ""), x, hx)))
        return flat(*gru_cases.formula(described, x, hx, **keywords(x)))

    def all_shapes(n):
        if is_cell:
            return [(n, 2), (n, 4), *shapes]
        return [(2, n, 2) if batch_first else (n, 2, 2), (ways, 2, 4), *shapes]

    return Case(fused, formula, all_shapes)


def both(function, shapes):
    """`function` takes the module that has the operators."""
    return Case(partial(function, tt), partial(function, torch), shapes)


def alone(n):
    return [(n, 4, 5)]


CASES = {
    **{kind: norm_case(kind, "silu") for kind in KINDS},
    "layer+residual": norm_case("layer", None, lambda n: (n, 4, 5)),
    "rms+row": norm_case("rms", "leaky_relu", lambda n: (5,)),
    "group+embedding": norm_case("group", "relu", lambda n: (n, 4, 1)),
    "add": both(lambda m, x, y: m.add(x, y), lambda n: [(n, 4), (4,)]),
    "sub": both(lambda m, x, y: m.sub(x, y), lambda n: [(n, 1), (n, 4)]),
    "mul": both(lambda m, x, y: m.mul(x, y), lambda n: [(n, 1, 2), (4, 1)]),
    "div": both(lambda m, x, y: m.div(x, y), lambda n: [(n, 4), ()]),
    "maximum": both(lambda m, x, y: m.maximum(x, y), lambda n: [(n, 4), (n, 4)]),
    "less": both(lambda m, x, y: m.less(x, y) * x, lambda n: [(n, 4), (4,)]),
    "numbers": both(lambda m, x: m.div(3, m.mul(x, 0.5)), alone),
    "axis": Case(partial(tt.mul, axis=1), lambda x, y: x * y[:, None], lambda n: [(n, 4, 5), (4,)]),
    "sum": both(lambda m, x: m.sum(x, (0, 2)), alone),
    "mean": both(lambda m, x: m.mean(x), alone),
    "amax": both(lambda m, x: m.amax(x, -1, True), alone),
    "var_mean": both(lambda m, x: flat(*m.var_mean(x, 0)), alone),
    "vector_norm": Case(partial(tt.vector_norm, dim=1), lambda x: x.square().sum(1).sqrt(), alone),
    "scalar_norm": Case(lambda x: tt.vector_norm(x.sum(), 1), lambda x: x.sum().abs(), alone),
    "gru": gru_case(),
    "gru_options": gru_case(
        lengths=[3, 1], has_resets=True, bidirectional=True, batch_first=True, reset_after=False
    ),
    "gru_cell": gru_case(is_cell=True, bias=False),
}
