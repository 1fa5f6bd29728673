"""Takes trimtab out of a model."""

from typing import Any

from trimtab.torch._convert import binding
from trimtab.torch._convert.classes import change_class, class_of
from trimtab.torch._convert.convert import Model, check_model
from trimtab.torch._convert.counterparts import COUNTERPARTS, OURS
from trimtab.torch._convert.reverted import reverted_class
from trimtab.torch._norm.modules import NO_ACTIVATION, NormModule
from trimtab.torch._report import Unfit

_STOCK = {ours: stock for stock, ours in COUNTERPARTS.items()}


def revert(model: Model) -> Model:
    """Makes `model` use only PyTorch's operators, in place, and returns it.

    What `convert` changed runs its class's forward pass again, and a module that was built from one
    of trimtab's classes gets torch.nn's. Modules, parameters, buffers, hooks and `state_dict` stay
    the same. A norm keeps its `activation`, and a GRU its `update_selects`.

    Raises:
        ValueError: A module has no equivalent in PyTorch. Nothing is changed.
    """
    check_model(model)
    refusals = []
    for name, module in model.named_modules():
        try:
            _check_has_equivalent(module)
        except Unfit as unfit:
            refusals.append(f"\n  {name or '(model)'} ({class_of(module).__name__}): {unfit}")
    if refusals:
        raise ValueError(f"model: cannot be reverted, and is unchanged{''.join(refusals)}")
    for module in model.modules():
        if isinstance(module, OURS):
            _give_stock_class(module)
        else:
            binding.detach(module)
    return model


def _check_has_equivalent(module: Any) -> None:
    if not isinstance(module, OURS):
        return
    if class_of(module) not in _STOCK:
        raise Unfit("its class derives from one of trimtab's")
    if not binding.can_redirect(module):
        raise Unfit("its forward has been replaced, and may call trimtab's")
    added: Any = {} if isinstance(module, NormModule) else module.added
    for name, stock in added.items():
        if name != "update_selects" and getattr(module, name) != stock:
            raise Unfit(f"torch.nn has nothing like {name}={getattr(module, name)!r}")


def _give_stock_class(module: Any) -> None:
    stock = _STOCK[class_of(module)]
    added = NO_ACTIVATION if isinstance(module, NormModule) else module.added
    is_plain = (
        vars(module).get("activation") is None and vars(module).get("update_selects") != "candidate"
    )
    for name in added if is_plain else ():
        delattr(module, name)
    change_class(module, stock if is_plain else reverted_class(stock))
