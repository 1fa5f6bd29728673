"""The table of whole models."""

from collections.abc import Sequence

from bench.models import Workload
from bench.models.measure import ModelResult
from bench.report import Rated, Table, cell, divide, print_failure, print_ratios

NOTE = (
    "Whole models, channels-last: wall time in milliseconds, and in brackets a step's peak memory "
    "in GiB. Errors are the output's / the gradients', relative to stock in float32 without TF32."
)
CONTENDERS = ("trimtab", "stock", "channels-first", "norms removed")


class ModelReport:
    def __init__(self, workloads: Sequence[Workload]) -> None:
        titles = [name.rjust(len("000.0 (00.0)")) for name in CONTENDERS]
        self._table = Table(
            NOTE,
            {"step": (workload.name for workload in workloads)},
            [*titles, "speed-up", "target", "time/target", "trimtab's error", "  stock's error"],
        )

    def print_result(self, result: ModelResult) -> None:
        if result.failure:
            self._table.print_line([result.name, "FAILED"])
            return
        self._table.print_line(
            [
                result.name,
                *measured_cells(result),
                cell(divide(result.target, 1e3), ".1f"),
                cell(model_over_target(result), ".2f"),
                *(" / ".join(f"{e:.0e}" for e in errors) for errors in result.errors.values()),
            ]
        )

    def print_summary(self, results: Sequence[ModelResult]) -> None:
        print_ratios("Time/target", (Rated(model_over_target(each), each.name) for each in results))
        for result in results:
            if result.must_save_memory and result.peak_bytes:
                ratio = result.peak_bytes["trimtab"] / result.peak_bytes["stock"]
                print(f"- Peak memory over stock's, to be under 1: {ratio:.2f}, {result.name}")
            print_failure(result.name, result.failure)


def measured_cells(result: ModelResult) -> list[str]:
    """Each contender's time and peak, and then the speed-up."""
    times, peaks = result.times, result.peak_bytes
    figures = (
        f"{times[name] / 1e3:.1f} ({peaks[name] / 2**30:.1f})" if name in times else "-"
        for name in CONTENDERS
    )
    return [*figures, f"{times['stock'] / times['trimtab']:.2f}"]


def model_over_target(result: ModelResult) -> float | None:
    return divide(result.times.get("trimtab"), result.target)
