"""The summary of the models' calls."""

from collections.abc import Sequence

from bench.calls import GOALS, family_of
from bench.measure import Result
from bench.report import Table, divide
from bench.report.speed import SpeedReport

PASSES = "fwd", "bwd", "bwd2"


def call_cells(results: Sequence[Result]) -> list[list[str]]:
    """With a heading. A ratio is of the sums of all calls' times, so each weighs by its time."""
    lines = [["family", "calls", "time/floor", "speed-up over eager", "least"]]
    for family in GOALS:
        own = [each for each in results if each.time and family_of(each.case.split()[0]) == family]
        passes = [some for name in PASSES if (some := [r for r in own if r.pass_name == name])]
        if not passes:
            continue
        times = [sum(r.weight * (r.time or 0) for r in some) for some in passes]
        floors = [sum(r.weight * (r.floor or 0) for r in some) for some in passes]
        eager = [sum(r.weight * r.peer_times.get("eager", 0) for r in some) for some in passes]
        least = min(divide(r.peer_times.get("eager"), r.time) or 0 for r in own)
        figures = _ratios(times, floors), _ratios(eager, times), f"{least:.2f}" if least else "-"
        lines.append([family, str(len(passes[0])), *figures])
    return lines


def _ratios(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    pairs = zip(numerators, denominators, strict=True)
    return " / ".join(f"{a / b:.2f}" if a and b else "-" for a, b in pairs)


class CallReport(SpeedReport):
    def print_summary(self, results: Sequence[Result]) -> None:
        super().print_summary(results)
        print()
        heading, *lines = call_cells(results)
        table = Table("", {heading[0]: (line[0] for line in lines)}, heading[1:])
        for line in lines:
            table.print_line(line)
