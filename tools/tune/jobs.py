"""The calls that are measured, in three sets."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from bench import families, targets
from bench.any_shape import rows_for
from bench.case import Case, Pass, Row
from bench.families.arithmetic import Arithmetic
from bench.families.reductions import Reduction
from bench.families.residuals import Block
from bench.sweep.shapes import random_cases
from torch import bfloat16, float16, float32

SEED = 7  # not that of the benchmark's own random shapes, which then test what was fitted


class Job(NamedTuple):
    source: str
    case: Case
    pass_: Pass


_batch = partial(Block, "batch", channels_last=True, activation="relu")
_group = partial(Block, "group", channels_last=True, activation="silu")

# What the benchmark's real models call.
_TRAINED: tuple[Case, ...] = (
    *(_batch((128, c, s, s), bfloat16) for c, s in ((64, 56), (128, 28), (256, 14), (512, 7))),
    *(
        _batch((128, c, s, s), bfloat16, activation=None)
        for c, s in ((256, 56), (1024, 14), (24, 56), (192, 7))
    ),
    *(
        _batch((128, c, s, s), bfloat16, activation="silu")
        for c, s in ((96, 112), (240, 28), (1152, 7))
    ),
    *(Block("layer", shape, bfloat16) for shape in ((200704, 96), (12544, 384), (16384, 1152))),
    Block("layer", (12608, 768), float32, addend="residual"),
    Block("rms", (16384, 2048), bfloat16),
    Block("rms", (16384, 2048), bfloat16, addend="residual"),
    *(_group((16, c, s, s), bfloat16) for c, s in ((320, 64), (640, 32), (1280, 16))),
    *(_group((16, c, s, s), bfloat16, addend="embedding") for c, s in ((320, 64), (1280, 16))),
    _group((16, 1280, 16, 16), bfloat16, activation=None),
    _group((2, 32, 128, 128, 128), bfloat16, activation="relu"),
    Arithmetic("mul", (64, 256, 1152), bfloat16, (64, 1, 1152)),
)
_INFERRED: tuple[Case, ...] = (
    *(_group((2, c, s, s), float16) for c, s in ((320, 64), (640, 32), (1280, 16))),
    *(_group((2, c, s, s), float16, addend="embedding") for c, s in ((320, 64), (1280, 16))),
    *(_group((1, c, s, s), float16, addend="embedding") for c, s in ((512, 128), (128, 1024))),
    _group((1, 512, 256, 256), float16, addend="residual"),
    Arithmetic("add", (262144, 256), float16, (256,)),
    Reduction("sum", (12608, 768), bfloat16, (0,)),
)
_PENALISED: tuple[Case, ...] = (
    *(_batch((32, c, s, s), float32) for c, s in ((64, 56), (256, 14))),
    *(_batch((128, c, s, s), float32) for c, s in ((64, 8), (256, 2))),
    *(_batch((32, c, s, s), float32, activation=None) for c, s in ((512, 28), (96, 64), (576, 8))),
    *(Block("layer", (64, width), float32, activation="relu") for width in (65536, 8192)),
)


def model_jobs() -> list[Job]:
    passes = Pass.FORWARD, Pass.BACKWARD, Pass.DOUBLE_BACKWARD
    return [
        Job("models", case, pass_)
        for count, cases in enumerate((_INFERRED, _TRAINED, _PENALISED), 1)
        for case in cases
        for pass_ in passes[:count]
    ]


def table_jobs() -> list[Job]:
    rows = families.all_rows("cuda")
    return _jobs("tables", (row for row in rows if row.case.traffic(row.pass_)))


def random_jobs(count: int) -> list[Job]:
    """On `count` shapes of each family."""
    cases = random_cases("cuda", SEED, count)
    return _jobs(
        "random", (row for case in cases for row in rows_for(case, "cuda", targets.no_target))
    )


def _jobs(source: str, rows: Iterable[Row]) -> list[Job]:
    return [Job(source, row.case, row.pass_) for row in rows]
