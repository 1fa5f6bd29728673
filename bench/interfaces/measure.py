"""Checks and times one trial through each interface."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from bench import accuracy
from bench.draw import Draw
from bench.families.recurrent import chain_tolerance
from bench.interfaces.features import Trial
from bench.interfaces.routes import ROUTES, draw_operands, results_of
from bench.machines import Machine
from bench.measure import Outcome, attempt
from bench.spellings import CELLS
from bench.timing import host_microseconds, interleave

LEAST_SPEED_UP = 0.95
QUEUED_CALLS = 8  # on a GPU, so that the host runs ahead as it does in a model
SECONDS = 0.25


@dataclass
class TrialResult(Outcome):
    """Each figure is by interface. Times are in microseconds."""

    feature: str
    input: str
    mode: str
    times: dict[str, float] = field(default_factory=dict)
    peer_times: dict[str, float] = field(default_factory=dict)
    peers: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why

    @property
    def name(self) -> str:
        return f"{self.feature} {self.input} {self.mode}"

    @property
    def speed_ups(self) -> dict[str, float]:
        return {route: self.peer_times[route] / time for route, time in self.times.items()}


def is_slow(speed_up: float) -> bool:
    return round(speed_up, 2) < LEAST_SPEED_UP


def measure_trial(trial: Trial, routes: Collection[str], machine: Machine) -> TrialResult:
    result = TrialResult(trial.feature, trial.input, trial.mode)
    attempt(partial(_check_and_time, trial, routes, machine, result), result)
    return result


def _check_and_time(
    trial: Trial, routes: Collection[str], machine: Machine, result: TrialResult
) -> None:
    case = trial.case
    exact = draw_operands(case, Draw(machine.device, 0, widen=True))
    with torch.backends.cudnn.flags(enabled=False):
        expected = results_of(exact.step(partial(case.stock, *exact.inputs)))
    is_chain = case.function in CELLS and case.dtype is not torch.float64
    limit = (chain_tolerance if is_chain else accuracy.tolerance)(case.dtype)
    for name in routes:
        if trial.input not in ROUTES[name].inputs:
            continue
        try:
            pair = ROUTES[name].pair(case, draw_operands(case, Draw(machine.device, 0)))
        except (ImportError, FileNotFoundError) as error:
            result.missing[name] = str(error)
            continue
        if pair is None:
            continue
        if (distance := accuracy.relative_error(results_of(pair.ours), expected)) > limit:
            result.failure = f"wrong result through {name}: the error is {distance:.1e}"
            return
        calls = {"ours": pair.ours, "stock": pair.stock}
        times = interleave({n: partial(_wall, call, machine) for n, call in calls.items()}, SECONDS)
        result.times[name], result.peer_times[name] = times["ours"], times["stock"]
        result.peers[name] = pair.peer


def _wall(call: Callable[[], Any], machine: Machine) -> float:
    def queue() -> None:
        for _ in range(QUEUED_CALLS):
            call()
        machine.synchronize()

    if machine.device.type == "cpu":
        return host_microseconds(call)
    return host_microseconds(queue) / QUEUED_CALLS
