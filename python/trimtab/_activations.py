"""The names of the activations of the norms, the pointwise block and the recurrent cells."""

from typing import Any, Literal, get_args

from trimtab import _native
from trimtab._checks import choice

_Name = Literal[
    "identity", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "relu6", "hardswish", "prelu"
]
Activation = _Name | None
PointwiseActivation = Activation | Literal["sigmoid", "tanh"]
GateActivation = Literal["sigmoid", "tanh", "relu", "identity"]

_CODES: dict[Activation, int] = {None: _native.IDENTITY} | {
    name: getattr(_native, name.upper()) for name in get_args(_Name)
}
GATE_CODES = {name: getattr(_native, name.upper()) for name in get_args(GateActivation)}
_POINTWISE_CODES: dict[Any, int] = {**_CODES, **GATE_CODES}


def activation_code(activation: Activation) -> int:
    return choice("activation", activation, _CODES)


def pointwise_code(activation: PointwiseActivation) -> int:
    return choice("activation", activation, _POINTWISE_CODES)
