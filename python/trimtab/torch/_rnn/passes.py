"""The three fused passes of one layer, each the derivative of the one before.

Each runs the library in every direction: its whole layer, or its scan between the products
with weight_ih. The projection is part of the pass, so that its 3H values for each step need never
be saved.

The *inputs* are x, h0 and the weights of two directions, of which the second may be absent. x, h0
and weight_ih have one dtype. States and gates have a first axis for the direction, and y has the
directions side by side. The *sequences* are the lengths, offsets and resets.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from trimtab.torch._batch import Batch
from trimtab.torch._kernel import bind
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus
from trimtab.torch._register import register
from trimtab.torch._rnn import flops
from trimtab.torch._rnn.composed import compose, layer_as_stock
from trimtab.torch._rnn.options import INPUT_COUNT as _COUNT
from trimtab.torch._rnn.options import OPTIONS, SCHEMA, WEIGHTS_EACH_WAY, Options, count_ways
from trimtab.torch._rnn.projection import is_in_library, project, project_back, projected_direction

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_NAMES = "x", "hx", *_WEIGHTS, *(f"{name}_reverse" for name in _WEIGHTS)
_INPUTS = ", ".join(["Tensor input", *(f"Tensor? {name}" for name in _NAMES[1:])])
_DIRECTIONS = ", ".join(f"Tensor? dd{name}" for name in _NAMES)
_UPSTREAM = "Tensor? dy, Tensor? dh_final"
_SEQUENCES = "Tensor? lengths, Tensor? offsets, Tensor? resets"

# The axis along which a tensor has its sequences: time-major, and with batch_first.
_Axes = Sequence[tuple[int, int] | None]
_STEPS, _STATE, _GATES = (1, 0), (1, 1), (2, 1)
_INPUT_AXES: _Axes = _STEPS, _STATE, *[None] * (_COUNT - 2)
_SEQUENCE_AXES: _Axes = (0, 0), None, _STEPS


def _rows(prefix: str) -> str:
    """Of one direction's inputs beside x, or of their derivatives."""
    rows = "h0", "input_weight", "recurrent_weight", "input_bias", "recurrent_bias"
    return " ".join(f"{prefix}{a}={prefix}{b}" for a, b in zip(_NAMES[1:], rows, strict=False))


_FIRST = f"{OPTIONS} gru.reverse input=x {_rows('')} lengths offsets resets"
_BACKWARD = f"{_FIRST} y gates dy dh_final dx {_rows('d')}"
_forward = bind("gru_forward", f"{_FIRST} y h_final gates").run
_backward = bind("gru_backward", _BACKWARD).run
_double_backward = bind("gru_double_backward", f"{_BACKWARD} ddx {_rows('dd')} ddy ddh_final").run


def _returns(count: int) -> str:
    return f"({', '.join(['Tensor'] * count)})"


class _LayerPass(Pass):
    """An operator has the largest float for no clip, since AOTInductor cannot store infinity."""

    options_type = Options
    axes: ClassVar[_Axes]
    output_axes: ClassVar[_Axes]

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        *tensors, options, wanted = arguments
        return *tensors, *options._replace(clip=min(options.clip, sys.float_info.max)), wanted

    @classmethod
    def unflatten(cls, *flat: Any) -> tuple[Any, ...]:
        count = cls.tensor_count
        options = Options(*flat[count:-1])
        if options.clip == sys.float_info.max:
            options = options._replace(clip=math.inf)
        return *flat[:count], options, flat[-1]

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        """Calls with the same weights, and no gradient for them, are one with more sequences."""
        *tensors, options, wanted = arguments
        is_end_to_end = options.longest >= 0
        weights_differ = any(
            mapped and each is None for mapped, each in zip(batch.is_mapped, cls.axes, strict=True)
        )
        wants_weights = isinstance(wanted, tuple) and any(wanted[2:_COUNT])
        if is_end_to_end or weights_differ or wants_weights or batch.size == 0:
            return None
        for at, (spread, each) in enumerate(zip(batch.spread(tensors), cls.axes, strict=True)):
            if spread is not None and each is not None:
                axis = each[options.batch_first]
                tensors[at] = spread.movedim(0, axis).flatten(axis, axis + 1)
        outputs = list(cls.dispatch(*tensors, options, wanted))
        for at, (output, each) in enumerate(zip(outputs, cls.output_axes, strict=True)):
            if output is not None and each is not None:
                axis = each[options.batch_first]
                sizes = batch.size, output.shape[axis] // batch.size
                outputs[at] = output.unflatten(axis, sizes).movedim(axis, 0)
        return outputs


