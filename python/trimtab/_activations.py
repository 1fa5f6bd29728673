"""The names of the norms' activations, and of the GRU's."""

from typing import Literal, get_args

from trimtab import _native
from trimtab._checks import choice

_Name = Literal["identity", "relu", "leaky_relu", "silu", "gelu_tanh"]
Activation = _Name | None
GateActivation = Literal["sigmoid", "tanh", "relu", "identity"]

_CODES: dict[Activation, int] = {None: _native.IDENTITY} | {
    name: getattr(_native, name.upper()) for name in get_args(_Name)
}
GATE_CODES = {name: getattr(_native, name.upper()) for name in get_args(GateActivation)}


def activation_code(activation: Activation) -> int:
    return choice("activation", activation, _CODES)
