"""The calls that are measured, in three sets."""

from collections.abc import Iterable
from typing import NamedTuple

from bench import calls, families, targets
from bench.any_shape import rows_for
from bench.case import Case, Pass, Row
from bench.sweep.shapes import random_cases

MODEL_CALLS = 32  # of each family, from the half that the benchmark does not report
SEED = 7  # not that of the benchmark's own random shapes, which then test what was fitted


class Job(NamedTuple):
    source: str
    case: Case
    pass_: Pass


def model_jobs() -> list[Job]:
    return _jobs("models", calls.rows("cuda", "tuning", MODEL_CALLS))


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
