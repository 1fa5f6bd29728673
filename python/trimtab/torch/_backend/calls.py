"""The norm and the pointwise block that a rewritten graph calls.

What Dynamo guards has been checked once already, and the rest is planned once for each set of
strides. So a usual call is one look-up and one call of the extension.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled

from trimtab import _native
from trimtab.torch import _habits as habits
from trimtab.torch._activate import activate
from trimtab.torch._backend import steps
from trimtab.torch._backend.leeway import LayoutLeeway
from trimtab.torch._backend.steps import Operands, Step, keeps_layout, run_steps
from trimtab.torch._forms import DTYPES, NO_DTYPE
from trimtab.torch._function import starts_no_graph
from trimtab.torch._kernel import bind
from trimtab.torch._layouts import is_channels_last, strides_of
from trimtab.torch._norm.block import offer_block
from trimtab.torch._norm.functional import normalise, offer
from trimtab.torch._norm.options import KIND_CODES, NO_BLOCK, OPTIONS, Block, Options
from trimtab.torch._norm.passes import OPERANDS
from trimtab.torch._pointwise.copies import copy_in_order
from trimtab.torch._pointwise.functional import offer_pointwise, run_pointwise

_offer_norm = bind("norm_forward", f"{OPERANDS} {OPTIONS} asks:sum apart:", "y sum").offer


@dataclass(eq=False)
class FusedPointwise:
    """`activation(x + bias) * gate + skip`, with the dtype and the layout that stock would give."""

    dtype: torch.dtype  # of the result
    activation: int
    steps: tuple[Step, ...]
    leeway: LayoutLeeway

    def __post_init__(self) -> None:
        self.stands_for = self.__name__ = "pointwise"
        self._code = DTYPES.index(self.dtype)
        self._plans: dict[Any, bool] = {}

    @starts_no_graph
    def __call__(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        gate: Tensor | None = None,
        skip: Tensor | None = None,
        slope: Tensor | None = None,
        negative_slope: float = 0.0,
    ) -> Tensor:
        key = None
        if type(x) is Tensor:
            key = (
                x.shape,
                x.stride(),
                bias is None or bias.stride(),
                gate is None or gate.stride(),
                skip is None or skip.stride(),
            )
            if self._plans.get(key):
                y: Tensor = offer_pointwise(
                    x, bias, gate, skip, slope, self.activation, negative_slope, self._code
                )
                if y is not None:
                    return y
        operands = {"bias": bias, "gate": gate, "skip": skip}
        if (is_fused := self._plans.get(key)) is None:
            is_fused = keeps_layout(self.steps, x, operands, self.leeway)
            if key is not None:
                steps.remember(self._plans, key, is_fused)
        if is_fused:
            return run_pointwise(
                x, bias, gate, skip, slope, self.activation, negative_slope, self._code
            )
        for step in self.steps:
            if step.role == "activation":
                x = activate(self.activation, negative_slope, x, slope)
            else:
                x = run_steps([step], x, operands)
        return x.to(self.dtype)


def can_mix(first: torch.dtype, second: torch.dtype) -> bool:
    """Whether a norm's kernel takes the two side by side."""
    others = {first, second} - {torch.float32}
    return first is second or (len(others) == 1 and others.pop() in habits.SHORT_FLOATS)


class _Plan(NamedTuple):
    order: tuple[int, ...] | None = None  # of the result's axes in memory, unless x has that
    begins_apart: bool = False  # stock's operators make the sum
    ends_apart: bool = False  # they do all that comes after the norm
    must_copy: bool = False  # what is saved
    y_dtype: int = NO_DTYPE
    is_usual: bool = False  # nothing is left to do around the kernel
    is_plain: bool = False  # it has no block


