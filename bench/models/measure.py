"""Checks and times one whole model: stock, converted, and with its norms removed."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch
from bench.case import Call, Tensors
from bench.draw import Draw
from bench.machines import Machine
from bench.measure import Outcome, attempt
from bench.models import Workload
from bench.targets import Yardsticks
from bench.timing import host_microseconds, interleave

# Rounding flips ReLUs, so two right gradients differ by far more than rounding. The converted model
# may be this many times as far from the reference as the stock one, plus the slack.
ERROR_FACTOR = 2
ERROR_SLACK = 0.01


@dataclass
class ModelResult(Outcome):
    """Times are in microseconds. Errors are the output's and, if there are any, the gradients'."""

    name: str
    must_save_memory: bool
    target: float | None = None
    times: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    errors: dict[str, list[float]] = field(default_factory=dict)


def measure_model(workload: Workload, machine: Machine) -> ModelResult:
    result = ModelResult(workload.name, workload.must_save_memory)
    attempt(partial(_check_and_time, workload, machine, result), result)
    return result


def _check_and_time(workload: Workload, machine: Machine, result: ModelResult) -> None:
    torch.manual_seed(0)
    dtype = torch.float32 if workload.autocast else workload.dtype
    with machine.device:
        stock = workload.build().to(dtype)
    x = Draw(machine.device, seed=0).normal(workload.shape, dtype)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = workload.step(copy.deepcopy(stock).float(), x.float())

    models = {
        "trimtab": trimtab.torch.convert(copy.deepcopy(stock)),
        "stock": copy.deepcopy(stock),
        "norms removed": _remove_norms(copy.deepcopy(stock)),
    }
    steps = {
        name: _step(workload, model, x, torch.channels_last, machine)
        for name, model in models.items()
    }
    if workload.also_channels_first:
        steps["channels-first"] = _step(workload, stock, x, torch.contiguous_format, machine)

    result.errors = {name: _errors(steps[name](), expected) for name in ("trimtab", "stock")}
    for ours, theirs in zip(result.errors["trimtab"], result.errors["stock"], strict=True):
        if not ours <= ERROR_FACTOR * theirs + ERROR_SLACK:  # NaN fails too
            result.failure = f"wrong result: the error is {ours:.1e}, and stock's {theirs:.1e}"
            return

    with _PyTorchsNorms() as seen:  # type: ignore[no-untyped-call]
        steps["trimtab"]()
    if seen.names:
        result.failure = f"the converted model left norms to PyTorch: {sorted(seen.names)}"
        return

    times = interleave({name: partial(host_microseconds, step) for name, step in steps.items()})
    result.times = times
    result.target = workload.target(Yardsticks(None, times, False, machine.h100_time_scale, None))
    result.peak_bytes = {name: machine.footprint(step).peak for name, step in steps.items()}


class _PyTorchsNorms(TorchDispatchMode):
    names: frozenset[str] = frozenset()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "aten" and re.search("(batch|group|layer)_norm", func.name()):
            self.names |= {func.name()}
        return func(*args, **(kwargs or {}))


def _step(
    workload: Workload, model: nn.Module, x: Tensor, layout: torch.memory_format, machine: Machine
) -> Call:
    model.to(memory_format=layout)  # type: ignore[call-overload, unused-ignore]
    x = x.contiguous(memory_format=layout)
    dtype = workload.dtype if workload.autocast else None

    def step() -> Tensors:
        with torch.autocast(machine.device.type, dtype, enabled=workload.autocast):
            results = workload.step(model, x)
        machine.synchronize()
        return results

    return step


def _remove_norms(model: nn.Module) -> nn.Module:
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm2d | nn.GroupNorm):
            model.set_submodule(name, nn.Identity())
    return model


def _errors(results: Tensors, expected: Tensors) -> list[float]:
    """The gradients count as one vector, since some of them are zero but for rounding."""
    parts = (slice(1), slice(1, None)) if len(expected) > 1 else (slice(1),)
    pairs = ((_joined(results[part]), _joined(expected[part])) for part in parts)
    return [float(torch.dist(found, exact) / exact.norm()) for found, exact in pairs]


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]).double()
