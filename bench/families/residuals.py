"""Norms with a residual, each held to the time of the same norm without one, for its bytes."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, bfloat16, float16, float32
from torch.nn import functional

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, Traffic, show_operand
from bench.draw import Draw
from bench.families.norms import Norm

NOTE = "The target is the time of the same norm without a residual, scaled by the bytes moved."


@dataclass(frozen=True)
class Block(Norm):
    """A whole residual's sum is an output too. An embedding varies by sample and channel, and its
    sum is written for the backward pass."""

    activation: Literal["relu", "silu"] | None = None
    addend: Literal["residual", "embedding"] | None = None

    @property
    def name(self) -> str:
        operator = "+".join(filter(None, (self.addend, f"{self.kind}_norm", self.activation)))
        return f"{operator} {show_operand(self.shape, self.dtype)}" + " last" * self.channels_last

    def inputs(self, draw: Draw) -> Tensors:
        """The addend comes last, and needs no gradient."""
        if self.addend == "residual":
            addend = draw.normal(self.shape, self.dtype, channels_last=self.channels_last)
        else:
            addend = draw.normal((*self.shape[:2], *[1] * (len(self.shape) - 2)), self.dtype)
        return *super().inputs(draw), addend

    def stock(self, *inputs: Tensor) -> Tensors:
        total = inputs[0] + inputs[-1] if self.addend else inputs[0]
        y = self._normalise(functional, (total, *inputs[1:-1]))
        y = getattr(functional, self.activation)(y) if self.activation else y
        return (y, total) if self.addend == "residual" else (y,)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        fused: dict[str, Any] = {
            "activation": self.activation,
            "residual": inputs[-1] if self.addend else None,
            "return_sum": self.addend == "residual",
        }
        results: Any = self._normalise(trimtab.torch, inputs[:-1], **fused)
        return (results,) if torch.is_tensor(results) else results

    def traffic(self, pass_: Pass) -> Traffic:
        plain = super().traffic(pass_)
        reads = plain.reads + (self.addend == "residual")
        writes = plain.writes + (self.addend is not None and pass_ is Pass.FORWARD)
        return Traffic(reads, writes, math.prod(self.shape) * self.dtype.itemsize)


CASES = {
    "cuda": (
        Block("layer", (12608, 768), bfloat16, addend="residual"),
        Block("layer", (12608, 768), float32, addend="residual"),
        Block("rms", (16384, 2048), bfloat16, addend="residual"),
        Block("group", (16, 320, 64, 64), bfloat16, True, activation="silu", addend="embedding"),
        Block("group", (1, 256, 512, 512), float16, True, activation="silu", addend="residual"),
        Block("group", (16, 640, 32, 32), float32, activation="silu", addend="residual"),
    ),
    "cpu": (
        Block("layer", (512, 768), float32, addend="residual"),
        Block("rms", (4096, 1024), bfloat16, addend="residual"),
        Block("group", (2, 320, 64, 64), float32, True, activation="silu", addend="embedding"),
        Block("group", (2, 320, 64, 64), bfloat16, activation="silu", addend="residual"),
    ),
}


def rows(device_type: str) -> list[Row]:
    found = []
    for case in CASES[device_type]:
        plain = replace(case, addend=None)
        for pass_ in Pass.FORWARD, Pass.BACKWARD:
            share = case.traffic(pass_).total_bytes / plain.traffic(pass_).total_bytes
            target = targets.share_of_baseline(share)
            found.append(Row(case, pass_, target, plain, ("eager", "compiled"), NOTE))
    return found
