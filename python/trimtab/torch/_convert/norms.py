"""Runs trimtab's norms for torch.nn's modules, with the result that their forward would give."""

from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from trimtab._activations import Activation, activation_code
from trimtab.torch import _habits as habits
from trimtab.torch._backend.tracing import is_for_our_backend
from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.originals import FORWARDS, is_unpatched
from trimtab.torch._convert.refusal import is_refusal, is_within_limits
from trimtab.torch._convert.site import ALONE, Site
from trimtab.torch._habits import Layout
from trimtab.torch._layouts import Strides, strides_of, unviewed
from trimtab.torch._modes import is_unwatched
from trimtab.torch._norm import state
from trimtab.torch._norm.functional import offer
from trimtab.torch._norm.options import KIND_CODES, Options
from trimtab.torch._norm.sharded import has_local_rows
from trimtab.torch._norm.state import Slope
from trimtab.torch._pointwise.copies import fresh_copy
from trimtab.torch._private import are_transforms_active
from trimtab.torch._stock import kernels_take

KINDS: dict[type[nn.Module], str] = {
    nn.LayerNorm: "layer",
    nn.RMSNorm: "rms",
    nn.GroupNorm: "group",
    **dict.fromkeys((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), "instance"),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm), "batch"),
}
ROW_KINDS = {kind: KIND_CODES[kind] for kind in ("layer", "rms")}


