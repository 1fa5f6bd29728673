"""Checks and times one row."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch

from bench import accuracy
from bench.case import Call, Row
from bench.draw import Draw
from bench.machines import Machine
from bench.passes import prepare_calls
from bench.peers import Peer
from bench.targets import Yardsticks
from bench.timing import interleave


@dataclass(kw_only=True)
class Outcome:
    failure: str | None = None


@dataclass
class Result(Outcome):
    """Times are in microseconds. A row with a `failure` has no time."""

    case: str
    pass_name: str
    weight: int = 1
    error: float | None = None
    time: float | None = None
    floor: float | None = None
    target: float | None = None
    baseline: float | None = None
    peer_times: dict[str, float] = field(default_factory=dict)
    peer_errors: dict[str, float] = field(default_factory=dict)
    missing_peers: dict[str, str] = field(default_factory=dict)


def measure(row: Row, peers: Mapping[str, Peer], machine: Machine) -> Result:
    result = Result(row.case.name, row.pass_.value, row.weight)
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, row.matmul_tf32
    attempt(partial(_check_and_time, row, peers, machine, result), result)
    matmul.allow_tf32 = before
    return result


def attempt(measurement: Callable[[], None], outcome: Outcome) -> None:
    """A line that raises is reported, and the run goes on."""
    try:
        measurement()
    except Exception as error:
        outcome.failure = first_line(error)
    # Compiling leaves cycles that hold this row's CUDA graphs. Freed later, in the middle of
    # another capture, they would spoil it.
    gc.collect()


def _check_and_time(row: Row, peers: Mapping[str, Peer], machine: Machine, result: Result) -> None:
    case, pass_ = row.case, row.pass_
    traffic = case.traffic(pass_)
    seeds = range(machine.operand_sets(traffic) if traffic else 1)
    expected = accuracy.reference(case, pass_, machine.device, seeds[0])

    def draws() -> list[Draw]:
        return [Draw(machine.device, seed) for seed in seeds]

    def error_of(calls: list[Call]) -> float:
        return accuracy.relative_error(calls[0](), expected)

    calls = (row.prepare or partial(prepare_calls, case.trimtab))(case, pass_, draws())
    result.error, limit = error_of(calls), row.tolerance or accuracy.tolerance(case.dtype)
    if result.error > limit:
        result.failure = f"wrong result: the error is {result.error:.1e}, over {limit:.1e}"
        return

    stopwatches = {"trimtab": machine.stopwatch(calls, captured=row.captured)}
    if traffic:
        stopwatches["floor"] = machine.floor(traffic)
    if row.baseline:
        calls = prepare_calls(row.baseline.trimtab, row.baseline, pass_, draws())
        calls[0]()
        stopwatches["baseline"] = machine.stopwatch(calls)
    for name, peer in peers.items():
        if name not in row.peers:
            continue
        try:
            calls = peer.prepare(case, pass_, draws())
            result.peer_errors[name] = error_of(calls)
            stopwatches[name] = machine.stopwatch(calls, captured=peer.captured)
        except Exception as error:
            result.missing_peers[name] = first_line(error)

    times = interleave(stopwatches, machine.spare_seconds)
    result.time, result.floor = times.pop("trimtab") / row.repeats, times.pop("floor", None)
    result.baseline = times.pop("baseline", None)
    result.peer_times = times
    exceeds_cache = traffic is not None and 0 < machine.cache_bytes < traffic.total_bytes
    result.target = row.target(
        Yardsticks(result.floor, times, exceeds_cache, machine.h100_time_scale, result.baseline)
    )


def first_line(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
