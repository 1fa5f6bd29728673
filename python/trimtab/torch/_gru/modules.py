"""torch.nn's GRU and GRUCell. Parameters, their initialisation and their names are inherited."""

from collections.abc import Sequence
from typing import Any, overload

from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch._gru.checks import check_input, check_operand
from trimtab.torch._gru.options import Activation, Options, Selection, formula_fields
from trimtab.torch._gru.products import allows_tf32
from trimtab.torch._gru.sequences import (
    Lengths,
    checked_lengths,
    checked_resets,
    end_to_end,
    packed_resets,
)
from trimtab.torch._gru.stack import run_stack

# The constructors' added keywords, with the values that give torch.nn's formula.
STOCK_FORMULA = {
    "reset_after": True,
    "update_selects": "state",
    "gate_activation": "sigmoid",
    "candidate_activation": "tanh",
    "clip": None,
}


class _Recurrent(nn.Module):
    """The formula's keywords, which both modules keep as attributes."""

    input_size: int
    hidden_size: int
    reset_after: bool
    update_selects: Selection
    gate_activation: Activation
    candidate_activation: Activation
    clip: float | None

    def _set_formula(self, *values: object) -> None:
        vars(self).update(zip(STOCK_FORMULA, values, strict=True))
        self._scan_options(False, False)

    def _scan_options(self, batch_first: bool, allow_tf32: bool, longest: int = -1) -> Options:
        formula = formula_fields(
            self.gate_activation,
            self.candidate_activation,
            self.reset_after,
            self.update_selects,
            self.clip,
        )
        return Options(*formula, batch_first, allow_tf32, longest)

    def _read_weights(self, names: Sequence[str], features: int, input: Tensor) -> list[Any]:
        """One direction's four, read afresh: a parametrization or a hook may have made them."""
        width = 3 * self.hidden_size
        shapes = (width, features), (width, self.hidden_size), (width,), (width,)
        weights: list[Any] = [None] * len(shapes)
        for index, name in enumerate(names):
            weight = weights[index] = getattr(self, name)
            if weight is not None or index < 2:
                check_operand(name, weight, shapes[index], input)
        return weights

    def extra_repr(self) -> str:
        changed = [name for name, stock in STOCK_FORMULA.items() if getattr(self, name) != stock]
        return super().extra_repr() + "".join(f", {n}={getattr(self, n)!r}" for n in changed)


