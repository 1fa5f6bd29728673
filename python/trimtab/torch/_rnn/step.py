"""One step as one call of the extension, which also records it and runs its backward pass.

Whatever that declines runs as a layer of one step, with the same bits.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, is_autocast_enabled, stack
from torch.compiler import is_dynamo_compiling

from trimtab.torch._kernel import bind
from trimtab.torch._pass import Pass, Tensors, are_present
from trimtab.torch._rnn.options import CELLS, LSTM, STEP_OPTIONS, WEIGHTS, Formula, Options
from trimtab.torch._rnn.passes import LAYERS, ROWS
from trimtab.torch._rnn.products import allows_tf32
from trimtab.torch._tape import attach_tape

_INPUTS = "hx", "cx", *WEIGHTS  # after x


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


def offer_cell(module: Any, formula: Formula, x: Any, hx: Any) -> Any:
    """A cell's result, if the call is a usual one. Otherwise None, and nothing has been done."""
    states = _usual_states(formula, x, hx)
    if states is None:
        return None
    weights = module.weight_ih, module.weight_hh, module.bias_ih, module.bias_hh
    has_c = formula[0] == LSTM.code
    return offer_step(*formula, x.is_cuda and allows_tf32(True), x, *states, *weights, has_c, False)


def offer_layer(module: Any, formula: Formula, x: Any, hx: Any) -> Any:
    """The same for a single layer that is given one step, as by a decoder."""
    time = int(module.batch_first)
    is_one_step = type(x) is Tensor and x.dim() == 3 and x.shape[time] == 1
    rows = usual_rows(module, formula, x, hx) if is_one_step else None
    if rows is None:
        return None
    weights = *[getattr(module, name) for name in module._all_weights[0]], None, None
    has_c, tf32 = formula[0] == LSTM.code, x.is_cuda and allows_tf32(False)
    made = offer_step(*formula, tf32, x.squeeze(time), *rows, *weights[:4], has_c, False)
    if made is None:
        return None
    # Stacking copies, so each result may be changed in place.
    if has_c:
        return stack(made[:1], time), (stack(made[:1]), stack(made[1:]))
    return stack((made,), time), stack((made,))


def usual_rows(module: Any, formula: Formula, x: Any, hx: Any) -> list[Tensor | None] | None:
    """h and c without their first axis, if the module is a single layer and the call is usual."""
    states = _usual_states(formula, x, hx)
    if states is None or x.dim() != 3 or len(module._all_weights) != 1 or module.proj_size:
        return None
    rows: list[Tensor | None] = []
    for each in states:
        if each is not None and (type(each) is not Tensor or each.dim() != 3 or len(each) != 1):
            return None
        rows.append(None if each is None else each.squeeze(0))
    return rows


def _usual_states(formula: Formula, x: Any, hx: Any) -> tuple[Any, Any] | None:
    """h and c."""
    if (
        type(x) is not Tensor
        or is_dynamo_compiling()
        or is_autocast_enabled("cuda" if x.is_cuda else "cpu")
    ):
        return None
    if hx is None or formula[0] != LSTM.code:
        return hx, None
    is_pair = type(hx) is tuple and len(hx) == 2 and hx[0] is not None and hx[1] is not None
    return hx if is_pair else None
