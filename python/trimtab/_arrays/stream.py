"""Single steps of a recurrent cell, on weights that are packed once."""

from typing import Any, Literal, NoReturn

from trimtab import _native
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.rnn import Layout, describe_cell
from trimtab._checks import choice

_GATED = "gate_activation", "candidate_activation"
# Each cell's code, and the arguments that only it takes.
_CELLS = {
    "gru": (_native.GRU_CELL, (*_GATED, "reset_after", "update_selects_candidate")),
    "lstm": (_native.LSTM_CELL, (*_GATED, "output_activation", "peepholes", "projection_weight")),
    "rnn": (_native.RNN_CELL, ("activation",)),
}


class PackedCell:
    """A copy of a cell's weights, in the order that the kernels read. It does not follow them.

    The arguments are those of `gru`, `lstm` or `rnn`, without the sequences and the states.
    """

    def __init__(
        self,
        cell: Literal["gru", "lstm", "rnn"],
        input_weight: Array | None,
        recurrent_weight: Array,
        input_bias: Array = None,
        recurrent_bias: Array = None,
        *,
        biases: Array = None,
        layout: Layout = "pytorch",
        clip: float | None = None,
        reverse: bool = False,
        allow_tf32: bool = False,
        **own: Any,
    ) -> None:
        code, known = choice("cell", cell, _CELLS)
        for name in own.keys() - set(known):
            raise TypeError(f"{name}: is not an argument of {cell}")
        call = Call.of(
            "rnn_pack",
            None,
            recurrent_weight=recurrent_weight,
            input_weight=input_weight,
            input_bias=input_bias,
            recurrent_bias=recurrent_bias,
            biases=biases,
            layout=layout,
            clip=clip,
            reverse=reverse,
            allow_tf32=allow_tf32,
            packed=bytearray(),
            **own,
        )
        describe_cell(call, code)
        self._memory = call.give("memory", call.outline("memory"))
        self._options: dict[str, Any] = call.options
        self._dtype = call.form("recurrent_weight").dtype
        self._outputs = ("h_next", "c_next") if cell == "lstm" else ("h_next",)

    def step(
        self, x: Array, h: Array = None, c: Array = None, *, resets: Array = None, out: Out = None
    ) -> Array:
        """Gives the next h of B streams, and for an LSTM the next c too. An absent state is 0.

        Args:
            x: [B, I], or the projected values if there was no input weight.
            resets: [B]. Where it is set, the step starts from zero states.
            out: As for any call. `h_next` may be `h`, and `c_next` may be `c`.
        """
        call = Call.of("rnn_step", out, x=x, h=h, c=c, resets=resets, **self._options)
        call.read("memory", self._memory)  # so that the call's stream waits for it
        for name in {"x", "h", "c"} & call.inputs.keys():
            call.convert(name, self._dtype)
        made = call.run(self._outputs, self._outputs, lambda n: call.allocate(call.outline(n)))
        states = tuple(made.get(name) for name in self._outputs)
        return states if len(states) > 1 else states[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError("PackedCell: is good only where it is; pack the weights again")
