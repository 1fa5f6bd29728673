"""The columns of the docs' tables. A line has all the passes of one case."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from bench.measure import Result
from bench.report.speed import speed_up_of

# Its first line is the heading.
Cells = list[list[str]]
Column = Callable[[Sequence[Result]], str]


def show_time(microseconds: float) -> str:
    return f"{microseconds:.{1 if round(microseconds, 1) < 100 else 0}f}"


def show_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if round(ratio, 2) < 10 else 0}f}"


def show_spread(ratios: Sequence[float]) -> str:
    """The geometric mean, and the least."""
    if not ratios:
        return "-"
    return f"{show_ratio(statistics.geometric_mean(ratios))} ({show_ratio(min(ratios))})"


def best_time(result: Result, peers: str | tuple[str, ...] = "") -> float | None:
    """Among the peers whose names start so."""
    times = (time for name, time in result.peer_times.items() if name.startswith(peers))
    return min(times, default=None)


def each_pass(
    figure_of: Callable[[Result], float | None], show: Callable[[float], str] = show_time
) -> Column:
    def column(passes: Sequence[Result]) -> str:
        figures = ["-" if (figure := figure_of(each)) is None else show(figure) for each in passes]
        return " / ".join(figures).rstrip("-/ ") or "-"

    return column


def peer(*names: str) -> Column:
    return each_pass(lambda result: best_time(result, names))


own_time = each_pass(lambda result: result.time)
floor = each_pass(lambda result: result.floor)
speed_up = each_pass(speed_up_of, show_ratio)


def tabulate(results: Iterable[Result], columns: Mapping[str, Column]) -> Cells:
    cases = defaultdict(list)
    for result in results:
        cases[result.case].append(result)
    lines = ([column(each) for column in columns.values()] for each in cases.values())
    return without_empty_columns([list(columns), *lines])


def without_empty_columns(cells: Cells) -> Cells:
    kept = (column for column in zip(*cells, strict=True) if set(column[1:]) != {"-"})
    return [list(line) for line in zip(*kept, strict=True)]