@dataclass(eq=False)
class FusedNorm:
    """A norm with its block, with the dtype and the layout that stock would give."""

    kind: str
    dtype: torch.dtype  # of the result
    axis: int = -1  # where the rows of a layer or RMS norm begin, from the end
    only_axis: bool = False  # or else the one axis that it is over
    order: tuple[int, ...] | None = None  # of the result's axes in memory, if permutes fix that
    uses_running_statistics: bool = False
    activation: int = _native.IDENTITY
    before: tuple[Step, ...] = ()  # that make the sum
    after: tuple[Step, ...] = ()  # between the norm and its activation
    is_written_out: bool = False  # in pointwise operators, which keep their input's layout
    leeway: LayoutLeeway = LayoutLeeway.NONE
    sum_leeway: LayoutLeeway = LayoutLeeway.NONE
    may_stay_channels_last: bool = False
    saves_input: bool = True  # stock does, so nobody may change it before the backward pass
    input_stays: bool = False  # nobody does. With a sum, both are said of that
    returns_sum: bool = False
    is_sum_public: bool = False  # a caller may want the gradient at it, so it has its own node
    returns_twin: bool = False  # the result again, for a second reader

    def __post_init__(self) -> None:
        self.stands_for = self.__name__ = f"{self.kind}_norm"
        self.is_over_rows = self.kind in ("layer", "rms")
        self._kind = KIND_CODES[self.kind]
        self._plans: dict[Any, _Plan] = {}

    def mixes_dtypes(self) -> bool:
        """Whether its kernel is as fast with 16 bits beside float32. The others get casts."""
        return self.is_over_rows and self.activation == _native.IDENTITY

    def has_block(self) -> bool:
        """Whether it has more than a residual and an activation, and so other passes."""
        has_branch = any(step.role != "residual" for step in self.before)
        return has_branch or bool(self.after) or self.only_axis or self.returns_twin

    @starts_no_graph
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 0.0,
        residual: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        momentum: float = 0.0,
        num_groups: int = 1,
        negative_slope: float = 0.0,
        gate: Tensor | None = None,
        input_bias: Tensor | None = None,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
        skip: Tensor | None = None,
        slope: Tensor | None = None,
    ) -> Any:
        key = None
        if type(input) is Tensor:
            key = (
                input.shape,
                input.stride(),
                is_grad_enabled(),
                input_bias is None,
                residual is None or residual.stride(),
                gate is None or gate.stride(),
                scale is None or scale.stride(),
                shift is None or shift.stride(),
                skip is None or skip.stride(),
            )
        if (plan := self._plans.get(key)) is None:
            plan = self._plan(input, locals())
            if key is not None:
                steps.remember(self._plans, key, plan)
        if plan.is_usual:
            # fmt: off
            made = _offer_norm(
                input, residual, weight, bias, running_mean, running_var,
                self._kind, self.activation, negative_slope, eps, self.axis, num_groups,
                self.uses_running_statistics, momentum, False, "",
                self.returns_sum, self.is_sum_public,
            ) if plan.is_plain else offer_block(
                input, residual, weight, bias, gate, input_bias, scale, shift, skip, slope,
                running_mean, running_var,
                self._kind, self.activation, negative_slope, eps, self.axis, num_groups,
                self.uses_running_statistics, momentum, False, "", +self.only_axis, plan.y_dtype,
                self.returns_sum, False, None, self.returns_twin,
            )
            # fmt: on
            if made is not None:
                return made
        y, total = self._run(plan, locals())
        return (y, total) if self.returns_sum else (y, y) if self.returns_twin else y

    def _plan(self, x: Tensor, given: Operands) -> _Plan:
        residual = given["residual"]
        has_sum = any(given[step.role] is not None for step in self.before)
        order, is_stocks = self._order(x, given["weight"], given["bias"])
        if has_sum and not (order is None and keeps_layout(self.before, x, given, self.sum_leeway)):
            return _Plan(begins_apart=True)
        strides = None if order is None else steps.strides_in_order(x.shape, order)
        ends_apart = not keeps_layout(self.after, x, given, self.leeway, strides)
        must_copy = not (self.input_stays or (self.saves_input and is_stocks)) and is_grad_enabled()
        is_alike = residual is None or residual.dtype is x.dtype
        dtype = x.dtype if is_alike else torch.promote_types(x.dtype, residual.dtype)
        is_public = has_sum and self.is_sum_public
        is_mixed = (
            not (is_alike and dtype is self.dtype)
            and self.mixes_dtypes()
            and not (ends_apart or is_public)
            and can_mix(dtype, self.dtype)
            and (is_alike or can_mix(x.dtype, residual.dtype))
        )
        is_usual = (
            order is None
            and (is_mixed or (is_alike and dtype is self.dtype))
            and not (ends_apart or (must_copy and (is_public or not has_sum)))
            and has_sum == bool(self.before)
            and type(x) is Tensor
        )
        is_plain = not (is_mixed or self.only_axis or self.returns_twin) and all(
            given[role] is None for role in Block._fields[:6]
        )
        y_dtype = DTYPES.index(self.dtype) if is_mixed else NO_DTYPE
        return _Plan(order, False, ends_apart, must_copy, y_dtype, is_usual, is_plain)

    def _order(self, x: Tensor, weight: Any, bias: Any) -> tuple[tuple[int, ...] | None, bool]:
        """That of the result, or None if x has it, and whether it is stock's."""
        if self.order is not None:
            if not steps.has_known_sizes(x):
                return self.order, True
            ours = steps.dense_strides(x.shape, x.stride())
            stocks = steps.strides_in_order(x.shape, self.order)
            return None if steps.will_do(x.shape, ours, stocks, self.leeway) else self.order, True
        if self.is_written_out:
            return None, True
        strides = strides_of(x)
        layout = habits.norm_layout(
            self.kind,
            x,
            strides,
            lambda: habits.batch_norm_uses_cudnn(x, weight, bias, self.uses_running_statistics),
        )
        if habits.has_layout(strides, layout):
            return None, True
        if self.may_stay_channels_last and is_channels_last(x):
            return None, False
        is_last = layout == "channels_last"
        return steps.channels_last_order(x.dim()) if is_last else tuple(range(x.dim())), True

    def _run(self, plan: _Plan, given: Operands) -> tuple[Tensor, Tensor]:
        """Any call that is not usual. Gives y and the sum."""
        x, residual = given["input"], given["residual"]
        if plan.begins_apart or (residual is not None and self.is_sum_public):
            total = run_steps(self.before, x, given)
            given = {**given, "input": total, "residual": None, "gate": None, "input_bias": None}
            return self._run(self._plan(total, given), given)
        is_row_major = plan.order == tuple(range(x.dim())) and self.is_over_rows
        if plan.order is not None and not is_row_major:
            x = copy_in_order(x, plan.order)
        is_widened = plan.y_dtype == NO_DTYPE and not (self.returns_sum and residual is not None)
        if x.dtype is not self.dtype and is_widened:
            x = x.to(torch.promote_types(x.dtype, self.dtype))
        tensors = {role: given[role] for role in Block._fields[:6]}
        block = Block(**tensors, only_axis=self.only_axis, y_dtype=plan.y_dtype)
        has_sum = residual is not None or block.has_branch()
        if plan.must_copy and not has_sum and x is given["input"]:
            x = x.clone()
        if plan.ends_apart:
            block = block._replace(scale=None, shift=None, skip=None, slope=None)
        if all(each is None for each in block[:6]) and block[6:] == NO_BLOCK[6:]:
            block = NO_BLOCK
        if residual is not None and plan.y_dtype == NO_DTYPE:
            dtype = torch.promote_types(x.dtype, residual.dtype)
            x, residual = x.to(dtype), residual.to(dtype)
        options = Options(
            self._kind,
            _native.IDENTITY if plan.ends_apart else self.activation,
            given["negative_slope"],
            given["eps"],
            self.axis,
            given["num_groups"],
            self.uses_running_statistics,
            given["momentum"],
            is_row_major,
        )
        operands = [given[name] for name in ("weight", "bias", "running_mean", "running_var")]
        gives_sum = has_sum and self.returns_sum
        if (made := offer(options, x, residual, operands, gives_sum, block=block)) is None:
            weight, bias, mean, var = operands
            made = normalise(options, x, residual, weight, bias, mean, var, gives_sum, False, block)
        y, total = made if gives_sum else (made, given["input"])
        if plan.ends_apart:
            y = run_steps(self.after, y, given)
            y = activate(self.activation, given["negative_slope"], y, self._slope_for(y, given))
        return y.to(self.dtype), total

    def _slope_for(self, y: Tensor, given: Operands) -> Tensor | None:
        slope: Tensor | None = given["slope"]
        trailing = -1 - self.axis if self.is_over_rows else y.dim() - 2
        return None if slope is None else slope.view(-1, *[1] * trailing)
