"""int8 group norm: the case and its target."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, float16, float32, int8
from torch.nn import functional

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, Traffic, show_operand
from bench.draw import Draw
from bench.families.norms import GROUPS, Norm
from bench.spellings import EPSILON

BLOCK = 32
# A power of two, so that the draw and its float64 copy round to the same steps.
INPUT_SCALE = 2**-5
OUTPUT_SCALE = 0.05


@dataclass(frozen=True)
class Int8GroupNorm:
    """Followed by SiLU, from and to the blocked layout. The channels fill their blocks."""

    shape: tuple[int, ...]
    dtype: torch.dtype = int8
    second_order_inputs: ClassVar[tuple[int, ...]] = ()

    @property
    def name(self) -> str:
        return f"group_norm+silu {show_operand(self.shape, self.dtype)} blocked"

    def inputs(self, draw: Draw) -> Tensors:
        samples, channels, *spatial = self.shape
        x = draw.normal((samples, channels // BLOCK, *spatial, BLOCK), float16)
        weight, bias = (draw.normal((channels,), float32) for _ in range(2))
        return _quantize(x, INPUT_SCALE), weight, bias

    def stock(self, *inputs: Tensor) -> Tensors:
        q, weight, bias = inputs
        x = q.movedim(-1, 2).flatten(1, 2).to(weight.dtype) * INPUT_SCALE
        y = functional.silu(functional.group_norm(x, GROUPS, weight, bias, EPSILON))
        return (_quantize(y, OUTPUT_SCALE).unflatten(1, (-1, BLOCK)).movedim(2, -1).contiguous(),)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        q, weight, bias = inputs
        y = trimtab.torch.group_norm_int8(
            q,
            GROUPS,
            weight,
            bias,
            EPSILON,
            input_scale=INPUT_SCALE,
            output_scale=OUTPUT_SCALE,
            activation="silu",
        )
        return (y,)

    def onnx(self) -> str:
        raise NotImplementedError("ONNX has no blocked layout")

    def traffic(self, pass_: Pass) -> Traffic:
        return Traffic(1, 1, math.prod(self.shape))


def _quantize(values: Tensor, scale: float) -> Tensor:
    return (values / scale).round().clamp(-128, 127).to(int8)


def rows(device_type: str) -> list[Row]:
    if device_type == "cpu":
        return []
    case = Int8GroupNorm((1, 128, 1024, 1024))
    baseline = Norm("group", case.shape, float16, channels_last=True)
    return [Row(case, Pass.FORWARD, targets.share_of_baseline(0.75), baseline)]
