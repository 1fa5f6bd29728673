"""One direction of a GRU: a layer, or the scan of an input that is already projected."""

import math
from dataclasses import dataclass
from typing import Literal

from trimtab import _native
from trimtab._arrays.call import Call, Form, Out, like
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Operator, Plan, Results
from trimtab._arrays.views import View
from trimtab._checks import choice

Activation = Literal["sigmoid", "tanh", "relu", "identity"]
Layout = Literal["pytorch", "onnx", "keras", "paddle"]

_ACTIVATIONS = {
    "sigmoid": _native.SIGMOID,
    "tanh": _native.TANH,
    "relu": _native.RELU,
    "identity": _native.IDENTITY,
}
_LAYOUTS = {
    "pytorch": _native.GRU_PYTORCH,
    "onnx": _native.GRU_ONNX,
    "keras": _native.GRU_KERAS,
    "paddle": _native.GRU_PADDLE,
}
_SAVED_FOR_EACH_UNIT = 4


@dataclass(frozen=True, eq=False)
class _Gradients(Results):
    dx: Array
    dh0: Array
    dinput_weight: Array
    drecurrent_weight: Array
    dinput_bias: Array
    drecurrent_bias: Array
    dbiases: Array


@dataclass(frozen=True, eq=False)
class GRUDoubleBackward(_Gradients):
    """The gradients for the inputs, dy and dh_final. The last two are also forward-mode ones."""

    _function = "gru_double_backward"
    ddy: Array
    ddh_final: Array


@dataclass(frozen=True, eq=False)
class GRUBackward(_Gradients):
    """The gradient for each input that the forward pass had."""

    _function = "gru_backward"

    def double_backward(
        self,
        ddx: Array = None,
        *,
        ddh0: Array = None,
        ddinput_weight: Array = None,
        ddrecurrent_weight: Array = None,
        ddinput_bias: Array = None,
        ddrecurrent_bias: Array = None,
        ddbiases: Array = None,
        out: Out = None,
    ) -> GRUDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(
            GRUDoubleBackward,
            out,
            ddx=ddx,
            ddh0=ddh0,
            ddinput_weight=ddinput_weight,
            ddrecurrent_weight=ddrecurrent_weight,
            ddinput_bias=ddinput_bias,
            ddrecurrent_bias=ddrecurrent_bias,
            ddbiases=ddbiases,
        )


@dataclass(frozen=True, eq=False)
class GRUForward(Results):
    """The state after each step, each sequence's last state, and the activated gates."""

    _function = "gru_forward"
    y: Array
    h_final: Array
    gates: Array

    def backward(self, dy: Array | None, dh_final: Array = None, *, out: Out = None) -> GRUBackward:
        """Takes the gradients that arrive for y and h_final; an absent one is 0."""
        return self._tape.run(GRUBackward, out, dy=dy, dh_final=dh_final)


@Operator
def gru(
    x: Array,
    input_weight: Array | None,
    recurrent_weight: Array,
    input_bias: Array = None,
    recurrent_bias: Array = None,
    *,
    biases: Array = None,
    h0: Array = None,
    lengths: Array = None,
    offsets: Array = None,
    longest: int | None = None,
    resets: Array = None,
    layout: Layout = "pytorch",
    gate_activation: Activation = "sigmoid",
    candidate_activation: Activation = "tanh",
    reset_after: bool = True,
    update_selects_candidate: bool = False,
    clip: float | None = None,
    reverse: bool = False,
    batch_major: bool = False,
    allow_tf32: bool = False,
    out: Out = None,
) -> Plan[GRUForward]:
    """Gives y and h_final. With `input_weight=None`, x holds the 3H projected values.

    Args:
        x: [T, B, n], or [B, T, n] with `batch_major`, or [rows, n] with `offsets`.
        biases: Both biases in one array, as ONNX and Keras keep them.
        lengths: [B]. Past its end, a sequence's y is 0.
        offsets: [B + 1]. Sequence b is rows offsets[b] up to offsets[b + 1], at most `longest`.
        resets: A bool for each row of x. That step starts from a zero state.
        layout: How the weights are stored. It sets none of the other options.
        reverse: Runs each sequence from its own end, on the second half of two directions' weights.
    """
    call = Call.led_by("x", x)
    call.set(
        "gru",
        layout=choice("layout", layout, _LAYOUTS),
        gate_activation=choice("gate_activation", gate_activation, _ACTIVATIONS),
        candidate_activation=choice("candidate_activation", candidate_activation, _ACTIVATIONS),
        reset_after=reset_after,
        update_selects_candidate=update_selects_candidate,
        clip=math.inf if clip is None else clip,
        reverse=reverse,
        batch_major=batch_major,
        allow_tf32=allow_tf32,
    )
    call.set("", longest=-1 if longest is None else longest)
    rows = call.read("x", x)
    call.read_present(lengths=lengths, offsets=offsets, resets=resets)
    differentiable = {"x": like(rows)}
    if call.read_present(h0=h0):
        differentiable["h0"] = like(call.convert("h0", rows.dtype))

    recurrent = call.read("recurrent_weight", recurrent_weight)
    if layout == "paddle":  # two matrices, one after the other
        recurrent = call.make_row_major("recurrent_weight")
    weights = {"recurrent_weight": recurrent} | call.read_present(
        input_weight=input_weight,
        input_bias=input_bias,
        recurrent_bias=recurrent_bias,
        biases=biases,
    )
    differentiable |= {name: _gradient_form(weight) for name, weight in weights.items()}

    hidden = min(recurrent.shape[-2:], default=0)  # [3H, H] or [H, 3H]
    outputs = {
        "y": _row_form(rows, hidden),
        "h_final": Form((_batch(call, batch_major), hidden), rows.dtype),
        "gates": _row_form(rows, _SAVED_FOR_EACH_UNIT * hidden),
    }
    keeps = {name: name for name in (*call.inputs, "y", "gates")}
    return Plan(GRUForward, call, out, outputs, differentiable, ("y", "h_final"), keeps)


def _gradient_form(weight: View) -> Form:
    """A call writes only its own half of the gradient for two directions' weights."""
    form = like(weight, takes_any_float=True)
    return form._replace(fill=0) if weight.shape[:1] == (2,) else form


def _row_form(x: View, width: int) -> Form:
    """Rows in the order of x's."""
    last = len(x.shape[:-1])
    return Form((*x.shape[:-1], width), x.dtype, (*(axis for axis in x.order if axis < last), last))


def _batch(call: Call, batch_major: bool) -> int:
    """For shapes that have none, any number: the library refuses them."""
    if "offsets" in call.inputs:
        return max(math.prod(call.inputs["offsets"].shape) - 1, 0)
    shape = call.inputs["x"].shape
    return shape[0 if batch_major else 1] if len(shape) == 3 else 0
