"""The pointwise block's three passes, each the derivative of the one before."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, empty_like

from trimtab import _native
from trimtab.torch._activate import STRAIGHT, activate, check_slope, is_told_by_output
from trimtab.torch._batch import Batch, as_samples, with_rank
from trimtab.torch._composition import Composition
from trimtab.torch._forms import (
    DTYPES,
    NO_DTYPE,
    Form,
    check_operand,
    empty_gradient,
    forms_of,
    summed_to,
    unless_full,
)
from trimtab.torch._kernel import bind
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus, schema_of
from trimtab.torch._register import register
from trimtab.torch._tape import wanted_by

X, BIAS, GATE, SKIP, SLOPE = range(5)
NAMES = "input", "bias", "gate", "skip", "slope"
_SCHEMA = "int activation, float negative_slope"
_OPTIONS = "pointwise.activation pointwise.negative_slope"
_SAVED = "dy input=x bias gate slope"
_SAVED_SCHEMA = f"Tensor dy, {schema_of('input bias gate slope')}"
_DIRECTIONS = "ddx ddbias ddgate ddskip ddslope"
_FIVE = "(Tensor, Tensor, Tensor, Tensor, Tensor)"


class Activated(NamedTuple):
    activation: int = _native.IDENTITY
    negative_slope: float = 0.0


def composed(options: Activated, x: Tensor, bias: Any, gate: Any, skip: Any, slope: Any) -> Tensor:
    y = activate(*options, x if bias is None else x + bias, slope)
    y = y if gate is None else y * gate
    return y if skip is None else y + skip


def check(options: Activated, x: Tensor, *others: Any) -> None:
    """What the C library checks, for the calls that do not reach it."""
    for name, each in zip(NAMES[1:], others, strict=True):
        check_operand(name, each, x)
    check_slope(options.activation, others[-1])


def _compose(options: Activated, dy: Tensor, *others: Any) -> Composition:
    """The double backward pass on these tensors, with a place for the skip among its inputs."""
    x, bias, gate, slope, *directions = others

    def forward(x: Tensor | None, *others: Any) -> Tensors:
        return [composed(options, torch.zeros_like(dy) if x is None else x, *others)]

    dtype = torch.promote_types(result_dtype(dy, x), torch.float32)
    return Composition(forward, (x, bias, gate, None, slope, dy, *directions), 5, dtype)


def _fold(chosen: Any, batch: Batch, arguments: Sequence[Any], *last: Any) -> Tensors | None:
    """The batch is one more axis, ahead of the first tensor's. `last` follow the options."""
    count = chosen.tensor_count
    tensors, options = batch.spread(arguments[:count]), arguments[count]
    rank = tensors[0].dim()
    if rank > _native.MAX_RANK:
        return None
    likes = chosen.allocate(*batch.sample(arguments[:count], 0), *arguments[count:])
    lined_up = (None if each is None else with_rank(each, rank) for each in tensors)
    return list(map(as_samples, chosen.dispatch(*lined_up, options, *last), likes))


def result_dtype(x: Tensor, *others: Tensor | None) -> torch.dtype:
    dtype = x.dtype
    for each in others:
        dtype = dtype if each is None or each.dim() == 0 else torch.promote_types(dtype, each.dtype)
    return dtype


@register(
    f"pointwise(Tensor input, {schema_of('bias gate skip slope')}, {_SCHEMA}, int y_dtype)"
    " -> Tensor"
)
class Pointwise(Pass):
    options_type = Activated
    taped_inputs = 5
    kernel = bind("pointwise_forward", f"input=x bias gate skip slope {_OPTIONS} .y_dtype", "y")

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        *operands, options, code = arguments
        check(options, *operands)
        dtype = result_dtype(*operands[:SLOPE]) if code == NO_DTYPE else DTYPES[code]
        return (empty_like(operands[X], dtype=dtype),)

    @staticmethod
    def as_stock(*arguments: Any) -> Tensors:
        x, *others, options, code = arguments
        dtype = result_dtype(x, *others[:-1]) if code == NO_DTYPE else DTYPES[code]
        wide = torch.promote_types(torch.promote_types(x.dtype, dtype), torch.float32)
        return (composed(options, x.to(wide), *others).to(dtype),)

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        x, bias, gate, _, slope, options, _ = arguments
        # The pass requires a dy, on which its last output does not depend.
        saved, wanted = (outputs[0].detach(), x, bias, gate, slope), (*[False] * 4, True)
        return (PointwiseDoubleBackward.call(*saved, *tangents, options, wanted)[-1],)

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        code = arguments[-1]
        if code == NO_DTYPE:  # a batch of scalars must not promote it
            code = DTYPES.index(result_dtype(*batch.sample(arguments[:5], 0)[:SLOPE]))
        return _fold(cls, batch, arguments, code)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Any) -> Tensors:
        x, bias, gate, skip, slope, ctx.options, _ = arguments
        ctx.forms, y = forms_of(arguments[:5]), outputs[0]
        if ctx.options.activation == _native.IDENTITY and not ctx.needs_input_grad[GATE]:
            x = bias = None
        elif gate is skip is None and is_told_by_output(*ctx.options) and x.dtype is y.dtype:
            x, bias = y, None
        ctx.save_for_backward(x, bias, gate, slope)
        return ()

    @staticmethod
    def recall(options: Sequence[Any], forms: Any, _: object) -> dict[str, Any]:
        return {"options": Activated(*options[:2]), "forms": [Form(*each) for each in forms]}

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Tensors:
        if dy is None:
            return (None,) * 7
        saved, forms = ctx.saved_tensors, ctx.forms
        codes = [
            form.code if wants else NO_DTYPE
            for form, wants in zip(forms, wanted_by(ctx), strict=False)
        ]
        is_sum = ctx.options.activation == _native.IDENTITY and saved[2] is None
        own = Form(dy.shape, DTYPES.index(dy.dtype))
        passed = [
            i for i in ((X, BIAS, SKIP) if is_sum else (SKIP,)) if (forms[i].shape, codes[i]) == own
        ]
        shares_dx = codes[X] != NO_DTYPE and (forms[BIAS].shape, codes[BIAS]) == forms[X]
        found_apart = (*passed, BIAS) if shares_dx else passed
        wanted = tuple(NO_DTYPE if i in found_apart else code for i, code in enumerate(codes))
        found: list[Tensor | None] = [None] * 5
        if max(wanted) != NO_DTYPE:
            shapes = (unless_full(forms[each], dy) for each in (BIAS, SKIP))
            found = [*PointwiseBackward.call(dy, *saved, ctx.options, wanted, *shapes)]
        found = [dy if i in passed else each for i, each in enumerate(found)]
        found[BIAS] = found[X] if shares_dx else found[BIAS]
        return *found, None, None


