"""Norms with their blocks, and pointwise blocks, as real models have them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional as F

import trimtab.torch as tt
from bench import targets
from bench.case import Pass, Row, Tensors, Traffic, show_operand
from bench.draw import Draw

NOTE = "The floor counts the block's own operands. The target is 1.3 or 1.6 times that."
PASSES = Pass.FORWARD, Pass.BACKWARD, Pass.DOUBLE_BACKWARD


class Kind(NamedTuple):
    """A letter for each operand after x: `f` is full, `s` a float32 stream, `k` a skip, `c` goes by
    channel, and `n` by sample and channel."""

    operands: str
    stock: Callable[..., Tensors]
    fused: Callable[..., Any]
    moved: tuple[tuple[int, int], ...]  # each pass's reads and writes, in tensors of x's size
    over_floor: float = 1.3


def _adaptive(x: Tensor, residual: Tensor, gate: Tensor, scale: Tensor, shift: Tensor) -> Tensors:
    total = gate * x + residual
    return F.layer_norm(total, x.shape[-1:]) * (1 + scale) + shift, total


def _stream(x: Tensor, residual: Tensor, added: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    total = x + added.to(x.dtype) + residual
    return F.layer_norm(total, x.shape[-1:], weight, bias).to(x.dtype), total


def _film(x: Tensor, weight: Tensor, bias: Tensor, scale: Tensor, shift: Tensor) -> Tensors:
    y = F.group_norm(x, 32, weight.to(x.dtype), bias.to(x.dtype))
    return (F.silu(y * (1 + scale) + shift),)


def _across(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    y = F.layer_norm(x.movedim(1, -1), x.shape[1:2], weight.to(x.dtype), bias.to(x.dtype))
    return (y.movedim(-1, 1).contiguous(),)


KINDS = {
    "relu(batch_norm+skip)": Kind(
        "cck",
        lambda x, w, b, skip: ((F.batch_norm(x, None, None, w, b, True) + skip).relu(),),
        lambda x, w, b, skip: (
            tt.batch_norm(x, None, None, w, b, True, activation="relu", skip=skip),
        ),
        ((2, 1), (3, 2), (4, 2)),
        1.6,
    ),
    "gated,adaptive(layer_norm)": Kind(
        "fnnn",
        _adaptive,
        lambda x, residual, gate, scale, shift: tt.layer_norm(
            x, x.shape[-1:], residual=residual, gate=gate, scale=scale, shift=shift, return_sum=True
        ),
        ((2, 2), (4, 2)),
    ),
    "layer_norm(bias+stream)": Kind(
        "sccc",
        _stream,
        lambda x, residual, added, w, b: tt.layer_norm(
            x,
            x.shape[-1:],
            w,
            b,
            residual=residual,
            input_bias=added,
            out_dtype=x.dtype,
            return_sum=True,
        ),
        ((3, 3), (5, 3)),
    ),
    "silu(film(group_norm))": Kind(
        "ccnn",
        _film,
        lambda x, w, b, scale, shift: (
            tt.group_norm(x, 32, w, b, activation="silu", scale=scale, shift=shift),
        ),
        ((1, 1), (2, 1), (3, 2)),
        1.6,
    ),
    "layer_norm(dim=1)": Kind(
        "cc",
        _across,
        lambda x, w, b: (tt.layer_norm(x, x.shape[1:2], w, b, dim=1),),
        ((1, 1), (2, 1), (3, 2)),
    ),
    "gelu(x+bias)": Kind(
        "c",
        lambda x, bias: (F.gelu(x + bias.to(x.dtype)),),
        lambda x, bias: (tt.pointwise(x, bias, activation="gelu", out_dtype=x.dtype),),
        ((1, 1), (2, 1), (3, 2)),
    ),
    "swiglu": Kind(
        "f",
        lambda x, gate: (F.silu(x) * gate,),
        lambda x, gate: (tt.pointwise(x, None, gate, activation="silu"),),
        ((2, 1), (3, 2), (4, 3)),
    ),
    "excite": Kind(
        "n",
        lambda x, gate: (x * gate,),
        lambda x, gate: (tt.pointwise(x, None, gate),),
        ((1, 1), (2, 1)),
    ),
    "(x+bias)*scale+stream": Kind(
        "ccs",
        lambda x, bias, gate, skip: ((x + bias.to(x.dtype)) * gate + skip,),
        lambda x, bias, gate, skip: (tt.pointwise(x, bias, gate, skip),),
        ((3, 2), (3, 1)),
    ),
}


@dataclass(frozen=True)
class Whole:
    """Of rank 4 it is an image, and otherwise its channels are last."""

    kind: str
    shape: tuple[int, ...]
    dtype: torch.dtype = bfloat16
    channels_last: bool = False
    second_order_inputs: ClassVar[tuple[int, ...]] = (0, 1)

    @property
    def name(self) -> str:
        layout = " last" * self.channels_last
        return f"block {self.kind} {show_operand(self.shape, self.dtype)}{layout}"

    def inputs(self, draw: Draw) -> Tensors:
        letters = "f" + KINDS[self.kind].operands
        return tuple(self._operand(letter, draw).requires_grad_() for letter in letters)

    def _operand(self, letter: str, draw: Draw) -> Tensor:
        batch, is_image = self.shape[0], len(self.shape) == 4
        channels = self.shape[1 if is_image else -1]
        if letter == "c":  # as autocast leaves a parameter
            return draw.normal([channels], float32, deviation=0.1)
        if letter == "n":
            return draw.normal(
                (batch, channels, 1, 1) if is_image else (batch, 1, channels), self.dtype
            )
        dtype = float32 if letter == "s" else self.dtype
        full = draw.normal(self.shape, dtype, channels_last=self.channels_last)
        # A skip keeps ReLU's input from 0, where rounding would decide the gradient.
        return full + torch.ones_like(full).copysign(full) * 4 if letter == "k" else full

    def stock(self, *inputs: Tensor) -> Tensors:
        return KINDS[self.kind].stock(*inputs)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return tuple(KINDS[self.kind].fused(*inputs))

    def onnx(self) -> str:
        raise NotImplementedError

    def traffic(self, pass_: Pass) -> Traffic:
        moved = KINDS[self.kind].moved[PASSES.index(pass_)]
        return Traffic(*moved, math.prod(self.shape) * self.dtype.itemsize)


CASES = {
    "cuda": (
        Whole("relu(batch_norm+skip)", (128, 256, 56, 56), channels_last=True),
        Whole("relu(batch_norm+skip)", (128, 1024, 14, 14), channels_last=True),
        Whole("relu(batch_norm+skip)", (64, 512, 28, 28), float32),
        Whole("gated,adaptive(layer_norm)", (64, 256, 1152)),
        Whole("layer_norm(bias+stream)", (64, 197, 768)),
        Whole("silu(film(group_norm))", (32, 256, 64, 64), channels_last=True),
        Whole("layer_norm(dim=1)", (64, 192, 56, 56)),
        Whole("gelu(x+bias)", (64, 197, 3072)),
        Whole("swiglu", (4, 2048, 5632)),
        Whole("excite", (128, 240, 28, 28), channels_last=True),
        Whole("(x+bias)*scale+stream", (64, 3136, 96)),
    ),
    "cpu": (
        Whole("relu(batch_norm+skip)", (16, 256, 28, 28), float32, channels_last=True),
        Whole("gated,adaptive(layer_norm)", (8, 256, 1152), float32),
        Whole("layer_norm(bias+stream)", (16, 197, 768)),
        Whole("silu(film(group_norm))", (4, 256, 64, 64), float32, channels_last=True),
        Whole("layer_norm(dim=1)", (8, 192, 56, 56), float32),
        Whole("gelu(x+bias)", (8, 197, 3072), float32),
        Whole("swiglu", (1, 512, 5632)),
    ),
}


def rows(device_type: str) -> list[Row]:
    return [
        Row(
            case,
            pass_,
            targets.near_floor(KINDS[case.kind].over_floor),
            None,
            ("eager", "compiled"),
            NOTE,
        )
        for case in CASES[device_type]
        for pass_ in PASSES[: len(KINDS[case.kind].moved)]
    ]
