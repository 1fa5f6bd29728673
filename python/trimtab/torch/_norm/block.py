"""The three passes of a norm with its block. `passes.py` has the plain ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._activate import STRAIGHT, is_told_by_output
from trimtab.torch._batch import Batch
from trimtab.torch._forms import (
    DTYPES,
    NO_DTYPE,
    Form,
    empty_gradient,
    forms_of,
    summed_to,
    unless_full,
)
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_forward_mode
from trimtab.torch._norm.batching import Role, fold_block
from trimtab.torch._norm.checks import check_block
from trimtab.torch._norm.composed import compose_block
from trimtab.torch._norm.forward import RUNNING, Forward, allocate_forward
from trimtab.torch._norm.options import OPTIONS, SCHEMA, Block, Options
from trimtab.torch._norm.processes import Halves
from trimtab.torch._norm.stock import norm_operator
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus, schema_of
from trimtab.torch._pointwise.passes import Activated, PointwiseDoubleBackward
from trimtab.torch._register import register
from trimtab.torch._tape import wanted_by

X, RESIDUAL, WEIGHT, BIAS, GATE, INPUT_BIAS, SCALE, SHIFT, SKIP, SLOPE, INPUTS = range(11)
_INPUTS = "residual weight bias gate input_bias scale shift skip slope"
_ADDENDS = X, RESIDUAL, GATE, INPUT_BIAS  # what the sum comes of
_MORE = "norm.only_axis .y_dtype"
# What both gradient passes read. The first seven have gradients.
_VARIED = "weight bias scale shift skip slope"
_SAVED = f"input=x {_VARIED} y statistics=mean dy"
_SAVED_SCHEMA = f"Tensor input, {schema_of(_VARIED)}, Tensor? y, Tensor statistics, Tensor dy"
_FIRST = "dsum gate input_bias branch extra_dy"
_GRADIENTS = "dx dweight dbias dscale dshift dskip dslope"
_DIRECTIONS = "ddx ddweight ddbias ddscale ddshift ddskip ddslope"
_FULL, _BROADCAST, _PARAMETER = Role.FULL, Role.BROADCAST, Role.PARAMETER
_AFTER_ROLES = _BROADCAST, _BROADCAST, _FULL, _PARAMETER  # from the scale to the slope
_VARIED_ROLES = _FULL, _PARAMETER, _PARAMETER, *_AFTER_ROLES
_SAVED_ROLES = *_VARIED_ROLES, _FULL, Role.STATISTICS, _FULL
_BRANCH_ROLES = _BROADCAST, _BROADCAST, _FULL

# It gives y, the sum if asked, and y again if asked. Its last arguments are `normalized_shape` or
# False, `num_batches_tracked` or None, and whether to give that twin.
offer_block = bind(
    "block_norm_forward",
    f"input=x {_INPUTS} {RUNNING} {OPTIONS} {_MORE} asks:sum rows: counter: twin:",
    "y sum",
).offer


def _block_of(arguments: Sequence[Any]) -> Block:
    """From the forward pass's arguments."""
    return Block(*arguments[GATE:INPUTS], *arguments[INPUTS + 3 : INPUTS + 5])


def _fold(
    chosen: Any,
    batch: Batch,
    arguments: Sequence[Any],
    roles: Sequence[Role],
    output_roles: Sequence[Role],
    last: Sequence[Any],
) -> Tensors | None:
    """`last` are the folded call's arguments after `only_axis`."""
    tensors, others = arguments[: len(roles)], arguments[len(roles) :]
    outputs = zip(output_roles, chosen.allocate(*batch.sample(tensors, 0), *others), strict=True)

    def call(*folded: Any) -> Any:
        return chosen.operate(*chosen.flatten(*folded, 0, *last))

    return fold_block(call, batch, tensors, roles, [*outputs], *others[:2])


