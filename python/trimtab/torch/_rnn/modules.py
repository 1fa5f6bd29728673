"""torch.nn's GRU and GRUCell. Parameters, their initialisation and their names are inherited."""

from typing import Any, overload

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from trimtab._activations import GateActivation
from trimtab.torch._fx import as_leaf
from trimtab.torch._rnn.calls import Call
from trimtab.torch._rnn.options import Formula, Selection, formula_fields
from trimtab.torch._rnn.sequences import Lengths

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
    gate_activation: GateActivation
    candidate_activation: GateActivation
    clip: float | None

    def _set_formula(self, *values: object) -> None:
        vars(self).update(zip(STOCK_FORMULA, values, strict=True))
        self._formula()

    def _formula(self) -> Formula:
        return formula_fields(
            self.gate_activation,
            self.candidate_activation,
            self.reset_after,
            self.update_selects,
            self.clip,
        )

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
        gate_activation: GateActivation = "sigmoid",
        candidate_activation: GateActivation = "tanh",
        clip: float | None = None,
    ) -> None:
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", *shared, device=device, dtype=dtype)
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
        leaf = as_leaf(self, input, hx=hx, lengths=lengths, resets=resets)
        if leaf is not None:
            return leaf
        return Call(self, self._formula(), self.batch_first).layers(input, hx, lengths, resets)

    # RNNBase keeps a second list of the weights for cuDNN, which would hold on to stale ones. Here
    # it stays empty, and that also makes flatten_parameters do nothing.

    def __setattr__(self, attr: str, value: Any) -> None:
        nn.Module.__setattr__(self, attr, value)

    def _init_flat_weights(self) -> None:
        self._flat_weights, self._flat_weight_refs = [], []

    def _update_flat_weights(self) -> None:
        pass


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
        gate_activation: GateActivation = "sigmoid",
        candidate_activation: GateActivation = "tanh",
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._set_formula(reset_after, update_selects, gate_activation, candidate_activation, clip)

    def forward(
        self, input: Tensor, hx: Tensor | None = None, *, resets: Tensor | None = None
    ) -> Tensor:
        leaf: Tensor | None = as_leaf(self, input, hx=hx, resets=resets)
        return Call(self, self._formula()).cell(input, hx, resets) if leaf is None else leaf