@register(
    f"pointwise_backward({_SAVED_SCHEMA}, {_SCHEMA}, int[] dtypes, SymInt[]? bias_shape, "
    f"SymInt[]? skip_shape) -> {_FIVE}"
)
class PointwiseBackward(Pass):
    """Gives the gradients that have a dtype. Where an activation's output tells its derivative,
    that may stand for x, with no bias."""

    options_type = Activated
    _run = staticmethod(
        bind("pointwise_backward", f"{_SAVED} {_OPTIONS} dx dbias dgate dskip dslope").run
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        dy, x, bias, gate, slope, _, codes, bias_shape, skip_shape = arguments
        likes, shapes = (x, bias, gate, None, slope), (None, bias_shape, None, skip_shape, None)
        return tuple(
            empty_gradient(c, like, dy, s) for c, like, s in zip(codes, likes, shapes, strict=True)
        )

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        outputs = cls.allocate(*arguments)
        cls._run(*arguments[:5], *arguments[5], *outputs)
        return outputs

    @classmethod
    def tangents(cls, arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        dy, x, bias, gate, slope, options, *others = arguments
        tdy, tx, tbias, tgate, tslope = tangents
        found: Tensors = [None] * 5
        if tdy is not None:
            found = cls.call(tdy, x, bias, gate, slope, options, *others)
        if x is None:  # there is no activation, and dgate is not wanted
            terms = (None if tgate is None else dy * tgate,) * 2
            return *map(plus, found, map(summed_to, terms, outputs)), *found[GATE:]
        if not any(are_present(tangents[1:])):
            return found
        # A Hessian is its own transpose.
        wanted = *are_present(outputs[:SKIP]), outputs[SLOPE] is not None, False
        tensors = *arguments[:5], tx, tbias, tgate, None, tslope
        curved = PointwiseDoubleBackward.call(*tensors, options, wanted)
        return list(map(plus, found, (*curved[:SKIP], None, curved[SKIP])))

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        codes, *shapes = arguments[-3:]
        rank = arguments[0].dim() - batch.is_mapped[0]
        batched = (None if s is None else (batch.size, *[1] * (rank - len(s)), *s) for s in shapes)
        return _fold(cls, batch, arguments, codes, *batched)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        ctx.options = arguments[5]
        ctx.save_for_backward(*arguments[:5])
        return ()

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> Tensors:
        wants_dy, *wants = wanted_by(ctx)[:5]
        if ctx.options.activation in STRAIGHT and directions[GATE] is None:
            wants[X] = wants[BIAS] = False  # None spares the layers before a pass over zeros
        *found, ddy = PointwiseDoubleBackward.call(
            *ctx.saved_tensors, *directions, ctx.options, (*wants, wants_dy)
        )
        return ddy, *found, None, None, None, None


@register(
    f"pointwise_double_backward({_SAVED_SCHEMA}, {schema_of(_DIRECTIONS)}, {_SCHEMA}, "
    f"bool[5] wanted) -> {_FIVE}"
)
class PointwiseDoubleBackward(Pass):
    """Gives the gradients for x, bias, gate, slope and dy. Its own derivative is composed."""

    options_type = Activated
    _run = staticmethod(
        bind(
            "pointwise_double_backward",
            f"{_SAVED} {_DIRECTIONS} {_OPTIONS} dx dbias dgate dslope ddy",
        ).run
    )

    @staticmethod
    def allocate(dy: Tensor, *others: Any) -> Tensors:
        return tuple(map(empty_if, others[-1], (*others[:4], dy)))

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        outputs = cls.allocate(*arguments)
        cls._run(*arguments[:10], *arguments[10], *outputs)
        return outputs

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        second = _compose(arguments[10], *arguments[:10]).evaluate()
        return *second[:SKIP], *second[SLOPE:]

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        return _fold(cls, batch, arguments, arguments[-1])

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        composition = _compose(ctx.options, *ctx.saved_tensors)
        third = composition.pull_back((*gradients[:SKIP], None, *gradients[SKIP:]))
        return third[5], *third[:SKIP], third[SLOPE], *third[6:], None, None
