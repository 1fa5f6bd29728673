"""The three kernels. None has a gradient."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab._native import GROUP_NORM
from trimtab.torch._batch import Batch
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_traced
from trimtab.torch._pass import Pass
from trimtab.torch._register import register
from trimtab.torch._stock import kernels_take

BLOCK = 32
_NORM_OPTIONS = (
    "num_groups=norm.groups norm.activation norm.negative_slope eps=norm.epsilon .channels "
    ".input_scale .output_scale"
)


def count_blocks(channels: int) -> int:
    return (channels + BLOCK - 1) // BLOCK


class Scale(NamedTuple):
    scale: float


class NormOptions(NamedTuple):
    num_groups: int
    activation: int
    negative_slope: float
    eps: float
    channels: int
    input_scale: float
    output_scale: float


class _Int8Pass(Pass):
    is_differentiable = False
    fill: Any  # (*options, *tensors, output)

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        """PyTorch has nothing like these, so an override is shown the operator itself."""
        is_plain = kernels_take(*arguments[: cls.tensor_count])
        return (
            cls.call_eagerly(*arguments)
            if is_plain and not is_traced()
            else cls.dispatch(*arguments)
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        outputs = cls.allocate(*arguments)
        first, *others = arguments[: cls.tensor_count]
        first = first.contiguous() if first.dtype is torch.int8 else first
        cls.fill(*arguments[cls.tensor_count], first, *others, *outputs)
        return outputs

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        if any(batch.is_mapped[1:]):
            return None
        samples, *others = arguments
        (output,) = cls.dispatch(samples.flatten(0, 1), *others)
        return (output.unflatten(0, samples.shape[:2]),)


@register("quantize_blocked(Tensor x, float scale) -> Tensor")
class Quantize(_Int8Pass):
    options_type = Scale
    fill = bind("quantize", ".scale x=values q=blocked").run

    @staticmethod
    def allocate(x: Tensor, _: Scale) -> tuple[Tensor]:
        samples, channels, *spatial = x.shape
        return (x.new_empty((samples, count_blocks(channels), *spatial, BLOCK), dtype=torch.int8),)


@register("dequantize_blocked(Tensor q, float scale, SymInt channels, ScalarType dtype) -> Tensor")
class Dequantize(_Int8Pass):
    options_type = Scale
    fill = bind("dequantize", ".scale q=blocked x=values").run

    @staticmethod
    def allocate(q: Tensor, _: Scale, channels: int, dtype: torch.dtype) -> tuple[Tensor]:
        return (q.new_empty((q.shape[0], channels, *q.shape[2:-1]), dtype=dtype),)


@register(
    "group_norm_int8(Tensor q, Tensor? weight, Tensor? bias, int num_groups, int activation, "
    "float negative_slope, float eps, SymInt channels, float input_scale, float output_scale)"
    " -> Tensor"
)
class GroupNormInt8(_Int8Pass):
    options_type = NormOptions
    fill = partial(
        bind("int8_norm_forward", f"norm.kind {_NORM_OPTIONS} q=x weight bias y").run, GROUP_NORM
    )

    @staticmethod
    def allocate(q: Tensor, *_: Any) -> tuple[Tensor]:
        return (q.new_empty(q.shape),)