@register(
    f"block_norm(Tensor input, {schema_of(f'{_INPUTS} running_mean running_var')}, {SCHEMA}, "
    "int only_axis, int y_dtype, bool return_sum, bool return_stats)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    has_sync_twin=True,
)
class BlockNorm(Forward):
    taped_inputs = INPUTS
    kernel = bind(
        "block_norm_forward",
        f"input=x {_INPUTS} {RUNNING} {OPTIONS} {_MORE} asks:sum asks:mean",
        "y sum mean _",
    )
    halves = Halves(
        "norm_forward",
        _native.FORWARD,
        f"input=x {_INPUTS} {RUNNING} y sum statistics=mean",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        (x, residual), block = arguments[:WEIGHT], _block_of(arguments)
        mean, var, options, _, _, gives_sum, gives_stats = arguments[INPUTS:]
        check_block(options, x, block)
        is_widened = residual is not None and residual.dtype is torch.float32
        dtype = torch.float32 if is_widened else x.dtype
        y_dtype = dtype if block.y_dtype == NO_DTYPE else DTYPES[block.y_dtype]
        sum_dtype = dtype if gives_sum and (residual is not None or block.has_branch()) else None
        shape = options.statistics_shape(x.shape, block.only_axis) if gives_stats else None
        return allocate_forward(x, mean, var, options, y_dtype, sum_dtype, shape)

    @staticmethod
    def as_stock(*arguments: Any) -> Tensors:
        plain = *arguments[:GATE], *arguments[INPUTS : INPUTS + 3], *arguments[-2:]
        return norm_operator(*plain, block=_block_of(arguments))

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        x, _, weight, bias, gate, input_bias, *after = arguments[:INPUTS]
        (y, total, statistics, _), (options, only_axis) = outputs, arguments[INPUTS + 2 :][:2]
        total = x if total is None else total
        # Both passes require a dy, on which their last output does not depend.
        branch = total.detach(), x, input_bias, gate, None
        moves = (tangents[each] for each in (X, INPUT_BIAS, GATE, RESIDUAL))
        wanted = *[False] * 7, True
        tsum = PointwiseDoubleBackward.call(*branch, *moves, None, Activated(), wanted[3:])[-1]
        saved = total, weight, bias, *after, None, statistics, y.detach()
        directions = tsum, *tangents[WEIGHT:GATE], *tangents[SCALE:INPUTS]
        ty = BlockNormDoubleBackward.call(*saved, *directions, options, only_axis, wanted)[-1]
        return ty, tsum, None, None

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        before = _FULL, _BROADCAST, _PARAMETER, _PARAMETER, _BROADCAST, _BROADCAST
        roles = *before, *_AFTER_ROLES, _PARAMETER, _PARAMETER
        output_roles = _FULL, _FULL, Role.STATISTICS, Role.RUNNING
        return _fold(cls, batch, arguments, roles, output_roles, arguments[-3:])

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Any) -> Tensors:
        x, _, weight, bias, gate, input_bias, scale, shift, skip, slope = arguments[:INPUTS]
        y, total, statistics, updated = outputs
        options, ctx.only_axis = arguments[INPUTS + 2 : INPUTS + 4]
        ctx.options, ctx.forms, needs = options, forms_of(arguments[:INPUTS]), ctx.needs_input_grad
        reads_y = skip is not None and is_told_by_output(options.activation, options.negative_slope)
        if reads_y or options.activation == _native.IDENTITY:
            shift = skip = None
        varied = x if total is None else total, weight, bias, scale, shift, skip, slope
        branch = gate, input_bias, x if gate is not None and needs[GATE] else None
        ctx.save_for_backward(*varied, y if reads_y else None, statistics, *branch)
        sum_varies = any(needs[each] for each in _ADDENDS) or is_forward_mode()
        return statistics, updated, None if sum_varies else total

    @staticmethod
    def recall(options: Sequence[Any], forms: Any, _: object) -> dict[str, Any]:
        *own, only_axis, _ = options
        forms = [Form(*each) for each in forms]
        return {"options": Options(*own), "only_axis": only_axis, "forms": forms}

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dsum: Tensor | None = None, *others: Any) -> Tensors:
        *varied, y, statistics, gate, input_bias, branch = ctx.saved_tensors
        total, forms, wants = varied[0], ctx.forms, wanted_by(ctx)
        extra_dy = others[0] if others else None  # from a twin; the statistics have none
        # A recorded pass would keep both. It adds them first where that gives the same bits: the
        # same kernel then runs, and there is no rounding to 16 bits.
        is_same_kernel = y is not None and wants[SKIP]
        if dy is None or (torch.is_grad_enabled() and is_same_kernel and dy.dtype.itemsize > 2):
            dy, extra_dy = plus(dy, extra_dy), None
        if dy is None and dsum is None:  # a second order comes here through the saved y
            return (None,) * (INPUTS + 7)
        if dy is None:  # only the sum has been read
            dy = total.new_zeros(()).expand_as(total)
            wants = tuple([wants[i] and i in _ADDENDS for i in range(INPUTS)])
        codes = [form.code if wants[i] else NO_DTYPE for i, form in enumerate(forms)]
        own = DTYPES.index(total.dtype)
        x_is_sum = gate is None and codes[X] == own
        residual_is_sum = codes[RESIDUAL] == own and forms[RESIDUAL].shape == total.shape
        skip_is_y = ctx.options.activation == _native.IDENTITY and wants[SKIP] and extra_dy is None
        wanted = (
            own if any(wants[each] for each in _ADDENDS) else NO_DTYPE,
            *(codes[each] for each in (WEIGHT, BIAS, SCALE, SHIFT)),
            NO_DTYPE if skip_is_y else codes[SKIP],
            *(codes[each] for each in (SLOPE, GATE, INPUT_BIAS)),
            NO_DTYPE if x_is_sum else codes[X],
            NO_DTYPE if residual_is_sum else codes[RESIDUAL],
        )
        tensors = *varied, y, statistics, dy, dsum, gate, input_bias, branch, extra_dy
        shapes = (unless_full(forms[each], total) for each in (SHIFT, RESIDUAL))
        found = BlockNormBackward.call(*tensors, ctx.options, ctx.only_axis, wanted, *shapes)
        dx, dweight, dbias, dscale, dshift, dskip, dslope, *dgated, dbranch, dresidual = found
        addends = dx if x_is_sum else dbranch, dx if residual_is_sum else dresidual
        after = dscale, dshift, dy if skip_is_y else dskip, dslope
        return *addends, dweight, dbias, *dgated, *after, *[None] * 7


