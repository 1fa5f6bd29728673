"""Gives each model a process. They are built and compiled side by side, and timed one at a time."""

import os
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch

from bench.measure import attempt
from bench.models import Workload
from bench.models.contest import Contest
from bench.models.result import ModelResult

GPU_BYTES_FOR_EACH = 9 * 2**30

_contests: list[Contest] = []  # in a model's process, its own


def measure_models(
    workloads: Sequence[Workload], device_type: str, compile_seconds: int
) -> Generator[ModelResult, None, None]:
    """With no seconds to compile in, Inductor is left out."""
    width = 1
    if device_type == "cuda":
        cores = len(os.sched_getaffinity(0))
        width = max(min(cores, torch.cuda.mem_get_info()[0] // GPU_BYTES_FOR_EACH), 1)
    for first in range(0, len(workloads), width):
        with ExitStack() as stack:
            processes = [
                stack.enter_context(
                    ProcessPoolExecutor(1, get_context("spawn"), _open, (each, device_type))
                )
                for each in workloads[first : first + width]
            ]
            _side_by_side(processes, "build")
            for process in processes:
                process.submit(run_stage, "start").result()
            if compile_seconds:
                _side_by_side(processes, "compile", compile_seconds)
            for process in processes:
                yield process.submit(run_stage, "measure").result()


def _side_by_side(processes: Sequence[ProcessPoolExecutor], *stage: Any) -> None:
    for future in [each.submit(run_stage, *stage) for each in processes]:
        future.result()


def _open(workload: Workload, device_type: str) -> None:
    _contests.append(Contest(workload, device_type))


def run_stage(stage: str, *arguments: Any) -> ModelResult:
    (contest,) = _contests
    if not contest.result.failure:
        attempt(partial(getattr(contest, stage), *arguments), contest.result)
    torch.cuda.empty_cache()
    return contest.result
