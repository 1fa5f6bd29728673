"""Takes turns between stopwatches, so that a drifting clock or a noisy spell touches all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

from bench.machines import Stopwatch

FEWEST_ROUNDS, MOST_ROUNDS = 5, 25
HOST_SECONDS = 2.0  # a shared CPU is far noisier than a GPU
HOST_TURN_NANOSECONDS = 15e6
LONG_CALL_NANOSECONDS = 40e6


def interleave(stopwatches: Mapping[str, Stopwatch], spare_seconds: float = 0) -> dict[str, float]:
    """The median of each stopwatch's samples. Further rounds are taken for `spare_seconds`."""
    rounds: list[dict[str, float]] = []
    deadline = time.perf_counter() + spare_seconds
    while len(rounds) < (MOST_ROUNDS if time.perf_counter() < deadline else FEWEST_ROUNDS):
        rounds.append({name: sample() for name, sample in stopwatches.items()})
    return {name: statistics.median(times[name] for times in rounds) for name in stopwatches}


def host_microseconds(call: Callable[[], object]) -> float:
    """The median wall time of the calls that fit in one turn."""
    start = time.perf_counter_ns()
    call()  # takes the caches and the cores back from the previous contender
    if (first := time.perf_counter_ns() - start) > LONG_CALL_NANOSECONDS:
        return first / 1e3  # too long for that to matter
    times: list[int] = []
    deadline = time.perf_counter_ns() + HOST_TURN_NANOSECONDS
    while (start := time.perf_counter_ns()) < deadline or not times:
        call()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1e3
