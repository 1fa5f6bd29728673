"""Layer, RMS, group and batch norm: the cases and their targets."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, Literal

import torch
from torch import Tensor, bfloat16, float16, float32
from torch.nn import functional

import trimtab.torch
from bench import targets
from bench.case import GENERAL_PEERS, Pass, Row, Tensors, Traffic, show_operand
from bench.draw import Draw
from bench.spellings import EPSILON

GROUPS = 32
PASSES = (Pass.FORWARD, Pass.BACKWARD, Pass.DOUBLE_BACKWARD)
READS_AND_WRITES = {Pass.FORWARD: (1, 1), Pass.BACKWARD: (2, 1), Pass.DOUBLE_BACKWARD: (3, 2)}
# None of them has a double backward.
SPECIALISED_PEERS = {
    "layer": ("liger", "quack"),
    "rms": ("liger", "quack"),
    "group": (),
    "batch": ("cudnn-spatial", "cudnn-persistent"),
}


@dataclass(frozen=True)
class Norm:
    """Group norm is followed by SiLU. Batch norm trains, and updates its running statistics."""

    kind: Literal["layer", "rms", "group", "batch"]
    shape: tuple[int, ...]
    dtype: torch.dtype
    channels_last: bool = False
    groups: int = GROUPS
    second_order_inputs: ClassVar[tuple[int, ...]] = (0, 1)

    @property
    def name(self) -> str:
        operator = f"{self.kind}_norm" + ("+silu" if self.kind == "group" else "")
        layout = " last" if self.channels_last else ""
        groups = "" if self.groups == GROUPS else f" groups={self.groups}"
        return f"{operator} {show_operand(self.shape, self.dtype)}{layout}{groups}"

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        if self.kind == "group":
            return self.shape[0], self.groups
        return self.shape[1:2] if self.kind == "batch" else self.shape[:1]

    def peers(self, pass_: Pass) -> tuple[str, ...]:
        specialised = () if pass_ is Pass.DOUBLE_BACKWARD else SPECIALISED_PEERS[self.kind]
        return *GENERAL_PEERS, *specialised

    def inputs(self, draw: Draw) -> Tensors:
        x = draw.normal(self.shape, self.dtype, layout="last" * self.channels_last)
        # Mixed-precision training keeps batch norm's parameters and statistics in float32.
        dtype = float32 if self.kind == "batch" else self.dtype
        weight, bias = (draw.normal(self.shape[1:2], dtype) for _ in range(2))
        learned = (x, weight) if self.kind == "rms" else (x, weight, bias)
        running = (torch.zeros_like(bias), torch.ones_like(bias)) if self.kind == "batch" else ()
        return (*(tensor.requires_grad_() for tensor in learned), *running)

    def stock(self, *inputs: Tensor) -> Tensors:
        y = self._normalise(functional, inputs)
        return (functional.silu(y) if self.kind == "group" else y,)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        fused = {"activation": "silu"} if self.kind == "group" else {}
        return (self._normalise(trimtab.torch, inputs, **fused),)

    def _normalise(self, library: ModuleType, inputs: Tensors, **options: str) -> Tensor:
        x, parameters, running = inputs[0], inputs[1:3], inputs[3:]
        arguments: tuple[object, ...]
        if self.kind == "batch":
            arguments = (*running, *parameters, True)
        else:
            arguments = (self.groups if self.kind == "group" else self.shape[1:], *parameters)
        y: Tensor = getattr(library, f"{self.kind}_norm")(x, *arguments, eps=EPSILON, **options)
        return y

    def onnx(self) -> str:
        return {
            "layer": "out0 = LayerNormalization(in0, in1, in2)",
            "rms": "out0 = RMSNormalization(in0, in1)",
            "group": f"t = GroupNormalization<num_groups={self.groups}>(in0, in1, in2) "
            "gate = Sigmoid(t) out0 = Mul(t, gate)",
            "batch": "out0, mean, variance = "
            "BatchNormalization<training_mode=1>(in0, in1, in2, in3, in4)",
        }[self.kind]

    def traffic(self, pass_: Pass) -> Traffic:
        return Traffic(*READS_AND_WRITES[pass_], math.prod(self.shape) * self.dtype.itemsize)


# Microseconds for forward, backward and double backward. Where one statistic's elements are
# spread over more memory than the chip holds, they allow for a second read.
H100_TARGETS = {
    Norm("layer", (16384, 768), bfloat16): (20, 33, 52),
    Norm("layer", (8192, 4096), bfloat16): (52, 80, 130),
    Norm("layer", (4096, 16384), bfloat16): (93, 155, 255),
    Norm("layer", (16384, 1024), float32): (48, 80, 130),
    Norm("layer", (262144, 64), bfloat16): (25, 42, 67),
    Norm("layer", (128, 262144), float32): (112, 170, 280),
    Norm("rms", (8192, 4096), bfloat16): (48, 80, 130),
    Norm("group", (2, 320, 64, 64), float16, channels_last=True): (9, 14, 22),
    Norm("group", (32, 640, 32, 32), bfloat16, channels_last=True): (38, 60, 111),
    Norm("group", (1, 128, 1024, 1024), float16, channels_last=True): (285, 475, 874),
    Norm("group", (1, 256, 16, 128, 128), bfloat16, channels_last=True): (143, 238, 437),
    Norm("group", (16, 320, 64, 64), float32): (70, 108, 203),
    Norm("group", (1, 128, 1024, 1024), float16): (285, 475, 874),
    Norm("batch", (128, 256, 56, 56), bfloat16, channels_last=True): (219, 349, 582),
    Norm("batch", (128, 1024, 14, 14), bfloat16, channels_last=True): (51, 79, 129),
    Norm("batch", (64, 256, 56, 56), float32): (171, 258, 427),
    Norm("batch", (128, 2048, 7, 7), float32): (44, 68, 110),
    Norm("batch", (64, 128, 32, 32), float32): (29, 46, 73),
    Norm("batch", (131072, 256), float32): (143, 229, 380),
}

CPU_CASES = [
    case
    for dtype in (float32, bfloat16)
    for case in (
        Norm("layer", (512, 768), dtype),
        Norm("layer", (8192, 1024), dtype),
        Norm("group", (2, 320, 64, 64), dtype),
        Norm("group", (2, 320, 64, 64), dtype, channels_last=True),
        Norm("batch", (32, 64, 56, 56), dtype),
        Norm("batch", (32, 64, 56, 56), dtype, channels_last=True),
    )
]


def _cpu_target(case: Norm, pass_: Pass) -> targets.Target:
    if pass_ is Pass.DOUBLE_BACKWARD:
        return targets.faster_than("eager", 10)
    ahead_of_peers = targets.faster_than_best_peer(1.5)
    if case.dtype == float32:
        return targets.strictest(ahead_of_peers, targets.near_floor_past_cache(1.5))
    return ahead_of_peers


def rows(device_type: str) -> list[Row]:
    if device_type == "cpu":
        return [
            Row(case, pass_, _cpu_target(case, pass_), peers=case.peers(pass_))
            for case in CPU_CASES
            for pass_ in PASSES
        ]
    return [
        Row(case, pass_, targets.on_h100(time), peers=case.peers(pass_))
        for case, times in H100_TARGETS.items()
        for pass_, time in zip(PASSES, times, strict=True)
    ]
