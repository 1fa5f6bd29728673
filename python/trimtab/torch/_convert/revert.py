"""Takes trimtab's modules out of a model."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from trimtab.torch._convert import fusion
from trimtab.torch._convert.activated import ActivatedNorm, activated_class
from trimtab.torch._convert.classes import change_class, class_of, original_class
from trimtab.torch._convert.convert import OURS, Model, check_model
from trimtab.torch._convert.counterparts import COUNTERPARTS
from trimtab.torch._convert.report import Unfit
from trimtab.torch._gru.modules import GRU, STOCK_FORMULA, GRUCell
from trimtab.torch._norm.modules import NO_ACTIVATION, NormModule

_STOCK = {ours: stock for stock, ours in COUNTERPARTS.items()} | {fusion.Sequential: nn.Sequential}


def revert(model: Model) -> Model:
    """Makes `model` use only PyTorch's operators, in place, and returns it.

    What `convert` changed gets its old class back, and a module that was built from one of
    trimtab's classes gets torch.nn's. Modules, parameters, buffers, hooks and `state_dict` keys
    stay the same. A norm keeps its `activation`. A GRU with `update_selects="candidate"` has the
    weights and biases of its update gate negated, which gives the same function.

    Raises:
        ValueError: A module has no equivalent in PyTorch. Nothing is changed.
    """
    check_model(model)
    uses = Counter(id(each) for module in model.modules() for each in module._parameters.values())
    plan, refusals = {}, []
    for name, module in model.named_modules():
        try:
            if (stock := _stock_class(module, uses)) is not None:
                plan[module] = stock
        except Unfit as unfit:
            refusals.append(f"\n  {name or '(model)'} ({class_of(module).__name__}): {unfit}")
    if refusals:
        raise ValueError(f"model: cannot be reverted, and is unchanged{''.join(refusals)}")
    for module, stock in plan.items():
        _restore(module, stock)
    return model


def _stock_class(module: Any, uses: Counter[int]) -> type | None:
    """None for a module that has nothing of trimtab's."""
    original = original_class(module)
    stock: type = _STOCK.get(original, original)
    if issubclass(stock, OURS):
        raise Unfit("its class derives from one of trimtab's")
    if stock is class_of(module) or isinstance(module, ActivatedNorm):
        return None
    if "forward" in vars(module):
        raise Unfit("its forward has been replaced, and may call trimtab's")
    if isinstance(module, GRU | GRUCell):
        _check_formula(module, uses)
    if isinstance(module, NormModule) and module.activation is not None:
        return activated_class(stock)
    return stock


def _check_formula(gru: GRU | GRUCell, uses: Counter[int]) -> None:
    for name, stock in STOCK_FORMULA.items():
        if name != "update_selects" and getattr(gru, name) != stock:
            raise Unfit(f"torch.nn has nothing like {name}={getattr(gru, name)!r}")
    if gru.update_selects == "candidate":
        for name in _weight_names(gru):
            if name not in gru._parameters or uses[id(gru._parameters[name])] > 1:
                raise Unfit(
                    f"update_selects='candidate' needs {name} changed, which is shared or computed"
                )


def _weight_names(gru: GRU | GRUCell) -> list[str]:
    if isinstance(gru, GRU):
        return gru._flat_weights_names
    return ["weight_ih", "weight_hh", *(("bias_ih", "bias_hh") if gru.bias else ())]


def _restore(module: Any, stock: type) -> None:
    added: Any = ()
    if isinstance(module, GRU | GRUCell):
        added = STOCK_FORMULA
        if module.update_selects == "candidate":
            _negate_update_gate(module)
    elif isinstance(module, NormModule) and module.activation is None:
        added = NO_ACTIVATION
    for name in added:
        delattr(module, name)
    change_class(module, stock)
    if isinstance(module, nn.GRU):
        module._init_flat_weights()


def _negate_update_gate(gru: GRU | GRUCell) -> None:
    """1 - sigmoid(a) is sigmoid(-a)."""
    with torch.no_grad():
        for name in _weight_names(gru):
            getattr(gru, name)[gru.hidden_size : 2 * gru.hidden_size].neg_()
