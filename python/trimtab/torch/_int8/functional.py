"""The int8 operators as functions."""

import torch
from torch import Tensor

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab._checks import integer
from trimtab.torch._host import FLOATS, check_dtype, check_strided
from trimtab.torch._int8.passes import BLOCK, Dequantize, GroupNormInt8, Quantize, count_blocks
from trimtab.torch._norm.checks import check_parameters


def quantize_blocked(x: Tensor, scale: float) -> Tensor:
    """Turns `x`, of shape [N, C, ...], into int8 of shape [N, ceil(C / 32), ..., 32].

    Channel c is at `[n, c // 32, ..., c % 32]`, and the padding channels are 0. Each value is
    `x / scale`, rounded half to even and clamped to -128 to 127. NaN gives 0.
    """
    check_strided("x", x)
    check_dtype("x", x.dtype, FLOATS)
    if not 2 <= x.dim() < _native.MAX_RANK:
        raise RuntimeError(
            f"x: has shape {tuple(x.shape)}, and must have 2 to {_native.MAX_RANK - 1} axes"
        )
    q: Tensor = Quantize.call(x, scale)[0]
    return q


def dequantize_blocked(
    q: Tensor, scale: float, channels: int, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """`scale * q` as a contiguous tensor of shape [N, channels, ...]. See `quantize_blocked`."""
    _check_blocked(q)
    check_dtype("dtype", dtype, FLOATS)
    channels = _checked_channels("channels", channels, q)
    x: Tensor = Dequantize.call(q, scale, channels, dtype)[0]
    return x


def group_norm_int8(
    q: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    input_scale: float,
    output_scale: float,
    channels: int | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
) -> Tensor:
    """`group_norm` from and to the layout of `quantize_blocked`. It has no gradient.

    Args:
        input_scale: The input is `input_scale * q`.
        output_scale: The output is `output_scale` times the result.
        channels: By default the length of `weight` or `bias`, or else all that `q` has room for.
        activation: None, "relu", "leaky_relu" (with `negative_slope`), "silu" or "gelu_tanh".
    """
    _check_blocked(q)
    source = "channels"
    for name, parameter in ("weight", weight), ("bias", bias):
        if parameter is not None:
            check_strided(name, parameter)
            check_dtype(name, parameter.dtype, FLOATS)
            if channels is None:
                source, channels = name, parameter.numel()
    channels = _checked_channels(source, q.shape[1] * BLOCK if channels is None else channels, q)
    check_parameters((channels,), weight, bias)
    options = num_groups, activation_code(activation), negative_slope, eps, channels
    y: Tensor = GroupNormInt8.call(q, weight, bias, *options, input_scale, output_scale)[0]
    return y


def _check_blocked(q: Tensor) -> None:
    check_strided("q", q)
    check_dtype("q", q.dtype, (torch.int8,))
    if q.dim() < 3 or q.shape[-1] != BLOCK:
        raise RuntimeError(f"q: has shape {tuple(q.shape)}, and must have (N, blocks, ..., 32)")


def _checked_channels(name: str, channels: int, q: Tensor) -> int:
    if not isinstance(channels, int | torch.SymInt):
        channels = integer(name, channels)
    if channels < 0 or count_blocks(channels) != q.shape[1]:
        raise RuntimeError(
            f"{name}: {channels} channels do not take up the blocks of q, of shape {tuple(q.shape)}"
        )
    return channels
