"""Random norms with their blocks, and random pointwise blocks, each beside its formula."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional as F

import trimtab.torch as tt

ACTIVATIONS = {
    None: lambda t: t,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.2),
    "relu6": F.relu6,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "hardswish": lambda t: t * F.relu6(t + 3) / 6,  # on a GPU, PyTorch's has a float32 constant
    "prelu": None,
}
SQUASHING = {"sigmoid": torch.sigmoid, "tanh": torch.tanh}
KINKS = {"relu": [0], "leaky_relu": [0], "prelu": [0], "relu6": [0, 6], "hardswish": [-3, 3]}
DTYPES = torch.float64, torch.float32, torch.bfloat16, torch.float16


@dataclass
class Case:
    """Both functions take the tensors by name, and give a tuple. The formula also gives the
    activation's input, last."""

    label: str
    tensors: dict[str, torch.Tensor]
    fused: Callable
    formula: Callable
    activation: str | None


class Drawing:
    def __init__(self, seed, device):
        self.random, self.device = random.Random(seed), device
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = self.random.choice(DTYPES)
        self.mixes = self.dtype.itemsize == 2 and self.chance(0.4)
        self.order, self.tensors = None, {}

    def chance(self, share):
        return self.random.random() < share

    def add(self, name, shape, mean=0.0, dtype=None):
        """Most have the layout of the first. Some are slices."""
        dtype = dtype or (torch.float32 if self.mixes and self.chance(0.5) else self.dtype)
        rank = len(shape)
        order = self.order if rank == len(self.order) and self.chance(0.9) else range(rank)
        stored = [shape[axis] for axis in order]
        padding = self.random.choice((1, 8, stored[-1])) if rank and self.chance(0.2) else 0
        room = (*stored[:-1], stored[-1] + padding) if rank else ()
        values = (torch.randn(room, generator=self.generator) + mean).to(self.device, dtype)
        values = values[..., padding:] if padding else values
        self.tensors[name] = values.permute([[*order].index(a) for a in range(rank)]).detach()

    def broadcast(self, shape, channel):
        """Mostly by channel, or by sample and channel."""
        rank = len(shape)
        anyhow = {axis for axis in range(rank) if self.chance(0.5)}
        kept = self.random.choice([{channel}, {0, channel}, {0, channel}, range(rank), anyhow])
        return [size if axis in kept else 1 for axis, size in enumerate(shape)]

    def label(self, *words):
        described = (f"{n}={list(t.shape)}/{t.stride()}/{t.dtype}" for n, t in self.tensors.items())
        return " ".join(map(str, (*words, *described)))


def _activate(activation, t, slope):
    return (
        torch.where(t > 0, t, t * slope)
        if activation == "prelu"
        else (ACTIVATIONS | SQUASHING)[activation](t)
    )


def _shape(draw, is_rows, largest):
    pick = draw.random.choice
    while True:
        if is_rows:
            shape = (
                pick((1, 2, 3, 9)),
                pick((1, 3, 8, 13, 70)),
                pick((6, 24, 40, 77, 256, 1152, 5000, 40000)),
            )
        else:
            shape = (
                pick((2, 3, 9)),
                pick((2, 6, 16, 48, 200)),
                pick((3, 7, 16, 40)),
                pick((2, 7, 16, 32)),
            )
        if torch.Size(shape).numel() <= largest:
            return shape


def _normalised(kind, z, axis):
    if kind == "group":
        return F.group_norm(z, 2)
    axes = {"batch": (0, 2, 3), "frozen": (), "instance": (2, 3)}.get(kind, (axis,))
    if kind == "frozen":
        return (z - 0.25) / (1.5 + 1e-5) ** 0.5
    z = z if kind == "rms" else z - z.mean(axes, keepdim=True)
    return z * (z.square().mean(axes, keepdim=True) + 1e-5).rsqrt()


