"""One direction of a GRU: a layer, or the scan of an input that is already projected."""

import math
from typing import Literal, get_args

from trimtab import _native
from trimtab._activations import GATE_CODES, GateActivation
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results
from trimtab._checks import choice

Layout = Literal["pytorch", "onnx", "keras", "paddle"]

_LAYOUTS = {name: getattr(_native, f"GRU_{name.upper()}") for name in get_args(Layout)}
_WEIGHTS = "input_weight", "recurrent_weight", "input_bias", "recurrent_bias", "biases"


class _Gradients(Results):
    dx: Array
    dh0: Array
    dinput_weight: Array
    drecurrent_weight: Array
    dinput_bias: Array
    drecurrent_bias: Array
    dbiases: Array


class GRUDoubleBackward(_Gradients, function="gru_double_backward"):
    """The gradients for the inputs, dy and dh_final. The last two are also forward-mode ones."""

    ddy: Array
    ddh_final: Array


class GRUBackward(_Gradients, function="gru_backward"):
    """The gradient for each input that the forward pass had."""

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
        arguments = {name: each for name, each in locals().items() if each is not self}
        return self._tape.run(GRUDoubleBackward, **arguments)


class GRUForward(Results, function="gru_forward"):
    """The state after each step, each sequence's last state, and the activated gates."""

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
    gate_activation: GateActivation = "sigmoid",
    candidate_activation: GateActivation = "tanh",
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
    call = Call.of("gru_forward", **locals())
    call.options.update(
        layout=choice("layout", layout, _LAYOUTS),
        gate_activation=choice("gate_activation", gate_activation, GATE_CODES),
        candidate_activation=choice("candidate_activation", candidate_activation, GATE_CODES),
        clip=math.inf if clip is None else clip,
        longest=-1 if longest is None else longest,
    )
    if h0 is not None:
        call.convert("h0", call.form("x").dtype)
    if layout == "paddle":  # two matrices, one after the other
        call.make_row_major("recurrent_weight")
    # A call writes only its own half of the gradient for two directions' weights.
    halves = [
        name for name in _WEIGHTS if name in call.inputs and call.form(name).shape[:1] == (2,)
    ]
    return Plan(GRUForward, call, ("y", "h_final"), Habits(_WEIGHTS, halves))
