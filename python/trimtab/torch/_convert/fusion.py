"""Runs a norm and the activation after it as one kernel.

Both modules stay as they are, and each call of their owner decides afresh. So indexing, slicing,
sharing a module, a hook added later or a swap to SyncBatchNorm all behave as before, which they
would not if the activation moved into the norm.
"""

from itertools import pairwise
from typing import Any

from torch import Tensor, float64, nn

from trimtab._activations import Activation
from trimtab.torch._checkpoint import as_in_first_run
from trimtab.torch._convert.binding import Runner, runner_of
from trimtab.torch._convert.norms import ROW_KINDS, NormRunner, row_shape
from trimtab.torch._convert.originals import FORWARDS, can_skip, runs_as_stock
from trimtab.torch._convert.site import Site
from trimtab.torch._habits import autocast_dtype
from trimtab.torch._norm.modules import NormModule, RMSNorm
from trimtab.torch._norm.state import Slope
from trimtab.torch._private import StockInstanceNorm
from trimtab.torch._stock import kernels_take

# By exact type, since a subclass may do anything.
_ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.ReLU6: "relu6",
    nn.PReLU: "prelu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Hardswish: "hardswish",
}


def extra_repr(self: nn.Module) -> str:
    named = pairwise(self._modules.items())
    pairs = [f"{a}+{b}" for (a, first), (b, second) in named if can_fuse(first, second)]
    fused = f"fused: {', '.join(pairs)}" if pairs else ""
    return "\n".join(filter(None, (type(self).extra_repr(self), fused)))


class FusingSequential(Runner):
    methods = (extra_repr,)

    def __init__(self) -> None:
        super().__init__(FORWARDS[nn.Sequential])

    def run(self, module: Any, /, input: Any) -> Any:
        layers, at = list(module), 0
        while at < len(layers):
            layer, end = layers[at], at + 1
            if only_normalises(layer):
                activation = layers[end] if end < len(layers) and is_fusable(layers[end]) else None
                end += activation is not None
                site = Site(layers[end:], layers[at - 1] if at else None)
                input = run_pair(layer, activation, input, site)
            else:
                input = layer(input)
            at = end
        return input


def run_pair(norm: Any, activation: Any, x: Any, site: Site) -> Any:
    """`activation(norm(x))`, for a norm and a fusable activation, or None."""
    if as_in_first_run(can_skip(norm) and (activation is None or runs_as_stock(activation))):
        y = run_fused(norm, activation, x, site)
        if y is not None:
            return y
    return norm(x) if activation is None else activation(norm(x))


def run_fused(norm: Any, activation: Any, x: Any, site: Site) -> Any:
    """The same as one kernel, if neither module has to be called. None if they must run apart."""
    name, slope = (None, 0.0) if activation is None else _activation_of(activation)
    if name == "prelu" and not _takes_slope(norm, slope, x):
        return None
    if not isinstance(norm, NormModule):
        y = runner_of(norm).normalise(norm, x, name, slope, site)
    else:
        y = norm._normalise(x, None, name, slope) if kernels_take(x) else None
    # Autocast widens some norms, and narrows every PReLU.
    return y.to(x.dtype) if name == "prelu" and y is not None else y


def _takes_slope(norm: Any, slope: Any, x: Any) -> bool:
    """Whether a PReLU would give x's dtype, from slopes that lie as the norm's parameters do."""
    if not (isinstance(x, Tensor) and isinstance(slope, Tensor) and kernels_take(x, slope)):
        return False
    short, runner = autocast_dtype(x), runner_of(norm)
    is_cast = short is not None and slope.is_floating_point() and slope.dtype is not float64
    if x.dtype is not (short if is_cast else slope.dtype) or x.device != slope.device:
        return False
    if short is None and runner is not None and runner.changes_dtype(norm, x):
        return False
    if slope.dim() > 1 or slope.numel() == 1:
        return slope.dim() <= 1
    return x.dim() > 1 and slope.shape[0] == x.shape[1] and _has_channels_on_axis_1(norm, x)


def _has_channels_on_axis_1(norm: Any, x: Tensor) -> bool:
    runner = runner_of(norm)
    is_rows = runner.kind in ROW_KINDS if runner else isinstance(norm, nn.LayerNorm | nn.RMSNorm)
    if not is_rows:
        return not (isinstance(norm, StockInstanceNorm) and x.dim() == norm._get_no_batch_dim())
    is_one_axis = len(row_shape(norm, norm._parameters.get("weight")) or [1]) == 1
    return is_one_axis and (x.dim() == 2 or (runner is not None and runner.is_channels_first))


def can_fuse(norm: Any, activation: Any) -> bool:
    is_pair = only_normalises(norm) and is_fusable(activation)
    return is_pair and can_skip(norm) and runs_as_stock(activation)


def _activation_of(module: Any) -> tuple[Activation, Slope]:
    name = _ACTIVATIONS[type(module)]
    if name == "gelu" and module.approximate == "tanh":
        return "gelu_tanh", 0.0
    if name == "prelu":
        return name, module.weight
    return name, module.negative_slope if name == "leaky_relu" else 0.0


def is_fusable(module: Any) -> bool:
    cls = type(module)
    if cls is nn.GELU:
        return module.approximate in ("none", "tanh")
    return (module.min_val, module.max_val) == (0, 6) if cls is nn.ReLU6 else cls in _ACTIVATIONS


def only_normalises(module: Any) -> bool:
    """Whether a call of the module comes down to one of trimtab's norms, with no activation."""
    cls = type(module)
    if isinstance(module, NormModule):
        is_plain = cls.forward in (NormModule.forward, RMSNorm.forward) and not module.activation
    else:
        runner = runner_of(module) if isinstance(module, nn.Module) else None
        is_plain = isinstance(runner, NormRunner) and runner.is_norm_alone
    return is_plain and cls.__call__ is nn.Module.__call__
