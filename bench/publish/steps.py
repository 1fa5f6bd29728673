"""The docs' tables of whole steps."""

import statistics
from collections.abc import Sequence

from bench.models.result import BACKEND, CONTENDERS, CONVERT, EAGER, INDUCTOR, ModelResult, speed_up
from bench.publish.cells import Cells, show_ratio, without_empty_columns
from bench.report import cell
from bench.report.models import GOALS, other_cells, time_cells


def speed_ups(models: Sequence[ModelResult]) -> Cells:
    pairs = {
        "backend over eager": (BACKEND, EAGER),
        "over Inductor": (BACKEND, INDUCTOR),
        "`convert` over eager": (CONVERT, EAGER),
    }
    lines = [["step", *pairs]]
    for model in models:
        ratios = (speed_up(model.wall, *pair) for pair in pairs.values())
        lines.append([model.name, *(show_ratio(ratio) if ratio else "-" for ratio in ratios)])
    return without_empty_columns(lines)


def times(models: Sequence[ModelResult]) -> Cells:
    names = [name for name in CONTENDERS if any(name in model.wall for model in models)]
    lines = [["step", *names, "first step, seconds", "peak memory, GiB"]]
    lines += [[m.name, *time_cells(m, names), *other_cells(m, names)] for m in models]
    return without_empty_columns(lines)


def goals(models: Sequence[ModelResult]) -> Cells:
    lines = [["ratio", "geometric mean", "its goal", "worst", "its goal"]]
    for title, ratio_of, mean, least in GOALS:
        if ratios := {model.name: ratio for model in models if (ratio := ratio_of(model))}:
            worst = min(ratios, key=ratios.__getitem__)
            figures = show_ratio(statistics.geometric_mean(ratios.values())), cell(mean, "g")
            lines.append([title, *figures, f"{show_ratio(ratios[worst])}, {worst}", f"{least:g}"])
    return lines
