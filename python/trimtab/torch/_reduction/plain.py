"""The short route for the usual eager call: a plain tensor, and a result of its own dtype.

The extension checks, allocates and runs the forward pass, and has `PlainReduction` record it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from trimtab import _native
from trimtab._native import plain_reduction as plain_reduction
from trimtab.torch._function import BareFunction
from trimtab.torch._reduction.options import (
    Dim,
    Options,
    Sizes,
    as_tuple,
    checked_axes,
    reduced_shape,
)
from trimtab.torch._reduction.passes import Reduction


class PlainReduction(BareFunction):
    apply: ClassVar[Callable[..., Any]]
    backward = staticmethod(Reduction.backward)

    @staticmethod
    def forward(ctx: Any, x: Tensor, made: tuple[Any, Options]) -> Any:
        outputs, options = made
        ctx.materialize_grads = False
        Reduction.save(ctx, (x, options), ())
        return outputs


@lru_cache(4096)
def _plan(
    kind: int, shape: Sizes, dim: Dim, keepdim: bool, correction: float, dtype: torch.dtype
) -> tuple[Options, Sizes]:
    axes = checked_axes("input", shape, as_tuple(dim))
    options = Options(kind, axes, correction, keepdim, dtype)
    return options, tuple(reduced_shape(shape, axes, keepdim))


_native.attach_plain_reduction(_plan, PlainReduction.apply)
