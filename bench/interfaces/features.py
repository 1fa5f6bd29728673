"""The features, and the kinds of input that each is given."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from bench.described import Described, Operand, parse
from bench.spellings import CELLS

# A tiny input, and a large one for the CPU. A GPU's has `GPU_BATCH` times the batch.
ROWS, IMAGES = ("8x96", "2000x1000"), ("2x32x4x4", "8x160x40x40")
SEQUENCES = "4x2x16", "50x16x192"
GPU_BATCH = 16
_AFFINE = "weight={c} bias={c}"
_RUNNING = f"{_AFFINE} running_mean={{c}} running_variance={{c}}"


def _layer(cell: str, gates: int) -> str:
    matrices = (f"{name}_weight={{units[{gates}]}}x{{c}}" for name in ("input", "recurrent"))
    biases = (f"{name}_bias={{units[{gates}]}}" for name in ("input", "recurrent"))
    return " ".join((cell, *matrices, *biases))


# `n` is the batch, and `c` the channels or a row's width.
FEATURES = {
    "layer norm": (ROWS, f"layer_norm {_AFFINE}"),
    "RMS norm": (ROWS, "rms_norm weight={c}"),
    "group norm": (IMAGES, f"group_norm {_AFFINE} groups=8"),
    "instance norm": (IMAGES, f"instance_norm {_AFFINE}"),
    "batch norm": (IMAGES, f"batch_norm {_RUNNING}"),
    "batch norm, eval mode": (IMAGES, f"batch_norm {_RUNNING} frozen=True"),
    "residual + layer norm": (ROWS, f"layer_norm {_AFFINE} residual=x sum=True"),
    "layer norm of channels": (IMAGES, f"layer_norm {_AFFINE} dim=1"),
    "group norm + SiLU": (IMAGES, f"group_norm {_AFFINE} groups=8 activation='silu'"),
    "batch norm + skip + ReLU": (IMAGES, f"batch_norm {_RUNNING} skip=x activation='relu'"),
    "bias + GELU": (ROWS, "pointwise bias={c} activation='gelu'"),
    "SwiGLU": (ROWS, "pointwise gate=x activation='silu'"),
    "`add` of a bias": (ROWS, "add y={c}"),
    "`mul` of one shape": (ROWS, "mul y=x"),
    "`mul` by channel": (IMAGES, "mul y={c}x1x1"),
    "`mul` by position": (("2x4x2x16", "16x200x10x64"), "mul y={c}x1x{shape[3]}"),
    "outer product": (("8x1", "2000x1"), "mul y={n}"),
    "`div` by row": (ROWS, "div y={n}x1"),
    "`maximum`": (ROWS, "maximum y={c}"),
    "`less`": (ROWS, "less y={c}"),
    "`sum` of rows": (ROWS, "sum dim=1"),
    "`sum` of three long rows": (("3x256", "3x700001"), "sum dim=1"),
    "`sum` of columns": (ROWS, "sum dim=0"),
    "`mean` of pixels": (("2x32x4x4", "16x480x14x14"), "mean dim=(2,3)"),
    "`mean` of narrow tokens": (("2x8x16", "600x200x16"), "mean dim=1"),
    "`amax` of rows": (ROWS, "amax dim=1"),
    "`var_mean` by channel": (IMAGES, "var_mean dim=(0,2,3)"),
    "`vector_norm` of rows": (ROWS, "vector_norm dim=1"),
    **{
        cell.upper(): (SEQUENCES, _layer(cell, gates))
        for cell, gates in zip(CELLS, (3, 4, 1), strict=True)
    },
}
TIDY = "tiny", "large"
UNTIDY = "last", "sliced", "transposed", "float64", "bfloat16"  # all are large


class Trial(NamedTuple):
    feature: str
    input: str
    case: Described

    @property
    def mode(self) -> str:
        return "training" if self.case.training else "inference"

    @property
    def name(self) -> str:
        return f"{self.feature} {self.input} {self.mode}"


def trials(device_type: str) -> Iterator[Trial]:
    for feature, (shapes, text) in FEATURES.items():
        for kind in (*TIDY, *UNTIDY):
            shape = [int(size) for size in shapes[kind != "tiny"].split("x")]
            if kind != "tiny" and device_type == "cuda":
                shape = _grown(shape, shapes is SEQUENCES)
            if case := _case(text, tuple(shape), kind):
                modes = (False,) if case.function == "less" else (False, True)
                yield from (Trial(feature, kind, replace(case, training=each)) for each in modes)


def _grown(shape: list[int], is_sequence: bool) -> list[int]:
    axis = int(is_sequence or shape[0] == 3)
    factor = math.isqrt(GPU_BATCH) if shape[1] == 1 else GPU_BATCH  # an outer product squares it
    return [size * factor if at == axis else size for at, size in enumerate(shape)]


def _case(text: str, shape: tuple[int, ...], kind: str) -> Described | None:
    if (kind == "last" and len(shape) != 4) or (kind == "transposed" and shape[-1] == 1):
        return None
    channels = shape[1 if len(shape) == 4 else -1]
    function, rest = text.split(" ", 1)
    units = [channels * gates for gates in range(5)]
    rest = rest.format(n=shape[0], c=channels, shape=shape, units=units)
    case = parse(f"{function} x={'x'.join(map(str, shape))} {rest}")

    def untidy(operand: Operand) -> Operand:
        if kind in ("float64", "bfloat16"):
            return operand._replace(dtype=getattr(torch, kind))
        return operand._replace(layout=kind) if kind in UNTIDY and operand == case.x else operand

    return case.with_operands({name: untidy(each) for name, each in case.named_operands})
