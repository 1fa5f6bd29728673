"""The description of a GRU that all its passes share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

from trimtab._activations import GATE_CODES, GateActivation
from trimtab._checks import choice

Selection = Literal["state", "candidate"]
Formula = tuple[int, int, bool, bool, float]  # the first fields of Options

_SELECTS_CANDIDATE = {"state": False, "candidate": True}

# Each direction of a layer has weight_ih, weight_hh, bias_ih and bias_hh, in that order.
WEIGHTS_EACH_WAY = 4
INPUT_COUNT = 2 + 2 * WEIGHTS_EACH_WAY  # x, h0 and the weights of two directions

SCHEMA = (
    "int gate_activation, int candidate_activation, bool reset_after, "
    "bool update_selects_candidate, float clip, bool batch_first, bool allow_tf32, int longest"
)
OPTIONS = (
    "gru.gate_activation gru.candidate_activation gru.reset_after gru.update_selects_candidate "
    "gru.clip batch_first=gru.batch_major gru.allow_tf32 .longest"
)


class Options(NamedTuple):
    gate_activation: int
    candidate_activation: int
    reset_after: bool
    update_selects_candidate: bool
    clip: float
    batch_first: bool
    allow_tf32: bool
    longest: int  # with offsets, and otherwise -1


def count_ways(weights: Sequence[object]) -> int:
    return 1 if weights[WEIGHTS_EACH_WAY] is None else 2


def weights_of(weights: Sequence[Any], way: int) -> Sequence[Any]:
    return weights[way * WEIGHTS_EACH_WAY : (way + 1) * WEIGHTS_EACH_WAY]


def formula_fields(
    gate_activation: GateActivation,
    candidate_activation: GateActivation,
    reset_after: bool,
    update_selects: Selection,
    clip: float | None,
) -> Formula:
    """Checks a constructor's keywords."""
    if not isinstance(reset_after, bool):
        raise TypeError(f"reset_after: expected a bool, got {reset_after!r}")
    return (
        choice("gate_activation", gate_activation, GATE_CODES),
        choice("candidate_activation", candidate_activation, GATE_CODES),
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
