"""Draws the speed-ups over the best peer as an SVG file."""

import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from bench.publish.runs import FAMILIES, family_of
from bench.record import Record
from bench.report.speed import speed_up_of

# These and the ink stand out from white and from black alike.
INK = "#7d8590"
PASSES = {
    "fwd": ("forward", "#3987e5"),
    "bwd": ("backward", "#d9762b"),
    "fwd+bwd": ("forward and backward", "#d9762b"),
    "bwd2": ("double backward", "#1fa27a"),
    "penalty": ("gradient penalty", "#1fa27a"),
}
STYLE: dict[Any, object] = {
    "svg.fonttype": "none",  # as text, not as outlines
    "svg.hashsalt": "trimtab",  # the same results then give the same file
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
}
WIDTH_INCHES, LINE_INCHES, MARGIN_INCHES = 8, 0.2, 0.8

# By the case's name and the pass.
SpeedUps = dict[tuple[str, str], float]


def speed_ups(record: Record) -> SpeedUps:
    return {(row.case, row.pass_name): ratio for row in record.rows if (ratio := speed_up_of(row))}


def draw(title: str, measured: SpeedUps, output: Path) -> None:
    lines = _lines(measured)
    with matplotlib.rc_context(STYLE):
        height = MARGIN_INCHES + LINE_INCHES * len(lines)
        figure = Figure((WIDTH_INCHES, height), layout="constrained")
        _draw_panel(figure.subplots(), title, lines)
        figure.supxlabel("Speed-up over the best peer: geometric mean and range", fontsize=9)
        figure.savefig(output, transparent=True, metadata={"Date": None, "Creator": None})


def _lines(measured: SpeedUps) -> dict[tuple[str, str], list[float]]:
    lines = defaultdict(list)
    for (case, pass_name), speed_up in measured.items():
        lines[family_of(case), pass_name].append(speed_up)
    order = ((family, pass_name) for family in FAMILIES for pass_name in PASSES)
    return {key: lines[key] for key in order if key in lines}


def _draw_panel(axes: Axes, title: str, lines: dict[tuple[str, str], list[float]]) -> None:
    for height, ((_, pass_name), ratios) in enumerate(lines.items()):
        colour, mean = PASSES[pass_name][1], statistics.geometric_mean(ratios)
        axes.plot((min(ratios), max(ratios)), (height, height), color=colour, alpha=0.5, lw=3)
        axes.plot(mean, height, "o", color=colour, markersize=6)
        label = f"{mean:.2f}" if mean < 10 else f"{mean:.0f}"
        axes.annotate(label, (max(ratios), height), (7, 0), textcoords="offset points", va="center")
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xscale("log")
    axes.set_xmargin(0.08)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(lines)), [f"{family}, {PASSES[name][0]}" for family, name in lines])
    axes.set_ylim(len(lines) - 0.3, -0.7)
    axes.tick_params(left=False)
