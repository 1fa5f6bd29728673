"""The three kernels. None has a gradient."""

from functools import partial
from typing import Any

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
_NORM_PARAMETERS = (
    "norm.kind q=x weight bias num_groups=norm.groups norm.activation norm.negative_slope "
    "eps=norm.epsilon .channels .input_scale .output_scale"
)


def count_blocks(channels: int) -> int:
    return (channels + BLOCK - 1) // BLOCK


class _Int8Pass(Pass):
    """Its arguments are those of its operator."""

    is_differentiable = False
    launch: Any  # takes them too, and allocates the output

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        """PyTorch has nothing like these, so an override is shown the operator itself."""
        is_plain = kernels_take(*arguments[: cls.tensor_count]) and not is_traced()
        return cls.call_eagerly(*arguments) if is_plain else cls.dispatch(*arguments)

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        return arguments

    unflatten = flatten

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        first, *others = arguments
        return cls.launch(first.contiguous() if first.dtype is torch.int8 else first, *others)

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        if any(batch.is_mapped[1:]):
            return None
        samples, *others = arguments
        (output,) = cls.dispatch(samples.flatten(0, 1), *others)
        return (output.unflatten(0, samples.shape[:2]),)


@register("quantize_blocked(Tensor x, float scale) -> Tensor")
class Quantize(_Int8Pass):
    launch = bind("quantize", "x=values .scale", "blocked").run

    @staticmethod
    def allocate(x: Tensor, _: float) -> tuple[Tensor]:
        samples, channels, *spatial = x.shape
        return (x.new_empty((samples, count_blocks(channels), *spatial, BLOCK), dtype=torch.int8),)


@register("dequantize_blocked(Tensor q, float scale, SymInt channels, ScalarType dtype) -> Tensor")
class Dequantize(_Int8Pass):
    launch = bind("dequantize", "q=blocked .scale .channels dtype:", "values").run

    @staticmethod
    def allocate(q: Tensor, _: float, channels: int, dtype: torch.dtype) -> tuple[Tensor]:
        return (q.new_empty((q.shape[0], channels, *q.shape[2:-1]), dtype=dtype),)


@register(
    "group_norm_int8(Tensor q, Tensor? weight, Tensor? bias, int num_groups, int activation, "
    "float negative_slope, float eps, SymInt channels, float input_scale, float output_scale)"
    " -> Tensor"
)
class GroupNormInt8(_Int8Pass):
    launch = partial(bind("int8_norm_forward", _NORM_PARAMETERS, "y").run, GROUP_NORM)

    @staticmethod
    def allocate(q: Tensor, *_: Any) -> tuple[Tensor]:
        return (q.new_empty(q.shape),)
