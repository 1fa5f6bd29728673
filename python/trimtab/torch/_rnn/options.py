"""The description of a recurrent layer that all its passes share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

from trimtab import _native
from trimtab._activations import GATE_CODES
from trimtab._checks import choice

Selection = Literal["state", "candidate"]
Formula = tuple[int, int, int, int, bool, bool, float]  # the first fields of Options

WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"  # that every cell has
_SELECTS_CANDIDATE = {"state": False, "candidate": True}


class Cell(NamedTuple):
    """A layer's *inputs* are x, the states, and the weights of two directions."""

    name: str
    code: int
    gates: int
    saved: int  # values for each unit and step, without a projection
    states: tuple[str, ...]
    weights: tuple[str, ...]  # of one direction
    options: tuple[str, ...]  # of the formula, that it has

    @property
    def input_count(self) -> int:
        return 1 + len(self.states) + 2 * len(self.weights)

    def states_of(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs[1 : 1 + len(self.states)]

    def weights_of(self, inputs: Sequence[Any], way: int) -> Sequence[Any]:
        first = 1 + len(self.states) + way * len(self.weights)
        return inputs[first : first + len(self.weights)]

    def count_ways(self, inputs: Sequence[Any]) -> int:
        return 1 if self.weights_of(inputs, 1)[0] is None else 2


_ACTIVATIONS = "gate_activation", "candidate_activation"
GRU = Cell(
    "gru",
    _native.GRU_CELL,
    3,
    4,
    ("hx",),
    WEIGHTS,
    (*_ACTIVATIONS, "reset_after", "update_selects_candidate"),
)
LSTM = Cell(
    "lstm",
    _native.LSTM_CELL,
    4,
    5,
    ("hx", "cx"),
    (*WEIGHTS, "weight_hr"),
    (*_ACTIVATIONS, "output_activation"),
)
RNN = Cell("rnn", _native.RNN_CELL, 1, 0, ("hx",), WEIGHTS, ("candidate_activation",))
CELLS = GRU, LSTM, RNN  # by code


class Options(NamedTuple):
    cell: int
    gate_activation: int = _native.SIGMOID
    candidate_activation: int = _native.TANH  # and a plain RNN's
    output_activation: int = _native.TANH
    reset_after: bool = True
    update_selects_candidate: bool = False
    clip: float = math.inf
    allow_tf32: bool = False
    batch_first: bool = False
    longest: int = -1  # with offsets


# The library's names for them: those of one step, and all.
STEP_OPTIONS = " ".join(f"rnn.{name}" for name in Options._fields[:-2])
OPTIONS = f"{STEP_OPTIONS} batch_first=rnn.batch_major .longest"


def formula_of(
    cell: Cell,
    gate_activation: Any = "sigmoid",
    candidate_activation: Any = "tanh",
    output_activation: Any = "tanh",
    reset_after: Any = True,
    update_selects: Any = "state",
    clip: float | None = None,
) -> Formula:
    """Checks a constructor's keywords."""
    if not isinstance(reset_after, bool):
        raise TypeError(f"reset_after: expected a bool, got {reset_after!r}")
    return (
        cell.code,
        choice("gate_activation", gate_activation, GATE_CODES),
        choice("candidate_activation", candidate_activation, GATE_CODES),
        choice("output_activation", output_activation, GATE_CODES),
        reset_after,
        choice("update_selects", update_selects, _SELECTS_CANDIDATE),
        math.inf if clip is None else _checked_clip(clip),
    )


def _checked_clip(clip: object) -> float:
    if not isinstance(clip, Real) or isinstance(clip, bool):
        raise TypeError(f"clip: expected a number or None, got {clip!r}")
    if not float(clip) >= 0:
        raise ValueError(f"clip: must be at least 0, got {clip}")
    return float(clip)
