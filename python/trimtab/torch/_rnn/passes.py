"""The three fused passes of one layer, each the derivative of the one before, for each cell.

Each runs the library's layer in every direction, of which the second may be absent. x and the
states have one dtype. States and gates have a first axis for the direction, and y has the
directions side by side. The *results* are y and the final states, and the *sequences* are the
lengths, offsets and resets.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from trimtab.torch._batch import Batch
from trimtab.torch._kernel import bind
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus, schema_of
from trimtab.torch._register import register
from trimtab.torch._rnn import flops
from trimtab.torch._rnn.composed import compose, layer_as_stock
from trimtab.torch._rnn.options import CELLS, GRU, OPTIONS, Cell, Options

# The axis along which a tensor has its sequences: time-major, and with batch_first.
_Axes = Sequence[tuple[int, int] | None]
_STEPS, _STATE, _GATES = (1, 0), (1, 1), (2, 1)
_SEQUENCE_AXES: _Axes = (0, 0), None, _STEPS

ROWS = {
    "hx": "h0",
    "cx": "c0",
    "weight_ih": "input_weight",
    "weight_hh": "recurrent_weight",
    "bias_ih": "input_bias",
    "bias_hh": "recurrent_bias",
    "weight_hr": "projection_weight",
}
_FINALS = {"hx": "h_final", "cx": "c_final"}


class _LayerPass(Pass):
    """An operator has the largest float for no clip, since AOTInductor cannot store infinity."""

    options_type = Options

    # `_define` sets these.
    cell: ClassVar[Cell]
    inputs: ClassVar[int]  # how many there are
    results: ClassVar[int]
    spare: ClassVar[tuple[None, ...]]  # a tensor of the GRU's stored schemas, which nothing uses
    fields: ClassVar[tuple[str, ...]]  # the options that its operator has
    axes: ClassVar[_Axes]
    output_axes: ClassVar[_Axes]
    run_way: ClassVar[Any]
    first_order: ClassVar[type[Pass]]
    second_order: ClassVar[type[Pass]]

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        *tensors, options, wanted = arguments
        options = options._replace(clip=min(options.clip, sys.float_info.max))
        return *tensors, *[getattr(options, name) for name in cls.fields], wanted

    @classmethod
    def unflatten(cls, *flat: Any) -> tuple[Any, ...]:
        count = cls.tensor_count
        options = Options(cls.cell.code, **dict(zip(cls.fields, flat[count:-1], strict=True)))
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
        wants_weights = isinstance(wanted, tuple) and any(wanted[cls.results : cls.inputs])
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

    @classmethod
    def inputs_of(cls, inputs: Sequence[Any], way: int) -> list[Any]:
        """One direction's, without x; or likewise of their derivatives."""
        states = [_pick(each, way) for each in cls.cell.states_of(inputs)]
        return [*states, *cls.cell.weights_of(inputs, way)]


class _Layer(_LayerPass):
    """Gives the results and, if asked and if the cell has any, the gates."""

    optional_outputs = 1
    count_flops = staticmethod(flops.forward)

    @classmethod
    def allocate(cls, *arguments: Any) -> Tensors:
        x, (offsets, _, options, keeps_gates), cell = arguments[0], arguments[-4:], cls.cell
        _, weight_hh, _, _, *projection = cell.weights_of(arguments, 0)
        ways, steps = cell.count_ways(arguments), x.shape[:-1]
        widths = weight_hh.shape[1], weight_hh.shape[0] // cell.gates
        batch = steps[not options.batch_first] if offsets is None else offsets.shape[0] - 1
        finals = [x.new_empty((ways, batch, width)) for width in widths[: len(cell.states)]]
        saved = cell.saved + any(are_present(projection))
        gates = x.new_empty((ways, *steps, saved * widths[1])) if keeps_gates and saved else None
        return x.new_empty((*steps, ways * widths[0])), *finals, gates

    @classmethod
    def run(cls, *arguments: Any) -> Tensors:
        *sequences, options, _ = arguments[cls.inputs :]
        *results, gates = outputs = cls.allocate(*arguments)
        ways = cls.cell.count_ways(arguments)
        for way in range(ways):
            inputs = arguments[0], *cls.inputs_of(arguments, way), *sequences
            cls.run_way(*options, way, *inputs, *_results_of(results, way, ways), _pick(gates, way))
        return outputs

    @classmethod
    def as_stock(cls, *arguments: Any) -> Tensors:
        *sequences, options, _ = arguments[cls.inputs :]
        return *layer_as_stock(options, sequences, arguments[: cls.inputs]), None

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors, outputs[0], outputs[-1])
        return outputs[-1:]

    @classmethod
    def backward(cls, ctx: Any, *arrived: Tensor | None) -> Tensors:
        count, upstream = cls.inputs, arrived[: cls.results]
        if not any(are_present(upstream)):
            return (None,) * (count + 5)
        *inputs, lengths, offsets, resets, y, gates = ctx.saved_tensors
        # The double backward pass itself accounts for what flows through y.
        saved = lengths, offsets, resets, y.detach(), gates
        wanted = ctx.needs_input_grad[:count]
        gradients = cls.first_order.call(*inputs, *upstream, *saved, ctx.options, wanted)
        return *gradients[:count], *(None,) * 5

    @classmethod
    def tangents(cls, arguments: Sequence[Any], outputs: Any, tangents: Tensors) -> Tensors:
        count, (*sequences, options, _) = cls.inputs, arguments[cls.inputs :]
        # The tangents do not depend on these, but are shaped as they are.
        upstream = [each.detach() for each in outputs[:-1]]
        saved = *sequences, upstream[0], outputs[-1], *cls.spare
        wanted = (False,) * count + (True,) * cls.results
        second = cls.second_order.call(
            *arguments[:count], *upstream, *tangents[:count], *saved, options, wanted
        )
        return *second[count:], None


