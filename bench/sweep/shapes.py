"""Seeded random cases.

A case's index picks its kind of shape, so that a few cases already cover the awkward kinds. Each
has a generator of its own, so a greater count only adds cases.
"""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar, get_args

import torch
from torch import bfloat16, float16, float32

from bench.any_shape import AnyCase
from bench.families import reductions
from bench.families.arithmetic import Arithmetic
from bench.families.norms import GROUPS, Norm
from bench.families.recurrent import Recurrent
from bench.families.reductions import Reduction

Option = TypeVar("Option")

TENSOR_BYTES = {"cpu": (2**19, 2**25), "cuda": (2**19, 2**27)}
# Many short rows, the usual ones, and few long ones.
WIDTH_RANGES = ((3, 64), (65, 8192), (8193, 2**21))
CHANNEL_RANGES = ((3, 15), (16, 511), (512, 3072))
HIDDEN_RANGES = ((4, 31), (32, 255), (256, 1023), (1024, 2048))
# Of steps x batch x hidden x hidden, which sets the time of the float64 reference and of the peers.
MOST_RECURRENT_WORK = {"cpu": 2**27, "cuda": 2**34}


class _Dice:
    def __init__(self, seed: str, index: int, device_type: str) -> None:
        self._random = random.Random(f"{seed} {index}")
        self.index, self.device_type = index, device_type
        self.dtype: torch.dtype = self.pick((float32, bfloat16))
        self.elements = self.between(*TENSOR_BYTES[device_type]) // self.dtype.itemsize

    def pick(self, options: Sequence[Option]) -> Option:
        return self._random.choice(options)

    def in_turn(self, options: Sequence[Option], every: int = 1) -> Option:
        return options[self.index // every % len(options)]

    def alternate(self, first: Option, second: Option) -> Option:
        """Slips by one every six cases, so that each kind of width meets both."""
        return second if (self.index + self.index // 6) % 2 else first

    def between(self, least: int, most: int) -> int:
        """Even on a logarithmic scale."""
        return round(math.exp(self._random.uniform(math.log(least), math.log(max(least, most)))))

    def width(self, ranges: Sequence[tuple[int, int]]) -> int:
        """From each range in turn: odd on one round of them, and aligned on the next."""
        least, most = self.in_turn(ranges)
        most = min(most, self.elements // 8)
        drawn = self.between(least, most)
        if self.in_turn((True, False), every=len(ranges)):
            return min(drawn, most - 1) | 1
        alignment = self.pick([n for n in (4, 8, 64) if n <= max(4, drawn)])
        return max(1, drawn // alignment) * alignment

    def matrix(self) -> tuple[int, int]:
        width = self.width(WIDTH_RANGES)
        return self.elements // width, width

    def images(self) -> tuple[int, int, int, int]:
        channels = self.width(CHANNEL_RANGES)
        pixels = self.elements // channels
        samples = 1 if self.index % 5 == 0 else self.between(2, min(256, pixels // 4))
        height = math.isqrt(pixels // samples)
        return samples, channels, height, pixels // samples // height


def _row_norm(dice: _Dice) -> Norm:
    kind: Literal["layer", "rms"] = dice.alternate("layer", "rms")
    return Norm(kind, dice.matrix(), dice.dtype)


def _image_norm(kind: Literal["group", "batch"], dice: _Dice) -> Norm:
    shape, groups = dice.images(), GROUPS
    if kind == "group":
        channels = shape[1]
        groups = dice.pick([n for n in (*range(1, GROUPS + 1), channels) if channels % n == 0])
    return Norm(kind, shape, dice.dtype, dice.alternate(True, False), groups)


def _arithmetic(dice: _Dice) -> Arithmetic:
    kind: Literal["add", "mul", "div"] = dice.pick(("add", "mul", "div"))
    rows, width = matrix = dice.matrix()
    samples, channels, *_ = images = dice.images()
    shape, other_shape = dice.in_turn(
        (
            (matrix, (width,)),
            (images, (channels, 1, 1)),
            (matrix, (rows, 1)),
            (images, (samples, channels, 1, 1)),
        )
    )
    return Arithmetic(kind, shape, dice.dtype, other_shape)


def _reduction(dice: _Dice) -> Reduction:
    matrix, images = dice.matrix(), dice.images()
    shape, axes = dice.in_turn(
        ((matrix, (1,)), (matrix, (0,)), (images, (0, 2, 3)), (images, (1,)))
    )
    return Reduction(dice.pick(get_args(reductions.Kind)), shape, dice.dtype, axes)


def _recurrent(dice: _Dice) -> Recurrent:
    hidden, steps = dice.width(HIDDEN_RANGES), dice.between(8, 128)
    most_rows = MOST_RECURRENT_WORK[dice.device_type] // hidden**2
    batch = 1 if dice.index % 3 == 0 else dice.between(2, min(256, most_rows // 8))
    # The CPU's peers have only float32 kernels.
    dtype = float32 if dice.device_type == "cpu" else dice.pick((float32, float16, bfloat16))
    cell = dice.pick(("gru", "lstm", "rnn"))
    return Recurrent((min(steps, most_rows // batch), batch, hidden), dtype, cell)


FAMILIES: dict[str, Callable[[_Dice], AnyCase]] = {
    "row norm": _row_norm,
    "group norm": partial(_image_norm, "group"),
    "batch norm": partial(_image_norm, "batch"),
    "arithmetic": _arithmetic,
    "reduction": _reduction,
    "recurrent": _recurrent,
}


def random_cases(device_type: str, seed: int, count: int) -> list[AnyCase]:
    """`count` of each family."""
    return [
        draw(_Dice(f"{seed} {family}", index, device_type))
        for family, draw in FAMILIES.items()
        for index in range(count)
    ]
