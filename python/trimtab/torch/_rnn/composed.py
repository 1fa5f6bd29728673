"""A GRU layer in plain PyTorch operators, for third and higher derivatives, and the stock route."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._batch import Batch
from trimtab.torch._composition import Composition
from trimtab.torch._pass import Pass, Tensors, plus
from trimtab.torch._register import register
from trimtab.torch._rnn.options import INPUT_COUNT, Options, count_ways, weights_of
from trimtab.torch._rnn.products import multiply
from trimtab.torch._rnn.sequences import live_steps

_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    _native.SIGMOID: torch.sigmoid,
    _native.TANH: torch.tanh,
    _native.RELU: torch.relu,
    _native.IDENTITY: lambda z: z,
}


def compose(options: Options, *tensors: Any) -> Composition:
    """The double backward pass on its inputs, dy, dh_final, directions and sequences."""
    *inputs, lengths, offsets, resets = tensors
    dtype = torch.promote_types(inputs[0].dtype, torch.float32)
    times = partial(_times, precision=_Precision(options.allow_tf32))
    forward = partial(_layer, options, partial(_step, options, times), lengths, offsets, resets)
    return Composition(forward, inputs, INPUT_COUNT, dtype)


def layer_as_stock(options: Options, *tensors: Any) -> tuple[Tensor, Tensor]:
    """Takes the sequences, and then the inputs."""
    *sequences, x = tensors[:4]
    others = [None if each is None else each.to(x.dtype) for each in tensors[4:]]
    y, h_final = _layer(options, partial(_step, options, torch.matmul), *sequences, x, *others)
    return y.to(x.dtype).contiguous(), h_final.to(x.dtype)


class _Precision(NamedTuple):
    allow_tf32: bool


@register("product(Tensor a, Tensor b, bool allow_tf32) -> Tensor")
class Product(Pass):
    """`a @ b`, whose derivatives of every order keep to one precision."""

    options_type = _Precision

    @staticmethod
    def allocate(a: Tensor, b: Tensor, _: _Precision) -> tuple[Tensor]:
        return (a.new_empty((*a.shape[:-1], b.shape[-1])),)

    @staticmethod
    def count_flops(a: Tensor, b: Tensor, _: _Precision) -> int:
        return 2 * a.numel() * b.shape[-1]

    @staticmethod
    def run(a: Tensor, b: Tensor, precision: _Precision) -> tuple[Tensor]:
        outputs = Product.allocate(a, b, precision)
        multiply(a, b, outputs[0], precision.allow_tf32)
        return outputs

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        a, b, ctx.precision = arguments
        ctx.save_for_backward(a, b)
        return ()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        a, b = ctx.saved_tensors
        return _times(gradient, b.mT, ctx.precision), _times(a.mT, gradient, ctx.precision), None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        (a, b, precision), (ta, tb) = arguments, tangents
        return (plus(_times(ta, b, precision), _times(a, tb, precision)),)

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        return cls.dispatch(*batch.spread(arguments[:2]), arguments[2])


def _times(a: Tensor | None, b: Tensor | None, precision: _Precision) -> Any:
    return None if a is None or b is None else Product.dispatch(a, b, precision)[0]


def _layer(
    options: Options,
    step: Callable[..., Tensor],
    lengths: Tensor | None,
    offsets: Tensor | None,
    resets: Tensor | None,
    x: Tensor,
    h0: Tensor | None,
    *weights: Any,
) -> tuple[Tensor, Tensor]:
    """Brings every form of input to [T, B, n], and y back."""
    if offsets is not None:
        lengths = offsets.diff()
        steps = torch.arange(options.longest, device=x.device)[:, None]
        rows = (offsets[:-1] + steps).where(steps < lengths, 0)
        resets = None if resets is None else resets[rows]
        y, h_final = _padded(step, lengths, resets, x[rows], h0, weights)
        total = y.new_zeros((x.shape[0], y.shape[2]))
        return total.index_add(0, rows.flatten(), y.flatten(0, 1)), h_final
    if not options.batch_first:
        return _padded(step, lengths, resets, x, h0, weights)
    resets = None if resets is None else resets.t()
    y, h_final = _padded(step, lengths, resets, x.transpose(0, 1), h0, weights)
    return y.transpose(0, 1), h_final


def _padded(
    step: Callable[..., Tensor],
    lengths: Tensor | None,
    resets: Tensor | None,
    x: Tensor,
    h0: Tensor | None,
    weights: tuple[Any, ...],
) -> tuple[Tensor, Tensor]:
    steps, batch, _ = x.shape
    hidden = weights[1].shape[1]
    live = None if lengths is None else live_steps(lengths, steps, batch_first=False)
    sides, finals = [], []
    for way in range(count_ways(weights)):
        own = weights_of(weights, way)
        h = x.new_zeros((batch, hidden)) if h0 is None else h0[way]
        outputs = [h] * steps
        for t in reversed(range(steps)) if way else range(steps):
            previous = h if resets is None else h.masked_fill(resets[t, :, None], 0)
            new = step(x[t], previous, *own)
            h = new if live is None else new.where(live[t], h)
            outputs[t] = new if live is None else new.where(live[t], 0)
        sides.append(torch.stack(outputs) if steps else x.new_empty((0, batch, hidden)))
        finals.append(h)
    return torch.cat(sides, 2), torch.stack(finals)


def _step(
    options: Options,
    times: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    previous: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
) -> Tensor:
    def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
        product = times(rows, weight.t())
        return (product if bias is None else product + bias).chunk(3, 1)

    def activate(activation: int, z: Tensor) -> Tensor:
        clip = options.clip
        return _ACTIVATIONS[activation](z if clip == math.inf else z.clamp(-clip, clip))

    x_r, x_u, x_c = linear(x, weight_ih, bias_ih)
    h_r, h_u, h_c = linear(previous, weight_hh, bias_hh)
    r = activate(options.gate_activation, x_r + h_r)
    u = activate(options.gate_activation, x_u + h_u)
    recurrent = r * h_c if options.reset_after else linear(r * previous, weight_hh, bias_hh)[2]
    c = activate(options.candidate_activation, x_c + recurrent)
    kept = 1 - u if options.update_selects_candidate else u
    return kept * previous + (1 - kept) * c
