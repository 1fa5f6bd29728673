"""Every operator as a function of float64 tensors, beside the same in PyTorch's operators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import rnn_cases
import torch
from norm_cases import ACTIVATIONS, EPS, KINDS, Norm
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


def block_case(kind, activation, dim=None, **shapes):
    """The operands after x have these shapes, in which "n" stands for the size."""
    norm, has_sum = Norm(kind, activation), "residual" in shapes

    def fused(x, *others):
        given = dict(zip(shapes, others, strict=True))
        usual = (given.pop(name, None) for name in ("residual", "weight", "bias"))
        if dim is not None:
            return tt.rms_norm(x, x.shape[dim:][:1], others[0], EPS, activation=activation, dim=dim)
        outputs = norm.fused(x, *usual, **given, return_sum=has_sum)
        return flat(*outputs) if has_sum else outputs

    def formula(x, *others):
        get = dict(zip(shapes, others, strict=True)).get
        z = get("gate", 1) * (x + get("input_bias", 0)) + get("residual", 0)
        t = Norm(kind).formula(z.movedim(dim or -1, -1), None, get("weight"), get("bias"))[0]
        t = t.movedim(-1, dim or -1) * (1 + get("scale", 0)) + get("shift", 0) + get("skip", 0)
        y = written_out(activation, t, get("slope", t)[..., None])
        return flat(y, z) if has_sum else y

    return Case(fused, formula, partial(sized, shapes))


def pointwise_case(activation, **shapes):
    def fused(x, *others):
        return tt.pointwise(x, **dict(zip(shapes, others, strict=True)), activation=activation)

    def formula(x, *others):
        get = dict(zip(shapes, others, strict=True)).get
        y = written_out(activation, x + get("bias", 0), get("slope"))
        return y * get("gate", 1) + get("skip", 0)

    return Case(fused, formula, partial(sized, shapes))


def written_out(activation, t, slope):
    if activation == "hardswish":
        return t * (t + 3).clamp(0, 6) / 6
    return t.where(t > 0, t * slope) if activation == "prelu" else ACTIVATIONS[activation](t)


def sized(shapes, n):
    return [(n, 4, 5), *[[n if each == "n" else each for each in s] for s in shapes.values()]]


def rnn_case(name="GRU", lengths=None, has_resets=False, **options):
    module = getattr(tt, name)(2, 4, **options)
    is_cell, width = name.endswith("Cell"), sum(rnn_cases.widths_of(module))
    names, shapes = zip(*((k, v.shape) for k, v in module.named_parameters()), strict=True)
    ways = 1 if is_cell else module.num_layers * (1 + module.bidirectional)
    batch_first = options.get("batch_first", False)

    def keywords(x):
        if not has_resets:
            return {}
        index = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(x.shape[:2])
        return {"resets": index % 4 == 3, "lengths": lengths}

    def fused(x, hx, *weights):
        y = functional_call(
            module,
            dict(zip(names, weights, strict=True)),
            (x, rnn_cases.split(module, hx)),
            keywords(x),
        )
        return rnn_cases.joined(y) if is_cell else flat(y[0], rnn_cases.joined(y[1]))

    def formula(x, hx, *weights):
        described = SimpleNamespace(
            **{"mode": name, **vars(module)}, **dict(zip(names, weights, strict=True))
        )
        if is_cell:
            return torch.stack(list(map(partial(rnn_cases.step, described, ""), x, hx)))
        return flat(*rnn_cases.formula(described, x, hx, **keywords(x)))

    def all_shapes(n):
        if is_cell:
            return [(n, 2), (n, width), *shapes]
        return [(2, n, 2) if batch_first else (n, 2, 2), (ways, 2, width), *shapes]

    return Case(fused, formula, all_shapes)


def both(function, shapes):
    """`function` takes the module that has the operators."""
    return Case(partial(function, tt), partial(function, torch), shapes)


def alone(n):
    return [(n, 4, 5)]


FULL, BY_SAMPLE = ("n", 4, 5), ("n", 1, 5)
BLOCKS = {
    "block_layer": block_case(
        "layer",
        "gelu",
        residual=FULL,
        weight=(5,),
        gate=BY_SAMPLE,
        input_bias=(5,),
        scale=BY_SAMPLE,
        shift=BY_SAMPLE,
    ),
    "block_batch": block_case("batch", "relu", weight=(4,), bias=(4,), skip=FULL),
    "block_group": block_case("group", "prelu", weight=(4,), scale=("n", 4, 1), slope=(4,)),
    "block_across": block_case("rms", "hardswish", dim=1, weight=(4,)),
    "pointwise": pointwise_case("prelu", bias=(5,), gate=BY_SAMPLE, skip=FULL, slope=(4, 1)),
    "pointwise_relu6": pointwise_case("relu6", bias=(4, 1)),
    "pointwise_product": pointwise_case(None, gate=(5,), skip=(4, 1)),
}
CASES = {
    **BLOCKS,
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
    "gru": rnn_case(),
    "gru_options": rnn_case(
        lengths=[3, 1], has_resets=True, bidirectional=True, batch_first=True, reset_after=False
    ),
    "gru_cell": rnn_case("GRUCell", bias=False),
    "lstm": rnn_case("LSTM"),
    "lstm_options": rnn_case(
        "LSTM", lengths=[3, 1], has_resets=True, bidirectional=True, batch_first=True, proj_size=2
    ),
    "lstm_cell": rnn_case("LSTMCell"),
    "rnn": rnn_case("RNN"),
    "rnn_cell": rnn_case("RNNCell", nonlinearity="relu"),
}
