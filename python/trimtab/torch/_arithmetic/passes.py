"""The three fused passes, each the derivative of the one before.

An operand that no wanted gradient depends on is not saved, and is None from then on.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab._native import DIV, MAXIMUM, MINIMUM, MUL
from trimtab.torch._arithmetic.composed import compose
from trimtab.torch._arithmetic.operands import COMPARISONS, Operand, is_host_scalar, layout_of
from trimtab.torch._arithmetic.options import Layout, Options, dense, describe
from trimtab.torch._batch import Batch, with_rank
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_forward_mode
from trimtab.torch._pass import Pass, Tensors, are_present, plus
from trimtab.torch._register import register

_NUMBERS_AND_KIND = "Scalar? x_number, Scalar? y_number, int kind"
_OPERANDS = "operand:x operand:y"  # of which a schema has the tensors, and later the numbers
_LAYOUTS = "SymInt[] x_shape, SymInt[] x_strides, SymInt[] y_shape, SymInt[] y_strides"
_double_backward = bind(
    "binary_double_backward", f"binary.kind {_OPERANDS} dz ddx ddy dx dy ddz"
).run


def _apart(values: Sequence[Any]) -> tuple[list[Tensor | None], list[float | None]]:
    """Autograd and the dispatcher both take tensors and numbers separately."""
    tensors: list[Any] = [*values]
    numbers: list[Any] = [None] * len(values)
    for at, each in enumerate(values):
        if not (each is None or isinstance(each, Tensor)):
            tensors[at], numbers[at] = None, each
    return tensors, numbers


def _together(tensors: Tensors, numbers: Sequence[float | None]) -> list[Any]:
    return [number if each is None else each for each, number in zip(tensors, numbers, strict=True)]


def _save(ctx: Any, *values: Operand | None) -> Tensors:
    tensors, ctx.numbers = _apart(values)
    ctx.save_for_backward(*tensors)
    return ()


def _saved(ctx: Any) -> list[Any]:
    return _together(ctx.saved_tensors, ctx.numbers)


def _allocate_if(is_wanted: bool, beside: Tensor, layout: Layout) -> Tensor | None:
    return beside.new_empty_strided(*layout) if is_wanted else None


@register(f"binary(Tensor? x, Tensor? y, {_NUMBERS_AND_KIND}) -> Tensor")
class Binary(Pass):
    """Gives z. Its only option is the kind."""

    kernel = bind("binary_forward", f"{_OPERANDS} {_OPERANDS} binary.kind", "z")
    taped_inputs = 2

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        tensors, numbers = _apart(arguments[:2])
        return *tensors, *numbers, arguments[2]

    @classmethod
    def unflatten(cls, *flat: Any) -> tuple[Any, ...]:
        return *_together(flat[:2], flat[2:4]), flat[4]

    @staticmethod
    def allocate(x: Operand, y: Operand, kind: int) -> tuple[Tensor]:
        like = y if isinstance(y, Tensor) and is_host_scalar(x) else x
        assert isinstance(like, Tensor)
        layout = describe(kind, layout_of(x), layout_of(y)).z
        dtype = torch.bool if kind in COMPARISONS else like.dtype
        return (like.new_empty_strided(*layout, dtype=dtype),)

    @staticmethod
    def recall(options: Sequence[Any], _: object, inputs: Sequence[Any]) -> dict[str, Any]:
        layouts, numbers = zip(*inputs, strict=True)
        return {"options": describe(options[0], *layouts), "numbers": numbers}

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        x, y, kind = arguments
        if kind in COMPARISONS:
            return outputs
        ctx.options = describe(kind, layout_of(x), layout_of(y))
        wants_x, wants_y = ctx.needs_input_grad[:2]
        if kind == MUL and not (wants_x and wants_y) and is_forward_mode():
            wants_x = wants_y = True  # the kernels take a tangent only beside its operand
        selects = kind in (MAXIMUM, MINIMUM)
        needs_x = selects or (wants_y and kind in (MUL, DIV))
        needs_y = selects or kind == DIV or (wants_x and kind == MUL)
        return _save(ctx, x if needs_x else None, y if needs_y else None)

    @staticmethod
    def backward(ctx: Any, dz: Tensor | None) -> Tensors:
        if dz is None:
            return None, None, None
        wants_x, wants_y = ctx.needs_input_grad[:2]
        dx_is_dz, dy_is_dz = ctx.options.passes_on
        if (dx_is_dz or not wants_x) and (dy_is_dz or not wants_y):
            return dz if wants_x else None, dz if wants_y else None, None
        return *BinaryBackward.call(*_saved(ctx), dz, ctx.options, (wants_x, wants_y)), None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Any:
        x, y, kind = arguments
        if kind in COMPARISONS:
            return (None,)
        options = describe(kind, layout_of(x), layout_of(y))
        return BinaryDoubleBackward.call(x, y, None, *tangents, options, (False, False, True))[2:]

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        pairs = list(zip(arguments[:2], batch.is_mapped, strict=True))
        rank = max(len(layout_of(each)[0]) + (not mapped) for each, mapped in pairs)
        if rank > _native.MAX_RANK:
            return None
        lined_up = [with_rank(each, rank) if mapped else each for each, mapped in pairs]
        return cls.dispatch(*lined_up, arguments[2])


class _GradientPass(Pass):
    """Takes x, y and other tensors, then the options and what is wanted."""

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        x, y, *others, options, wanted = arguments
        tensors, numbers = _apart((x, y))
        return *tensors, *others, *numbers, options.kind, *options.x, *options.y, wanted

    @classmethod
    def unflatten(cls, *flat: Any) -> tuple[Any, ...]:
        x, y, *others, x_number, y_number, kind = flat[:-5]
        options = describe(kind, flat[-5:-3], flat[-3:-1])
        return *_together((x, y), (x_number, y_number)), *others, options, flat[-1]

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        *given, options, wanted = arguments
        shapes = [layout[0] for layout in (options.x, options.y, options.z)]
        rank = len(shapes[2]) + 1
        if rank > _native.MAX_RANK:
            return None
        values = [
            with_rank(each, rank) if isinstance(each, Tensor) else each
            for each in batch.spread(given)
        ]
        layouts = [dense((batch.size, *[1] * (rank - 1 - len(s)), *s)) for s in shapes[:2]]
        like = next(each for each in values[2:] if each is not None)
        for at, each in enumerate(given[:2]):
            if each is not None and not (
                isinstance(each, Tensor) and (each.dtype, each.device) == (like.dtype, like.device)
            ):
                values[at], layouts[at] = each, layout_of(each)  # it stays the library's number
        outputs = cls.dispatch(*values, describe(options.kind, *layouts), wanted)
        return [
            None if each is None else each.reshape(batch.size, *shape)
            for each, shape in zip(outputs, shapes, strict=False)
        ]


@register(
    f"binary_backward(Tensor? x, Tensor? y, Tensor dz, {_NUMBERS_AND_KIND}, {_LAYOUTS}, "
    "bool[2] wanted) -> (Tensor, Tensor)"
)
class BinaryBackward(_GradientPass):
    """Gives dx and dy, each summed to its operand's shape."""

    kernel = bind(
        "binary_backward",
        f"{_OPERANDS} dz {_OPERANDS} binary.kind "
        "shape:dx strides:dx shape:dy strides:dy asks:dx,dy",
        "dx dy",
    )

    @staticmethod
    def allocate(x: object, y: object, dz: Tensor, options: Options, wanted: Any) -> Tensors:
        return _allocate_if(wanted[0], dz, options.x), _allocate_if(wanted[1], dz, options.y)

    @classmethod
    def run_as_operator(cls, *arguments: Any) -> Any:
        return super().run(*arguments)

    @staticmethod
    def run(*arguments: Any) -> Tensors:
        # Passed on from here, both gradients come back to one double backward, which adds them.
        return _passing_dz_on(BinaryBackward.run_as_operator, *arguments)

    @classmethod
    def dispatch(cls, *arguments: Any) -> Tensors:
        return _passing_dz_on(lambda *rest: cls.operate(*cls.flatten(*rest)), *arguments)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        x, y, dz, ctx.options, _ = arguments
        ctx.is_curved = _is_curved(ctx.options) and any(ctx.needs_input_grad[:2])
        return _save(ctx, x, y, dz if ctx.is_curved else None)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor | None, ddy: Tensor | None) -> Tensors:
        wants_x, wants_y, wants_dz = ctx.needs_input_grad[:3]
        curved = _curvature(ctx.options, (wants_x, wants_y), ddx, ddy)
        wanted = (*curved, wants_dz and (ddx is not None or ddy is not None))
        if not any(wanted):
            return (None,) * 5
        return *BinaryDoubleBackward.call(*_saved(ctx), ddx, ddy, ctx.options, wanted), None, None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        (x, y, dz, options, wanted), (tx, ty, tdz) = arguments, tangents
        totals = (None, None) if tdz is None else BinaryBackward.call(x, y, tdz, options, wanted)
        curved = _curvature(options, wanted, tx, ty)
        if not any(curved):
            return totals
        second = BinaryDoubleBackward.call(x, y, dz, tx, ty, options, (*curved, False))
        return list(map(plus, totals, second))


