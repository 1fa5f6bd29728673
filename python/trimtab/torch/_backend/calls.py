"""The norm that a rewritten graph calls. What Dynamo guards has been checked once already."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, is_grad_enabled

from trimtab import _native
from trimtab.torch import _habits as habits
from trimtab.torch._function import BareFunction
from trimtab.torch._layouts import Strides, fresh_copy, is_channels_last, strides_of, unviewed
from trimtab.torch._modes import is_traced
from trimtab.torch._norm.functional import normalise, offer
from trimtab.torch._norm.options import KIND_CODES, Options
from trimtab.torch._norm.passes import Norm
from trimtab.torch._pass import Tensors


@dataclass(eq=False)
class FusedNorm:
    """`activation(norm(x + residual))`, with the dtype and the layout that stock would give."""

    kind: str
    dtype: torch.dtype  # of the result
    axis: int = -1  # where the rows of a layer or RMS norm begin
    moved_axis: int | None = None  # or else the one axis that it is over
    uses_running_statistics: bool = False
    activation: int = _native.IDENTITY
    is_written_out: bool = False  # in pointwise operators, which keep their input's layout
    may_stay_channels_last: bool = False
    saves_input: bool = True  # stock does, so nobody may change it before the backward pass
    input_stays: bool = False  # nobody does. With a residual, both are said of the sum
    returns_sum: bool = False
    is_sum_public: bool = False
    residual_is_first: bool = False  # in the addition, whose layout follows its first operand

    def __post_init__(self) -> None:
        self.stands_for = self.__name__ = f"{self.kind}_norm"
        self.is_over_rows = self.kind in ("layer", "rms")

    def __call__(
        self,
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        residual: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        momentum: float = 0.0,
        num_groups: int = 1,
        negative_slope: float = 0.0,
    ) -> Any:
        x, addend = input, residual
        if self.moved_axis is not None:
            x = x.movedim(self.moved_axis, -1)
            residual = None if residual is None else residual.movedim(self.moved_axis, -1)
        strides = strides_of(x)
        layout, is_stocks = self._layout(x, strides, weight, bias)
        if addend is not None and not (layout == "kept" and self._can_add(x, strides, residual)):
            total = addend + input if self.residual_is_first else input + addend
            others = running_mean, running_var, momentum, num_groups, negative_slope
            y = self(total, weight, bias, eps, None, *others)
            return (y[0], total) if self.returns_sum else y
        given = x
        if layout != "kept" and not self.is_over_rows:
            x = fresh_copy(x, layout == "channels_last")
        if x.dtype is not self.dtype and (residual is None or not self.returns_sum):
            x = x.to(torch.promote_types(x.dtype, self.dtype))
        must_copy = not (self.input_stays or (self.saves_input and is_stocks)) and is_grad_enabled()
        options = Options(
            KIND_CODES[self.kind],
            self.activation,
            negative_slope,
            eps,
            self.axis,
            num_groups,
            self.uses_running_statistics,
            momentum,
            self.is_over_rows and layout != "kept",
        )
        operands = weight, bias, running_mean, running_var
        if residual is None:
            x = x.clone() if must_copy and x is given else x
        gives_sum = residual is not None and self.returns_sum
        if residual is not None and gives_sum and self.is_sum_public and is_grad_enabled():
            made: Any = _recorded_apart(options, x, residual, operands, must_copy)
        elif (made := offer(options, x, residual, operands, gives_sum)) is None:
            made = normalise(options, x, residual, *operands, gives_sum)
        y, total = made if gives_sum else (made, input)
        if y.dtype is not self.dtype:
            y = y.to(self.dtype)
        if self.moved_axis is not None:
            y = unviewed(y.movedim(-1, self.moved_axis))
        return (y, total) if self.returns_sum else y

    def _layout(self, x: Tensor, strides: Strides, weight: Any, bias: Any) -> tuple[str, bool]:
        """That of the result, "kept" if x has it, and whether it is stock's."""
        if self.is_written_out:
            return "kept", True
        layout = habits.norm_layout(
            self.kind,
            x,
            strides,
            lambda: habits.batch_norm_uses_cudnn(x, weight, bias, self.uses_running_statistics),
        )
        if habits.has_layout(strides, layout):
            return "kept", True
        if self.may_stay_channels_last and is_channels_last(x):
            return "kept", False
        return layout, True

    def _can_add(self, x: Tensor, strides: Strides, residual: Any) -> bool:
        """Whether the sum would have the layout of x."""
        if self.is_sum_public and is_traced():
            return False
        if not (strides.is_fresh_first or (strides.is_fresh_last and not strides.is_contiguous)):
            return False
        if residual.shape == x.shape:
            return bool(residual.stride() == x.stride())
        return not self.residual_is_first or (strides.is_fresh_first and residual.is_contiguous())


def _recorded_apart(
    options: Options, x: Tensor, residual: Tensor, operands: Any, must_copy: bool
) -> tuple[Tensor, Tensor]:
    """One kernel, but stock's two nodes: a caller may want the gradient at the sum."""
    dtype = torch.promote_types(x.dtype, residual.dtype)
    with torch.no_grad():
        made: Any = Norm.run(x.to(dtype), residual.to(dtype), *operands, options, True, True)
    y, total, statistics, _ = made
    total = _Sum.apply(x, residual, (total,))
    saved = total.clone() if must_copy else total
    return _Normalised.apply(saved, None, *operands[:2], (y, statistics, options)), total


class _Normalised(BareFunction):
    apply: ClassVar[Callable[..., Tensor]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        x, _, weight, bias, (y, statistics, ctx.options) = arguments
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, weight, bias, statistics)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Tensors:
        return Norm.backward(ctx, dy)[:5]


class _Sum(BareFunction):
    apply: ClassVar[Callable[..., Tensor]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.set_materialize_grads(False)
        return arguments[2][0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        return gradient, gradient, None  # autograd sums and casts each to its operand
