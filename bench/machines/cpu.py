"""Wall time on the CPU, with a streaming loop for the floor."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch

from bench.case import Call, Traffic
from bench.machines import Footprint, Stopwatch
from bench.timing import HOST_SECONDS, host_microseconds

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


class Cpu:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.cache_bytes = _last_level_cache_bytes()
        self.spare_seconds = HOST_SECONDS
        self.h100_time_scale = 1.0
        self.description = f"{_model_name()}, {torch.get_num_threads()} threads"
        if self.cache_bytes:
            self.description += f", {self.cache_bytes / 2**20:.0f} MiB last-level cache"
        if not _keep_freed_memory():
            self.description += " (no mallopt, so times may include page faults)"
        _spread_threads()

    def operand_sets(self, traffic: Traffic) -> int:
        return 1

    def stopwatch(self, calls: Sequence[Call], *, captured: bool = True) -> Stopwatch:
        (call,) = calls
        return partial(host_microseconds, call)

    def floor(self, traffic: Traffic) -> Stopwatch:
        """Reads and writes as many buffers as the pass, of the same size, each once."""
        length = traffic.tensor_bytes // torch.float32.itemsize
        sources = [torch.rand(length) for _ in range(traffic.reads)]
        destinations = [torch.rand(length) for _ in range(traffic.writes)]

        def stream() -> None:
            unread, unwritten = list(sources), list(destinations)
            while unread:
                if not unwritten:
                    unread.pop().sum()
                elif len(unread) > len(unwritten):
                    torch.add(unread.pop(), unread.pop(), out=unwritten.pop())
                else:
                    torch.neg(unread.pop(), out=unwritten.pop())

        return partial(host_microseconds, stream)

    def footprint(self, call: Call) -> Footprint:
        """The CPU's allocator keeps no totals, but tells the profiler of each change."""
        os.environ.setdefault("KINETO_LOG_LEVEL", "5")  # or it complains of finding no GPU
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            results = call()
        del results  # only now, so that they count as kept
        changes = sorted(
            (event.start_ns(), event.nbytes())
            for event in profile.kineto_results.events()
            if event.name() == "[memory]"
        )
        totals = list(accumulate((change for _, change in changes), initial=0))
        return Footprint(max(totals), totals[-1])

    def synchronize(self) -> None:
        torch.cpu.synchronize()


def _spread_threads() -> None:
    """A new thread may share its parent's core for a second, and a tiny call then takes 4 ms."""
    values, deadline = torch.ones(2**20), time.perf_counter() + 1.5
    while time.perf_counter() < deadline:
        values.neg_()


def _keep_freed_memory() -> bool:
    """Stops malloc from handing pages back, which would make every large output fault anew."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    return bool(mallopt and mallopt(M_MMAP_MAX, 0) and mallopt(M_TRIM_THRESHOLD, -1))


def _last_level_cache_bytes() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max((int(size.read_text().strip("K\n")) for size in sizes), default=0)


def _model_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return found[1] if found else platform.machine()
