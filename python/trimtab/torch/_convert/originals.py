"""Tells PyTorch's own functions from those that a program has patched in, at any time."""

from typing import Any

from torch import nn
from torch.nn import functional

from trimtab.torch._convert.binding import is_wrapped
from trimtab.torch._private import has_global_hooks

# With the function of torch.nn.functional that each comes down to.
_FUNCTION_NAMES: dict[Any, str] = {
    nn.LayerNorm: "layer_norm",
    nn.RMSNorm: "rms_norm",
    nn.GroupNorm: "group_norm",
    **dict.fromkeys((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), "instance_norm"),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), "batch_norm"),
    nn.SyncBatchNorm: "batch_norm",
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.ReLU6: "hardtanh",
    nn.PReLU: "prelu",
    nn.Hardswish: "hardswish",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Linear: "linear",
    nn.Conv1d: "conv1d",
    nn.Conv2d: "conv2d",
    nn.Conv3d: "conv3d",
    nn.ConvTranspose1d: "conv_transpose1d",
    nn.ConvTranspose2d: "conv_transpose2d",
    nn.ConvTranspose3d: "conv_transpose3d",
    nn.Dropout: "dropout",
    **dict.fromkeys((nn.Identity, nn.Sequential), ""),
    **dict.fromkeys((nn.GRU, nn.LSTM, nn.RNN, nn.GRUCell, nn.LSTMCell, nn.RNNCell), ""),
}


def _if_pytorchs(function: Any) -> Any:
    """A wrapper copies the names of what it wraps, but not the globals."""
    home = getattr(function, "__globals__", {"__name__": getattr(function, "__module__", "")})
    return function if str(home["__name__"]).startswith("torch") else None


FORWARDS = {cls: _if_pytorchs(cls.forward) for cls in _FUNCTION_NAMES}
_FUNCTIONS = {n: _if_pytorchs(getattr(functional, n)) for n in _FUNCTION_NAMES.values() if n}


def is_unpatched(name: str) -> bool:
    return not name or getattr(functional, name) is _FUNCTIONS[name]


def can_skip(module: Any) -> bool:
    """Whether nothing would notice that the module is not called."""
    return not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or is_wrapped(module)
        or has_global_hooks()
    )


def runs_as_stock(module: Any) -> bool:
    """For a module of one of the classes above, and no subclass: that is all that a call does."""
    cls = type(module)
    return cls.forward is FORWARDS[cls] and is_unpatched(_FUNCTION_NAMES[cls]) and can_skip(module)