def norm_case(seed, device, largest=60_000):
    draw = Drawing(seed, device)
    pick = draw.random.choice
    kind = pick(("layer", "layer", "rms", "group", "instance", "batch", "batch", "frozen"))
    is_across = kind in ("layer", "rms") and draw.chance(0.25)
    is_rows = kind in ("layer", "rms") and not is_across
    shape = _shape(draw, is_rows, largest)
    shape = (shape[0], shape[1] + 4, *shape[2:]) if is_across else shape
    axis = 2 if is_rows else 1
    draw.order = (0, 1, 2) if is_rows else pick(((0, 1, 2, 3), (0, 2, 3, 1)))
    activation = pick((None, None, None, "relu", "relu", *ACTIVATIONS))
    draw.add("input", shape)
    share = pick((0.2, 0.5))
    for name, mean in ("weight", 1.0), ("bias", 0.0):
        if draw.chance(0.6) and (kind, name) != ("rms", "bias"):
            draw.add(name, [shape[axis]], mean)
    for name, mean in ("gate", 3.0), ("input_bias", 0.0), ("scale", 0.0), ("shift", 0.0):
        if draw.chance(share):
            draw.add(name, draw.broadcast(shape, axis), mean)
    if draw.chance(share):
        draw.add("residual", shape if draw.chance(0.7) else draw.broadcast(shape, axis))
    if draw.chance(0.3):
        draw.add("skip", shape)
    if activation == "prelu":
        draw.add("slope", [pick((1, shape[axis]))])
    out_dtype = pick((draw.dtype, torch.float32, None)) if draw.mixes else None
    given = (draw.tensors.get(name) for name in ("input", "residual"))
    sum_dtype = max((each.dtype for each in given if each is not None), key=lambda d: d.itemsize)

    def fused(input, **others):
        others |= {"activation": activation, "negative_slope": 0.2, "out_dtype": out_dtype}
        others |= {"return_sum": True, "eps": 1e-5}
        if kind in ("layer", "rms"):
            function = getattr(tt, f"{kind}_norm")
            return function(input, [shape[axis]], dim=1 if is_across else None, **others)
        if kind == "frozen":
            running = (torch.full([shape[1]], each, device=device) for each in (0.25, 1.5))
            return tt.batch_norm(input, *running, **others)
        if kind == "batch":
            return tt.batch_norm(input, None, None, training=True, **others)
        return (
            tt.group_norm(input, 2, **others)
            if kind == "group"
            else tt.instance_norm(input, **others)
        )

    def formula(input, weight=None, bias=None, slope=None, rounded=None, **others):
        def column(parameter, absent):
            return (
                absent if parameter is None else parameter.view(-1, *[1] * (len(shape) - 1 - axis))
            )

        z = others.get("gate", 1) * (input + others.get("input_bias", 0)) + others.get(
            "residual", 0
        )
        z = z + ((z.to(sum_dtype) if rounded is None else rounded) - z).detach()
        t = _normalised(kind, z, axis) * column(weight, 1) + column(bias, 0)
        t = t * (1 + others.get("scale", 0)) + others.get("shift", 0) + others.get("skip", 0)
        return _activate(activation, t, column(slope, None)), z, t

    return Case(
        draw.label(kind, is_across, activation, out_dtype), draw.tensors, fused, formula, activation
    )


def pointwise_case(seed, device, largest=60_000):
    draw = Drawing(seed, device)
    pick, is_rows = draw.random.choice, draw.chance(0.5)
    shape, axis = _shape(draw, is_rows, largest), 2 if is_rows else 1
    draw.order = (0, 1, 2) if is_rows else pick(((0, 1, 2, 3), (0, 2, 3, 1)))
    activation = pick((None, None, *ACTIVATIONS, *SQUASHING))
    draw.add("input", shape)
    for name in "bias", "gate", "skip":
        if draw.chance(0.5):
            draw.add(name, shape if draw.chance(0.3) else draw.broadcast(shape, axis))
    if activation == "prelu":
        draw.add("slope", draw.broadcast(shape, axis))
    out_dtype = pick((draw.dtype, torch.float32, None)) if draw.mixes else None

    def fused(**tensors):
        return (
            tt.pointwise(**tensors, activation=activation, negative_slope=0.2, out_dtype=out_dtype),
        )

    def formula(input, bias=0, gate=1, skip=0, slope=None):
        t = input + bias
        return _activate(activation, t, slope) * gate + skip, t

    return Case(draw.label(activation, out_dtype), draw.tensors, fused, formula, activation)
