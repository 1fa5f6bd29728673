"""A sweep for cliffs: shapes on which some peer is well ahead of trimtab."""

import math
from collections.abc import Iterable

from bench import targets
from bench.any_shape import AnyCase, rows_for
from bench.case import Row
from bench.families.recurrent import Recurrent

CLIFF_RATIO = 1.1
LEAST_BYTES = 10**6
NOTE = (
    f"Sweep: a shape of 1 MB or more has {CLIFF_RATIO} times the best peer's time as its target. "
    "A recurrent layer's size includes its weights. `--case NAME` runs a case again."
)


def rows(cases: Iterable[AnyCase], device_type: str) -> list[Row]:
    return [row for case in cases for row in rows_for(case, device_type, _target(case), NOTE)]


def _target(case: AnyCase) -> targets.Target:
    weights = 6 * case.shape[-1] ** 2 if isinstance(case, Recurrent) else 0
    if (math.prod(case.shape) + weights) * case.dtype.itemsize < LEAST_BYTES:
        return targets.no_target
    return targets.faster_than_best_peer(1 / CLIFF_RATIO)
