"""Broadcast arithmetic: the cases and their targets."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, bfloat16, float32

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, Traffic, show_operand, show_shape
from bench.draw import Draw

PASSES = (Pass.FORWARD, Pass.BACKWARD)


@dataclass(frozen=True)
class Arithmetic:
    """The second operand is the broadcast one. The backward pass gives both gradients."""

    kind: Literal["add", "mul", "div"]
    shape: tuple[int, ...]
    dtype: torch.dtype
    other_shape: tuple[int, ...]
    second_order_inputs: ClassVar[tuple[int, ...]] = (0, 1)

    @property
    def name(self) -> str:
        return (
            f"{self.kind} {show_operand(self.shape, self.dtype)} by {show_shape(self.other_shape)}"
        )

    def inputs(self, draw: Draw) -> Tensors:
        x, y = (draw.normal(shape, self.dtype) for shape in (self.shape, self.other_shape))
        y.masked_fill_(y == 0, 1)  # millions of draws hold a 0, and infinities cannot be checked
        return x.requires_grad_(), y.requires_grad_()

    def stock(self, *inputs: Tensor) -> Tensors:
        return (getattr(torch, self.kind)(*inputs),)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return (getattr(trimtab.torch, self.kind)(*inputs),)

    def onnx(self) -> str:
        return f"out0 = {self.kind.title()}(in0, in1)"

    def traffic(self, pass_: Pass) -> Traffic:
        backward = (1, 0) if self.kind == "add" else (2, 1)  # add's dx is dz itself
        reads, writes = {Pass.FORWARD: (1, 1), Pass.BACKWARD: backward}[pass_]
        return Traffic(reads, writes, math.prod(self.shape) * self.dtype.itemsize)


# Microseconds for forward and backward.
H100_TARGETS = {
    Arithmetic("mul", (64, 256, 56, 56), float32, (256, 1, 1)): (138, 223),
    Arithmetic("mul", (32768, 2048), bfloat16, (2048,)): (91, 147),
    Arithmetic("div", (32, 128, 64, 128), float32, (32, 1, 64, 1)): (91, 140),
    Arithmetic("add", (32768, 2048), bfloat16, (2048,)): (91, 49),
}

# Speed-ups over the best peer, for forward and backward.
CPU_TARGETS = {Arithmetic("mul", (32, 64, 56, 56), float32, (64, 1, 1)): (1, 2)}


def rows(device_type: str) -> list[Row]:
    is_cpu = device_type == "cpu"
    target = targets.faster_than_best_peer if is_cpu else targets.on_h100
    return [
        Row(case, pass_, target(figure))
        for case, figures in (CPU_TARGETS if is_cpu else H100_TARGETS).items()
        for pass_, figure in zip(PASSES, figures, strict=True)
    ]
