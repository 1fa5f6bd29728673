"""torch.nn's modules, and trimtab's in their place."""

from typing import Any

from torch import nn

from trimtab.torch._convert.classes import Parts, change_class, class_of, derive
from trimtab.torch._convert.report import Unfit
from trimtab.torch._gru import modules as grus
from trimtab.torch._norm import modules as norms
from trimtab.torch._norm.synchronised import SyncBatchNorm, SyncBatchNormUnderSubclass

COUNTERPARTS: dict[type[nn.Module], type[nn.Module]] = {
    nn.LayerNorm: norms.LayerNorm,
    nn.RMSNorm: norms.RMSNorm,
    nn.GroupNorm: norms.GroupNorm,
    nn.InstanceNorm1d: norms.InstanceNorm1d,
    nn.InstanceNorm2d: norms.InstanceNorm2d,
    nn.InstanceNorm3d: norms.InstanceNorm3d,
    nn.BatchNorm1d: norms.BatchNorm1d,
    nn.BatchNorm2d: norms.BatchNorm2d,
    nn.BatchNorm3d: norms.BatchNorm3d,
    nn.SyncBatchNorm: SyncBatchNorm,
    nn.GRU: grus.GRU,
    nn.GRUCell: grus.GRUCell,
}
# Where trimtab's class does not derive from the stock one.
_UNDER_SUBCLASS: dict[type, type] = {
    grus.GRU: grus.GRUUnderSubclass,
    SyncBatchNorm: SyncBatchNormUnderSubclass,
}

# PyTorch's forward passes are made of these, and trimtab's would skip an override.
_FORWARD_METHODS = (
    "forward",
    "_apply_instance_norm",
    "_handle_no_batch_input",
    "check_forward_args",
    "check_hidden_size",
    "check_input",
    "get_expected_hidden_size",
)


def stock_base(cls: type) -> type[nn.Module] | None:
    return next((stock for stock in COUNTERPARTS if issubclass(cls, stock)), None)


def swap(module: Any, stock: type[nn.Module]) -> None:
    """Gives an instance of `stock` the forward pass of its counterpart."""
    check_runs_as(module, stock)
    is_norm = issubclass(COUNTERPARTS[stock], norms.NormModule)
    attributes: dict[str, Any] = norms.NO_ACTIVATION if is_norm else grus.STOCK_FORMULA
    check_lacks(module, "_normalise", *attributes)
    vars(module).update(attributes)
    change_class(module, converted_class(class_of(module), stock, COUNTERPARTS[stock]))
    if stock is nn.GRU:
        module._init_flat_weights()


def converted_class(original: type, stock: type, ours: type) -> type:
    if original is stock:
        return ours
    return derive(_slipped_in, original, _UNDER_SUBCLASS.get(ours, ours))


def _slipped_in(subclass: type, ours: type) -> Parts:
    """trimtab's class goes between a user's subclass and the stock one."""
    return (subclass, ours), {}


def check_runs_as(module: nn.Module, stock: type) -> None:
    for name in _FORWARD_METHODS:
        if hasattr(stock, name) and (
            name in vars(module) or getattr(type(module), name) is not getattr(stock, name)
        ):
            raise Unfit(f"it has its own {name}")


def check_lacks(module: nn.Module, *names: str) -> None:
    for name in names:
        if hasattr(module, name):
            raise Unfit(f"it has its own attribute {name!r}")