def _passing_dz_on(
    run: Any, x: object, y: object, dz: Tensor, options: Options, wanted: Sequence[bool]
) -> Tensors:
    dx_is_dz, dy_is_dz = wanted[0] and options.passes_on[0], wanted[1] and options.passes_on[1]
    dx, dy = run(x, y, dz, options, (wanted[0] and not dx_is_dz, wanted[1] and not dy_is_dz))
    return dz if dx_is_dz else dx, dz if dy_is_dz else dy


def _is_curved(options: Options) -> bool:
    """The other kinds are linear in x and y, at least piecewise."""
    return options.kind in (MUL, DIV)


def _curvature(
    options: Options, wanted: Sequence[bool], ddx: Tensor | None, ddy: Tensor | None
) -> tuple[bool, bool]:
    """Which of the wanted second-order gradients, for x and for y, are not 0."""
    moves_x, moves_y = are_present((ddx, ddy)) if _is_curved(options) else (False, False)
    return wanted[0] and moves_y, wanted[1] and (moves_x or (moves_y and options.kind == DIV))


@register(
    "binary_double_backward(Tensor? x, Tensor? y, Tensor? dz, Tensor? ddx, Tensor? ddy, "
    f"{_NUMBERS_AND_KIND}, {_LAYOUTS}, bool[3] wanted) -> (Tensor, Tensor, Tensor)"
)
class BinaryDoubleBackward(_GradientPass):
    """Gives the gradients for x, y and dz. Its own derivative is composed, not fused."""

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        ddx, ddy, options, wanted = arguments[3:]
        like = ddy if ddx is None else ddx
        return (
            _allocate_if(wanted[0], like, options.x),
            _allocate_if(wanted[1], like, options.y),
            _allocate_if(wanted[2], like, options.z),
        )

    @staticmethod
    def run(*arguments: Any) -> Tensors:
        x, y, dz, ddx, ddy, options, _ = arguments
        dx, dy, ddz = BinaryDoubleBackward.allocate(*arguments)
        # The library requires dz, but for ddz alone only its shape matters.
        dz = ddz if dz is None else dz
        assert dz is not None
        _double_backward(options.kind, x, y, dz, ddx, ddy, dx, dy, ddz)
        return dx, dy, ddz

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        return compose(arguments[5], *arguments[:5]).evaluate()

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *values, ctx.options, _ = arguments
        return _save(ctx, *values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        third = compose(ctx.options, *_saved(ctx)).pull_back(gradients)
        pairs = zip(third, ctx.needs_input_grad, strict=False)
        return *(gradient if is_wanted else None for gradient, is_wanted in pairs), None, None
