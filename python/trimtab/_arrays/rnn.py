"""One direction of a recurrent layer, or the scan of an input that is already projected."""

import math
from typing import Any, Literal, get_args

from trimtab import _native
from trimtab._activations import GATE_CODES, GateActivation
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results, arguments_in
from trimtab._checks import choice

Layout = Literal["pytorch", "onnx", "keras", "paddle"]

_LAYOUTS = {name: getattr(_native, f"RNN_{name.upper()}") for name in get_args(Layout)}
_BIASES = "input_bias", "recurrent_bias", "biases"
_WEIGHTS = "input_weight", "recurrent_weight", *_BIASES, "peepholes", "projection_weight"


class _Gradients(Results):
    dx: Array
    dh0: Array
    dinput_weight: Array
    drecurrent_weight: Array
    dinput_bias: Array
    drecurrent_bias: Array
    dbiases: Array
    dc0: Array
    dpeepholes: Array
    dprojection_weight: Array


class RNNDoubleBackward(_Gradients, function="rnn_double_backward"):
    """The gradients for the inputs, and for those that arrived, which are forward-mode ones."""

    ddy: Array
    ddh_final: Array
    ddc_final: Array


class RNNBackward(_Gradients, function="rnn_backward"):
    """The gradient for each input that the forward pass had."""

    def double_backward(
        self,
        ddx: Array = None,
        *,
        ddh0: Array = None,
        ddc0: Array = None,
        ddinput_weight: Array = None,
        ddrecurrent_weight: Array = None,
        ddinput_bias: Array = None,
        ddrecurrent_bias: Array = None,
        ddbiases: Array = None,
        ddpeepholes: Array = None,
        ddprojection_weight: Array = None,
        out: Out = None,
    ) -> RNNDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(RNNDoubleBackward, **arguments_in(locals()))


class RNNForward(Results, function="rnn_forward"):
    """h after each step, each sequence's last states, and the activated gates."""

    y: Array
    h_final: Array
    gates: Array
    c_final: Array

    def backward(
        self, dy: Array | None, dh_final: Array = None, dc_final: Array = None, *, out: Out = None
    ) -> RNNBackward:
        """Takes the gradients that arrive for y and the final states; an absent one is 0."""
        return self._tape.run(RNNBackward, **arguments_in(locals()))


GRUForward = LSTMForward = RNNForward
GRUBackward = LSTMBackward = RNNBackward
GRUDoubleBackward = LSTMDoubleBackward = RNNDoubleBackward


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
) -> Plan[RNNForward]:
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
    return _plan(_native.GRU_CELL, ("y", "h_final"), ("c_final",), **locals())


@Operator
def lstm(
    x: Array,
    input_weight: Array | None,
    recurrent_weight: Array,
    input_bias: Array = None,
    recurrent_bias: Array = None,
    *,
    biases: Array = None,
    peepholes: Array = None,
    projection_weight: Array = None,
    h0: Array = None,
    c0: Array = None,
    lengths: Array = None,
    offsets: Array = None,
    longest: int | None = None,
    resets: Array = None,
    layout: Layout = "pytorch",
    gate_activation: GateActivation = "sigmoid",
    candidate_activation: GateActivation = "tanh",
    output_activation: GateActivation = "tanh",
    clip: float | None = None,
    reverse: bool = False,
    batch_major: bool = False,
    allow_tf32: bool = False,
    out: Out = None,
) -> Plan[RNNForward]:
    """Gives y, h_final and c_final. It has four gates, and the other arguments are as for `gru`.

    Args:
        peepholes: [3H], in the layout's order of gates, without the candidate.
        projection_weight: [P, H], or [H, P] for Keras and Paddle. h and y are then P wide.
    """
    return _plan(_native.LSTM_CELL, ("y", "h_final", "c_final"), (), **locals())


@Operator
def rnn(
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
    activation: GateActivation = "tanh",
    clip: float | None = None,
    reverse: bool = False,
    batch_major: bool = False,
    allow_tf32: bool = False,
    out: Out = None,
) -> Plan[RNNForward]:
    """Gives y and h_final. It has one gate, and the other arguments are as for `gru`."""
    return _plan(_native.RNN_CELL, ("y", "h_final"), ("gates", "c_final"), **locals())


def describe_cell(call: Call, cell: int) -> None:
    """Turns the call's options into the library's."""
    options: dict[str, Any] = call.options
    for name in [name for name in options if name.endswith("activation")]:
        code = choice(name, options.pop(name), GATE_CODES)
        options["candidate_activation" if name == "activation" else name] = code
    if cell == _native.GRU_CELL and options["layout"] == "paddle":  # two matrices, end to end
        call.make_row_major("recurrent_weight")
    options["cell"], options["layout"] = cell, choice("layout", options["layout"], _LAYOUTS)
    options["clip"] = math.inf if options["clip"] is None else options["clip"]


def _plan(
    cell: int, returned: tuple[str, ...], absent: tuple[str, ...], /, **arguments: Any
) -> Plan[RNNForward]:
    call = Call.of("rnn_forward", **arguments)
    describe_cell(call, cell)
    call.options["longest"] = -1 if arguments["longest"] is None else arguments["longest"]
    for name in {"h0", "c0"} & call.inputs.keys():
        call.convert(name, call.form("x").dtype)
    # A call writes only its own half of the gradient for two directions' weights.
    halves = [
        name for name in _WEIGHTS if name in call.inputs and call.form(name).shape[:1] == (2,)
    ]
    return Plan(RNNForward, call, returned, Habits(_WEIGHTS, halves), absent)
