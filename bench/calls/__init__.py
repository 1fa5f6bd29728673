"""The calls that real models make, at a GPU's batch sizes. `python -m bench.calls` records them.

Half of the shapes are for tuning, and the other half for the report.
"""

import zlib
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from torch import float32

from bench import accuracy, targets
from bench.case import Pass, Row
from bench.described import Described, parse
from bench.spellings import NORMS, REDUCTIONS

RECORDED = Path(__file__).with_name("recorded.txt")
HALVES = "tuning", "report"
# Of the first operand. The CPU's batches are a sixteenth of a GPU's.
SIZES = {"cuda": (20e6, 350e6), "cpu": (1e6, 32e6)}
CPU_SHARE = 16
# Each family's goal for time over the floor, on a GPU.
GOALS = {
    "layer and RMS norm": 1.3,
    "group and instance norm": 1.6,
    "batch norm": 1.6,
    "pointwise blocks": 1.3,
    "arithmetic and reductions": 1.25,
}
NOTE = "The models' calls, those that move the most bytes in a step first."


@cache
def recorded() -> Counter[Described]:
    """How often each is made, in one step of each model."""
    counts = Counter[Described]()
    for line in RECORDED.read_text().splitlines():
        if not line.startswith("#"):
            count, mode, text = line.split(" ", 2)
            counts[replace(parse(text), training=mode == "training")] += int(count)
    return counts


def family_of(function: str) -> str:
    norms = dict(zip(NORMS, (0, 0, 1, 1, 2), strict=True))
    return list(GOALS)[(norms | {"pointwise": 3}).get(function, 4)]


def half_of(case: Described) -> str:
    """It goes by the shape alone, so that no shape is in both."""
    return HALVES[zlib.crc32(repr(case.x.shape).encode()) % 2]


def heaviest(device_type: str, half: str, count: int) -> dict[Described, int]:
    """`count` of each family, with how often each is made."""
    least, most = SIZES[device_type]
    counts = Counter[Described]()
    for case, made in recorded().items():
        sized = case if device_type == "cuda" else _for_cpu(case)
        if half_of(case) == half and least <= sized.x.bytes <= most:
            counts[sized] += made
    ranked = sorted(counts, key=lambda c: -counts[c] * c.traffic(Pass.FORWARD).total_bytes)
    families = ([c for c in ranked if family_of(c.function) == name] for name in GOALS)
    return {case: counts[case] for some in families for case in some[:count]}


def passes_of(case: Described) -> tuple[Pass, ...]:
    passes_dy_on = case.function in ("add", "sub") and case.operands["y"].is_fixed
    if not case.training or passes_dy_on or case.function in REDUCTIONS:
        return (Pass.FORWARD,)
    second = (Pass.DOUBLE_BACKWARD,) if case.function in NORMS else ()
    return Pass.FORWARD, Pass.BACKWARD, *second


def rows(device_type: str, half: str, count: int) -> list[Row]:
    return [
        Row(
            case,
            pass_,
            targets.near_floor(GOALS[family_of(case.function)])
            if device_type == "cuda"
            else targets.no_target,
            peers=("eager",),
            note=NOTE,
            tolerance=2 * accuracy.tolerance(case.dtype),  # a block rounds its sum, and then y
            weight=made,
        )
        for case, made in heaviest(device_type, half, count).items()
        for pass_ in passes_of(case)
    ]


def _for_cpu(case: Described) -> Described:
    """With a smaller batch, and in float32, which is what most CPUs train in."""
    batch, rank = case.x.shape[0], len(case.x.shape)
    operands = {}
    for name, operand in case.named_operands:
        shape = operand.shape
        is_batched = len(shape) == rank and shape[0] == batch
        sized = (max(batch // CPU_SHARE, 1), *shape[1:]) if is_batched else shape
        operands[name] = operand._replace(shape=sized, dtype=float32)
    options = tuple(each for each in case.named_options if each[0] != "dtype")
    return replace(case.with_operands(operands), named_options=options)
