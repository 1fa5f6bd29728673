"""Runs a norm and the activation after it as one kernel.

Both modules stay as they are, and each call of their owner decides afresh. So indexing, slicing,
sharing a module, a hook added later or a swap to SyncBatchNorm all behave as before, which they
would not if the activation moved into the norm.
"""

from itertools import pairwise
from typing import Any

from torch import nn

from trimtab._activations import Activation
from trimtab.torch._checkpoint import as_in_first_run
from trimtab.torch._convert.binding import Runner, runner_of
from trimtab.torch._convert.norms import NormRunner
from trimtab.torch._convert.originals import FORWARDS, can_skip, runs_as_stock
from trimtab.torch._convert.site import Site
from trimtab.torch._norm.modules import NormModule, RMSNorm
from trimtab.torch._stock import kernels_take

# By exact type, since a subclass may do anything.
_ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu_tanh",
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
        fused = (None, 0.0) if activation is None else activation_of(activation)
        if not isinstance(norm, NormModule):
            y = runner_of(norm).normalise(norm, x, *fused, site)
        else:
            y = norm._normalise(x, None, *fused) if kernels_take(x) else None
        if y is not None:
            return y
    return norm(x) if activation is None else activation(norm(x))


def can_fuse(norm: Any, activation: Any) -> bool:
    is_pair = only_normalises(norm) and is_fusable(activation)
    return is_pair and can_skip(norm) and runs_as_stock(activation)


def activation_of(module: Any) -> tuple[Activation, float]:
    name = _ACTIVATIONS[type(module)]
    return name, module.negative_slope if name == "leaky_relu" else 0.0


def is_fusable(module: Any) -> bool:
    return type(module) in _ACTIVATIONS and (
        type(module) is not nn.GELU or module.approximate == "tanh"
    )


def only_normalises(module: Any) -> bool:
    """Whether a call of the module comes down to one of trimtab's norms, with no activation."""
    cls = type(module)
    if isinstance(module, NormModule):
        is_plain = cls.forward in (NormModule.forward, RMSNorm.forward) and not module.activation
    else:
        runner = runner_of(module) if isinstance(module, nn.Module) else None
        is_plain = isinstance(runner, NormRunner) and runner.is_norm_alone
    return is_plain and cls.__call__ is nn.Module.__call__
