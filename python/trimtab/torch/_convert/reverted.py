"""What torch.nn has no class for, in PyTorch's operators: a norm with `activation=`, and a GRU
whose update gate selects the candidate."""

from typing import Any

import torch
from torch import Tensor, nn

from trimtab._activations import activation_code
from trimtab.torch._activate import activate
from trimtab.torch._convert.classes import Parts, derive, name_input_as
from trimtab.torch._fx import as_leaf
from trimtab.torch._norm.activated import WithActivation


class Reverted(nn.Module):
    """`convert` gives these trimtab's class back."""


def reverted_class(stock: type) -> type:
    return derive(_selecting_candidate if stock in (nn.GRU, nn.GRUCell) else activated, stock)


def activated(original: type[nn.Module]) -> Parts:
    def forward(self: WithActivation, input: Tensor, *, residual: Tensor | None = None) -> Any:
        leaf = as_leaf(self, input, residual=residual)
        if leaf is not None:
            return leaf
        y = original.forward(self, input if residual is None else input + residual)
        return activate(activation_code(self.activation), self.negative_slope, y)

    name_input_as(original, forward)
    # Tracers would take a class of torch.nn's for the plain norm.
    return (Reverted, WithActivation, original), {"forward": forward, "__module__": __name__}


def _selecting_candidate(original: type[nn.Module]) -> Parts:
    def forward(self: Any, input: Any, hx: Tensor | None = None) -> Any:
        """1 - sigmoid(a) is sigmoid(-a). The weights keep their meaning, for checkpoints."""
        twin: Any = object.__new__(original)
        names = getattr(self, "_flat_weights_names", None) or _CELL_WEIGHTS
        negated = {name: _with_update_negated(getattr(self, name)) for name in names}
        vars(twin).update(vars(self) | negated)
        return twin.forward(input, hx)

    return (Reverted, original), {"forward": forward, "__module__": __name__}


_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _with_update_negated(weight: Tensor | None) -> Tensor | None:
    if weight is None:
        return None
    reset, update, candidate = weight.chunk(3)
    return torch.cat((reset, -update, candidate))
