"""Device time on a GPU, from CUDA-graph replays, with the copy rate for the floor."""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import torch

from bench.case import Call, Traffic
from bench.machines import Footprint, Stopwatch

# One replay moves this many times the size of L2, which also dwarfs the gap between replays.
ROTATION_IN_CACHES = 16
# Enough to push an operand of 1 MB out of L2. Smaller ones would take thousands of calls.
MOST_OPERAND_SETS = 80
REPLAYS_IN_A_TURN = 3
# Outlasts the spells, of tens of milliseconds, in which a card runs an eighth slower.
SPARE_SECONDS = 0.25
SLOW_CALL_MICROSECONDS = 50e3
COPY_BYTES = 2**30
COPIES = 50
H100_NAME = "H100 80GB HBM3"
H100_BYTES_PER_MICROSECOND = 3.04e6


class Cuda:
    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        # A backward op runs on its forward's stream, a leaf keeps the stream of its first use, and
        # the default stream cannot be captured. So all work goes on the capture stream from here.
        torch.cuda.set_stream(torch.cuda.Stream())
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
        card = torch.cuda.get_device_properties(self.device)
        self.cache_bytes: int = card.L2_cache_size
        self._copy_rate = _copy_bytes_per_microsecond(self.device)
        self.description = f"{card.name}, copy rate {self._copy_rate / 1e6:.2f} TB/s"
        self.spare_seconds = SPARE_SECONDS
        self.h100_time_scale = 1.0
        if H100_NAME not in card.name:
            self.h100_time_scale = H100_BYTES_PER_MICROSECOND / self._copy_rate
            self.description += f" (H100 targets multiplied by {self.h100_time_scale:.2f})"

    def operand_sets(self, traffic: Traffic) -> int:
        sets = math.ceil(ROTATION_IN_CACHES * self.cache_bytes / traffic.total_bytes)
        return min(max(2, sets), MOST_OPERAND_SETS)

    def stopwatch(self, calls: Sequence[Call], *, captured: bool = True) -> Stopwatch:
        return _CapturedCalls(calls).microseconds if captured else _uncaptured_stopwatch(*calls)

    def floor(self, traffic: Traffic) -> Stopwatch:
        return lambda: traffic.total_bytes / self._copy_rate

    def footprint(self, call: Call) -> Footprint:
        """In bytes as requested, before the allocator rounds them up to its blocks."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        results = call()
        after = torch.cuda.memory_stats()
        del results  # only now, so that they count as kept
        return Footprint(
            peak=after["requested_bytes.all.peak"] - before,
            kept=after["requested_bytes.all.current"] - before,
        )

    def synchronize(self) -> None:
        torch.cuda.synchronize()


class _CapturedCalls:
    def __init__(self, calls: Sequence[Call]) -> None:
        _refuse_synchronisation(calls[0])
        self._calls = calls  # they own the inputs, which the graph knows only by address
        self._graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            with torch.cuda.graph(self._graph, pool, torch.cuda.current_stream()):
                # Held, or the allocator would give each call the last one's outputs, still in L2.
                self._outputs = [call() for call in calls]
        except Exception:
            self._graph.reset()  # now, and not in the middle of a later capture
            _recover_from_capture(pool)
            raise

    def microseconds(self) -> float:
        return _device_microseconds(self._graph.replay, REPLAYS_IN_A_TURN) / len(self._calls)


def _recover_from_capture(pool: tuple[int, int]) -> None:
    """When CUDA rejects a capture, PyTorch leaves its allocator and its generator capturing."""
    with suppress(RuntimeError):  # it has ended already if only the call failed
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    # Only a capture that ends well releases the generator.
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        torch.zeros(1, device="cuda")


def _uncaptured_stopwatch(call: Call) -> Stopwatch:
    """A slow call is timed only twice, here, and keeps the better time."""
    best = math.inf
    for _ in range(2):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        call()
        torch.cuda.synchronize()
        best = min(best, (time.perf_counter_ns() - start) / 1e3)
        if best < SLOW_CALL_MICROSECONDS:
            return partial(_device_microseconds, call, REPLAYS_IN_A_TURN)
    return lambda: best


def _refuse_synchronisation(call: Call) -> None:
    """Raises if `call` waits for the device: inside a capture, that would spoil later ones too."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _device_microseconds(launch: Callable[[], object], repeats: int) -> float:
    """The first launch is not timed. It keeps the device busy while the host queues the rest."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for event in events:
        launch()
        event.record()
    events[-1].synchronize()
    milliseconds: list[float] = [start.elapsed_time(end) for start, end in pairwise(events)]
    return 1e3 * statistics.median(milliseconds)


def _copy_bytes_per_microsecond(device: torch.device) -> float:
    """Counts the bytes read and the bytes written."""
    source = torch.rand(COPY_BYTES // torch.float32.itemsize, device=device)
    destination = torch.empty_like(source)
    return 2 * COPY_BYTES / _device_microseconds(lambda: destination.copy_(source), COPIES)
