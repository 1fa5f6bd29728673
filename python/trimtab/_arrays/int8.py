"""int8 group norm, and the conversions to and from its blocked layout, NCDHW32."""

import math

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._checks import FLOATS, result_dtype

_BLOCK = 32


def quantize_blocked(values: Array, scale: float, *, out: Out = None) -> Array:
    """Turns [N, C, ...] into int8 of shape [N, ceil(C / 32), ..., 32], in steps of `scale`."""
    call = Call.of("quantize", **locals())
    return call.give("blocked", call.outline("blocked"))


def dequantize_blocked(
    blocked: Array, scale: float, channels: int, *, dtype: object = "float32", out: Out = None
) -> Array:
    """`scale * blocked`, with the shape [N, channels, ...]. See `quantize_blocked`."""
    call = Call.of("dequantize", out, blocked=blocked, scale=scale, channels=channels)
    call.make_row_major("blocked")
    return call.give("values", call.outline("values")._replace(dtype=result_dtype(dtype, FLOATS)))


def group_norm_int8(
    x: Array,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    input_scale: float,
    output_scale: float,
    channels: int | None = None,
    epsilon: float = 1e-5,
    activation: Activation = None,
    negative_slope: float = 0.01,
    out: Out = None,
) -> Array:
    """`group_norm` from and to the layout of `quantize_blocked`. It has no gradient.

    By default `channels` is the size of `weight` or `bias`, or else all that x has room for.
    """
    call = Call.of("int8_norm_forward", **locals(), kind=_native.GROUP_NORM)
    call.options["activation"] = activation_code(activation)
    call.make_row_major("x")
    if channels is None:  # the library refuses a parameter whose size is passed over
        room = math.prod(call.form("x").shape[1:2]) * _BLOCK
        sizes = (math.prod(call.form(name).shape) for name in call.inputs if name != "x")
        call.options["channels"] = next((n for n in sizes if room - _BLOCK < n <= room), room)
    return call.give("y", call.outline("y"))
