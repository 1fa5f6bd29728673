"""torch.nn's recurrent modules. Parameters, their initialisation and their names are inherited."""

from typing import Any, ClassVar, Generic, Literal, TypeVar, overload

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from trimtab._activations import GateActivation
from trimtab._checks import choice
from trimtab.torch._fx import as_leaf
from trimtab.torch._rnn import options
from trimtab.torch._rnn.calls import Call
from trimtab.torch._rnn.options import Formula, Selection, formula_of
from trimtab.torch._rnn.sequences import Lengths
from trimtab.torch._rnn.step import offer_cell, offer_layer

State = TypeVar("State", Tensor, tuple[Tensor, Tensor])
Nonlinearity = Literal["tanh", "relu"]

MODES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


class Recurrent(nn.Module):
    """The formula's keywords, which every module keeps as attributes."""

    # The constructor's added keywords, with the values that give torch.nn's formula.
    added: ClassVar[dict[str, Any]]
    input_size: int
    hidden_size: int
    clip: float | None

    def _set_formula(self, *values: object) -> None:
        vars(self).update(zip(self.added, values, strict=True))
        self._formula()

    def _formula(self) -> Formula:
        raise NotImplementedError

    def extra_repr(self) -> str:
        changed = [name for name, stock in self.added.items() if getattr(self, name) != stock]
        return super().extra_repr() + "".join(f", {n}={getattr(self, n)!r}" for n in changed)


class _GRUFormula(Recurrent):
    added: ClassVar = {
        "reset_after": True,
        "update_selects": "state",
        "gate_activation": "sigmoid",
        "candidate_activation": "tanh",
        "clip": None,
    }
    reset_after: bool
    update_selects: Selection
    gate_activation: GateActivation
    candidate_activation: GateActivation

    def _formula(self) -> Formula:
        activations = self.gate_activation, self.candidate_activation, "tanh"
        return formula_of(
            options.GRU, *activations, self.reset_after, self.update_selects, self.clip
        )


class _LSTMFormula(Recurrent):
    added: ClassVar = {
        "gate_activation": "sigmoid",
        "candidate_activation": "tanh",
        "output_activation": "tanh",
        "clip": None,
    }
    gate_activation: GateActivation
    candidate_activation: GateActivation
    output_activation: GateActivation

    def _formula(self) -> Formula:
        activations = self.gate_activation, self.candidate_activation, self.output_activation
        return formula_of(options.LSTM, *activations, clip=self.clip)


class _RNNFormula(Recurrent):
    added: ClassVar = {"clip": None}
    nonlinearity: str

    def _formula(self) -> Formula:
        choice("nonlinearity", self.nonlinearity, MODES)
        return formula_of(options.RNN, candidate_activation=self.nonlinearity, clip=self.clip)


class _Layers(Recurrent, nn.RNNBase, Generic[State]):
    """These are no subclasses of their namesakes, because torch.compile refuses those."""

    @overload
    def forward(
        self,
        input: Tensor,
        hx: State | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, State]: ...

    @overload
    def forward(
        self,
        input: PackedSequence,
        hx: State | None = None,
        *,
        resets: Tensor | PackedSequence | None = None,
    ) -> tuple[PackedSequence, State]: ...

    def forward(
        self, input: Any, hx: State | None = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        """Gives the top layer's h at every step, and every layer's last state.

        Args:
            lengths: The steps in each sequence. Later input is ignored, and later output is 0.
            resets: A flag for each row of `input`. Where it is set, the step starts from 0.
        """
        formula, is_plain = self._formula(), lengths is None and resets is None
        made = offer_layer(self, formula, input, hx) if is_plain else None
        if made is None:
            made = as_leaf(self, input, hx=hx, lengths=lengths, resets=resets)
        if made is None:
            made = Call(self, formula, self.batch_first).layers(input, hx, lengths, resets)
        return made

    # RNNBase keeps a second list of the weights for cuDNN, which would hold on to stale ones. Here
    # it stays empty, and that also makes flatten_parameters do nothing.

    def __setattr__(self, attr: str, value: Any) -> None:
        nn.Module.__setattr__(self, attr, value)

    def _init_flat_weights(self) -> None:
        self._flat_weights, self._flat_weight_refs = [], []

    def _update_flat_weights(self) -> None:
        pass


class _Cell(Recurrent, Generic[State]):
    def forward(
        self, input: Tensor, hx: State | None = None, *, resets: Tensor | None = None
    ) -> State:
        """Gives the next state. Where `resets` is set, the step starts from 0."""
        formula = self._formula()
        made: State | None = offer_cell(self, formula, input, hx) if resets is None else None
        if made is None:
            made = as_leaf(self, input, hx=hx, resets=resets)
        return Call(self, formula).cell(input, hx, resets) if made is None else made


class GRU(_GRUFormula, _Layers[Tensor]):
    """`torch.nn.GRU`, differentiable twice, and with more forms.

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


class LSTM(_LSTMFormula, _Layers[tuple[Tensor, Tensor]]):
    """`torch.nn.LSTM`, differentiable twice.

    Args:
        gate_activation: "sigmoid", "tanh", "relu" or "identity".
        candidate_activation: One of the same four.
        output_activation: Likewise, for c on its way to h.
        clip: The gates' and the candidate's inputs are clamped to between -clip and clip.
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
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
        *,
        gate_activation: GateActivation = "sigmoid",
        candidate_activation: GateActivation = "tanh",
        output_activation: GateActivation = "tanh",
        clip: float | None = None,
    ) -> None:
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("LSTM", *shared, proj_size, device, dtype)
        self._set_formula(gate_activation, candidate_activation, output_activation, clip)

    permute_hidden = nn.LSTM.permute_hidden  # type: ignore[assignment]


class RNN(_RNNFormula, _Layers[Tensor]):
    """`torch.nn.RNN`, differentiable twice.

    Args:
        clip: The nonlinearity's input is clamped to between -clip and clip.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        clip: float | None = None,
    ) -> None:
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(choice("nonlinearity", nonlinearity, MODES), *shared, 0, device, dtype)
        self.nonlinearity = nonlinearity
        self._set_formula(clip)


class GRUCell(_GRUFormula, _Cell[Tensor], nn.GRUCell):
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


class LSTMCell(_LSTMFormula, _Cell[tuple[Tensor, Tensor]], nn.LSTMCell):
    """`torch.nn.LSTMCell`, with the keywords of `LSTM` and, on the call, `resets=`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        gate_activation: GateActivation = "sigmoid",
        candidate_activation: GateActivation = "tanh",
        output_activation: GateActivation = "tanh",
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._set_formula(gate_activation, candidate_activation, output_activation, clip)


class RNNCell(_RNNFormula, _Cell[Tensor], nn.RNNCell):
    """`torch.nn.RNNCell`, with the `clip` of `RNN` and, on the call, `resets=`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        device: Any = None,
        dtype: Any = None,
        *,
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, nonlinearity, device, dtype)
        self._set_formula(clip)
