"""Layers one above another, on checked arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trimtab.torch._gru.composed import layer_as_stock
from trimtab.torch._gru.options import WEIGHTS_EACH_WAY, Options
from trimtab.torch._gru.passes import Layer
from trimtab.torch._gru.sequences import live_steps
from trimtab.torch._stock import kernels_take


def run_stack(
    options: Options,
    x: Tensor,
    hx: Tensor | None,
    layers: Sequence[Sequence[Any]],
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    resets: Tensor | None = None,
    dropout: float = 0.0,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives the top layer's output and all the final states. `layers` holds each one's weights."""
    dtype = dtype or _working_dtype(x, hx)
    x = _cast(x, dtype)
    if lengths is not None and torch.is_grad_enabled():
        # The scan ignores dead rows, but weight_ih's gradient multiplies them by 0: NaN would stay.
        steps = x.shape[options.batch_first]
        x = x.where(live_steps(lengths, steps, options.batch_first), 0)
    starts: Sequence[Tensor | None] = [None] * len(layers)
    if hx is not None:
        hx = _cast(hx, dtype)
        starts = hx.chunk(len(layers)) if len(layers) > 1 else [hx]

    finals: list[Tensor] = []
    for h0, given in zip(starts, layers, strict=True):
        if finals and dropout:
            x = torch.nn.functional.dropout(x, dropout)
        weights = list(given)  # the scan takes the others in any dtype
        for first in range(0, len(weights), WEIGHTS_EACH_WAY):
            weights[first] = _cast(weights[first], dtype)
        weights += [None] * (2 * WEIGHTS_EACH_WAY - len(weights))
        sequences = lengths, offsets, resets
        if kernels_take(x, h0, *weights, *sequences):
            x, final, _ = Layer.call(x.contiguous(), h0, *weights, *sequences, options, False)
        else:
            x, final = layer_as_stock(options, *sequences, x, h0, *weights)
        finals.append(final)
    return x, torch.cat(finals) if len(finals) > 1 else finals[0]


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def _working_dtype(x: Tensor, hx: Tensor | None) -> torch.dtype:
    """Under autocast, a GRU gives autocast's dtype on CUDA, and promotes on the CPU."""
    if x.is_cuda:
        is_cast = torch.is_autocast_enabled("cuda") and x.dtype is not torch.float64
        return torch.get_autocast_dtype("cuda") if is_cast else x.dtype
    if hx is not None and torch.is_autocast_enabled("cpu"):
        return torch.promote_types(x.dtype, hx.dtype)
    return x.dtype
