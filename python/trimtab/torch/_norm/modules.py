"""Subclasses of torch.nn's norms. Parameters, buffers and constructors are inherited."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab.torch._fx import as_leaf
from trimtab.torch._layouts import is_channels_last, is_stored_in_order
from trimtab.torch._norm import state
from trimtab.torch._norm.activated import WithActivation
from trimtab.torch._private import StockBatchNorm, StockInstanceNorm

NO_ACTIVATION = {"activation": None, "negative_slope": 0.01}


class NormModule(WithActivation):
    """Adds `activation=` and `negative_slope=` to a constructor, and `residual=` to a call."""

    def __init__(
        self,
        *args: Any,
        device: Any = None,  # named because torch.nn.utils.skip_init looks for it
        activation: Activation = None,
        negative_slope: float = 0.01,
        **kwargs: Any,
    ) -> None:
        activation_code(activation)
        if activation == "prelu":
            raise ValueError(
                "activation: 'prelu' has a parameter. Use nn.PReLU, which convert fuses"
            )
        if device is not None:
            kwargs["device"] = device
        super().__init__(*args, **kwargs)
        self.activation = activation
        self.negative_slope = negative_slope

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        leaf: Tensor | None = as_leaf(self, input, residual=residual)
        if leaf is not None:
            return leaf
        return self._normalise(input, residual, self.activation, self.negative_slope)

    def _normalise(
        self, input: Tensor, residual: Tensor | None, activation: Activation, slope: state.Slope
    ) -> Tensor:
        """The forward pass with any activation, so that a Sequential can lend the next one."""
        raise NotImplementedError


# The modules keep channels-first and channels-last, sliced or not. For any other layout, PyTorch's
# modules give a contiguous output, and models call `.view` on it.


def _has_strides(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided and not x.is_nested


def _needs_contiguous_rows(x: Tensor) -> bool:
    """With 3 axes, channels-last rows are a sequence model's transpose, not a chosen layout."""
    return _has_strides(x) and not (
        x.is_contiguous() or (x.dim() in (4, 5) and is_channels_last(x))
    )


def channels_first_or_last(x: Tensor) -> Tensor:
    if not _has_strides(x) or x.is_contiguous():
        return x
    return x if is_channels_last(x) or is_stored_in_order(x) else x.contiguous()


class LayerNorm(NormModule, nn.LayerNorm):
    """`torch.nn.LayerNorm`, with a fused `activation=` and, on the call, `residual=`."""

    def _normalise(
        self: Any,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation,
        slope: state.Slope,
    ) -> Tensor:
        operands = self.normalized_shape, self.weight, self.bias, residual
        others = self.eps, _needs_contiguous_rows(input), activation, slope
        return state.run_rows(_native.LAYER_NORM, input, *operands, *others)


class RMSNorm(NormModule, nn.RMSNorm):
    """`torch.nn.RMSNorm`, with a fused `activation=` and, on the call, `residual=`."""

    # PyTorch calls this one norm's argument x.
    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        return NormModule.forward(self, x, residual=residual)

    def _normalise(
        self: Any,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation,
        slope: state.Slope,
    ) -> Tensor:
        operands = self.normalized_shape, self.weight, None, residual
        others = self.eps, _needs_contiguous_rows(input), activation, slope
        return state.run_rows(_native.RMS_NORM, input, *operands, *others)


class GroupNorm(NormModule, nn.GroupNorm):
    """`torch.nn.GroupNorm`, with a fused `activation=` and, on the call, `residual=`."""

    def _normalise(
        self: Any,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation,
        slope: state.Slope,
    ) -> Tensor:
        x = channels_first_or_last(input)
        return state.run_group_norm(self, x, residual, activation, slope)


class _InstanceNorm(NormModule, StockInstanceNorm):
    _check_input_dim: Callable[[Tensor], None]
    _get_no_batch_dim: Callable[[], int]

    def _normalise(
        self: Any,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation,
        slope: state.Slope,
    ) -> Tensor:
        self._check_input_dim(input)
        is_batched = input.dim() != self._get_no_batch_dim()
        x = channels_first_or_last(input if is_batched else input.unsqueeze(0))
        y = state.run_instance_norm(self, x, residual, activation, slope)
        return y if is_batched else y.squeeze(0)


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d`, with a fused `activation=` and, on the call, `residual=`."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d`, with a fused `activation=` and, on the call, `residual=`."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d`, with a fused `activation=` and, on the call, `residual=`."""


class _BatchNorm(NormModule, StockBatchNorm):
    def _normalise(
        self: Any,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation,
        slope: state.Slope,
    ) -> Tensor:
        x = channels_first_or_last(input)
        return state.run_batch_norm(self, x, residual, activation, slope)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, with a fused `activation=` and, on the call, `residual=`."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`, with a fused `activation=` and, on the call, `residual=`."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d`, with a fused `activation=` and, on the call, `residual=`."""
