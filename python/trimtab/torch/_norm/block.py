"""The three passes of a norm with its block. `passes.py` has the plain ones.

Under `torch.func` a block is composed around a plain norm, so these have no rules for that.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, empty_like

from trimtab import _native
from trimtab.torch._activate import STRAIGHT, is_told_by_output, slopes_from_output
from trimtab.torch._checkpoint import is_recomputing, stopping_late
from trimtab.torch._composition import Composition
from trimtab.torch._forms import DTYPES, NO_DTYPE, Form, empty_gradient, forms_of, unless_full
from trimtab.torch._kernel import bind
from trimtab.torch._norm import running
from trimtab.torch._norm.composed import activate_block, around, scale_and_shift, standardise
from trimtab.torch._norm.options import OPTIONS, SCHEMA, Block, Options, compute_dtype
from trimtab.torch._norm.processes import Halves
from trimtab.torch._pass import Pass, Tensors, empty_if, plus, schema_of
from trimtab.torch._pointwise.passes import Activated, PointwiseDoubleBackward
from trimtab.torch._register import register
from trimtab.torch._tape import wanted_by

X, RESIDUAL, WEIGHT, BIAS, GATE, INPUT_BIAS, SCALE, SHIFT, SKIP, SLOPE, INPUTS = range(11)
_INPUTS = "residual weight bias gate input_bias scale shift skip slope"
_RUNNING = "updated:running_mean updated:running_var=running_variance"
_MORE = "norm.only_axis .y_dtype"
# What both gradient passes read. The first seven have gradients.
_VARIED = "weight bias scale shift skip slope"
_SAVED = f"input=x {_VARIED} y statistics=mean dy"
_SAVED_SCHEMA = f"Tensor input, {schema_of(_VARIED)}, Tensor? y, Tensor statistics, Tensor dy"
_GRADIENTS = "dx dweight dbias dscale dshift dskip dslope"
_DIRECTIONS = "ddx ddweight ddbias ddscale ddshift ddskip ddslope"

# It gives y, the sum if asked, and y again if asked. Its last arguments are `normalized_shape` or
# False, `num_batches_tracked` or None, and whether to give that twin.
offer_block = bind(
    "block_norm_forward",
    f"input=x {_INPUTS} {_RUNNING} {OPTIONS} {_MORE} asks:sum rows: counter: twin:",
    "y sum",
).offer


def has_sum(arguments: Sequence[Any]) -> bool:
    return any(arguments[each] is not None for each in (RESIDUAL, GATE, INPUT_BIAS))


@register(
    f"block_norm(Tensor input, {schema_of(f'{_INPUTS} running_mean running_var')}, {SCHEMA}, "
    "int only_axis, int y_dtype, bool return_sum, bool return_stats)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    has_sync_twin=True,
)
class BlockNorm(Pass):
    """Gives what `Norm` does."""

    options_type = Options
    optional_outputs = 2
    taped_inputs = INPUTS
    kernel = bind(
        "block_norm_forward",
        f"input=x {_INPUTS} {_RUNNING} {OPTIONS} {_MORE} asks:sum asks:mean",
        "y sum mean _",
    )
    halves = Halves(
        "norm_forward",
        _native.FORWARD,
        f"input=x {_INPUTS} {_RUNNING} y sum statistics=mean",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        x, residual, *_, mean, var, options, only_axis, y_dtype, gives_sum, gives_stats = arguments
        is_widened = residual is not None and residual.dtype is torch.float32
        dtype = torch.float32 if is_widened else x.dtype
        own = dtype if y_dtype == NO_DTYPE else DTYPES[y_dtype]
        shape = 2, *options.statistics_shape(x.shape, only_axis)
        return (
            x.new_empty(x.shape, dtype=own)
            if options.contiguous_output
            else empty_like(x, dtype=own),
            empty_like(x, dtype=dtype) if gives_sum and has_sum(arguments) else None,
            x.new_empty(shape, dtype=compute_dtype(dtype)) if gives_stats else None,
            running.stacked(mean, var) if running.moves(mean, options) else None,
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        tensors, options = arguments[: INPUTS + 2], arguments[INPUTS + 2]
        if not options.process_group:
            return super().run(*arguments)
        outputs = cls.allocate(*tensors[:INPUTS], None, None, *arguments[INPUTS + 2 :])
        cls.halves.run(options, *tensors, *outputs[:3])
        return outputs

    @classmethod
    def run_as_operator(cls, *arguments: Any) -> Any:
        mean, var, options, *others = arguments[INPUTS:]
        if not running.moves(mean, options):
            return cls.run(*arguments)
        updated = running.stacked(mean, var)
        return *cls.run(*arguments[:INPUTS], *updated, options, *others)[:3], updated

    @classmethod
    def dispatch(cls, *arguments: Any) -> Any:
        mean, var, options = arguments[INPUTS : INPUTS + 3]
        moves = running.moves(mean, options)
        with stopping_late() if moves and is_recomputing() else nullcontext():
            outputs = cls.operate(*cls.flatten(*arguments))
            if moves:
                running.store(mean, var, outputs[3])
        return outputs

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
        sum_varies = any(needs[each] for each in (X, RESIDUAL, GATE, INPUT_BIAS))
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
        dy = plus(dy, others[0] if others else None)  # from a twin; the statistics have none
        dy = torch.zeros_like(total) if dy is None else dy
        codes = [form.code if wants[i] else NO_DTYPE for i, form in enumerate(forms)]
        own = DTYPES.index(total.dtype)
        x_is_sum = gate is None and codes[X] == own
        residual_is_sum = codes[RESIDUAL] == own and forms[RESIDUAL].shape == total.shape
        skip_is_y = ctx.options.activation == _native.IDENTITY and wants[SKIP]
        wanted = (
            own if any(wants[each] for each in (X, RESIDUAL, GATE, INPUT_BIAS)) else NO_DTYPE,
            *(codes[each] for each in (WEIGHT, BIAS, SCALE, SHIFT)),
            NO_DTYPE if skip_is_y else codes[SKIP],
            *(codes[each] for each in (SLOPE, GATE, INPUT_BIAS)),
            NO_DTYPE if x_is_sum else codes[X],
            NO_DTYPE if residual_is_sum else codes[RESIDUAL],
        )
        tensors = *varied, y, statistics, dy, dsum, gate, input_bias, branch
        shapes = (unless_full(forms[each], total) for each in (SHIFT, RESIDUAL))
        (
            dx,
            dweight,
            dbias,
            dscale,
            dshift,
            dskip,
            dslope,
            dgate,
            dinput_bias,
            dbranch,
            dresidual,
        ) = BlockNormBackward.call(*tensors, ctx.options, ctx.only_axis, wanted, *shapes)
        addends = dx if x_is_sum else dbranch, dx if residual_is_sum else dresidual
        after = dscale, dshift, dy if skip_is_y else dskip, dslope
        return *addends, dweight, dbias, dgate, dinput_bias, *after, *[None] * 7


def _run(chosen: Any, arguments: Sequence[Any], is_shared: bool) -> Tensors:
    """A gradient pass, which is given its outputs among its tensors."""
    count, outputs = chosen.tensor_count, chosen.allocate(*arguments)
    options, only_axis = arguments[count : count + 2]
    if options.process_group and is_shared:
        chosen.halves.run(options, *arguments[:count], *outputs, only_axis)
    else:
        chosen.halves.run_whole(options, *arguments[:count], *outputs, only_axis)
    return outputs


@register(
    f"block_norm_backward({_SAVED_SCHEMA}, {schema_of('dsum gate input_bias branch')}, {SCHEMA}, "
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
        f"{_SAVED} dsum gate input_bias branch {_GRADIENTS} dgate dinput_bias dbranch dresidual "
        "norm.only_axis",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        x, (*_, gate, input_bias, _, _, _, codes, shift_shape, residual_shape) = (
            arguments[0],
            arguments,
        )
        likes = *arguments[:5], None, arguments[6], gate, input_bias, None, None
        shapes = *[None] * 4, shift_shape, *[None] * 5, residual_shape
        return tuple(
            empty_gradient(c, like, x, s) for c, like, s in zip(codes, likes, shapes, strict=True)
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        # The parameters' gradients need no other process's sums.
        return _run(cls, arguments, is_shared=arguments[-3][0] != NO_DTYPE)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, _, gate, input_bias, branch, ctx.options, ctx.only_axis = arguments[:-3]
        first_dx = None if gate is None else outputs[0]
        ctx.save_for_backward(*tensors, gate, input_bias, branch, first_dx)
        return ()

    @staticmethod
    def backward(ctx: Any, ddx: Any, *gradients: Any) -> Tensors:
        *saved, gate, input_bias, branch, first_dx = ctx.saved_tensors
        *directions, ddgate, ddinput_bias, ddbranch, ddresidual = gradients
        x, wants, options = saved[0], ctx.needs_input_grad, ctx.options
        ddx = plus(ddx, ddresidual)
        dgate = dinput_bias = dbranch = None
        if gate is None:
            ddx = plus(ddx, plus(ddbranch, ddinput_bias))
        elif not (ddgate is ddinput_bias is ddbranch is None):
            wanted = wants[13] and ddgate is not None, wants[12] and ddgate is not None, wants[11]
            tensors = first_dx, branch, input_bias, gate, None, ddbranch, ddinput_bias, ddgate, ddx
            dbranch, dinput_bias, dgate, _, ddx = PointwiseDoubleBackward.call(
                *tensors, None, Activated(), (*wanted, False, True)
            )
        ddx = None if ddx is None else ddx.to(x.dtype).expand_as(x)
        # Through a straight activation, only the scale's gradient depends on the bias.
        is_bent = options.activation not in STRAIGHT
        needs_bias = is_bent or saved[3] is not None or options.kind == _native.GROUP_NORM
        matters = True, True, needs_bias, True, is_bent, is_bent, True
        wanted = *(a and b for a, b in zip(wants, matters, strict=False)), wants[9]
        *found, ddy = BlockNormDoubleBackward.call(
            *saved, ddx, *directions, options, ctx.only_axis, wanted
        )
        return (
            *found,
            None,
            None,
            ddy,
            ddx if wants[10] else None,
            dgate,
            dinput_bias,
            dbranch,
            *[None] * 5,
        )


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
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, ctx.only_axis, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        saved, options = ctx.saved_tensors, ctx.options
        varied, (y, statistics, dy), directions = saved[:7], saved[7:10], saved[10:]
        inner = options._replace(axis=-1) if ctx.only_axis else options

        def forward(x: Tensor, weight: Any, bias: Any, *others: Any) -> Tensors:
            def norm(x: Tensor) -> Tensor:
                return scale_and_shift(inner, standardise(inner, statistics, x), weight, bias)

            block = Block(None, None, *others, only_axis=ctx.only_axis)
            t = around(options, norm, x, block)
            if y is None:
                return [activate_block(options, t, block)]
            return [t * slopes_from_output(options.activation, options.negative_slope, y.detach())]

        composition = Composition(forward, (*varied, dy, *directions), 7, statistics.dtype)
        third = composition.pull_back(gradients)
        return *third[:7], None, None, *third[7:], None, None, None
