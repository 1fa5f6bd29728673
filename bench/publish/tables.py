"""The docs' tables. Each goes by the name in the comment that stands above it there."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from bench.families import all_rows
from bench.measure import Result
from bench.publish import interfaces, steps
from bench.publish.cells import (
    Cells,
    Column,
    best_time,
    floor,
    own_time,
    peer,
    show_ratio,
    show_spread,
    show_time,
    speed_up,
    tabulate,
    without_empty_columns,
)
from bench.publish.runs import FAMILIES, family_of
from bench.record import Record
from bench.report import divide
from bench.report.calls import PASSES, call_cells
from bench.report.overhead import overhead_cells
from bench.report.speed import is_cliff, speed_up_of
from bench.sweep import CLIFF_RATIO

Kinds = dict[str, list[Result]]

WORST_SHOWN = 6
# The families that share a table.
KINDS = {
    **dict.fromkeys(("layer and RMS norm", "group norm + SiLU", "batch norm"), "norms"),
    **dict.fromkeys(("int8 group norm", "arithmetic", "reductions"), "arithmetic and reductions"),
    **dict.fromkeys(("residuals", "blocks"), "blocks"),
}
SUMMARISED = "norms", "blocks", "arithmetic and reductions"
CELLS = "GRU", "LSTM", "RNN"
# By how a peer's name starts. The first that fits counts.
PEER_TITLES = {
    "eager": ("eager",),
    "compiled": ("compiled",),
    "Liger-Kernel": ("liger",),
    "QuACK": ("quack",),
    "best cuDNN": ("cudnn", "torch.nn-graph"),
    "`torch.nn`, eager": ("torch.nn-eager",),
    "ONNX Runtime": ("onnxruntime",),
    "oneDNN": ("onednn",),
}


def whole_kinds(rows: Sequence[Result], device_type: str) -> Kinds:
    """The rows of each table that the run has all of."""
    measured = {f"{row.case} {row.pass_name}": row for row in rows}
    names = defaultdict[str, list[str]](list)
    for row in all_rows(device_type):
        family = family_of(row.case.name)
        kind = "GRU, reset before" if "reset-before" in row.name else KINDS.get(family, family)
        names[kind].append(row.name)
    return {
        kind: [measured[name] for name in some]
        for kind, some in names.items()
        if measured.keys() >= set(some)
    }


def whole_tables(record: Record, kinds: Kinds) -> dict[str, Cells]:
    rated = [row for row in record.sweep if row.target]
    tables = {
        **{kind: _times(rows) for kind, rows in kinds.items()},
        "steps": steps.speed_ups(record.models),
        "models": steps.times(record.models),
        "model goals": steps.goals(record.models),
        "overhead": overhead_cells(record.overhead),
        "calls": call_cells(record.calls),
        "interfaces": interfaces.summary(record.interfaces),
        "slow interfaces": interfaces.misses(record.interfaces),
        "sweep": _sweep(rated),
        "worst rows": _worst_rows(rated),
    }
    return {name: cells for name, cells in tables.items() if len(cells) > 1}


def summaries(kinds: Kinds) -> dict[str, Cells]:
    kernels = [["kernels", "over eager", "over compiled", "time/floor", "over the best peer"]]
    kernels += [[kind, *_kernel_figures(kinds[kind])] for kind in SUMMARISED if kind in kinds]
    layers = [["layer", "inference", "training", "penalty"]]
    layers += [[cell, *_layer_figures(kinds[cell])] for cell in CELLS if cell in kinds]
    tables = {"kernels": kernels, "layers": without_empty_columns(layers)}
    return {name: cells for name, cells in tables.items() if len(cells) > 1}


def _kernel_figures(rows: Sequence[Result]) -> list[str]:
    def by_pass(ratio_of: Callable[[Result], float | None]) -> str:
        passes = ([r for row in _of_pass(rows, name) if (r := ratio_of(row))] for name in PASSES)
        means = [show_ratio(statistics.geometric_mean(some)) for some in passes if some]
        return " / ".join(means) or "-"

    return [
        by_pass(lambda row: divide(best_time(row, "eager"), row.time)),
        by_pass(lambda row: divide(best_time(row, "compiled"), row.time)),
        by_pass(lambda row: divide(row.time, row.floor)),
        show_spread(_speed_ups(rows)),
    ]


def _layer_figures(rows: Sequence[Result]) -> list[str]:
    layers = [row for row in rows if "_step" not in row.case]
    return [show_spread(_speed_ups(_of_pass(layers, n))) for n in ("fwd", "fwd+bwd", "penalty")]


def _of_pass(rows: Sequence[Result], name: str) -> list[Result]:
    return [row for row in rows if row.pass_name == name]


def _speed_ups(rows: Sequence[Result], *peers: str) -> list[float]:
    return [ratio for row in rows if (ratio := divide(best_time(row, peers or ""), row.time))]


def _short_name(case: str) -> str:
    short = case.removeprefix("block ").removeprefix("C ")
    return short.removesuffix(" reset-after").removesuffix(" reset-before")


def _times(rows: Sequence[Result]) -> Cells:
    columns: dict[str, Column] = {
        "case": lambda passes: _short_name(passes[0].case),
        "trimtab": own_time,
        "floor": floor,
        **{title: peer(*names) for title, names in PEER_TITLES.items()},
        "speed-up": speed_up,
    }
    return tabulate(rows, columns)


def _sweep(rows: Sequence[Result]) -> Cells:
    titles = "over eager", "over the best peer", f"rows over {CLIFF_RATIO} times its time"
    lines = [["family", "rows", *titles]]
    families = {name: [row for row in rows if family_of(row.case) == name] for name in FAMILIES}
    for name, some in {**families, "all": rows}.items():
        if some:
            figures = map(show_spread, (_speed_ups(some, "eager", "torch.nn"), _speed_ups(some)))
            lines.append([name, str(len(some)), *figures, str(sum(map(is_cliff, some)))])
    return lines


def _worst_rows(rows: Sequence[Result]) -> Cells:
    lines = [["case", "pass", "trimtab", "floor", "best peer"]]
    for row in sorted(filter(is_cliff, rows), key=lambda row: speed_up_of(row) or 0)[:WORST_SHOWN]:
        name, time = min(row.peer_times.items(), key=lambda item: item[1])
        title = next(title for title, names in PEER_TITLES.items() if name.startswith(names))
        figures = own_time([row]), floor([row]), f"{show_time(time)}, {title}"
        lines.append([_short_name(row.case), row.pass_name, *figures])
    return lines
