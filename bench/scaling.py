"""How time and workspace grow when a case has ten times the work."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from torch import bfloat16, float32

from bench import targets
from bench.any_shape import AnyCase, rows_for
from bench.case import Row
from bench.families.arithmetic import Arithmetic
from bench.families.norms import Norm
from bench.families.recurrent import Recurrent
from bench.families.reductions import Reduction
from bench.machines import Machine
from bench.measure import Outcome, Result, attempt, measure
from bench.memory import temporary_bytes

FACTOR = 10

# Each case at its usual size, and the axis that grows. The float64 reference of the grown case has
# to fit in memory.
CASES: dict[str, tuple[tuple[AnyCase, int], ...]] = {
    "cuda": (
        (Norm("layer", (16384, 768), bfloat16), 0),
        (Norm("layer", (16384, 768), bfloat16), 1),
        (Norm("group", (16, 640, 32, 32), bfloat16, channels_last=True), 0),
        (Norm("group", (8, 320, 64, 64), float32), 2),
        (Norm("batch", (64, 1024, 14, 14), bfloat16, channels_last=True), 0),
        (Norm("batch", (64, 128, 32, 32), float32), 0),
        (Arithmetic("mul", (16, 256, 56, 56), float32, (256, 1, 1)), 0),
        (Reduction("sum", (2048, 8192), float32, (1,)), 0),
        (Reduction("var_mean", (2048, 8192), bfloat16, (0,)), 0),
        (Recurrent((256, 32, 256), bfloat16), 0),
        (Recurrent((256, 32, 256), bfloat16), 1),
    ),
    "cpu": (
        (Norm("layer", (512, 768), float32), 0),
        (Norm("layer", (512, 768), float32), 1),
        (Norm("group", (2, 320, 64, 64), float32, channels_last=True), 0),
        (Norm("batch", (8, 64, 56, 56), float32), 0),
        (Arithmetic("mul", (32, 64, 56, 56), float32, (64, 1, 1)), 0),
        (Reduction("sum", (4096, 4096), float32, (1,)), 0),
        (Reduction("var_mean", (4096, 4096), float32, (0,)), 0),
        (Recurrent((100, 1, 256), float32), 0),
        (Recurrent((100, 32, 256), float32), 1),
    ),
}


@dataclass(frozen=True)
class Growth:
    usual: Row
    grown: Row
    axis: int

    @property
    def name(self) -> str:
        return f"{self.usual.name} along axis {self.axis}"


@dataclass
class GrowthResult(Outcome):
    """Each list holds the usual size's figure, and then the grown one's."""

    case: str
    pass_name: str
    axis: int
    timings: list[Result] = field(default_factory=list)
    workspace_bytes: list[int] = field(default_factory=list)


def growths(device_type: str) -> Iterator[Growth]:
    for case, axis in CASES[device_type]:
        shape: Any = tuple(n * FACTOR if i == axis else n for i, n in enumerate(case.shape))
        usual, grown = (
            rows_for(each, device_type, targets.no_target)
            for each in (case, replace(case, shape=shape))
        )
        yield from (Growth(*rows, axis) for rows in zip(usual, grown, strict=True))


def measure_growth(growth: Growth, machine: Machine) -> GrowthResult:
    rows = growth.usual, growth.grown
    timings = [measure(row, {}, machine) for row in rows]
    result = GrowthResult(timings[0].case, timings[0].pass_name, growth.axis, timings)
    result.failure = timings[0].failure or timings[1].failure

    def fill() -> None:
        result.workspace_bytes = [
            temporary_bytes(row.case.trimtab, row.case, machine, row.pass_) for row in rows
        ]

    if not result.failure:
        attempt(fill, result)
    return result