@register(f"gru({_INPUTS}, {_SEQUENCES}, {SCHEMA}, bool return_gates) -> {_returns(3)}")
class Layer(_LayerPass):
    """Gives y, h_final and, if asked, the gates."""

    optional_outputs = 1
    count_flops = staticmethod(flops.forward)
    axes, output_axes = (*_INPUT_AXES, *_SEQUENCE_AXES), (_STEPS, _STATE, _GATES)

    @staticmethod
    def allocate(*arguments: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        x, _, *weights, _, offsets, _, options, keeps_gates = arguments
        ways, steps, hidden = count_ways(weights), x.shape[:-1], weights[1].shape[1]
        batch = steps[not options.batch_first] if offsets is None else offsets.shape[0] - 1
        y, h_final = x.new_empty((*steps, ways * hidden)), x.new_empty((ways, batch, hidden))
        return y, h_final, x.new_empty((ways, *steps, 4 * hidden)) if keeps_gates else None

    @staticmethod
    def run(*arguments: Any) -> Tensors:
        x, (*sequences, options, _) = arguments[0], arguments[_COUNT:]
        y, h_final, gates = Layer.allocate(*arguments)
        ways, is_whole = count_ways(arguments[2:]), is_in_library(x)
        for way in range(ways):
            weight_ih, others = _one_way(arguments, way, is_whole)
            rows = x if is_whole else project(options, x, weight_ih)
            outputs = _side(y, way, ways), h_final[way], _pick(gates, way)
            _forward(*options, way, rows, *others, *sequences, *outputs)
        return y, h_final, gates

    @staticmethod
    def as_stock(*arguments: Any) -> Tensors:
        *sequences, options, _ = arguments[_COUNT:]
        return *layer_as_stock(options, *sequences, *arguments[:_COUNT]), None

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        y, _, gates = outputs
        ctx.save_for_backward(*tensors, y, gates)
        return (gates,)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dh_final: Tensor | None, _: None) -> Tensors:
        if dy is None and dh_final is None:
            return (None,) * (_COUNT + 5)
        *inputs, lengths, offsets, resets, y, gates = ctx.saved_tensors
        # The double backward pass itself accounts for what flows through y.
        saved = lengths, offsets, resets, y.detach(), gates
        wanted = ctx.needs_input_grad[:_COUNT]
        gradients = LayerBackward.call(*inputs, dy, dh_final, *saved, ctx.options, wanted)
        return *gradients[:_COUNT], *(None,) * 5

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        (*sequences, options, _), (y, h_final, gates) = arguments[_COUNT:], outputs
        # The tangents do not depend on these two, but are shaped as they are.
        upstream = y.detach(), h_final.detach()
        saved = *sequences, y.detach(), gates, None
        wanted = (False,) * _COUNT + (True, True)
        second = LayerDoubleBackward.call(
            *arguments[:_COUNT], *upstream, *tangents[:_COUNT], *saved, options, wanted
        )
        return *second[_COUNT:], None


@register(
    f"gru_backward({_INPUTS}, {_UPSTREAM}, {_SEQUENCES}, Tensor y, Tensor gates, {SCHEMA}, "
    f"bool[] wanted) -> {_returns(_COUNT + 1)}"
)
class LayerBackward(_LayerPass):
    """Gives the gradients for the inputs, and then that for a projection outside the library."""

    count_flops = staticmethod(flops.backward)
    axes = *_INPUT_AXES, _STEPS, _STATE, *_SEQUENCE_AXES, _STEPS, _GATES
    output_axes = *_INPUT_AXES, _GATES

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        gates, _, wanted = arguments[-3:]
        projected = _empty_projected(gates, wanted, gates.shape[:1])
        return *_empty_gradients(arguments, wanted), projected

    @staticmethod
    def run(*arguments: Any) -> Tensors:
        dy, dh_final, *sequences, y, gates, options, _ = arguments[_COUNT:]
        outputs = LayerBackward.allocate(*arguments)
        x, dx = arguments[0], outputs[0]
        ways, is_whole = count_ways(arguments[2:]), is_in_library(x)
        for way in range(ways):
            weight_ih, others = _one_way(arguments, way, is_whole)
            dweight_ih, dothers = _one_way(outputs, way, is_whole)
            inputs = x if is_whole else None, *others, *sequences
            saved = _side(y, way, ways), gates[way], _side(dy, way, ways), _pick(dh_final, way)
            own = _share_of(dx, way) if is_whole else _pick(outputs[-1], way)
            _backward(*options, way, *inputs, *saved, own, *dothers)
            if is_whole:
                _add_share(dx, own)
            else:
                project_back(options, own, x, weight_ih, dx, dweight_ih, way > 0, False)
        return outputs

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors, outputs[-1])
        return outputs[-1:]

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> Tensors:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[: _COUNT + 2]
        gradients = LayerDoubleBackward.call(
            *saved[: _COUNT + 2], *directions[:_COUNT], *saved[_COUNT + 2 :], ctx.options, wanted
        )
        return *gradients, *(None,) * 7

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        inputs, upstream = arguments[:_COUNT], arguments[_COUNT : _COUNT + 2]
        *saved, options, wanted = arguments[_COUNT + 2 :]
        directions, moved = tangents[:_COUNT], tangents[_COUNT : _COUNT + 2]
        totals: Tensors = [None] * _COUNT
        if any(are_present(moved)):
            totals = LayerBackward.call(*inputs, *moved, *saved, options, wanted)[:_COUNT]
        if any(are_present(directions)):  # a Hessian is its own transpose
            first = outputs[-1]
            if first is None and _projects_back(inputs[0], are_present(directions)):
                first = LayerBackward.call(*arguments[:-1], (True,) + (False,) * (_COUNT - 1))[-1]
            second = LayerDoubleBackward.call(
                *inputs, *upstream, *directions, *saved, first, options, (*wanted, False, False)
            )
            totals = list(map(plus, totals, second))
        return *totals, None