def _times(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return None if first is None or second is None else first * second


def _run(chosen: Any, arguments: Sequence[Any], is_shared: bool) -> Tensors:
    """A gradient pass, which is given its outputs among its tensors."""
    count = chosen.tensor_count
    outputs: Tensors = chosen.allocate(*arguments)
    options, only_axis = arguments[count : count + 2]
    run = chosen.halves.run if options.process_group and is_shared else chosen.halves.run_whole
    run(options, *arguments[:count], *outputs, only_axis)
    return outputs


@register(
    f"block_norm_backward({_SAVED_SCHEMA}, {schema_of(_FIRST)}, {SCHEMA}, "
    "int only_axis, int[] dtypes, SymInt[]? shift_shape, SymInt[]? residual_shape)"
    f" -> ({', '.join(['Tensor'] * 11)})",
    has_sync_twin=True,
)
class BlockNormBackward(Pass):
    """Gives the gradients that have a dtype. dx is that of the sum."""

    options_type = Options
    halves = Halves(
        "norm_backward",
        _native.BACKWARD,
        f"{_SAVED} {_FIRST} {_GRADIENTS} dgate dinput_bias dbranch dresidual norm.only_axis",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        x, *_, gate, input_bias, _, _, _, _, codes, shift_shape, residual_shape = arguments
        likes = *arguments[:5], None, arguments[6], gate, input_bias, None, None
        shapes = *[None] * 4, shift_shape, *[None] * 5, residual_shape
        return tuple(
            empty_gradient(c, like, x, s) for c, like, s in zip(codes, likes, shapes, strict=True)
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        # The parameters' gradients need no other process's sums.
        return _run(cls, arguments, is_shared=arguments[-3][0] != NO_DTYPE)

    @classmethod
    def tangents(cls, arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        *saved, dy, _, gate, input_bias, branch, extra_dy, options, only_axis = arguments[:-3]
        *directions, _, _, tdy, tdsum, tgate, tinput_bias, tbranch, textra_dy = tangents
        wanted = are_present(outputs[:7])
        tdy = plus(tdy, textra_dy)
        found: Tensors = tdsum, *[None] * 6
        if tdy is not None:
            codes, shift_shape, _ = arguments[-3:]
            others = options, only_axis, (*codes[:7], *[NO_DTYPE] * 4), shift_shape, None
            found = cls.call(*saved, tdy, tdsum, *[None] * 4, *others)[:7]
        if any(are_present(directions)):  # a Hessian is its own transpose
            tensors = *saved, plus(dy, extra_dy), *directions
            curved = BlockNormDoubleBackward.call(*tensors, options, only_axis, (*wanted, False))
            found = list(map(plus, found, curved))
        dx, tdx = outputs[0], found[0]
        tdbranch = tdx if gate is None else plus(_times(tdx, gate), _times(dx, tgate))
        tdgate = plus(_times(tdx, plus(branch, input_bias)), _times(dx, plus(tbranch, tinput_bias)))
        return *found, *map(summed_to, (tdgate, tdbranch, tdbranch, tdx), outputs[7:])

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        roles = *_SAVED_ROLES, _FULL, *_BRANCH_ROLES, _FULL
        output_roles = *_VARIED_ROLES, *_BRANCH_ROLES, _BROADCAST
        return _fold(cls, batch, arguments, roles, output_roles, (arguments[-3], None, None))

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, _, gate, input_bias, branch, extra_dy, ctx.options, ctx.only_axis = arguments[:-3]
        first_dx = None if gate is None else outputs[0]
        ctx.save_for_backward(*tensors, extra_dy, gate, input_bias, branch, first_dx)
        return ()

    @staticmethod
    def backward(ctx: Any, ddx: Any, *gradients: Any) -> Tensors:
        *saved, dy, extra_dy, gate, input_bias, branch, first_dx = ctx.saved_tensors
        *directions, ddgate, ddinput_bias, ddbranch, ddresidual = gradients
        x, options = saved[0], ctx.options
        *wants, _, _, wants_dy, wants_dsum = ctx.needs_input_grad[:11]
        wants_gate, wants_input_bias, wants_branch, wants_extra = ctx.needs_input_grad[11:15]
        ddx = plus(ddx, ddresidual)
        dgate = dinput_bias = dbranch = None
        if gate is None:
            ddx = plus(ddx, plus(ddbranch, ddinput_bias))
        elif not (ddgate is ddinput_bias is ddbranch is None):
            asked = (each and ddgate is not None for each in (wants_branch, wants_input_bias))
            tensors = first_dx, branch, input_bias, gate, None, ddbranch, ddinput_bias, ddgate, ddx
            dbranch, dinput_bias, dgate, _, ddx = PointwiseDoubleBackward.call(
                *tensors, None, Activated(), (*asked, wants_gate, False, True)
            )
        ddx = None if ddx is None else ddx.to(x.dtype).expand_as(x)
        # Through a straight activation, only the scale's gradient depends on the bias.
        is_bent = options.activation not in STRAIGHT
        needs_bias = is_bent or saved[3] is not None or options.kind == _native.GROUP_NORM
        matters = True, True, needs_bias, True, is_bent, is_bent, True
        wanted = *(a and b for a, b in zip(wants, matters, strict=True)), wants_dy or wants_extra
        *found, ddy = BlockNormDoubleBackward.call(
            *saved, plus(dy, extra_dy), ddx, *directions, options, ctx.only_axis, wanted
        )
        arrived = ddy if wants_dy else None, ddx if wants_dsum else None
        others = dgate, dinput_bias, dbranch, ddy if wants_extra else None
        return *found, None, None, *arrived, *others, *[None] * 5


@register(
    f"block_norm_double_backward({_SAVED_SCHEMA}, {schema_of(_DIRECTIONS)}, {SCHEMA}, "
    f"int only_axis, bool[8] wanted) -> ({', '.join(['Tensor'] * 8)})",
    has_sync_twin=True,
)
class BlockNormDoubleBackward(Pass):
    """Gives the gradients for the first seven, and for dy. The branch's are a pointwise block's."""

    options_type = Options
    halves = Halves(
        "norm_double_backward",
        _native.DOUBLE_BACKWARD,
        f"{_SAVED} {_DIRECTIONS} {_GRADIENTS} ddy norm.only_axis",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        return tuple(map(empty_if, arguments[-1], (*arguments[:7], arguments[9])))

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        return _run(cls, arguments, is_shared=True)

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        *tensors, options, only_axis, _ = arguments
        return compose_block(options, only_axis, *tensors).evaluate()

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        roles = *_SAVED_ROLES, *_VARIED_ROLES
        return _fold(cls, batch, arguments, roles, (*_VARIED_ROLES, _FULL), arguments[-1:])

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, ctx.only_axis, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        third = compose_block(ctx.options, ctx.only_axis, *ctx.saved_tensors).pull_back(gradients)
        return *third[:7], None, None, *third[7:], None, None, None
