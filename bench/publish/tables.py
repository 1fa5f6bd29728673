"""The docs' tables. Each goes by the name in the comment that stands above it there."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from bench.measure import Result
from bench.models.result import CONTENDERS, ModelResult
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
    tabulate,
    time_over_target,
    worst_error,
)
from bench.publish.runs import FAMILIES, family_of
from bench.record import Record
from bench.report import cell, divide
from bench.report.models import GOALS, other_cells, time_cells
from bench.report.overhead import overhead_cells
from bench.report.speed import is_cliff, over_target
from bench.sweep import CLIFF_RATIO

ROW_LIMIT = 1.2  # of time/target
WORST_SHOWN = 8
NORMS = ("layer and RMS norm", "group norm + SiLU", "batch norm")
CELLS = ("GRU", "LSTM", "RNN")
KERNELS = "norms, arithmetic and reductions"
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


def own_tables(record: Record) -> dict[str, Cells]:
    """Those that each machine has to itself, as far as the record has their lines."""
    kinds = _kinds(record.rows)
    norms = [row for row in kinds[KERNELS] if family_of(row.case) in NORMS]
    rated = [row for row in record.sweep if row.target]
    tables = {
        "norms": _times(norms),
        "others": _times([row for row in kinds[KERNELS] if row not in norms]),
        **{
            title.lower().replace(",", ""): _times(rows, *["best cuDNN"] * ("penalty" in title))
            for title, rows in kinds.items()
            if title != KERNELS
        },
        "models": _models(record.models),
        "model goals": _model_goals(record.models),
        "overhead": overhead_cells(record.overhead),
        "sweep": _sweep(rated),
        "worst rows": _worst_rows(rated),
    }
    return {name: cells for name, cells in tables.items() if len(cells) > 1}


def shared_lines(record: Record) -> dict[str, Cells]:
    """A machine's lines in the tables that have both, with no heading."""
    tables = {"goals": _goals(record), "headlines": _headlines(record.rows)}
    return {name: lines for name, lines in tables.items() if lines}


def _kind(row: Result) -> str:
    family = family_of(row.case)
    if family in CELLS and row.pass_name == "penalty":
        return f"{family}, penalty"
    if "reset-before" in row.case:
        return "GRU, reset before"
    return family if family in (*CELLS, "recurrent modules", "residuals", "blocks") else KERNELS


def _kinds(rows: Sequence[Result]) -> dict[str, list[Result]]:
    """By the title of their line among the goals."""
    kinds = defaultdict[str, list[Result]](list)
    for row in rows:
        kinds[_kind(row)].append(row)
    return kinds


def _short_name(case: str) -> str:
    return case.removeprefix("block ").removesuffix(" reset-after").removesuffix(" reset-before")


def _times(rows: Sequence[Result], *left_out: str) -> Cells:
    columns: dict[str, Column] = {
        "case": lambda passes: _short_name(passes[0].case),
        "trimtab": own_time,
        "floor": floor,
        **{title: peer(*names) for title, names in PEER_TITLES.items() if title not in left_out},
        "time/target": time_over_target,
        "error": worst_error,
    }
    return tabulate(rows, columns)


def _models(models: Sequence[ModelResult]) -> Cells:
    """Leaves out the columns that would be empty."""
    names = [name for name in CONTENDERS if any(name in model.wall for model in models)]
    lines = [["step", *names, "first step, seconds", "peak memory, GiB"]]
    lines += [[m.name, *time_cells(m, names), *other_cells(m, names)] for m in models]
    columns = [each for each in zip(*lines, strict=True) if set(each[1:]) != {"-"}]
    return [list(line) for line in zip(*columns, strict=True)]


def _model_goals(models: Sequence[ModelResult]) -> Cells:
    lines = [["ratio", "geometric mean", "its goal", "worst", "its goal"]]
    for title, ratio_of, mean, least in GOALS:
        if ratios := {model.name: ratio for model in models if (ratio := ratio_of(model))}:
            worst = min(ratios, key=ratios.__getitem__)
            figures = show_ratio(statistics.geometric_mean(ratios.values())), cell(mean, "g")
            lines.append([title, *figures, f"{show_ratio(ratios[worst])}, {worst}", f"{least:g}"])
    return lines


def _speed_ups(rows: Sequence[Result], *peers: str) -> list[float]:
    return [ratio for row in rows if (ratio := divide(best_time(row, peers or ""), row.time))]


def _sweep(rows: Sequence[Result]) -> Cells:
    titles = "speed-up over eager", "over the best peer", f"rows over {CLIFF_RATIO} times its time"
    lines = [["family", "rows", *titles]]
    families = {name: [row for row in rows if family_of(row.case) == name] for name in FAMILIES}
    for name, some in {**families, "all": rows}.items():
        if not some:
            continue
        figures = (
            f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else "-"
            for ratios in (_speed_ups(some, "eager", "torch.nn"), _speed_ups(some))
        )
        lines.append([name, str(len(some)), *figures, str(len(_missed(some)))])
    return lines


def _missed(rows: Sequence[Result]) -> list[Result]:
    """The worst first."""
    return sorted(filter(is_cliff, rows), key=lambda row: -(over_target(row) or 0))


def _worst_rows(rows: Sequence[Result]) -> Cells:
    lines = [["case", "pass", "trimtab", "floor", "best peer"]]
    for row in _missed(rows)[:WORST_SHOWN]:
        name, time = min(row.peer_times.items(), key=lambda item: item[1])
        title = next(title for title, names in PEER_TITLES.items() if name.startswith(names))
        figures = own_time([row]), floor([row]), f"{show_time(time)}, {title}"
        lines.append([_short_name(row.case), row.pass_name, *figures])
    return lines


def _goals(record: Record) -> Cells:
    tables = {title: list(map(over_target, rows)) for title, rows in _kinds(record.rows).items()}
    lines = []
    for title, figures in tables.items():
        if ratios := [ratio for ratio in figures if ratio]:
            over = sum(round(ratio, 2) > ROW_LIMIT for ratio in ratios)
            summary = map(show_ratio, (statistics.geometric_mean(ratios), max(ratios)))
            lines.append([title, *summary, f"{over} of {len(ratios)}"])
    return lines


def _headlines(rows: Sequence[Result]) -> Cells:
    norms = [row for row in rows if family_of(row.case) in NORMS]
    grus = [row for row in _kinds(rows)["GRU"] if row.case.startswith("gru ")]
    speed_ups = [
        _speed_ups([row for row in norms if row.pass_name == name], "eager")
        for name in ("fwd", "bwd", "bwd2")
    ]
    speed_ups += [
        _speed_ups([row for row in grus if row.pass_name == name]) for name in ("fwd", "fwd+bwd")
    ]
    return [list(map(show_spread, speed_ups))] if all(speed_ups) else []
