"""A layer in plain PyTorch operators, for third and higher derivatives, and the stock route."""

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
from trimtab.torch._rnn.options import CELLS, Cell, Options
from trimtab.torch._rnn.products import multiply
from trimtab.torch._rnn.sequences import live_steps

_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    _native.SIGMOID: torch.sigmoid,
    _native.TANH: torch.tanh,
    _native.RELU: torch.relu,
    _native.IDENTITY: lambda z: z,
}


def compose(options: Options, *tensors: Any) -> Composition:
    """The double backward pass on its inputs, the results' gradients, directions and sequences."""
    *inputs, lengths, offsets, resets = tensors
    dtype = torch.promote_types(inputs[0].dtype, torch.float32)
    times = partial(_times, precision=_Precision(options.allow_tf32))
    forward = partial(_layer, options, times, lengths, offsets, resets)
    return Composition(forward, inputs, CELLS[options.cell].input_count, dtype)


def layer_as_stock(options: Options, sequences: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Gives y and the final states."""
    dtype = inputs[0].dtype
    alike = [None if each is None else each.to(dtype) for each in inputs]
    y, *finals = _layer(options, torch.matmul, *sequences, *alike)
    return [y.to(dtype).contiguous(), *[each.to(dtype) for each in finals]]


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
    times: Callable[..., Tensor],
    lengths: Tensor | None,
    offsets: Tensor | None,
    resets: Tensor | None,
    *inputs: Any,
) -> Sequence[Tensor]:
    """Brings every form of input to [T, B, n], and y back."""
    padded, x = partial(_padded, CELLS[options.cell], _Step(options, times), inputs), inputs[0]
    if offsets is not None:
        lengths = offsets.diff()
        steps = torch.arange(options.longest, device=x.device)[:, None]
        rows = (offsets[:-1] + steps).where(steps < lengths, 0)
        y, *finals = padded(lengths, None if resets is None else resets[rows], x[rows])
        total = y.new_zeros((x.shape[0], y.shape[2]))
        return total.index_add(0, rows.flatten(), y.flatten(0, 1)), *finals
    if not options.batch_first:
        return padded(lengths, resets, x)
    y, *finals = padded(lengths, None if resets is None else resets.t(), x.transpose(0, 1))
    return y.transpose(0, 1), *finals


def _padded(
    cell: Cell,
    step: "_Step",
    inputs: Sequence[Any],
    lengths: Tensor | None,
    resets: Tensor | None,
    x: Tensor,
) -> Sequence[Tensor]:
    steps, batch, _ = x.shape
    units, outputs = cell.weights_of(inputs, 0)[1].shape
    live = None if lengths is None else live_steps(lengths, steps)
    if live is not None:  # weight_ih's gradient would multiply a NaN there by 0
        x = x.where(live, 0)
    sides, finals = [], []
    for way in range(cell.count_ways(inputs)):
        states = [
            x.new_zeros((batch, width)) if each is None else each[way]
            for each, width in zip(
                cell.states_of(inputs), (outputs, units // cell.gates), strict=False
            )
        ]
        rows = [states[0]] * steps
        for t in reversed(range(steps)) if way else range(steps):
            kept = [s if resets is None else s.masked_fill(resets[t, :, None], 0) for s in states]
            new = getattr(step, cell.name)(x[t], *kept, *cell.weights_of(inputs, way))
            rows[t] = new[0] if live is None else new[0].where(live[t], 0)
            pairs = zip(new, states, strict=True)
            states = [each if live is None else each.where(live[t], old) for each, old in pairs]
        sides.append(torch.stack(rows) if steps else x.new_empty((0, batch, outputs)))
        finals.append(states)
    return torch.cat(sides, 2), *[torch.stack(each) for each in zip(*finals, strict=True)]


class _Step(NamedTuple):
    """A method for each cell, which takes x, the states and the weights, and gives the states."""

    options: Options
    times: Callable[..., Tensor]

    def gru(
        self, x: Tensor, h: Tensor, ih: Tensor, hh: Tensor, b_ih: Any, b_hh: Any
    ) -> list[Tensor]:
        options = self.options
        x_r, x_u, x_c = self._linear(x, ih, b_ih).chunk(3, 1)
        h_r, h_u, h_c = self._linear(h, hh, b_hh).chunk(3, 1)
        r = self._activate(options.gate_activation, x_r + h_r)
        u = self._activate(options.gate_activation, x_u + h_u)
        h_c = r * h_c if options.reset_after else self._linear(r * h, hh, b_hh).chunk(3, 1)[2]
        c = self._activate(options.candidate_activation, x_c + h_c)
        kept = 1 - u if options.update_selects_candidate else u
        return [kept * h + (1 - kept) * c]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor, *weights: Any) -> list[Tensor]:
        (ih, hh, b_ih, b_hh, hr), options = weights, self.options
        z_i, z_f, z_g, z_o = (self._linear(x, ih, b_ih) + self._linear(h, hh, b_hh)).chunk(4, 1)
        i, f, o = [self._activate(options.gate_activation, z) for z in (z_i, z_f, z_o)]
        c = f * c + i * self._activate(options.candidate_activation, z_g)
        h = o * _ACTIVATIONS[options.output_activation](c)
        return [h if hr is None else self._linear(h, hr, None), c]

    def rnn(
        self, x: Tensor, h: Tensor, ih: Tensor, hh: Tensor, b_ih: Any, b_hh: Any
    ) -> list[Tensor]:
        z = self._linear(x, ih, b_ih) + self._linear(h, hh, b_hh)
        return [self._activate(self.options.candidate_activation, z)]

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        product = self.times(rows, weight.t())
        return product if bias is None else product + bias

    def _activate(self, activation: int, z: Tensor) -> Tensor:
        clip = self.options.clip
        return _ACTIVATIONS[activation](z if clip == math.inf else z.clamp(-clip, clip))
