"""The table of call overhead."""

from collections.abc import Sequence

from bench.overhead import LAYERS, STACKS, Overhead
from bench.report import Table


def overhead_cells(measured: Sequence[Overhead]) -> list[list[str]]:
    """With a heading. Each ratio is to stock in the same process."""
    hosts = [*dict.fromkeys(each.host for each in measured)]
    lines = [["layer", "stock, microseconds", *(f"{host}/stock" for host in hosts), "goal"]]
    for name, (_, _, limit) in STACKS.items():
        if own := [each for each in measured if each.name == name]:
            ratios = (f"{each.trimtab / each.eager:.2f}" for each in own)
            lines.append([name, f"{own[0].eager:.1f}", *ratios, f"{limit:g}"])
    return lines


def print_overhead(measured: Sequence[Overhead]) -> None:
    heading, *lines = overhead_cells(measured)
    table = Table(
        f"Call overhead: wall time for each of {LAYERS} tiny layers, forward and backward.",
        {heading[0]: (line[0] for line in lines)},
        heading[1:],
    )
    for line in lines:
        table.print_line(line)
    print()
