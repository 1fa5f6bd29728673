"""int8 group norm, and the conversions to and from its blocked layout, NCDHW32."""

import math

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab._arrays.call import Call, Form, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.views import View
from trimtab._checks import FLOATS, integer, result_dtype

_BLOCK = 32


def quantize_blocked(values: Array, scale: float, *, out: Out = None) -> Array:
    """Turns [N, C, ...] into int8 of shape [N, ceil(C / 32), ..., 32], in steps of `scale`."""
    call = Call.led_by("values", values)
    call.set("", scale=scale)
    shape = call.read("values", values).shape
    if not 2 <= len(shape) < _native.MAX_RANK:
        raise ValueError(
            f"values: has shape {shape}, and must have 2 to {_native.MAX_RANK - 1} axes"
        )
    blocked = Form((shape[0], _blocks(shape[1]), *shape[2:], _BLOCK), "int8")
    return _run(call, "quantize", "blocked", blocked, out)


def dequantize_blocked(
    blocked: Array, scale: float, channels: int, *, dtype: object = "float32", out: Out = None
) -> Array:
    """`scale * blocked`, with the shape [N, channels, ...]. See `quantize_blocked`."""
    call = Call.led_by("blocked", blocked)
    call.set("", scale=scale)
    view = _read_blocked(call, "blocked", blocked)
    _check_channels("channels", channels, view)
    values = Form((view.shape[0], channels, *view.shape[2:-1]), result_dtype(dtype, FLOATS))
    return _run(call, "dequantize", "values", values, out)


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
    call = Call.led_by("x", x)
    view = _read_blocked(call, "x", x)
    parameters = call.read_present(weight=weight, bias=bias)
    source = "channels"
    if channels is None:
        counts = ((name, math.prod(parameter.shape)) for name, parameter in parameters.items())
        source, channels = next(counts, (source, view.shape[1] * _BLOCK))
    _check_channels(source, channels, view)
    call.set("", channels=channels, input_scale=input_scale, output_scale=output_scale)
    call.set(
        "norm",
        kind=_native.GROUP_NORM,
        groups=groups,
        epsilon=epsilon,
        activation=activation_code(activation),
        negative_slope=negative_slope,
    )
    return _run(call, "int8_norm_forward", "y", Form(view.shape, "int8"), out)


def _blocks(channels: int) -> int:
    return -(-channels // _BLOCK)


def _read_blocked(call: Call, name: str, array: Array) -> View:
    shape = call.read(name, array).shape
    if len(shape) < 3 or shape[-1] != _BLOCK:
        raise ValueError(f"{name}: has shape {shape}, and must have (N, blocks, ..., {_BLOCK})")
    return call.make_row_major(name)


def _check_channels(name: str, channels: int, blocked: View) -> None:
    if integer(name, channels) < 0 or _blocks(channels) != blocked.shape[1]:
        raise ValueError(f"{name}: {channels} channels do not take up {blocked.shape[1]} blocks")


def _run(call: Call, function: str, name: str, form: Form, out: Out) -> Array:
    return call.run(function, {name: form}, [name], out).get(name)