class GRU(_Recurrent, nn.RNNBase):
    """`torch.nn.GRU`, differentiable twice, and with more forms.

    It is no subclass of `torch.nn.GRU`, because torch.compile refuses those.

    Args:
        reset_after: The reset gate scales the state's product (PyTorch), and not the state (ONNX).
        update_selects: What an update gate of 1 gives: "state" or "candidate".
        gate_activation: "sigmoid", "tanh", "relu" or "identity".
        candidate_activation: One of the same four.
        clip: The activations' inputs are clamped to between -clip and clip.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        reset_after: bool = True,
        update_selects: Selection = "state",
        gate_activation: Activation = "sigmoid",
        candidate_activation: Activation = "tanh",
        clip: float | None = None,
    ) -> None:
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        # Not super(), which in a converted subclass leads to torch.nn.GRU.
        nn.RNNBase.__init__(self, "GRU", *shared, device=device, dtype=dtype)
        self._set_formula(reset_after, update_selects, gate_activation, candidate_activation, clip)

    @overload
    def forward(
        self,
        input: Tensor,
        hx: Tensor | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def forward(
        self,
        input: PackedSequence,
        hx: Tensor | None = None,
        *,
        resets: Tensor | PackedSequence | None = None,
    ) -> tuple[PackedSequence, Tensor]: ...

    def forward(
        self, input: Any, hx: Tensor | None = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        """Gives the top layer's states at every step, and every layer's last state.

        Args:
            lengths: The steps in each sequence. Later input is ignored, and later output is 0.
            resets: A flag for each row of `input`. Where it is set, the step starts from 0.
        """
        if not isinstance(input, PackedSequence):
            return self._run_padded(input, hx, lengths, resets)
        if lengths is not None:
            raise ValueError("lengths: a PackedSequence has its own")
        if is_dynamo_compiling():  # the values of batch_sizes decide the shapes
            return _between_graphs(GRU._run_packed, self, input, hx, resets)
        return self._run_packed(input, hx, resets)

    def _run_padded(
        self, input: Tensor, hx: Tensor | None, lengths: Lengths | None, resets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        check_input(input, (2, 3), self.input_size)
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
        options = self._scan_options(batch_first, input.is_cuda and allows_tf32("rnn"))
        y, h_final = self._run_layers(options, input, hx, lengths, None, resets)
        return (y, h_final) if is_batched else (y.squeeze(1), h_final.squeeze(1))

    def _run_packed(
        self, input: PackedSequence, hx: Tensor | None, resets: Tensor | PackedSequence | None
    ) -> tuple[PackedSequence, Tensor]:
        data = input.data
        check_input(data, (2,), self.input_size)
        offsets, packed_rows, own_rows = end_to_end(input)
        self._check_state(hx, (len(offsets) - 1,), data)
        if hx is not None:
            hx = self.permute_hidden(hx, input.sorted_indices)
        if resets is not None:
            resets = packed_resets(resets, input).index_select(0, packed_rows)
        longest = len(input.batch_sizes)
        options = self._scan_options(False, data.is_cuda and allows_tf32("rnn"), longest)
        x = data.index_select(0, packed_rows)
        y, h_final = self._run_layers(options, x, hx, None, offsets, resets)
        output = input._replace(data=y.index_select(0, own_rows))
        return output, self.permute_hidden(h_final, input.unsorted_indices)

    def _check_state(self, hx: Tensor | None, batch: tuple[int, ...], input: Tensor) -> None:
        if hx is not None:
            check_operand("hx", hx, (len(self._all_weights), *batch, self.hidden_size), input)

    def _run_layers(
        self,
        options: Options,
        x: Tensor,
        hx: Tensor | None,
        lengths: Tensor | None,
        offsets: Tensor | None,
        resets: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        ways = 2 if self.bidirectional else 1
        layers: list[list[Any]] = [[] for _ in range(self.num_layers)]
        for index, names in enumerate(self._all_weights):
            features = self.input_size if index < ways else ways * self.hidden_size
            layers[index // ways] += self._read_weights(names, features, x)
        dropout = self.dropout if self.training else 0.0
        return run_stack(
            options, x, hx, layers, lengths=lengths, offsets=offsets, resets=resets, dropout=dropout
        )

    # RNNBase keeps a second list of the weights for cuDNN, which would hold on to stale ones. Here
    # it stays empty, and that also makes flatten_parameters do nothing.

    def __setattr__(self, attr: str, value: Any) -> None:
        nn.Module.__setattr__(self, attr, value)

    def _init_flat_weights(self) -> None:
        self._flat_weights, self._flat_weight_refs = [], []

    def _update_flat_weights(self) -> None:
        pass


class GRUUnderSubclass(GRU, nn.GRU):
    """What `convert` slips in between a user's subclass and `torch.nn.GRU`."""


class GRUCell(_Recurrent, nn.GRUCell):
    """`torch.nn.GRUCell`, with the keywords of `GRU` and, on the call, `resets=`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        reset_after: bool = True,
        update_selects: Selection = "state",
        gate_activation: Activation = "sigmoid",
        candidate_activation: Activation = "tanh",
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._set_formula(reset_after, update_selects, gate_activation, candidate_activation, clip)

    def forward(
        self, input: Tensor, hx: Tensor | None = None, *, resets: Tensor | None = None
    ) -> Tensor:
        check_input(input, (1, 2), self.input_size)
        shape = (*input.shape[:-1], self.hidden_size)
        step = (1, input.shape[0] if input.dim() == 2 else 1)
        if hx is not None:
            check_operand("hx", hx, shape, input)
            hx = hx.view(*step, self.hidden_size)
        if resets is not None:
            resets = checked_resets(resets, input).view(step)
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        weights = self._read_weights(names, self.input_size, input)
        # torch.nn.GRUCell does not use cuDNN, and so follows the setting of matrix products.
        options = self._scan_options(False, input.is_cuda and allows_tf32("matmul"))
        x = input.view(*step, self.input_size)
        # The final state, unlike y, is not saved, so the caller may change it in place.
        return run_stack(options, x, hx, [weights], resets=resets)[1].view(shape)


def _with_axis(tensor: Tensor | None, axis: int) -> Tensor | None:
    return None if tensor is None else tensor.unsqueeze(axis)


@_disable_dynamo
def _between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)
