"""One step as one call of the extension, which also records it and runs its backward pass.

Whatever that declines runs as a layer of one step, with the same bits.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from trimtab.torch._kernel import bind
from trimtab.torch._pass import Pass, Tensors, are_present
from trimtab.torch._rnn.options import CELLS, STEP_OPTIONS, Options
from trimtab.torch._rnn.passes import LAYERS, ROWS
from trimtab.torch._tape import attach_tape

_INPUTS = "hx", "cx", "weight_ih", "weight_hh", "bias_ih", "bias_hh"  # after x


class _Step(Pass):
    """It has no operator. This serves only a backward pass that is recorded or traced."""

    kernel = bind(
        "cell_forward",
        f"{STEP_OPTIONS} input=x {' '.join(f'{name}={ROWS[name]}' for name in _INPUTS)} "
        "asks:c_final asks:gates",
        "y c_final gates",
    )
    taped_inputs = 1 + len(_INPUTS)

    @staticmethod
    def recall(options: Sequence[Any], *_: object) -> dict[str, Any]:
        return {"options": Options(*options)}

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dc: Tensor | None = None) -> Tensors:
        if dy is None and dc is None:
            return (None,) * _Step.taped_inputs
        cell = CELLS[ctx.options.cell]
        x, h, c, *weights, y, gates = ctx.saved_tensors
        states, absent = len(cell.states), [None] * (2 * len(cell.weights) - len(weights))
        if y is None:  # one step reads none of it
            y = gates[:, : weights[1].shape[1]]
        rows = [_as_layer(each) for each in (x, h, c)[: 1 + states]]
        upstream = [_as_layer(each) for each in (dy, None, dc)[: 1 + states]]
        saved = None, None, None, y.detach()[None], _as_layer(_as_layer(gates))
        needs = ctx.needs_input_grad
        wanted = *needs[: 1 + states], *needs[3 : 3 + len(weights)], *are_present(absent)
        found = LAYERS[cell.code].first_order.call(
            *rows, *weights, *absent, *upstream, *saved, ctx.options, wanted
        )
        drows = [None if each is None else each[0] for each in found[: 1 + states]]
        return *drows, *[None] * (2 - states), *cell.weights_of(found, 0)[: len(weights)]


def _as_layer(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor[None]


attach_tape(_Step)

# (*formula, allow_tf32, x, h, c, the four weights, whether it has c, False): h, or h and c.
offer_step = _Step.kernel.offer
