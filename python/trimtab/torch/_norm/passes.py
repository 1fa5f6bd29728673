"""The three fused passes, each the derivative of the one before.

`statistics` stacks the mean and rstd. The later passes account for their dependence on x.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from trimtab import _native
from trimtab.torch._batch import Batch, with_rank
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_forward_mode
from trimtab.torch._norm.batching import Role, fold_norm
from trimtab.torch._norm.composed import compose
from trimtab.torch._norm.forward import RUNNING, Forward, allocate_forward
from trimtab.torch._norm.options import OPTIONS, SCHEMA, Options
from trimtab.torch._norm.processes import Halves
from trimtab.torch._norm.stock import norm_operator
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus
from trimtab.torch._register import register
from trimtab.torch._tape import wanted_by

_SAVED = "Tensor input, Tensor? weight, Tensor? bias, Tensor statistics, Tensor dy"
OPERANDS = f"input=x residual weight bias {RUNNING}"
_FIRST = "input=x weight bias statistics=mean dy dsum"
_SECOND = "input=x weight bias statistics=mean dy ddx ddweight ddbias"
_FULL, _PARAMETER, _STATISTICS = Role.FULL, Role.PARAMETER, Role.STATISTICS
_OPERAND_ROLES = (_FULL, _PARAMETER, _PARAMETER)
_SAVED_ROLES = (*_OPERAND_ROLES, _STATISTICS, _FULL)


@register(
    "norm(Tensor input, Tensor? residual, Tensor? weight, Tensor? bias, Tensor? running_mean, "
    f"Tensor? running_var, {SCHEMA}, bool return_sum, bool return_stats)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    has_sync_twin=True,
)
class Norm(Forward):
    taped_inputs = 4
    kernel = bind("norm_forward", f"{OPERANDS} {OPTIONS} asks:sum asks:mean", "y sum mean _")
    halves = Halves("norm_forward", _native.FORWARD, f"{OPERANDS} y sum statistics=mean")
    as_stock = staticmethod(norm_operator)

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        x, residual, _, _, mean, var, options, gives_sum, gives_stats = arguments
        sum_dtype = x.dtype if gives_sum and residual is not None else None
        shape = options.statistics_shape(x.shape) if gives_stats else None
        return allocate_forward(x, mean, var, options, x.dtype, sum_dtype, shape)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Any) -> Tensors:
        x, residual, weight, bias, _, _, ctx.options, _, _ = arguments
        _, total, statistics, updated = outputs
        # The sum is an output even if the caller drops it: second-order gradients then come back
        # through it, as dsum, to both x and the residual.
        ctx.save_for_backward(x if total is None else total, weight, bias, statistics)
        if total is None:
            return statistics, updated
        ctx.broadcast_shape = None if residual.shape == x.shape else residual.shape
        sum_varies = any(ctx.needs_input_grad[:2]) or is_forward_mode()
        return statistics, updated, None if sum_varies else total

    @staticmethod
    def recall(options: Sequence[Any], _: object, inputs: Sequence[Any]) -> dict[str, Any]:
        shape, residual_shape = (each and each[0][0] for each in inputs)
        broadcast_shape = None if residual_shape == shape else residual_shape
        return {"options": Options(*options), "broadcast_shape": broadcast_shape}

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dsum: Tensor | None = None, *_: None) -> Tensors:
        wants_x, wants_residual, wants_weight, wants_bias = wanted_by(ctx)[:4]
        broadcast_shape = ctx.broadcast_shape if wants_residual else None
        shares_dx = wants_residual and broadcast_shape is None
        if dy is None:  # autograd sums a gradient over its input's broadcast axes
            dx, dweight, dbias, dresidual = dsum, None, None, dsum
        else:
            wanted = (wants_x or shares_dx, wants_weight, wants_bias)
            dx, dweight, dbias, dresidual = NormBackward.call(
                *ctx.saved_tensors, dy, dsum, ctx.options, wanted, broadcast_shape
            )
        dresidual = dx if shares_dx else dresidual if wants_residual else None
        return dx, dresidual, dweight, dbias, None, None, None, None, None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        x, _, weight, bias, _, _, options, _, _ = arguments
        _, total, statistics, _ = outputs
        x = x if total is None else total
        tsum = plus(tangents[0], tangents[1])
        tsum = None if tsum is None else tsum.expand_as(x)
        # The pass requires a dy, on which its last output does not depend.
        saved = x, weight, bias, statistics, x.detach()
        wanted = (False, False, False, True)
        ty = NormDoubleBackward.call(*saved, tsum, *tangents[2:4], options, wanted)[3]
        return ty, tsum, None, None

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        x, residual, *others = batch.spread(arguments[:6])
        if residual is not None:
            residual = with_rank(residual, x.dim()).expand_as(x)
        return fold_norm(
            lambda *folded: cls.operate(*cls.flatten(*folded, *arguments[7:])),
            batch,
            [x, residual, *others],
            (_FULL, *_OPERAND_ROLES, _PARAMETER, _PARAMETER),
            (_FULL, _FULL, _STATISTICS, Role.RUNNING),
            arguments[6],
            sums_over_rows=False,
        )


@register(
    f"norm_backward({_SAVED}, Tensor? dsum, {SCHEMA}, bool[3] wanted, SymInt[]? residual_shape)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    has_sync_twin=True,
)
class NormBackward(Pass):
    """Gives dx, dweight, dbias and, for a broadcast residual, dresidual."""

    options_type = Options
    kernel = bind(
        "norm_backward",
        f"{_FIRST} {OPTIONS} asks:dx,dweight,dbias shape:dresidual",
        "dx dweight dbias dresidual",
    )
    halves = Halves("norm_backward", _native.BACKWARD, f"{_FIRST} dx dweight dbias dresidual")

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        x, weight, bias, _, _, _, _, wanted, broadcast_shape = arguments
        return (
            empty_if(wanted[0], x),
            empty_if(wanted[1], weight),
            empty_if(wanted[2], bias),
            None if broadcast_shape is None else x.new_empty(broadcast_shape),
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        options, wanted, broadcast_shape = arguments[6:]
        # The parameters' gradients need no other process's sums.
        if not (options.process_group and (wanted[0] or broadcast_shape is not None)):
            return super().run(*arguments)
        outputs = cls.allocate(*arguments)
        cls.halves.run(options, *arguments[:6], *outputs)
        return outputs

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        ctx.options = arguments[6]
        ctx.save_for_backward(*arguments[:5])
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        ddx, ddweight, ddbias, ddresidual = gradients
        saved = ctx.saved_tensors
        if ddresidual is not None:
            ddx = ddresidual.expand_as(saved[0]) if ddx is None else ddx + ddresidual
        wants_x, wants_weight, wants_bias, _, wants_dy, wants_dsum = ctx.needs_input_grad[:6]
        # The backward pass depends on the bias only through an activation. PyTorch's group norm
        # gives it zeros all the same, without which `autograd.grad` would call it unused.
        is_group = ctx.options.kind == _native.GROUP_NORM
        wants_bias = wants_bias and (is_group or ctx.options.activation != _native.IDENTITY)
        wanted = (wants_x, wants_weight, wants_bias, wants_dy)
        dx, dweight, dbias, ddy = NormDoubleBackward.call(
            *saved, ddx, ddweight, ddbias, ctx.options, wanted
        )
        return dx, dweight, dbias, None, ddy, ddx if wants_dsum else None, None, None, None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        *saved, dy, _, options, wanted, broadcast_shape = arguments
        *directions, _, tdy, tdsum = tangents
        wanted = (wanted[0] or broadcast_shape is not None, *wanted[1:])
        totals: Tensors = (tdsum if wanted[0] else None, None, None)
        if tdy is not None:
            totals = NormBackward.call(*saved, tdy, tdsum, options, wanted, None)[:3]
        if any(are_present(directions)):  # a Hessian is its own transpose
            curved = NormDoubleBackward.call(*saved, dy, *directions, options, (*wanted, False))
            totals = list(map(plus, totals, curved))
        tdx = None if broadcast_shape is None else totals[0]
        return *totals, None if tdx is None else tdx.sum_to_size(broadcast_shape)

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        *tensors, options, wanted, broadcast_shape = arguments
        wanted = (wanted[0] or broadcast_shape is not None, *wanted[1:])
        outputs = fold_norm(
            lambda *folded: cls.dispatch(*folded, wanted, None)[:3],
            batch,
            batch.spread(tensors),
            (*_SAVED_ROLES, _FULL),
            _OPERAND_ROLES,
            options,
            sums_over_rows=any(wanted[1:]),
        )
        if outputs is None or broadcast_shape is None:
            return outputs and (*outputs, None)
        dx, *others = outputs
        dresidual = dx.new_empty((batch.size, *broadcast_shape))
        summed = dx.sum_to_size(with_rank(dresidual, dx.dim()).shape).reshape_as(dresidual)
        return dx if arguments[7][0] else None, *others, summed


@register(
    f"norm_double_backward({_SAVED}, Tensor? ddx, Tensor? ddweight, Tensor? ddbias, {SCHEMA}, "
    "bool[4] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    has_sync_twin=True,
)
class NormDoubleBackward(Pass):
    """Gives the gradients for x, weight, bias and dy. Its own derivative is composed, not fused."""

    options_type = Options
    kernel = bind(
        "norm_double_backward",
        f"{_SECOND} {OPTIONS} asks:dx,dweight,dbias,ddy",
        "dx dweight dbias ddy",
    )
    halves = Halves(
        "norm_double_backward", _native.DOUBLE_BACKWARD, f"{_SECOND} dx dweight dbias ddy"
    )

    @staticmethod
    def allocate(x: Tensor, weight: Tensor | None, bias: Tensor | None, *others: Any) -> Tensors:
        return tuple(map(empty_if, others[-1], (x, weight, bias, x)))

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        if not arguments[8].process_group:
            return super().run(*arguments)
        outputs = cls.allocate(*arguments)
        cls.halves.run(arguments[8], *arguments[:8], *outputs)
        return outputs

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        return compose(arguments[8], *arguments[:8]).evaluate()

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        third = compose(ctx.options, *ctx.saved_tensors).pull_back(gradients)
        return *third[:3], None, *third[3:], None, None

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        *tensors, options, wanted = arguments
        return fold_norm(
            lambda *folded: cls.dispatch(*folded, wanted),
            batch,
            batch.spread(tensors),
            (*_SAVED_ROLES, *_OPERAND_ROLES),
            (*_OPERAND_ROLES, _FULL),
            options,
            sums_over_rows=any(wanted[1:3]),
        )