class _LayerBackward(_LayerPass):
    """Gives the gradients for the inputs."""

    count_flops = staticmethod(flops.backward)

    @classmethod
    def allocate(cls, *arguments: Any) -> Tensors:
        return *_empty_gradients(arguments, arguments[-1]), *cls.spare

    @classmethod
    def run(cls, *arguments: Any) -> Tensors:
        outputs = cls.allocate(*arguments)
        _run_gradients(cls, arguments, arguments[-7:-2], outputs, lambda way, ways: ())
        return outputs

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @classmethod
    def backward(cls, ctx: Any, *directions: Tensor | None) -> Tensors:
        saved, count = ctx.saved_tensors, cls.inputs + cls.results
        tensors = *saved[:count], *directions[: cls.inputs], *saved[count:], *cls.spare
        gradients = cls.second_order.call(*tensors, ctx.options, ctx.needs_input_grad[:count])
        return *gradients, *(None,) * 7

    @classmethod
    def tangents(cls, arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        count, end = cls.inputs, cls.inputs + cls.results
        *saved, options, wanted = arguments[end:]
        directions, moved = tangents[:count], tangents[count:end]
        totals: Tensors = [None] * count
        if any(are_present(moved)):
            totals = cls.call(*arguments[:count], *moved, *saved, options, wanted)[:count]
        if any(are_present(directions)):  # a Hessian is its own transpose
            wanted = *wanted, *(False,) * cls.results
            second = cls.second_order.call(
                *arguments[:end], *directions, *saved, *cls.spare, options, wanted
            )
            totals = list(map(plus, totals, second))
        return *totals, *cls.spare


class _LayerDoubleBackward(_LayerPass):
    """Gives the gradients for the inputs and the results'. Its own derivative is composed."""

    count_flops = staticmethod(flops.double_backward)

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        return _empty_gradients(arguments, arguments[-1])

    @classmethod
    def run(cls, *arguments: Any) -> Tensors:
        outputs, first = cls.allocate(*arguments), cls.inputs + cls.results
        directions, saved = arguments[first:], arguments[first + cls.inputs :][:5]

        def moves(way: int, ways: int) -> Sequence[Any]:
            moved = _results_of(outputs[cls.inputs :], way, ways)
            return directions[0], *cls.inputs_of(directions, way), *moved

        _run_gradients(cls, arguments, saved, outputs, moves)
        return outputs

    @classmethod
    def differentiable(cls, arguments: Sequence[Any]) -> Sequence[Any]:
        """With the sequences."""
        return arguments[: 2 * cls.inputs + cls.results + 3]

    @classmethod
    def composed(cls, *arguments: Any) -> Tensors:
        return compose(arguments[-2], *cls.differentiable(arguments)).evaluate()

    @classmethod
    def save(cls, ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        ctx.options = arguments[-2]
        ctx.save_for_backward(*cls.differentiable(arguments))
        return ()

    @classmethod
    def backward(cls, ctx: Any, *gradients: Tensor | None) -> Tensors:
        found = compose(ctx.options, *ctx.saved_tensors).pull_back(gradients)
        return *found, *(None,) * 7, *cls.spare


def _run_gradients(
    chosen: type[_LayerPass],
    arguments: Sequence[Any],
    saved: Sequence[Any],
    outputs: Any,
    moves: Any,
) -> None:
    """`saved` has the sequences, y and the gates. `moves` gives a direction's further tensors."""
    (*sequences, y, gates), dx = saved, outputs[0]
    upstream = arguments[chosen.inputs : chosen.inputs + chosen.results]
    ways = chosen.cell.count_ways(arguments)
    for way in range(ways):
        inputs = arguments[0], *chosen.inputs_of(arguments, way), *sequences
        history = _side(y, way, ways), _pick(gates, way), *_results_of(upstream, way, ways)
        share = dx if dx is None or way == 0 else dx.new_empty(dx.shape)  # no output is added to
        gradients = share, *chosen.inputs_of(outputs, way)
        chosen.run_way(*arguments[-2], way, *inputs, *history, *gradients, *moves(way, ways))
        if share is not dx:
            dx.add_(share)


def _pick(stacked: Tensor | None, way: int) -> Tensor | None:
    return None if stacked is None else stacked[way]


def _side(y: Any, way: int, ways: int) -> Any:
    """One direction's part of a tensor of y's shape, if there is one."""
    return y if y is None or ways == 1 else y.chunk(ways, -1)[way]


def _results_of(results: Sequence[Any], way: int, ways: int) -> list[Any]:
    return [_side(results[0], way, ways), *[_pick(each, way) for each in results[1:]]]


def _empty_gradients(tensors: Sequence[Any], wanted: Sequence[bool]) -> Tensors:
    """dx is contiguous, since a product writes it as rows."""
    x = tensors[0]
    return x.new_empty(x.shape) if wanted[0] else None, *map(empty_if, wanted[1:], tensors[1:])


def _define(cell: Cell) -> Any:
    """Registers a cell's three operators, and gives the forward pass."""
    own, finals = (*cell.states, *cell.weights), [_FINALS[name] for name in cell.states]
    names, results = (*own, *[f"{name}_reverse" for name in cell.weights]), ("y", *finals)
    spare = (None,) * (cell is GRU)
    fields = *cell.options, "clip", "batch_first", "allow_tf32", "longest"

    def listed(prefix: str, names: Sequence[str]) -> str:
        return " ".join(prefix + name for name in names)

    def rows(prefix: str) -> str:
        return " ".join(f"{prefix}{name}={prefix}{ROWS[name]}" for name in own)

    inputs, sequences = f"Tensor input, {schema_of(listed('', names))}", "lengths offsets resets"
    upstream, directions = listed("d", results), listed("dd", ("x", *names))
    history = f"{schema_of(sequences)}, Tensor y, Tensor{'' if cell.saved else '?'} gates"
    first = f"{OPTIONS} rnn.reverse input=x {rows('')} {sequences}"
    back = f"{first} y gates {upstream} dx {rows('d')}"
    result_axes: _Axes = _STEPS, *[_STATE] * len(finals)
    input_axes: _Axes = *result_axes, *[None] * (2 * len(cell.weights))
    history_axes: _Axes = *_SEQUENCE_AXES, _STEPS, _GATES

    def make(
        base: type[_LayerPass],
        order: str,
        tensors: str,
        bound: str,
        axes: _Axes,
        output_axes: _Axes,
    ) -> Any:
        types, suffix = Options.__annotations__, order or "_forward"
        options = ", ".join(f"{types[name].__name__} {name}" for name in fields)
        last = "bool[] wanted" if order else "bool return_gates"
        returns = ", ".join(["Tensor"] * len(output_axes))
        members = {
            "cell": cell,
            "inputs": cell.input_count,
            "results": len(results),
            "spare": spare,
            "fields": fields,
            "axes": axes,
            "output_axes": output_axes,
            "run_way": bind(f"rnn{suffix}", bound, label=cell.name + suffix).run,
        }
        chosen = type(cell.name.upper() + base.__name__[1:], (base,), members)
        return register(f"{cell.name}{order}({tensors}, {options}, {last}) -> ({returns})")(chosen)

    layer = make(
        _Layer,
        "",
        f"{inputs}, {schema_of(sequences)}",
        f"{first} {listed('', results)} gates",
        (*input_axes, *_SEQUENCE_AXES),
        (*result_axes, _GATES),
    )
    backward = layer.first_order = make(
        _LayerBackward,
        "_backward",
        f"{inputs}, {schema_of(upstream)}, {history}",
        back,
        (*input_axes, *result_axes, *history_axes),
        (*input_axes, *spare),
    )
    layer.second_order = backward.second_order = make(
        _LayerDoubleBackward,
        "_double_backward",
        f"{inputs}, {schema_of(f'{upstream} {directions}')}, {history}"
        + ", Tensor? dprojected" * len(spare),
        f"{back} ddx {rows('dd')} {listed('dd', results)}",
        (*input_axes, *result_axes, *input_axes, *history_axes, *spare),
        (*input_axes, *result_axes),
    )
    return layer


LAYERS = tuple(map(_define, CELLS))
