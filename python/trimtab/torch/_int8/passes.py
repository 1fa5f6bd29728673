"""The three kernels. None has a gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._batch import Batch
from trimtab.torch._modes import is_traced
from trimtab.torch._pass import Pass
from trimtab.torch._register import register
from trimtab.torch._stock import kernels_take

BLOCK = 32


def count_blocks(channels: int) -> int:
    return (channels + BLOCK - 1) // BLOCK


class Scale(NamedTuple):
    scale: float


class NormOptions(NamedTuple):
    """The extension reads these fields by position."""

    num_groups: int
    activation: int
    negative_slope: float
    eps: float
    channels: int
    input_scale: float
    output_scale: float


class _Int8Pass(Pass):
    is_differentiable = False
    kernel: Any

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
        cls.kernel(arguments[cls.tensor_count], *arguments[: cls.tensor_count], *outputs)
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
    kernel = _native.quantize

    @staticmethod
    def allocate(x: Tensor, _: Scale) -> tuple[Tensor]:
        samples, channels, *spatial = x.shape
        return (x.new_empty((samples, count_blocks(channels), *spatial, BLOCK), dtype=torch.int8),)


@register("dequantize_blocked(Tensor q, float scale, SymInt channels, ScalarType dtype) -> Tensor")
class Dequantize(_Int8Pass):
    options_type = Scale

    @staticmethod
    def kernel(scale: Scale, q: Tensor, x: Tensor) -> None:
        _native.dequantize(scale, q.contiguous(), x)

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

    @staticmethod
    def kernel(options: NormOptions, q: Tensor, weight: Any, bias: Any, y: Tensor) -> None:
        _native.int8_norm_forward(options, q.contiguous(), weight, bias, y)

    @staticmethod
    def allocate(q: Tensor, *_: Any) -> tuple[Tensor]:
        return (q.new_empty(q.shape),)
