"""How time, the floor and memory are measured on each kind of device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from bench.case import Call, Traffic

# Takes one sample of the time for one call, in microseconds.
Stopwatch = Callable[[], float]


class Footprint(NamedTuple):
    """Bytes that one call takes from PyTorch's allocator, where trimtab gets its workspace too."""

    peak: int
    kept: int  # by its results, and by what they save for a backward pass

    @property
    def temporary(self) -> int:
        return self.peak - self.kept


class Machine(Protocol):
    device: torch.device
    description: str
    cache_bytes: int  # of the last level
    spare_seconds: float  # for which the contenders go on taking turns
    h100_time_scale: float  # what a time on an H100 is multiplied by to apply here

    def operand_sets(self, traffic: Traffic) -> int:
        """How many sets of inputs and outputs to rotate over."""

    def stopwatch(self, calls: Sequence[Call], *, captured: bool = True) -> Stopwatch:
        """Times `calls`, one for each operand set. The first has already run once.

        On a GPU, `captured` puts them in a CUDA graph, which leaves out the host's share.
        """

    def floor(self, traffic: Traffic) -> Stopwatch: ...

    def footprint(self, call: Call) -> Footprint: ...

    def synchronize(self) -> None:
        """Waits for the work that the calls so far have queued."""
