"""Runs trimtab's layers for torch.nn's modules, with the result of their own forward."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch import _habits as habits
from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.originals import FORWARDS
from trimtab.torch._convert.refusal import is_refusal, is_within_limits
from trimtab.torch._layouts import unviewed
from trimtab.torch._rnn.calls import Call
from trimtab.torch._rnn.options import GRU, LSTM, RNN, formula_of
from trimtab.torch._rnn.step import offer_cell, offer_layer
from trimtab.torch._stock import kernels_take

_GRU, _LSTM = formula_of(GRU), formula_of(LSTM)
_TANH, _RELU = (formula_of(RNN, candidate_activation=name) for name in ("tanh", "relu"))
# By a layer's mode, and by a plain cell's nonlinearity.
_FORMULAS = {"GRU": _GRU, "LSTM": _LSTM, "RNN_TANH": _TANH, "RNN_RELU": _RELU}
_FORMULAS |= {"tanh": _TANH, "relu": _RELU}
_CELL = offer_cell, ("weight_ih", "weight_hh")
_LAYER = offer_layer, ("weight_ih_l0", "weight_hh_l0")


class StockRecurrent(Runner):
    def __init__(self, cls: type[nn.Module]) -> None:
        super().__init__(FORWARDS[cls], cls)
        self.is_cell = issubclass(cls, nn.RNNCellBase)
        self._mode = {nn.RNN: "mode", nn.RNNCell: "nonlinearity"}.get(cls)  # if it may change
        self._formula = _FORMULAS.get(cls.__name__.removesuffix("Cell"))

    def run(self, module: Any, /, input: Any, hx: Any = None, **added: Any) -> Any:
        formula: Any = self._formula or _FORMULAS.get(getattr(module, self._mode or ""))
        if added:
            call = Call(module, formula, not self.is_cell and module.batch_first)
            return (call.cell if self.is_cell else call.layers)(input, hx, **added)
        offer, names = _CELL if self.is_cell else _LAYER
        is_usual = formula and _is_as_stock_saves(module, input, *names)
        result = offer(module, formula, input, hx) if is_usual else None
        if result is None and formula:
            try:
                result = self._run(module, formula, input, hx)
            except Exception as error:
                if not is_refusal(error):
                    raise
        return self.replaces(module, input, hx) if result is None else result

    def _run(self, module: Any, formula: Any, input: Any, hx: Any) -> Any:
        x = input.data if isinstance(input, PackedSequence) else input
        states = () if hx is None else hx if isinstance(hx, tuple | list) else (hx,)
        are_tensors = is_within_limits(x) and all(isinstance(each, Tensor) for each in states)
        if not (are_tensors and kernels_take(x, *states, *module._parameters.values())):
            return None
        dtype = self._dtype(module, formula, x, states)
        if dtype is None:
            return None
        call = Call(module, formula, dtype=dtype)
        if x is not input:
            return call.layers(input, _copied(hx))
        uses_cudnn = not self.is_cell and habits.recurrence_uses_cudnn(x)
        is_transposed = not self.is_cell and module.batch_first and x.dim() == 3
        if is_transposed:  # PyTorch's result is time-major in memory
            x = x.transpose(0, 1)
        is_strided = not (self.is_cell or all(each.is_contiguous() for each in states))
        if not uses_cudnn and (is_transposed or is_strided or not _saves_inputs(module, x)):
            x, hx = _copied(x), _copied(hx)
        if self.is_cell:
            return call.cell(x, hx)
        y, finals = call.layers(x, hx)
        if y.requires_grad and (is_transposed or not uses_cudnn):
            # Ours saves y, which not all of PyTorch's do. None of them gives a view.
            return (y.transpose(0, 1) if is_transposed else y).clone(), finals
        return unviewed(y.transpose(0, 1)) if is_transposed else y, finals

    def _dtype(self, module: Any, formula: Any, x: Tensor, states: Any) -> torch.dtype | None:
        """None where PyTorch refuses the call, or has results of several dtypes."""
        weight = next(iter(module._parameters.values()), x)
        if not habits.autocast_dtype(x):
            return x.dtype if weight is None or weight.dtype is x.dtype else None
        if formula is _LSTM and not (self.is_cell or x.is_cuda):
            return None  # oneDNN casts all of it, but takes only some calls, on some CPUs
        carried = () if formula[0] == RNN.code else states[-1:] or (x,)
        return habits.recurrent_dtype(x, carried, self.is_cell)


def _is_as_stock_saves(module: Any, x: Any, ih_name: str, hh_name: str) -> bool:
    """Whether a step needs neither a cast nor a copy, as far as its weights tell."""
    ih, hh = module._parameters.get(ih_name), module._parameters.get(hh_name)
    if ih is None or hh is None or not isinstance(x, Tensor):
        return False
    is_trained = (ih.requires_grad and hh.requires_grad) or not is_grad_enabled()
    return is_trained and ih.dtype is x.dtype is hh.dtype


def _saves_inputs(module: nn.Module, x: Tensor) -> bool:
    """PyTorch's products save them only for the weights' gradients, and only if not cast first."""
    is_trained = all(each is None or each.requires_grad for each in module._parameters.values())
    return is_trained and not habits.autocast_dtype(x)


def _copied(given: Any) -> Any:
    if given is None or not is_grad_enabled():
        return given
    if isinstance(given, tuple | list):
        return tuple([_copied(each) for each in given])
    return given.clone(memory_format=torch.contiguous_format)
