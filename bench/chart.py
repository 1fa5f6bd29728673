"""Draws the speed-ups over the best peer as an SVG file, from results that --json wrote."""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

# By a word in the case's name. The first that fits counts, and the lines keep this order.
FAMILIES = {
    "int8 group norm": ("int8",),
    "layer and RMS norm": ("layer_norm", "rms_norm"),
    "group norm + SiLU": ("group_norm+silu",),
    "batch norm": ("batch_norm",),
    "arithmetic": ("add", "mul", "div"),
    "reductions": ("sum", "var_mean", "amax", "vector_norm"),
    "GRU": ("gru", "gru_step"),
    "whole models": ("resnet18", "resnet50", "decoder"),
}
# These and the ink stand out from white and from black alike.
INK = "#7d8590"
PASSES = {
    "fwd": ("forward", "#3987e5"),
    "bwd": ("backward", "#d9762b"),
    "fwd+bwd": ("forward and backward", "#d9762b"),
    "bwd2": ("double backward", "#1fa27a"),
    "penalty": ("gradient penalty", "#1fa27a"),
}
PASS_OF_STEP = {"inference": "fwd", "training": "fwd+bwd", "gradient_penalty": "penalty"}
STYLE: dict[Any, object] = {
    "svg.fonttype": "none",  # as text, not as outlines
    "svg.hashsalt": "trimtab",  # the same results then give the same file
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
}
WIDTH_INCHES, LINE_INCHES, PANEL_MARGIN_INCHES = 8, 0.2, 0.7

# By the case's name and the pass.
SpeedUps = dict[tuple[str, str], float]


def speed_ups(records: Iterable[dict[str, Any]]) -> dict[str, SpeedUps]:
    """For each processor. A later record's figure replaces an earlier one's."""
    found: dict[str, SpeedUps] = defaultdict(dict)
    for record in records:
        processor = record["hardware"].split(",")[0]
        for row in record["rows"]:
            if row["peer_times"]:
                best = min(row["peer_times"].values())
                found[processor][row["case"], row["pass_name"]] = best / row["time"]
        for model in record.get("models", ()):
            if times := model["times"]:
                best = min(times["stock"], times.get("channels-first", times["stock"]))
                pass_name = PASS_OF_STEP[model["name"].split()[1]]
                found[processor][model["name"], pass_name] = best / times["trimtab"]
    return found


def draw(panels: dict[str, SpeedUps], output: Path) -> None:
    lines = [_lines(measured) for measured in panels.values()]
    heights = [PANEL_MARGIN_INCHES + LINE_INCHES * len(each) for each in lines]
    with matplotlib.rc_context(STYLE):
        figure = Figure((WIDTH_INCHES, sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for axes, processor, each in zip(grid.flat, panels, lines, strict=True):
            _draw_panel(axes, processor, each)
        figure.supxlabel("Speed-up over the best peer: geometric mean and range", fontsize=9)
        figure.savefig(output, transparent=True, metadata={"Date": None, "Creator": None})


def _lines(measured: SpeedUps) -> dict[tuple[str, str], list[float]]:
    lines = defaultdict(list)
    for (case, pass_name), speed_up in measured.items():
        family = next(name for name, words in FAMILIES.items() if set(words) & set(case.split()))
        lines[family, pass_name].append(speed_up)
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
    axes.tick_params(left=False, labelbottom=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="SVG")
    arguments = parser.parse_args()
    panels = speed_ups(json.loads(path.read_text()) for path in arguments.results)
    if not panels:
        parser.error("no row in these results has a peer's time")
    draw(panels, arguments.output)


if __name__ == "__main__":
    main()
