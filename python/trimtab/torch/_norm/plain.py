"""The short route for the usual eager call: plain tensors, no residual, and y alone.

The extension checks, allocates and runs the forward pass, and has `PlainNorm` record it.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, is_grad_enabled

from trimtab import _native
from trimtab._native import plain_norm as plain_norm
from trimtab._native import plain_norm_backward
from trimtab.torch._function import BareFunction
from trimtab.torch._modes import is_traced
from trimtab.torch._norm.options import Options
from trimtab.torch._norm.passes import NormBackward, wanted_by
from trimtab.torch._pass import Tensors


class PlainNorm(BareFunction):
    apply: ClassVar[Callable[..., Tensor]]
    forward = staticmethod(_native.plain_norm_save)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Tensors:
        if dy is None:
            return None, None, None, None
        saved, gradients = ctx.saved_tensors, None
        if not (is_grad_enabled() or is_traced()):
            gradients = plain_norm_backward(ctx.options, ctx.needs_input_grad, *saved, dy)
        return gradients or _general_backward(Options(*ctx.options), wanted_by(ctx)[:3], *saved, dy)


def _general_backward(options: Options, wanted: tuple[bool, ...], *tensors: Any) -> Tensors:
    x, _, _, statistics, _ = tensors
    if options.kind in (_native.LAYER_NORM, _native.RMS_NORM):
        options = options._replace(axis=statistics.dim() - 1 - x.dim())
    gradients: Tensors = NormBackward.call(*tensors, None, options, wanted, None)
    return gradients


_native.attach_plain_norm(PlainNorm.apply)
