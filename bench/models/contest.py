"""The contenders on one model. It lives in a process of its own, and goes through these stages."""

import copy
import gc
import os
import re
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch
from bench.case import Call, Tensors
from bench.machines import Machine
from bench.machines.cpu import Cpu
from bench.machines.cuda import Cuda
from bench.measure import first_line
from bench.models import Workload
from bench.models.kernels import device_time
from bench.models.result import BACKEND, BEFORE_INDUCTOR, CONVERT, EAGER, INDUCTOR, ModelResult
from bench.models.steps import Compiler
from bench.timing import host_microseconds, interleave

# Rounding flips ReLUs, so two right gradients differ by far more than rounding. Ours may be this
# many times as far from the reference as stock's, plus the slack.
ERROR_FACTOR, ERROR_SLACK = 2, 0.01
SPARE_SECONDS = 1.5


class Contest:
    def __init__(self, workload: Workload, device_type: str) -> None:
        self.result = ModelResult(workload.name)
        self._workload, self._device_type = workload, device_type
        self._steps: dict[str, Call] = {}
        self._models: dict[str, nn.Module] = {}

    def load(self) -> None:
        self._machine: Machine = Cuda() if self._device_type == "cuda" else Cpu()
        torch.manual_seed(0)
        with self._machine.device:
            self._model, self._step = self._workload.build()

    def find_reference(self) -> None:
        dtype = torch.float32 if self._device_type == "cuda" else torch.float64
        reference = copy.deepcopy(self._model).to(dtype)
        torch.backends.cuda.matmul.allow_tf32 = False
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            self._expected = _seeded(self._step.widened(dtype).bound(reference), reference)
        torch.backends.cuda.matmul.allow_tf32 = True

    def start(self, autotunes: bool) -> None:
        """Eager's first step pays for cuDNN's autotuning, which the others then find done."""
        torch.backends.cudnn.benchmark = autotunes
        self._enter(EAGER, self._model)
        converted = copy.deepcopy(self._model)
        self._enter(CONVERT, trimtab.torch.convert(converted, convolutions=self.result.is_penalty))
        with _PyTorchsNorms() as seen:  # type: ignore[no-untyped-call]
            self._steps[CONVERT]()
        converted.zero_grad()
        if seen.names:
            raise RuntimeError(f"the converted model left norms to PyTorch: {sorted(seen.names)}")
        decisions: list[trimtab.torch.Decision] = []
        options = {"report": decisions.append}
        self._enter(BACKEND, self._model, partial(torch.compile, backend=BACKEND, options=options))
        if left := [d for d in decisions if d.action == "left alone" and "Norm" in d.class_name]:
            raise RuntimeError(f"the backend left a norm to PyTorch: {left[0]}")

    def compile(self, seconds: int) -> None:
        self._cache = tempfile.TemporaryDirectory()  # so that nothing is found compiled already
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = self._cache.name
        torch._dynamo.config.trace_autograd_ops = True
        # With eager's random numbers, the results can be checked.
        options = {"fallback_random": True, "compile_threads": 1}
        deadline = time.monotonic() + seconds
        for name in INDUCTOR, BEFORE_INDUCTOR:
            compiler = partial(torch.compile, backend=name.lower(), options=options)
            try:
                # A signal reaches only this thread, so the backward pass must compile on it too.
                with _until(deadline), torch.autograd.set_multithreading_enabled(False):
                    self._enter(name, self._model, compiler)
            except _TooSlow:
                self.result.missing[name] = f"it did not compile in {seconds} s"
            except Exception as error:
                if name != INDUCTOR and INDUCTOR not in self.result.missing:
                    raise
                self.result.missing[name] = first_line(error)

    def measure(self) -> None:
        """The profiler slows every later launch, and so comes last."""
        result, steps = self.result, self._steps
        stopwatches = {name: partial(host_microseconds, step) for name, step in steps.items()}
        gc.freeze()  # or a collection in the middle of a step would walk all that a compiler left
        result.wall = interleave(stopwatches, SPARE_SECONDS)
        gc.unfreeze()
        for name, step in steps.items():
            self._models[name].zero_grad()
            result.peak_bytes[name] = self._machine.footprint(step).peak
        for name, step in steps.items() if self._device_type == "cuda" else ():
            result.device[name], result.between[name], result.kernels[name] = device_time(step)

    def _enter(self, name: str, model: nn.Module, compiler: Compiler | None = None) -> None:
        unsynchronised = self._step.bound(model, compiler, name in (INDUCTOR, BEFORE_INDUCTOR))

        def step() -> Tensors:
            results = unsynchronised()
            self._machine.synchronize()
            return results

        start = time.perf_counter()
        found = _seeded(step, model)
        self.result.first_step[name] = (time.perf_counter() - start) * 1e6
        errors = self.result.errors[name] = [
            float(torch.dist(each, exact) / exact.norm())
            for each, exact in zip(found, self._expected, strict=True)
        ]
        # Inductor rounds in its own way, which an ill-conditioned model magnifies.
        peers = (EAGER, INDUCTOR) if name == BEFORE_INDUCTOR else (EAGER,)
        known = [self.result.errors[each] for each in peers if each in self.result.errors]
        for ours, *theirs in zip(errors, *known, strict=True):
            stocks = max(theirs)
            if name != INDUCTOR and not ours <= ERROR_FACTOR * stocks + ERROR_SLACK:  # NaN too
                raise RuntimeError(
                    f"{name} is wrong: its error is {ours:.1e}, stock's {stocks:.1e}"
                )
        self._steps[name], self._models[name] = step, model


def _seeded(step: Call, model: nn.Module) -> list[Tensor]:
    """The output, and any gradients as one vector, since some of them are zero but for rounding."""
    torch.manual_seed(1)
    output = step()[0].float()
    gradients = [
        each.grad.flatten().float() for each in model.parameters() if each.grad is not None
    ]
    model.zero_grad()
    return [output, torch.cat(gradients)] if gradients else [output]


class _PyTorchsNorms(TorchDispatchMode):
    names: frozenset[str] = frozenset()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "aten" and re.search("(batch|group|layer)_norm", func.name()):
            self.names |= {func.name()}
        return func(*args, **(kwargs or {}))


class _TooSlow(BaseException):
    """Dynamo would wrap an Exception."""


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _TooSlow

    signal.signal(signal.SIGALRM, stop)
    seconds = max(deadline - time.monotonic(), 1e-3)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # again, since a finaliser may swallow it
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
