"""Runs trimtab's norms for torch.nn's modules, with the result that their forward would give."""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab.torch._convert import habits
from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.habits import Layout, may_be_promoted
from trimtab.torch._convert.originals import FORWARDS, is_unpatched
from trimtab.torch._convert.refusal import unless_refused
from trimtab.torch._convert.site import ALONE, Site
from trimtab.torch._layouts import has_fresh_strides, with_fresh_strides
from trimtab.torch._norm import state
from trimtab.torch._norm.functional import normalise_rows
from trimtab.torch._norm.options import Options
from trimtab.torch._norm.sharded import has_local_rows
from trimtab.torch._stock import kernels_take

KINDS: dict[type[nn.Module], str] = {
    nn.LayerNorm: "layer",
    nn.RMSNorm: "rms",
    nn.GroupNorm: "group",
    **dict.fromkeys((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), "instance"),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm), "batch"),
}
ROW_KINDS = {"layer": _native.LAYER_NORM, "rms": _native.RMS_NORM}


class NormRunner(Runner):
    """Gives a norm's input the dtype and the layout that its class would give the result."""

    is_norm_alone = True

    def __init__(self, kind: str, cls: type[nn.Module], replaces: Any, *arguments: Any) -> None:
        super().__init__(replaces, cls, *arguments)
        self.kind, self.function = kind, f"{kind}_norm"
        self.input_name = [*signature(replaces or cls.forward).parameters][1]

    def run(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not args and self.input_name in kwargs:
            args = (kwargs.pop(self.input_name),)
        y = self._run_alone(module, args[0]) if len(args) == 1 and not kwargs else None
        return self.replaces(module, *args, **kwargs) if y is None else y

    def _run_alone(self, module: Any, x: Any) -> Any:
        return self.normalise(module, x, None, 0.0, ALONE)

    def normalise(
        self, module: Any, x: Any, activation: Activation, slope: float, site: Site
    ) -> Any:
        """None if the call is the class's to make."""
        takes = kernels_take(x, *module._parameters.values()) or (
            self.kind in ROW_KINDS and has_local_rows(x, 1)
        )
        if not (takes and is_unpatched(self.function)) or may_be_promoted(self.kind, module, x):
            return None
        return unless_refused(self._normalise, x, module, x, activation, slope, site)

    def _normalise(
        self, module: Any, x: Tensor, activation: Activation, slope: float, site: Site
    ) -> Tensor:
        raise NotImplementedError

    def _rows(
        self, options: Options, x: Tensor, shape: Any, weight: Any, bias: Any, layout: Layout
    ) -> Tensor:
        if layout == "contiguous" and not has_fresh_strides(x):
            options = options._replace(contiguous_output=True)
        y: Tensor = normalise_rows(options, x, shape, weight, bias)
        return _after_transforms(y, layout)

    def _channels(
        self,
        module: Any,
        x: Tensor,
        layout: Layout,
        activation: Activation,
        slope: float,
        group: Any = None,
    ) -> Tensor:
        if self.kind == "batch":
            y = state.run_batch_norm(module, x, None, activation, slope, group)
        elif self.kind == "group":
            y = state.run_group_norm(module, x, None, activation, slope)
        else:
            y = state.run_instance_norm(module, x, None, activation, slope)
        return _after_transforms(y, layout)

    def _prepared(
        self, x: Tensor, dtype: torch.dtype, layout: Layout, saves_input: bool, site: Site
    ) -> tuple[Tensor, torch.dtype, Layout]:
        """Takes the class's habits, and gives the input with the result's dtype and layout."""
        given = x
        if layout != "kept" and not has_fresh_strides(x, layout == "channels_last"):
            if x.dim() > 3 and has_fresh_strides(x, True) and site.reader_is_channels_last():
                layout, saves_input = "kept", saves_input and self.kind in ROW_KINDS
            elif self.kind not in ROW_KINDS:
                x = with_fresh_strides(x, layout == "channels_last")
        if dtype is not x.dtype:
            if dtype is torch.float32 and site.reader_casts(x):
                dtype, saves_input = x.dtype, False
            else:
                x = x.to(torch.promote_types(x.dtype, dtype))
        if x is given and not saves_input and torch.is_grad_enabled() and not site.input_stays():
            x = x.clone()  # or `x += norm(x)` would change what the backward pass needs
        return x, dtype, layout


class StockNorm(NormRunner):
    def __init__(self, cls: type[nn.Module]) -> None:
        super().__init__(KINDS[cls], cls, FORWARDS[cls])
        self.is_synchronised = cls is nn.SyncBatchNorm

    def run(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs and (residual := kwargs.pop("residual", None)) is not None:
            args = ((args[0] if args else kwargs.pop(self.input_name)) + residual, *args[1:])
        return NormRunner.run(self, module, *args, **kwargs)

    def _normalise(
        self, module: Any, x: Tensor, activation: Activation, slope: float, site: Site
    ) -> Tensor:
        kind = self.kind
        if kind == "instance":
            module._check_input_dim(x)
            if x.dim() == module._get_no_batch_dim():
                return self._normalise(module, x[None], activation, slope, ALONE).squeeze(0)
        group = state.group_in_use(module) if self.is_synchronised else None
        layout: Layout = "kept"
        if not habits.changes_nothing(kind, x):
            layout = (
                habits.norm_layout(kind, module, x) if group is None else habits.shared_layout(x)
            )
            is_safe = kind != "rms" or habits.rms_norm_saves_input(module, x)
            x, _, layout = self._prepared(x, habits.norm_dtype(kind, x), layout, is_safe, site)
        if kind in ROW_KINDS:
            options = Options(ROW_KINDS[kind], activation_code(activation), slope, module.eps)
            bias = module.bias if kind == "layer" else None
            return self._rows(options, x, module.normalized_shape, module.weight, bias, layout)
        return self._channels(module, x, layout, activation, slope, group)


def _after_transforms(y: Tensor, layout: Layout) -> Tensor:
    """`vmap` interleaves the samples with the channels."""
    if layout == "kept" or not _are_functorch_transforms_active():
        return y
    return with_fresh_strides(y, layout == "channels_last")
