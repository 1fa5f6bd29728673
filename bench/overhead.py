"""The host's cost: a stack of layers so small that their kernels hardly count."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import trimtab.torch as tt
from bench.timing import host_microseconds, interleave
from trimtab.torch import _host
from trimtab.torch._norm.options import KIND_CODES, Options

NAME = "call overhead"
LAYERS, ROWS, IMAGES = 32, (8, 768), (2, 32, 4, 4)
SECONDS = 0.7  # for each stack

Layer = Callable[[Tensor], Tensor]
Built = tuple[Layer, Sequence[Tensor]]  # with its parameters


@dataclass(frozen=True)
class Overhead:
    """Microseconds for each layer, forward and backward."""

    name: str
    host: str
    trimtab: float
    eager: float


def _parameters(width: int) -> tuple[Tensor, Tensor]:
    return torch.ones(width, requires_grad=True), torch.ones(width, requires_grad=True)


def _plain(is_ours: bool) -> Built:
    (weight, bias), norm = _parameters(ROWS[1]), tt.layer_norm if is_ours else F.layer_norm
    return lambda x: norm(x, ROWS[1:], weight, bias), (weight, bias)


def _residual(is_ours: bool) -> Built:
    (weight, bias), branch = _parameters(ROWS[1]), torch.randn(ROWS, requires_grad=True)
    given = weight, bias, branch
    if is_ours:
        return lambda x: tt.layer_norm(x, ROWS[1:], weight, bias, residual=branch), given
    return lambda x: F.layer_norm(x + branch, ROWS[1:], weight, bias), given


def _activated(is_ours: bool) -> Built:
    given = _parameters(IMAGES[1])
    if is_ours:
        return lambda x: tt.group_norm(x, 4, *given, activation="silu"), given
    return lambda x: F.silu(F.group_norm(x, 4, *given)), given


def _converted(make: Callable[[], nn.Module], is_ours: bool) -> Built:
    module = tt.convert(make()) if is_ours else make()
    return module, [*module.parameters()]


def _product(is_ours: bool) -> Built:
    scale, multiply = _parameters(ROWS[1])[0], tt.mul if is_ours else torch.mul
    return lambda x: multiply(x, scale), (scale,)


def _mean(is_ours: bool) -> Built:
    mean: Any = tt.mean if is_ours else torch.mean
    return lambda x: mean(x, 0, True).expand(ROWS), ()


def _operator(is_ours: bool) -> Built:
    """As an exported program calls each."""
    weight, bias = _parameters(ROWS[1])
    ours, stock = torch.ops.trimtab.norm.default, torch.ops.aten.layer_norm.default
    others = *Options(KIND_CODES["layer"], 0, 0.0, 1e-5), False, False
    if is_ours:
        return lambda x: ours(x, None, weight, bias, None, None, *others)[0], (weight, bias)
    return lambda x: stock(x, ROWS[1:], weight, bias), (weight, bias)


# With the input's shape, and the limit on trimtab's time over stock's.
STACKS: dict[str, tuple[Callable[[bool], Built], tuple[int, ...], float]] = {
    "`layer_norm`": (_plain, ROWS, 1.1),
    "add + `layer_norm`": (_residual, ROWS, 1),
    "`group_norm` + SiLU": (_activated, IMAGES, 1),
    "converted `LayerNorm`": (partial(_converted, partial(nn.LayerNorm, ROWS[1])), ROWS, 1.1),
    "converted `BatchNorm2d`": (
        partial(_converted, partial(nn.BatchNorm2d, IMAGES[1])),
        IMAGES,
        1.1,
    ),
    "`mul`": (_product, ROWS, 1.1),
    "`mean`": (_mean, ROWS, 1.1),
    "`layer_norm`, through the dispatcher": (_operator, ROWS, 1.25),
}


def _step(name: str, is_ours: bool, device: torch.device) -> Callable[[], None]:
    build, shape, _ = STACKS[name]
    with device:
        layers, parameters = zip(*(build(is_ours) for _ in range(LAYERS)), strict=True)
        x, dy = torch.randn(shape, requires_grad=True), torch.randn(shape)
    leaves = [x, *(each for own in parameters for each in own)]

    def step() -> None:
        y = x
        for layer in layers:
            y = layer(y)
        torch.autograd.grad(y, leaves, dy)

    return step


def _measure_here(device: torch.device) -> list[Overhead]:
    measured = []
    for name in STACKS:
        steps = {"trimtab": _step(name, True, device), "eager": _step(name, False, device)}
        times = interleave({n: partial(host_microseconds, s) for n, s in steps.items()}, SECONDS)
        host = "stable" if _host.node is None else "node"
        measured.append(Overhead(name, host, times["trimtab"] / LAYERS, times["eager"] / LAYERS))
    return measured


def measure_overhead(device: torch.device) -> list[Overhead]:
    """On each host that this install has. A process has only one."""
    measured = _measure_here(device)
    if _host.node is not None:
        command = sys.executable, "-m", __name__, device.type
        output = subprocess.check_output(command, env=os.environ | {"TRIMTAB_HOST": "stable"})
        measured += [Overhead(**each) for each in json.loads(output)]
    return measured


if __name__ == "__main__":
    print(json.dumps([asdict(each) for each in _measure_here(torch.device(sys.argv[1]))]))
