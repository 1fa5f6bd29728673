"""The short route for the usual eager call: plain tensors of one dtype, or one and a number.

The extension checks, allocates and runs the forward pass, and has `PlainBinary` record it.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from trimtab import _native
from trimtab._native import plain_binary as plain_binary
from trimtab.torch._arithmetic.operands import Operand
from trimtab.torch._arithmetic.options import describe_concrete
from trimtab.torch._arithmetic.passes import Binary
from trimtab.torch._function import BareFunction


class PlainBinary(BareFunction):
    apply: ClassVar[Callable[..., Tensor]]
    backward = staticmethod(Binary.backward)

    @staticmethod
    def forward(ctx: Any, x: Operand, y: Operand, made: tuple[Tensor, Any, Any, Any]) -> Tensor:
        z, ctx.options, ctx.to_save, ctx.numbers = made
        ctx.materialize_grads = False
        return z


_native.attach_plain_binary(describe_concrete, PlainBinary.apply)
