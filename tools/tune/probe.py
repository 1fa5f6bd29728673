"""Runs one pass of a case under settings of TRIMTAB_GPU_PLAN, to read its log or to time it."""

import math
import os
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from bench.case import Case, Pass
from bench.draw import Draw
from bench.passes import prepare_calls
from bench.timing import interleave

VARIABLE = "TRIMTAB_GPU_PLAN"
# Calls take turns on operands that add up to this many times L2, so that each starts from memory.
ROTATION_IN_CACHES, MOST_OPERAND_SETS = 4, 16


class Card:
    def __init__(self) -> None:
        os.environ[VARIABLE] = ""  # trimtab follows it only if it is set before the first call
        torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
        self.properties = torch.cuda.get_device_properties(torch.cuda.current_device())


class Probe:
    def __init__(self, card: Card, case: Case, pass_: Pass) -> None:
        traffic, sets = case.traffic(pass_), 1
        if traffic:
            sets = math.ceil(
                ROTATION_IN_CACHES * card.properties.L2_cache_size / traffic.total_bytes
            )
            sets = min(max(sets, 2), MOST_OPERAND_SETS)
        os.environ[VARIABLE] = ""
        draws = [Draw(torch.device("cuda"), seed) for seed in range(sets)]
        self._calls = prepare_calls(case.trimtab, case, pass_, draws)

    def log(self, setting: str) -> list[str]:
        os.environ[VARIABLE] = setting
        with tempfile.TemporaryFile("w+") as file:
            terminal = os.dup(2)
            os.dup2(file.fileno(), 2)
            try:
                self._calls[0]()
            finally:
                os.dup2(terminal, 2)
                os.close(terminal)
            file.seek(0)
            lines = dict.fromkeys(file.read().splitlines())
        return [line.removeprefix("trimtab: ") for line in lines if line.startswith("trimtab: ")]

    def microseconds(self, settings: Sequence[str]) -> dict[str, float]:
        pool, graphs = torch.cuda.graph_pool_handle(), {}
        for setting in settings:
            os.environ[VARIABLE] = setting
            graphs[setting] = graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool)
            outputs = [call() for call in self._calls]  # or each would find the last one's in L2
            graph.capture_end()
            del outputs
        times = interleave({name: partial(_replay, graph) for name, graph in graphs.items()})
        del graphs, graph
        torch.cuda.empty_cache()
        return {name: time / len(self._calls) for name, time in times.items()}


def _replay(graph: torch.cuda.CUDAGraph) -> float:
    """The first replay is not timed. It keeps the device busy while the host queues the rest."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(3)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    milliseconds: float = min(start.elapsed_time(end) for start, end in pairwise(events))
    return 1e3 * milliseconds
