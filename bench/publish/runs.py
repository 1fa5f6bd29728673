"""Reads runs of the benchmark, and makes one of them all."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from bench.interfaces.measure import TrialResult
from bench.measure import Result
from bench.models.result import BACKEND, EAGER, INDUCTOR, ModelResult, speed_up
from bench.overhead import Overhead
from bench.record import Record
from bench.report import divide
from bench.report.speed import speed_up_of

Line = TypeVar("Line")

CHECKED = "rows", "models", "sweep", "calls", "interfaces"

# By a word in the case's name. The first that fits counts.
FAMILIES = {
    "norms from C": ("C",),
    "blocks": ("block",),
    "residuals": ("residual", "embedding"),
    "int8 group norm": ("int8",),
    "layer and RMS norm": ("layer_norm", "rms_norm"),
    "group norm + SiLU": ("group_norm+silu",),
    "batch norm": ("batch_norm",),
    "arithmetic": ("add", "mul", "div"),
    "reductions": ("sum", "var_mean", "amax", "vector_norm"),
    "GRU": ("gru", "gru_step"),
    "LSTM": ("lstm", "lstm_step"),
    "RNN": ("rnn",),
    "recurrent modules": ("loop", "stack", "packed", "projected"),
}


def family_of(case: str) -> str:
    own = {*case.split(), case.partition("+")[0]}
    return next(name for name, words in FAMILIES.items() if set(words) & own)


def read_runs(paths: Sequence[Path]) -> Record:
    """A line that several runs have comes, whole, from the one with its median ratio."""
    runs = [json.loads(path.read_text()) for path in paths]
    first = runs[0]
    machine = processor(first["hardware"])
    for path, run in zip(paths, runs, strict=True):
        if run["code_path"] != first["code_path"] or processor(run["hardware"]) != machine:
            raise ValueError(f"{path} is from another machine than {paths[0]}")
        if any(line["failure"] for table in CHECKED for line in run[table]):
            raise ValueError(f"{path} has a line that failed")

    def results(table: str) -> list[Result]:
        return _medians(
            (Result(**line) for run in runs for line in run[table]),
            lambda line: f"{line.case} {line.pass_name}",
            lambda line: divide(1, speed_up_of(line)) or line.time,
        )

    return Record(
        first["hardware"],
        first["code_path"],
        first["pytorch"],
        rows=results("rows"),
        sweep=results("sweep"),
        calls=results("calls"),
        interfaces=_trials(TrialResult(**line) for run in runs for line in run["interfaces"]),
        overhead=_medians(
            (Overhead(**line) for run in runs for line in run["overhead"]),
            lambda line: f"{line.name} {line.host}",
            lambda line: line.trimtab / line.eager,
        ),
        models=_medians(
            (ModelResult(**line) for run in runs for line in run["models"]),
            lambda line: line.name,
            lambda line: divide(1, speed_up(line.wall, BACKEND, EAGER, INDUCTOR)),
        ),
    )


def processor(hardware: str) -> str:
    return hardware.split(",")[0]


def _trials(trials: Iterable[TrialResult]) -> list[TrialResult]:
    """Each interface of a trial has a median of its own."""
    merged: dict[str, TrialResult] = {}
    pairs = _medians(
        ((trial, route) for trial in trials for route in trial.times),
        lambda pair: f"{pair[0].name} {pair[1]}",
        lambda pair: -pair[0].speed_ups[pair[1]],
    )
    for trial, route in pairs:
        into = merged.setdefault(trial.name, TrialResult(trial.feature, trial.input, trial.mode))
        into.times[route], into.peer_times[route] = trial.times[route], trial.peer_times[route]
    return list(merged.values())


def _medians(
    lines: Iterable[Line], name_of: Callable[[Line], str], ratio_of: Callable[[Line], float | None]
) -> list[Line]:
    """Of two in the middle, the worse."""
    by_name = defaultdict(list)
    for line in lines:
        by_name[name_of(line)].append(line)
    return [
        sorted(same, key=lambda line: ratio_of(line) or 0)[len(same) // 2]
        for same in by_name.values()
    ]
