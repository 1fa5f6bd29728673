"""The forward passes of a GRU and of a cell, on any module that has torch.nn's attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch._private import disable_dynamo
from trimtab.torch._rnn.checks import check_input, check_operand
from trimtab.torch._rnn.composed import layer_as_stock
from trimtab.torch._rnn.options import WEIGHTS_EACH_WAY, Formula, Options
from trimtab.torch._rnn.passes import Layer
from trimtab.torch._rnn.products import allows_tf32
from trimtab.torch._rnn.sequences import (
    Lengths,
    checked_lengths,
    checked_resets,
    end_to_end,
    live_steps,
)
from trimtab.torch._stock import kernels_take


class Call(NamedTuple):
    module: Any
    formula: Formula
    batch_first: bool = False
    dtype: torch.dtype | None = None  # to compute in, if not that of autocast or the input

    def layers(self, input: Any, hx: Tensor | None, lengths: Any = None, resets: Any = None) -> Any:
        if not isinstance(input, PackedSequence):
            return self._padded(input, hx, lengths, resets)
        if lengths is not None:
            raise ValueError("lengths: a PackedSequence has its own")
        if is_dynamo_compiling():  # the values of batch_sizes decide the shapes
            return _between_graphs(Call._packed, self, input, hx, resets)
        return self._packed(input, hx, resets)

    def cell(self, input: Tensor, hx: Tensor | None, resets: Tensor | None = None) -> Tensor:
        features, hidden = self.module.input_size, self.module.hidden_size
        check_input(input, (1, 2), features)
        shape = (*input.shape[:-1], hidden)
        step = (1, input.shape[0] if input.dim() == 2 else 1)
        if hx is not None:
            if isinstance(hx, Tensor) and hx.dim() not in (1, 2):
                raise ValueError(f"hx: expected 1 or 2 dimensions, got shape {list(hx.shape)}")
            check_operand("hx", hx, shape, input)
            hx = hx.view(*step, hidden)
        if resets is not None:
            resets = checked_resets(resets, input).view(step)
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        weights = self._read_weights(names, features, input)
        options = Options(*self.formula, False, input.is_cuda and allows_tf32(True), -1)
        x = input.view(*step, features)
        h = self._run(options, x, hx, [weights], (None, None, resets))[1]
        # The final state, unlike y, is not saved, so autograd need not know that this is a view.
        state: Tensor = torch.ops.aten._unsafe_view.default(h, shape)
        return state

    def _padded(
        self, input: Tensor, hx: Tensor | None, lengths: Lengths | None, resets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        check_input(input, (2, 3), self.module.input_size)
        is_batched = input.dim() == 3
        batch_first = self.batch_first and is_batched
        batch = input.shape[not batch_first] if is_batched else 1
        self._check_state(hx, (batch,) if is_batched else (), input)
        if lengths is not None:
            lengths = checked_lengths(lengths, input.shape[batch_first], batch, input.device)
        if resets is not None:
            resets = checked_resets(resets, input)
        if not is_batched:
            input, hx, resets = input[:, None], _with_axis(hx, 1), _with_axis(resets, 1)
        y, h_final = self._stack(batch_first, -1, input, hx, lengths, None, resets)
        return (y, h_final) if is_batched else (y.squeeze(1), h_final.squeeze(1))

    def _packed(
        self, input: PackedSequence, hx: Tensor | None, resets: Tensor | PackedSequence | None
    ) -> tuple[PackedSequence, Tensor]:
        data = input.data
        check_input(data, (2,), self.module.input_size)
        offsets, packed_rows, own_rows = end_to_end(input)
        self._check_state(hx, (len(offsets) - 1,), data)
        if hx is not None:
            hx = self.module.permute_hidden(hx, input.sorted_indices)
        if isinstance(resets, PackedSequence):
            if not torch.equal(resets.batch_sizes, input.batch_sizes):
                raise RuntimeError("resets: must be packed with the same lengths as input")
            resets = resets.data
        if resets is not None:
            resets = checked_resets(resets, data).index_select(0, packed_rows)
        x, longest = data.index_select(0, packed_rows), len(input.batch_sizes)
        y, h_final = self._stack(False, longest, x, hx, None, offsets, resets)
        output = input._replace(data=y.index_select(0, own_rows))
        return output, self.module.permute_hidden(h_final, input.unsorted_indices)

    def _check_state(self, hx: Tensor | None, batch: tuple[int, ...], input: Tensor) -> None:
        if hx is not None:
            shape = len(self.module._all_weights), *batch, self.module.hidden_size
            check_operand("hx", hx, shape, input)

    def _stack(
        self, batch_first: bool, longest: int, x: Tensor, hx: Tensor | None, *sequences: Any
    ) -> tuple[Tensor, Tensor]:
        """The sequences are the lengths, offsets and resets."""
        module = self.module
        ways = 2 if module.bidirectional else 1
        layers: list[list[Any]] = [[] for _ in range(module.num_layers)]
        for index, names in enumerate(module._all_weights):
            features = module.input_size if index < ways else ways * module.hidden_size
            layers[index // ways] += self._read_weights(names, features, x)
        options = Options(*self.formula, batch_first, x.is_cuda and allows_tf32(False), longest)
        dropout = module.dropout if module.training else 0.0
        return self._run(options, x, hx, layers, sequences, dropout)

    def _run(
        self,
        options: Options,
        x: Tensor,
        hx: Tensor | None,
        layers: Sequence[Sequence[Any]],
        sequences: Sequence[Any],
        dropout: float = 0.0,
    ) -> tuple[Tensor, Tensor]:
        """Gives the top layer's output and all the final states, from each layer's weights."""
        dtype = self.dtype or _working_dtype(x, hx)
        x = _cast(x, dtype)
        lengths = sequences[0]
        if lengths is not None and torch.is_grad_enabled():
            # The scan ignores dead rows, but weight_ih's gradient multiplies them by 0: NaN stays.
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
            if kernels_take(x, h0, *weights, *sequences):
                x, final, _ = Layer.call(x.contiguous(), h0, *weights, *sequences, options, False)
            else:
                x, final = layer_as_stock(options, *sequences, x, h0, *weights)
            finals.append(final)
        return x, torch.cat(finals) if len(finals) > 1 else finals[0]

    def _read_weights(self, names: Sequence[str], features: int, input: Tensor) -> list[Any]:
        """One direction's four, read afresh: a parametrization or a hook may have made them."""
        hidden = self.module.hidden_size
        shapes = (3 * hidden, features), (3 * hidden, hidden), (3 * hidden,), (3 * hidden,)
        weights: list[Any] = [None] * len(shapes)
        for index, name in enumerate(names):
            weight = weights[index] = getattr(self.module, name)
            if weight is not None or index < 2:
                check_operand(name, weight, shapes[index], input)
        return weights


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


def _with_axis(tensor: Tensor | None, axis: int) -> Tensor | None:
    return None if tensor is None else tensor.unsqueeze(axis)


@disable_dynamo  # type: ignore[untyped-decorator]
def _between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)
