"""Runs trimtab's GRU for torch.nn's modules, with the result that their own forward would give."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch import _habits as habits
from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.originals import FORWARDS
from trimtab.torch._convert.refusal import is_refusal, is_within_limits
from trimtab.torch._layouts import unviewed
from trimtab.torch._rnn.calls import Call
from trimtab.torch._rnn.modules import STOCK_FORMULA
from trimtab.torch._rnn.options import formula_fields
from trimtab.torch._stock import kernels_take

_stock: Any = STOCK_FORMULA
_FORMULA = formula_fields(**_stock)


class StockGRU(Runner):
    def __init__(self, cls: type[nn.Module]) -> None:
        super().__init__(FORWARDS[cls], cls)
        self.is_cell = cls is nn.GRUCell

    def run(self, module: Any, /, input: Any, hx: Any = None, **added: Any) -> Any:
        if added:
            call = Call(module, _FORMULA, not self.is_cell and module.batch_first)
            return (call.cell if self.is_cell else call.layers)(input, hx, **added)
        x = input.data if isinstance(input, PackedSequence) else input
        result = None
        is_tensor = is_within_limits(x) and (hx is None or isinstance(hx, Tensor))
        if is_tensor and kernels_take(x, hx, *module._parameters.values()):
            try:
                result = self._run(module, input, x, hx)
            except Exception as error:
                if not is_refusal(error):
                    raise
        return self.replaces(module, input, hx) if result is None else result

    def _run(self, module: Any, input: Any, x: Tensor, hx: Tensor | None) -> Any:
        weight = next(iter(module._parameters.values()), x)
        if weight is not None and weight.dtype is not x.dtype and not habits.autocast_dtype(x):
            return None  # PyTorch refuses this
        call = Call(module, _FORMULA, dtype=habits.gru_dtype(x, hx, self.is_cell))
        if x is not input:
            return call.layers(input, _copied(hx))
        uses_cudnn = not self.is_cell and habits.gru_uses_cudnn(x)
        is_transposed = not self.is_cell and module.batch_first and x.dim() == 3
        if is_transposed:  # PyTorch's result is time-major in memory
            x = x.transpose(0, 1)
        if not uses_cudnn and (is_transposed or not _saves_inputs(module, x)):
            x, hx = _copied(x), _copied(hx)
        if self.is_cell:
            return call.cell(x, hx)
        y, h_final = call.layers(x, hx)
        if y.requires_grad and (is_transposed or not uses_cudnn):
            # Ours saves y, which of PyTorch's only cuDNN's does. None of them gives a view.
            return (y.transpose(0, 1) if is_transposed else y).clone(), h_final
        return unviewed(y.transpose(0, 1)) if is_transposed else y, h_final


def _saves_inputs(module: nn.Module, x: Tensor) -> bool:
    """PyTorch's products save them only for the weights' gradients, and only if not cast first."""
    is_trained = all(each is None or each.requires_grad for each in module._parameters.values())
    return is_trained and not habits.autocast_dtype(x)


def _copied(tensor: Any) -> Any:
    if tensor is None or not torch.is_grad_enabled():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
