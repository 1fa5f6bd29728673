"""Whole models: the workloads and their targets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, bfloat16, float16, float32, nn

from bench import targets
from bench.case import Tensors, show_operand
from bench.models.decoder import decoder
from bench.models.resnet import resnet18, resnet50
from bench.models.steps import gradient_penalty, inference, training


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    step: Callable[[nn.Module, Tensor], Tensors]
    shape: tuple[int, ...]
    dtype: torch.dtype
    target: targets.Target
    autocast: bool = False  # to `dtype`, from float32 weights and input
    must_save_memory: bool = False
    also_channels_first: bool = False  # where stock PyTorch is faster that way

    @property
    def name(self) -> str:
        operand = show_operand(self.shape, self.dtype) + (" autocast" if self.autocast else "")
        return f"{self.build.__name__} {self.step.__name__} {operand}"


def _over_stock(factor: float) -> targets.Target:
    return targets.faster_than("stock", factor)


H100_WORKLOADS = (
    Workload(
        resnet50,
        gradient_penalty,
        (64, 3, 224, 224),
        float32,
        _over_stock(1.8),
        must_save_memory=True,
    ),
    Workload(resnet18, gradient_penalty, (128, 3, 32, 32), float32, _over_stock(1.5)),
    Workload(resnet50, training, (128, 3, 224, 224), bfloat16, _over_stock(1.08), autocast=True),
    Workload(
        decoder,
        inference,
        (1, 512, 128, 128),
        float16,
        targets.on_any_card(31e3),
        also_channels_first=True,
    ),
)


def workloads(device_type: str) -> list[Workload]:
    return [] if device_type == "cpu" else list(H100_WORKLOADS)
