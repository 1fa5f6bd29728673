"""The table of growth with size."""

from collections.abc import Sequence

from bench.report import Rated, Table, cell, divide, print_failure, print_ratios
from bench.scaling import FACTOR, Growth, GrowthResult

NOTE = (
    f"Scaling: each case as named, and with one axis {FACTOR} times as long. Times are in "
    "microseconds, and workspace, which is all of a pass's temporaries, is in KiB. Time may grow "
    f"{FACTOR} times, or as the floor does where the data outgrows a cache."
)


class ScalingReport:
    def __init__(self, growths: Sequence[Growth]) -> None:
        rows = [growth.usual for growth in growths]
        self._table = Table(
            NOTE,
            {"case": (row.case.name for row in rows), "pass": (row.pass_.value for row in rows)},
            [
                *("axis", "time", "grown", "growth", "floor's", "time/target"),
                *("workspace", "grown", "growth", "error"),
            ],
        )

    def print_result(self, result: GrowthResult) -> None:
        labels = result.case, result.pass_name, str(result.axis)
        if result.failure:
            self._table.print_line([*labels, "FAILED"])
            return
        (usual, grown), (workspace, grown_workspace) = result.timings, result.workspace_bytes
        self._table.print_line(
            [
                *labels,
                *(cell(timing.time, ".1f") for timing in result.timings),
                cell(divide(grown.time, usual.time), ".2f"),
                cell(divide(grown.floor, usual.floor), ".2f"),
                cell(_over_target(result), ".2f"),
                *(f"{size / 1024:.1f}" for size in result.workspace_bytes),
                cell(divide(grown_workspace, workspace), ".2f"),
                cell(grown.error, ".1e"),
            ]
        )

    def print_summary(self, results: Sequence[GrowthResult]) -> None:
        print_ratios("Time/target", (Rated(_over_target(r), r.case, r.pass_name) for r in results))
        for result in results:
            name = f"{result.case} {result.pass_name}, axis {result.axis}"
            sizes = result.workspace_bytes
            if sizes and sizes[1] > FACTOR * sizes[0]:
                print(f"- Workspace outgrows the work: {name}, from {sizes[0]} to {sizes[1]} bytes")
            print_failure(name, result.failure)


def _over_target(result: GrowthResult) -> float | None:
    usual, grown = result.timings
    allowed = max(FACTOR, divide(grown.floor, usual.floor) or 0)
    return divide(divide(grown.time, usual.time), allowed)
