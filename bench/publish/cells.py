"""The columns of the docs' tables. A line has all the passes of one case."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from bench.measure import Result
from bench.report.speed import over_target

# Its first line is the heading.
Cells = list[list[str]]
Column = Callable[[Sequence[Result]], str]


def show_time(microseconds: float) -> str:
    return f"{microseconds:.{1 if round(microseconds, 1) < 100 else 0}f}"


def show_ratio(ratio: float) -> str:
    return f"{ratio:.2f}"


def show_spread(ratios: Sequence[float]) -> str:
    """The geometric mean and the range."""
    figures = statistics.geometric_mean(ratios), min(ratios), max(ratios)
    return "{} ({} to {})".format(*(f"{r:.{1 if round(r, 1) < 10 else 0}f}" for r in figures))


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


def worst_error(passes: Sequence[Result]) -> str:
    error = max(result.error or 0 for result in passes)
    return f"{error:.0e}".replace("e-0", "e-") if error else "0"


own_time = each_pass(lambda result: result.time)
floor = each_pass(lambda result: result.floor)
time_over_target = each_pass(over_target, show_ratio)


def tabulate(results: Iterable[Result], columns: Mapping[str, Column]) -> Cells:
    """Leaves out the columns that would be empty."""
    cases = defaultdict(list)
    for result in results:
        cases[result.case].append(result)
    filled = {title: [column(each) for each in cases.values()] for title, column in columns.items()}
    kept = ([title, *cells] for title, cells in filled.items() if set(cells) != {"-"})
    return [list(line) for line in zip(*kept, strict=True)]
