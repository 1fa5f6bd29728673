"""Gives each model a process. They are built and compiled side by side, and timed one at a time."""

import os
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch

from bench.measure import attempt
from bench.models import Workload
from bench.models.contest import Contest
from bench.models.result import ModelResult

# Of a GPU's memory: what a model's process always holds, and what it adds during a step.
HELD_BYTES, STEP_BYTES = 2 * 2**30, 6 * 2**30

_contests: list[Contest] = []  # in a model's process, its own


def measure_models(
    workloads: Sequence[Workload], device_type: str, compile_seconds: int, autotunes: bool = True
) -> Generator[ModelResult, None, None]:
    """With no seconds to compile in, Inductor is left out."""
    room = torch.cuda.mem_get_info()[0] if device_type == "cuda" else 0
    wave = max(min(len(workloads), room // (2 * HELD_BYTES)), 1)
    width = max(min(len(os.sched_getaffinity(0)), (room - wave * HELD_BYTES) // STEP_BYTES), 1)
    for first in range(0, len(workloads), wave):
        with ExitStack() as stack:
            processes = [
                stack.enter_context(
                    ProcessPoolExecutor(1, get_context("spawn"), _open, (each, device_type))
                )
                for each in workloads[first : first + wave]
            ]
            _side_by_side(processes, wave, "load")
            # The reference's floats are twice as wide.
            _side_by_side(processes, -(-width // 2), "find_reference")
            _side_by_side(processes, 1, "start", autotunes)
            if compile_seconds:  # the penalties, which come last, take longest
                _side_by_side(processes[::-1], width, "compile", compile_seconds)
            for process in processes:
                yield process.submit(run_stage, "measure").result()


def _side_by_side(processes: Sequence[ProcessPoolExecutor], width: int, *stage: Any) -> None:
    with ThreadPoolExecutor(width) as threads:
        list(threads.map(lambda each: each.submit(run_stage, *stage).result(), processes))


def _open(workload: Workload, device_type: str) -> None:
    _contests.append(Contest(workload, device_type))


def run_stage(stage: str, *arguments: Any) -> ModelResult:
    (contest,) = _contests
    if not contest.result.failure:
        attempt(partial(getattr(contest, stage), *arguments), contest.result)
    torch.cuda.empty_cache()
    return contest.result