class NormRunner(Runner):
    """Gives a norm's input the dtype and the layout that its class would give the result."""

    is_norm_alone = True
    is_channels_first = False  # of a layer or RMS norm
    is_synchronised = False
    leaves_weights_to_function = False  # whose stock route is then the class's own computation

    def __init__(self, kind: str, cls: type[nn.Module], replaces: Any, *arguments: Any) -> None:
        super().__init__(replaces, cls, *arguments)
        self.kind, self.function = kind, f"{kind}_norm"
        self.input_name = [*signature(replaces or cls.forward).parameters][1]

    def run(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self._positional(args, kwargs)
        y = self._run_alone(module, args[0]) if len(args) == 1 and not kwargs else None
        return self.replaces(module, *args, **kwargs) if y is None else y

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Takes what it knows out of `kwargs`."""
        return (kwargs.pop(self.input_name),) if not args and self.input_name in kwargs else args

    def normalise(
        self,
        module: Any,
        x: Any,
        activation: Activation = None,
        slope: Slope = 0,
        site: Site = ALONE,
    ) -> Any:
        """None if the call is the class's to make."""
        is_usual = self.leaves_weights_to_function and type(x) is Tensor and is_unwatched()
        if not ((is_usual or self._takes(module, x)) and is_unpatched(self.function)):
            return None
        try:
            return self._normalise(module, x, activation, slope, site)
        except Exception as error:
            if is_refusal(error):
                return None
            raise

    _run_alone: Callable[..., Any] = normalise

    def changes_dtype(self, module: Any, x: Tensor) -> bool:
        """Whether the result may have another dtype than x, without autocast."""
        return False

    def _group(self, module: Any) -> Any:
        return state.group_in_use(module) if self.is_synchronised else None

    def _takes(self, module: Any, x: Any) -> bool:
        if is_dynamo_compiling() and is_for_our_backend() and self._group(module) is None:
            return False  # it fuses more, from the class's own operators
        takes = kernels_take(x, *module._parameters.values()) or (
            self.kind in ROW_KINDS and has_local_rows(x, 1)
        )
        return takes and is_within_limits(x) and not habits.may_be_promoted(self.kind, module, x)

    def _normalise(
        self, module: Any, x: Tensor, activation: Activation, slope: Slope, site: Site
    ) -> Tensor:
        raise NotImplementedError

    def _prepared(
        self,
        x: Tensor,
        strides: Strides,
        dtype: torch.dtype,
        layout: Layout,
        saves_input: bool,
        site: Site,
    ) -> tuple[Tensor, torch.dtype, bool]:
        """Takes the class's habits. Gives the input, the result's dtype, and whether a layer or RMS
        norm must make its result contiguous."""
        given, is_rows, makes_contiguous = x, self.kind in ROW_KINDS, False
        if not habits.has_layout(strides, layout):
            if strides.is_fresh_last and site.reader_is_channels_last():
                saves_input = saves_input and is_rows
            elif is_rows:
                makes_contiguous = True
            else:
                x = fresh_copy(x, layout == "channels_last")
        if dtype is not x.dtype:
            if dtype is torch.float32 and site.reader_casts(x):
                dtype, saves_input = x.dtype, False
            else:
                x = x.to(torch.promote_types(x.dtype, dtype))
        if x is given and not saves_input and torch.is_grad_enabled() and not site.input_stays():
            x = x.clone()  # or `x += norm(x)` would change what the backward pass needs
        return x, dtype, makes_contiguous

    def _channels(
        self, module: Any, x: Tensor, activation: Activation, slope: Slope, group: Any = None
    ) -> Tensor:
        if self.kind == "batch":
            y = state.run_batch_norm(module, x, None, activation, slope, group)
        elif self.kind == "group":
            y = state.run_group_norm(module, x, None, activation, slope)
        else:
            y = state.run_instance_norm(module, x, None, activation, slope)
        if are_transforms_active() and y.stride() != x.stride():
            return fresh_copy(y, strides_of(x).suggests_last)  # vmap interleaved its samples
        return y


class StockNorm(NormRunner):
    leaves_weights_to_function = True

    def __init__(self, cls: type[nn.Module]) -> None:
        super().__init__(KINDS[cls], cls, FORWARDS[cls])
        self.is_synchronised = cls is nn.SyncBatchNorm

    def _run_alone(self, module: Any, x: Any) -> Any:
        is_plain = not is_dynamo_compiling() and type(x) is Tensor and is_unpatched(self.function)
        y = self._offer(module, x) if is_plain else None
        return self.normalise(module, x) if y is None else y

    def _offer(self, module: Any, x: Tensor) -> Any:
        """Most calls need none of the habits, whose checks take as long as a tiny kernel."""
        kind, own = self.kind, module._parameters
        has_own = "weight" in own and ("bias" in own or kind == "rms")  # none is parametrised
        if not has_own or habits.norm_dtype(kind, x) is not x.dtype:
            return None
        operands = own["weight"], own.get("bias"), None, None
        if kind == "layer" or (kind == "rms" and _is_plain_rms_norm(module, x)):
            options = _plain_options(kind, module.eps, contiguous_output=True)
            return offer(options, x, None, operands, False, False, module.normalized_shape)
        if kind == "group" and habits.keeps_layout(kind, x):
            return offer(_plain_options(kind, module.eps, module.num_groups), x, None, operands)
        if kind == "batch" and not module.training and habits.keeps_layout(kind, x):
            module._check_input_dim(x)
            mean, variance = map(module._buffers.get, ("running_mean", "running_var"))
            if mean is not None and variance is not None:
                return offer(
                    _plain_options(kind, module.eps), x, None, (*operands[:2], mean, variance)
                )
        return None

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        args, residual = super()._positional(args, kwargs), kwargs.pop("residual", None)
        return args if residual is None else (args[0] + residual, *args[1:])

    def _normalise(
        self, module: Any, x: Tensor, activation: Activation, slope: Slope, site: Site
    ) -> Tensor:
        kind = self.kind
        if kind == "instance":
            module._check_input_dim(x)
            if x.dim() == module._get_no_batch_dim():
                y = self._normalise(module, x[None], activation, slope, ALONE).squeeze(0)
                return y if activation is None else unviewed(y)
        group = self._group(module)
        strides, dtype = strides_of(x), habits.norm_dtype(kind, x)
        layout = stock_layout(kind, module, x, strides)
        layout = layout if group is None else habits.shared_layout(x)
        is_safe = kind != "rms" or _rms_norm_is_safe(module, x, strides)
        x, _, makes_contiguous = self._prepared(x, strides, dtype, layout, is_safe, site)
        if kind not in ROW_KINDS:
            return self._channels(module, x, activation, slope, group)
        bias = module.bias if kind == "layer" else None
        others = module.eps, makes_contiguous, activation, slope
        return state.run_rows(
            ROW_KINDS[kind], x, module.normalized_shape, module.weight, bias, None, *others
        )


def row_shape(norm: nn.Module, weight: Tensor | None) -> tuple[int, ...] | None:
    """None for a norm that takes rows of any length."""
    shape = getattr(norm, "normalized_shape", None) if weight is None else weight.shape
    return None if shape is None else tuple(shape)


@lru_cache(64)
def _plain_options(
    kind: str, eps: float, groups: int = 1, contiguous_output: bool = False
) -> Options:
    code, is_frozen = activation_code(None), kind == "batch"
    return Options(KIND_CODES[kind], code, 0.0, eps, -1, groups, is_frozen, 0.0, contiguous_output)


def _is_plain_rms_norm(module: Any, x: Tensor) -> bool:
    """Only from rank 4 on may its result be channels-last."""
    is_recorded = torch.is_grad_enabled() and habits.is_recorded(x, module._parameters["weight"])
    is_safe = not is_recorded or _rms_norm_is_safe(module, x, strides_of(x))
    return is_safe and module.eps is not None and x.dim() < 4


def stock_layout(kind: str, module: Any, x: Tensor, strides: Strides) -> Layout:
    def uses_cudnn() -> bool:
        # Reading a parametrised weight would compute it. Float32 stands in for it.
        standing_in = torch.empty(0, dtype=torch.float32) if module.affine else None
        weight, bias = (module._parameters.get(name, standing_in) for name in ("weight", "bias"))
        has_statistics = module.training or module.running_mean is not None
        return has_statistics and habits.batch_norm_uses_cudnn(x, weight, bias, not module.training)

    return habits.norm_layout(kind, x, strides, uses_cudnn)


def _rms_norm_is_safe(module: Any, x: Tensor, strides: Strides) -> bool:
    weight = module._parameters.get("weight")
    saves_nothing = "weight" in module._parameters and not habits.is_recorded(x, weight)
    return saves_nothing or habits.rms_norm_saves_input(x, weight, strides)
