"""The wall time of an eager call on a tensor so small that the kernel hardly counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import trimtab.torch
from bench.timing import HOST_SECONDS, host_microseconds, interleave

NAME = "call overhead"
SHAPE = (8, 768)
TARGET_RATIO = 1.25


@dataclass(frozen=True)
class Overhead:
    """Times are in microseconds."""

    pass_name: str
    trimtab: float
    eager: float


def measure_overhead(device: torch.device) -> list[Overhead]:
    width = SHAPE[1:]
    x, weight, bias = (
        torch.randn(shape, device=device, requires_grad=True) for shape in (SHAPE, width, width)
    )
    dy = torch.randn(SHAPE, device=device)

    def forward(layer_norm: Callable[..., Tensor]) -> None:
        layer_norm(x, width, weight, bias)

    def forward_and_backward(layer_norm: Callable[..., Tensor]) -> None:
        torch.autograd.grad(layer_norm(x, width, weight, bias), (x, weight, bias), dy)

    def compare(step: Callable[[Callable[..., Tensor]], None]) -> dict[str, float]:
        return interleave(
            {
                "trimtab": partial(host_microseconds, partial(step, trimtab.torch.layer_norm)),
                "eager": partial(host_microseconds, partial(step, functional.layer_norm)),
            },
            HOST_SECONDS,
        )

    return [
        Overhead("fwd", **compare(forward)),
        Overhead("fwd+bwd", **compare(forward_and_backward)),
    ]