@register(
    f"gru_double_backward({_INPUTS}, {_UPSTREAM}, {_DIRECTIONS}, {_SEQUENCES}, Tensor y, "
    f"Tensor gates, Tensor? dprojected, {SCHEMA}, bool[] wanted) -> {_returns(_COUNT + 2)}"
)
class LayerDoubleBackward(_LayerPass):
    """Gives the gradients for the inputs, dy and dh_final. Its own derivative is composed."""

    count_flops = staticmethod(flops.double_backward)
    axes = *_INPUT_AXES, _STEPS, _STATE, *_INPUT_AXES, *_SEQUENCE_AXES, _STEPS, _GATES, _GATES
    output_axes = *_INPUT_AXES, _STEPS, _STATE

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        return _empty_gradients(arguments, arguments[-1])

    @staticmethod
    def run(*arguments: Any) -> Tensors:
        dy, dh_final, *directions = arguments[_COUNT:-8]
        *sequences, y, gates, dprojected, options, wanted = arguments[-8:]
        dx, *_, ddy, ddh_final = outputs = LayerDoubleBackward.allocate(*arguments)
        x, ddx = arguments[0], directions[0]
        ways, is_whole = count_ways(arguments[2:]), is_in_library(x)
        projected = _empty_projected(gates, wanted, ())
        for way in range(ways):
            weight_ih, others = _one_way(arguments, way, is_whole)
            dweight_ih, dothers = _one_way(outputs, way, is_whole)
            ddweight_ih, ddothers = _one_way(directions, way, is_whole)
            inputs = x if is_whole else None, *others, *sequences
            saved = _side(y, way, ways), gates[way], _side(dy, way, ways), _pick(dh_final, way)
            second = _share_of(dx, way) if is_whole else projected
            move = ddx if is_whole else projected_direction(options, x, weight_ih, ddx, ddweight_ih)
            moves = move, *ddothers, _side(ddy, way, ways), _pick(ddh_final, way)
            _double_backward(*options, way, *inputs, *saved, second, *dothers, *moves)
            if is_whole:
                _add_share(dx, second)
            else:
                project_back(options, second, x, weight_ih, dx, dweight_ih, way > 0, False)
                first = _pick(dprojected, way)
                project_back(options, first, ddx, ddweight_ih, dx, dweight_ih, True, True)
        return outputs

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        return compose(arguments[-2], *arguments[:-5]).evaluate()

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        ctx.options = arguments[-2]
        ctx.save_for_backward(*arguments[:-5])
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return *compose(ctx.options, *ctx.saved_tensors).pull_back(gradients), *(None,) * 8


def _one_way(inputs: Sequence[Any], way: int, is_whole: bool) -> tuple[Any, tuple[Any, ...]]:
    """Gives a direction's weight_ih, and all but x for the library, where a scan has none."""
    weight_ih, *others = inputs[2 + way * WEIGHTS_EACH_WAY : 2 + (way + 1) * WEIGHTS_EACH_WAY]
    return weight_ih, (_pick(inputs[1], way), weight_ih if is_whole else None, *others)


def _pick(stacked: Tensor | None, way: int) -> Tensor | None:
    return None if stacked is None else stacked[way]


def _side(y: Any, way: int, ways: int) -> Any:
    """One direction's part of a tensor of y's shape, if there is one."""
    return y if y is None or ways == 1 else y.chunk(ways, -1)[way]


def _share_of(dx: Tensor | None, way: int) -> Tensor | None:
    """Where one direction writes its part of dx, since the library adds to no output."""
    return dx if dx is None or way == 0 else dx.new_empty(dx.shape)


def _add_share(dx: Any, share: Tensor | None) -> None:
    if share is not dx:
        dx.add_(share)


def _empty_gradients(tensors: Sequence[Any], wanted: Sequence[bool]) -> Tensors:
    """dx is contiguous, since a product writes it as rows."""
    x = tensors[0]
    return x.new_empty(x.shape) if wanted[0] else None, *map(empty_if, wanted[1:], tensors[1:])


def _projects_back(like_x: Tensor, wanted: Sequence[bool]) -> bool:
    """Says whether x or a weight_ih is among these inputs, and their products are taken apart."""
    return not is_in_library(like_x) and (wanted[0] or any(wanted[2:_COUNT:WEIGHTS_EACH_WAY]))


def _empty_projected(gates: Tensor, wanted: Sequence[bool], first: Sequence[int]) -> Tensor | None:
    if not _projects_back(gates, wanted):
        return None
    _, *steps, width = gates.shape
    return gates.new_empty((*first, *steps, width // 4 * 3))
