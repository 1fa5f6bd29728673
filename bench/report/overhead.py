"""The table of call overhead."""

from collections.abc import Sequence

from bench.case import show_shape
from bench.overhead import SHAPE, TARGET_RATIO, Overhead
from bench.report import Rated, Table, print_ratios


def print_overhead(measured: Sequence[Overhead]) -> None:
    case = f"layer_norm {show_shape(SHAPE)} float32"
    table = Table(
        f"Call overhead: wall time in microseconds of an eager {case}.",
        {"pass": (line.pass_name for line in measured)},
        ["trimtab", "eager", "trimtab/eager", "target", "time/target"],
    )
    rated = []
    for line in measured:
        target = TARGET_RATIO * line.eager
        times = f"{line.trimtab:.1f}", f"{line.eager:.1f}", f"{line.trimtab / line.eager:.2f}"
        table.print_line([line.pass_name, *times, f"{target:.1f}", f"{line.trimtab / target:.2f}"])
        rated.append(Rated(line.trimtab / target, case, line.pass_name))
    print()
    print_ratios("Time/target", rated)
    print()
