"""Norms that are called from C, as oneDNN's are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import bfloat16, float32

import trimtab
from bench import c_api, targets
from bench.case import Call, Pass, Row, Tensors
from bench.draw import Draw
from bench.families.norms import Norm
from bench.spellings import EPSILON

NOTE = "Both are called through their C APIs, with outputs that were allocated beforehand."
_NAMES = "x", "weight", "bias", "running_mean", "running_variance"
_ROWS = (8, 768), (197, 384), (110, 2321), (512, 768), (3136, 96)
_IMAGES = (2, 512, 7, 7), (11, 288, 9, 10), (8, 24, 56, 56), (6, 752, 18, 18), (32, 64, 56, 56)


@dataclass(frozen=True)
class FromC(Norm):
    @property
    def name(self) -> str:
        return f"C {super().name}"


CASES = [
    case
    for dtype in (float32, bfloat16)
    for case in (
        *(FromC("layer", shape, dtype) for shape in _ROWS),
        FromC("rms", (1726, 1536), dtype),
        *(FromC("batch", shape, dtype, channels_last=True) for shape in _IMAGES),
    )
]


def prepare(case: Norm, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    return [_call(case, pass_, draw) for draw in draws]


def _call(case: Norm, pass_: Pass, draw: Draw) -> Call:
    inputs = case.inputs(draw)
    given = {name: each.detach() for name, each in zip(_NAMES, inputs, strict=False)}
    forward = partial(getattr(trimtab, f"{case.kind}_norm").forward, **given, epsilon=EPSILON)
    if pass_ is Pass.FORWARD:
        return c_api.repeating(lambda: (forward().y,), inputs[0].device)
    first = forward()
    dy = draw.gradient_for(first.y, case.dtype)

    def backward() -> Tensors:
        gradients = first.backward(dy)
        return tuple(getattr(gradients, f"d{name}") for name in given if name in _NAMES[:3])

    return c_api.repeating(backward, dy.device)


def rows(device_type: str) -> list[Row]:
    target = targets.faster_than("onednn", 1)
    return [
        Row(case, pass_, target, peers=("onednn",), note=NOTE, prepare=prepare)
        for case in CASES * (device_type == "cpu")
        for pass_ in (Pass.FORWARD, Pass.BACKWARD)[: 1 if case.kind == "rms" else 2]
    ]
