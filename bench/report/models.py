"""The table of whole models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bench.models import Workload
from bench.models.result import (
    BACKEND,
    BEFORE_INDUCTOR,
    CONTENDERS,
    CONVERT,
    EAGER,
    INDUCTOR,
    ModelResult,
    speed_up,
)
from bench.report import Rated, Table, print_failure, print_ratios

NOTE = (
    "Whole steps, in milliseconds: wall time and, on a GPU, device time / device time between the "
    "products. Then the first step's seconds, and a step's peak memory in GiB, in the same order."
)


class Goal(NamedTuple):
    title: str
    ratio: Callable[[ModelResult], float | None]
    mean: float | None  # the least that the geometric mean should be
    worst: float


def _over(
    figures: str, ours: str, *peers: str, penalties: bool = False
) -> Callable[[ModelResult], float | None]:
    """A model without Inductor says nothing of a goal that names it, even if time ran out."""

    def ratio(result: ModelResult) -> float | None:
        all_ran = all(each in result.wall for each in peers)
        is_counted = all_ran and (result.is_penalty or not penalties)
        return speed_up(getattr(result, figures), ours, *peers) if is_counted else None

    return ratio


_BEST = "the better of eager and Inductor"
GOALS = (
    Goal(f"backend over {_BEST}, wall time", _over("wall", BACKEND, EAGER, INDUCTOR), 1.25, 0.9),
    Goal(
        f"backend over {_BEST}, penalties' device time",
        _over("device", BACKEND, EAGER, INDUCTOR, penalties=True),
        2,
        1.25,
    ),
    Goal("backend over eager, wall time", _over("wall", BACKEND, EAGER), None, 1),
    Goal(
        "backend over `convert`, between the products", _over("between", BACKEND, CONVERT), None, 1
    ),
    Goal(
        "`trimtab_inductor` over Inductor, between the products",
        _over("between", BEFORE_INDUCTOR, INDUCTOR),
        1.3,
        0.98,
    ),
    Goal(
        "`trimtab_inductor` over Inductor, wall time",
        _over("wall", BEFORE_INDUCTOR, INDUCTOR),
        None,
        0.98,
    ),
    Goal("`convert` over eager, wall time", _over("wall", CONVERT, EAGER), None, 0.98),
    Goal("eager's peak memory over the backend's", _over("peak_bytes", BACKEND, EAGER), None, 1),
)


class ModelReport:
    def __init__(self, workloads: Sequence[Workload]) -> None:
        titles = [name.rjust(len("000.0 / 000.0 / 000.0")) for name in CONTENDERS]
        others = [title.rjust(34) for title in ("first step", "peak memory")]
        self._table = Table(NOTE, {"step": (each.name for each in workloads)}, [*titles, *others])

    def print_result(self, result: ModelResult) -> None:
        cells = ["FAILED"] if result.failure else [*time_cells(result), *other_cells(result)]
        self._table.print_line([result.name, *cells])

    def print_summary(self, results: Sequence[ModelResult]) -> None:
        for goal in GOALS:
            print_ratios(goal.title, (Rated(goal.ratio(each), each.name) for each in results), min)
        for result in results:
            for name, reason in result.missing.items():
                print(f"- No {name} for {result.name}: {reason}")
            print_failure(result.name, result.failure)


def time_cells(result: ModelResult, names: Sequence[str] = CONTENDERS) -> list[str]:
    tables = [each for each in (result.wall, result.device, result.between) if each]
    return [
        " / ".join(f"{each[name] / 1e3:.1f}" for each in tables) if name in result.wall else "-"
        for name in names
    ]


def other_cells(result: ModelResult, names: Sequence[str] = CONTENDERS) -> list[str]:
    """The first step's seconds, and the peak memory."""
    return [
        " / ".join(
            f"{figures[name] / unit:.{digits}f}" if name in figures else "-" for name in names
        )
        if figures
        else "-"
        for figures, unit, digits in ((result.first_step, 1e6, 1), (result.peak_bytes, 2**30, 2))
    ]
