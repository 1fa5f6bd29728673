"""The forward passes of a layer and of a cell, on any module that has torch.nn's attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch._private import disable_dynamo
from trimtab.torch._rnn.checks import check_input, check_operand
from trimtab.torch._rnn.composed import layer_as_stock
from trimtab.torch._rnn.inference import offer_inference
from trimtab.torch._rnn.options import CELLS, LSTM, WEIGHTS, Formula, Options
from trimtab.torch._rnn.passes import LAYERS
from trimtab.torch._rnn.products import allows_tf32
from trimtab.torch._rnn.sequences import Lengths, checked_lengths, checked_resets, end_to_end
from trimtab.torch._rnn.step import offer_step
from trimtab.torch._stock import kernels_take

States = Sequence[Any]  # h, and an LSTM's c; or none at all


class Call(NamedTuple):
    """`layers` and `cell` take and give `hx` as torch.nn does: a pair for an LSTM."""

    module: Any
    formula: Formula
    batch_first: bool = False
    dtype: torch.dtype | None = None  # to compute in, if not that of autocast or the input

    def layers(self, input: Any, hx: Any, lengths: Any = None, resets: Any = None) -> Any:
        is_plain = lengths is None and resets is None and not is_dynamo_compiling()
        module, formula, batch_first, _ = self
        if is_plain and (made := offer_inference(module, formula, batch_first, input, hx)):
            return made[0], _as_hx(made[1])
        states = self._states(hx)
        if not isinstance(input, PackedSequence):
            y, finals = self._padded(input, states, lengths, resets)
            return y, _as_hx(finals)
        if lengths is not None:
            raise ValueError("lengths: a PackedSequence has its own")
        if is_dynamo_compiling():  # the values of batch_sizes decide the shapes
            return _between_graphs(Call._packed, self, input, states, resets)
        return self._packed(input, states, resets)

    def cell(self, input: Tensor, hx: Any, resets: Tensor | None = None) -> Any:
        features, hidden = self.module.input_size, self.module.hidden_size
        check_input(input, (1, 2), features)
        shape, states = (*input.shape[:-1], hidden), self._states(hx)
        for name, state in zip(self._state_names(), states, strict=False):
            if isinstance(state, Tensor) and state.dim() not in (1, 2):
                raise ValueError(
                    f"{name}: expected 1 or 2 dimensions, got shape {list(state.shape)}"
                )
            check_operand(name, state, shape, input)
        if resets is not None:
            states = _cleared(states, checked_resets(resets, input))
        weights = self._read_weights(WEIGHTS, features, input)
        options = Options(*self.formula, input.is_cuda and allows_tf32(True))
        x, states = self._cast(input, states)
        if input.dim() == 1:
            x, states = x[None], [each[None] for each in states]
        finals = self._step(options, x, states, weights)
        if finals is None:
            stacked = [each[None] for each in states]
            finals = self._run(options, x[None], stacked, [weights], (None,) * 3)[1]
        elif input.dim() == 2:
            return _as_hx(finals)
        # Nothing else holds the final states, so autograd need not know that these are views.
        return _as_hx([torch.ops.aten._unsafe_view.default(each, shape) for each in finals])

    def _state_names(self) -> tuple[str, ...]:
        return ("hx[0]", "hx[1]") if self.formula[0] == LSTM.code else ("hx",)

    def _states(self, hx: Any) -> States:
        if hx is None or self.formula[0] != LSTM.code:
            return () if hx is None else (hx,)
        if not isinstance(hx, tuple | list) or len(hx) != 2:
            raise TypeError(f"hx: expected the pair (h, c), got {type(hx).__name__}")
        return hx

    def _padded(
        self, input: Tensor, states: States, lengths: Lengths | None, resets: Tensor | None
    ) -> tuple[Tensor, States]:
        check_input(input, (2, 3), self.module.input_size)
        is_batched = input.dim() == 3
        batch_first = self.batch_first and is_batched
        batch = input.shape[not batch_first] if is_batched else 1
        self._check_states(states, (batch,) if is_batched else (), input)
        if lengths is not None:
            lengths = checked_lengths(lengths, input.shape[batch_first], batch, input.device)
        if resets is not None:
            resets = checked_resets(resets, input)
        if not is_batched:
            input, states = input[:, None], [each.unsqueeze(1) for each in states]
            resets = None if resets is None else resets[:, None]
        if resets is not None and lengths is None and input.shape[batch_first] == 1:
            states, resets = _cleared(states, resets.flatten()), None  # so no weight is packed
        y, finals = self._stack(batch_first, -1, input, states, lengths, None, resets)
        return (y, finals) if is_batched else (y.squeeze(1), [each.squeeze(1) for each in finals])

    def _packed(
        self, input: PackedSequence, states: States, resets: Tensor | PackedSequence | None
    ) -> tuple[PackedSequence, Any]:
        data = input.data
        check_input(data, (2,), self.module.input_size)
        offsets, packed_rows, own_rows = end_to_end(input)
        self._check_states(states, (len(offsets) - 1,), data)
        if isinstance(resets, PackedSequence):
            if not torch.equal(resets.batch_sizes, input.batch_sizes):
                raise RuntimeError("resets: must be packed with the same lengths as input")
            resets = resets.data
        if resets is not None:
            resets = checked_resets(resets, data).index_select(0, packed_rows)
        x, longest = data.index_select(0, packed_rows), len(input.batch_sizes)
        states = self._permuted(states, input.sorted_indices)
        y, finals = self._stack(False, longest, x, states, None, offsets, resets)
        output = input._replace(data=y.index_select(0, own_rows))
        return output, _as_hx(self._permuted(finals, input.unsorted_indices))

    def _permuted(self, states: States, order: Tensor | None) -> States:
        return self._states(self.module.permute_hidden(_as_hx(states), order)) if states else ()

    def _check_states(self, states: States, batch: tuple[int, ...], input: Tensor) -> None:
        module = self.module
        widths = module.proj_size or module.hidden_size, module.hidden_size
        for name, state, width in zip(self._state_names(), states, widths, strict=False):
            check_operand(name, state, (len(module._all_weights), *batch, width), input)

    def _stack(
        self, batch_first: bool, longest: int, x: Tensor, states: States, *sequences: Any
    ) -> tuple[Tensor, States]:
        """The sequences are the lengths, offsets and resets."""
        module = self.module
        ways, outputs = 2 if module.bidirectional else 1, module.proj_size or module.hidden_size
        layers: list[list[Any]] = [[] for _ in range(module.num_layers)]
        for index, names in enumerate(module._all_weights):
            features = module.input_size if index < ways else ways * outputs
            layers[index // ways] += self._read_weights(names, features, x)
        options = Options(*self.formula, x.is_cuda and allows_tf32(False), batch_first, longest)
        dropout = module.dropout if module.training else 0.0
        return self._run(options, *self._cast(x, states), layers, sequences, dropout)

    def _cast(self, x: Tensor, states: States) -> tuple[Tensor, States]:
        dtype = self.dtype or _working_dtype(x, states)
        return _cast(x, dtype), [_cast(each, dtype) for each in states]

    def _step(self, options: Options, x: Tensor, states: States, weights: Sequence[Any]) -> Any:
        """Gives the new states, unless the extension declines."""
        if is_dynamo_compiling():
            return None
        has_c = options.cell == LSTM.code
        made = offer_step(*options[:-2], x, *(*states, None, None)[:2], *weights[:4], has_c, False)
        return made if has_c or made is None else (made,)

    def _run(
        self,
        options: Options,
        x: Tensor,
        states: States,
        layers: Sequence[Sequence[Any]],
        sequences: Sequence[Any],
        dropout: float = 0.0,
    ) -> tuple[Tensor, States]:
        """Gives the top layer's output and all the final states, from each layer's weights."""
        cell, count = CELLS[options.cell], len(layers)
        starts = [each.chunk(count) if count > 1 else [each] for each in states]
        finals: list[States] = []
        for index, weights in enumerate(layers):
            if finals and dropout:
                x = torch.nn.functional.dropout(x, dropout)
            initial = [each[index] for each in starts] or [None] * len(cell.states)
            inputs = [x, *initial, *weights]
            inputs += [None] * (cell.input_count - len(inputs))
            if kernels_take(*inputs, *sequences):
                inputs[0] = x.contiguous()
                x, *own, _ = LAYERS[cell.code].call(*inputs, *sequences, options, False)
            else:
                x, *own = layer_as_stock(options, sequences, inputs)
            finals.append(own)
        if count == 1:
            return x, finals[0]
        return x, [torch.cat(each) for each in zip(*finals, strict=True)]

    def _read_weights(self, names: Sequence[str], features: int, input: Tensor) -> list[Any]:
        """One direction's, read afresh: a parametrization or a hook may have made them."""
        cell, module = CELLS[self.formula[0]], self.module
        hidden, units = module.hidden_size, cell.gates * module.hidden_size
        outputs = getattr(module, "proj_size", 0) or hidden
        shapes = (units, features), (units, outputs), (units,), (units,), (outputs, hidden)
        weights: list[Any] = [None] * len(cell.weights)
        for index, name in enumerate(names):
            at = -1 if name.startswith("weight_hr") else index  # there may be no biases before it
            weight = weights[at] = getattr(module, name)
            if weight is not None or at not in (2, 3):
                check_operand(name, weight, shapes[at], input)
        return weights


def _as_hx(states: States) -> Any:
    return tuple(states) if len(states) > 1 else states[0]


def _cleared(states: States, resets: Tensor) -> States:
    return [each.masked_fill(resets[..., None], 0) for each in states]


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def _working_dtype(x: Tensor, states: States) -> torch.dtype:
    """Under autocast, it is autocast's on CUDA, and on the CPU the widest."""
    if x.is_cuda:
        is_cast = is_autocast_enabled("cuda") and x.dtype is not torch.float64
        return torch.get_autocast_dtype("cuda") if is_cast else x.dtype
    dtype = x.dtype
    for each in states if is_autocast_enabled("cpu") else ():
        dtype = torch.promote_types(dtype, each.dtype)
    return dtype


@disable_dynamo  # type: ignore[untyped-decorator]
def _between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)
