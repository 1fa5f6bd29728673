"""The norms in plain PyTorch operators, for third and higher derivatives, and the stock route."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from trimtab import _native
from trimtab.torch._composition import Composition
from trimtab.torch._norm.options import Options
from trimtab.torch._norm.processes import Ranks, SumOverProcesses
from trimtab.torch._pass import Tensors


def compose(options: Options, *tensors: Any) -> Composition:
    """The double backward pass on these tensors. The statistics are not among its inputs."""
    x, weight, bias, statistics, *upstream = tensors

    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensors:
        y = scale_and_shift(options, standardise(options, statistics, x), weight, bias)
        return [activate(options.activation, options.negative_slope, y)]

    return Composition(forward, (x, weight, bias, *upstream), 3, statistics.dtype)


def scale_and_shift(
    options: Options, y: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    if options.kind in (_native.LAYER_NORM, _native.RMS_NORM):
        parameter_shape = list(y.shape[options.axis :])
    else:
        parameter_shape = [y.shape[1]] + [1] * (y.dim() - 2)
    if weight is not None:
        y = y * weight.reshape(parameter_shape)
    if bias is not None:
        y = y + bias.reshape(parameter_shape)
    return y


def activate(activation: int, negative_slope: float, y: Tensor) -> Tensor:
    activations: dict[int, Callable[[Tensor], Tensor]] = {
        _native.IDENTITY: lambda y: y,
        _native.RELU: functional.relu,
        _native.LEAKY_RELU: lambda y: functional.leaky_relu(y, negative_slope),
        _native.SILU: functional.silu,
        _native.GELU_TANH: lambda y: functional.gelu(y, approximate="tanh"),
    }
    return activations[activation](y)


def standardise(options: Options, statistics: Tensor, x: Tensor) -> Tensor:
    if x.numel() == 0 and not options.process_group:
        return x
    if options.use_running_statistics:
        mean, rstd = statistics.reshape(2, -1, 1).unbind()
    else:
        mean, variance, _ = moments(options, x)
        mean, rstd = mean.reshape(-1, 1), (variance.reshape(-1, 1) + options.eps).rsqrt()
    return ((_grouped(options, x) - mean) * rstd).reshape(x.shape)


def moments(options: Options, x: Tensor) -> tuple[Tensor, Tensor, Any]:
    """The mean, the variance and the count. A batch norm's broadcast against x."""
    is_batch = options.kind == _native.BATCH_NORM
    values, axes = (x, (0, *range(2, x.dim()))) if is_batch else (_grouped(options, x), (0, 2))

    def total(terms: Tensor) -> Tensor:
        own, ranks = terms.sum(axes, keepdim=True), Ranks(options.process_group)
        return cast(Tensor, SumOverProcesses.call(own, ranks)[0]) if ranks.process_group else own

    count = total(values.new_ones(()).expand_as(values[:, :1]))
    mean = total(values) / count.clamp(min=1)
    if options.kind == _native.RMS_NORM:
        mean = torch.zeros_like(mean)
    return mean, total((values - mean).square()) / count.clamp(min=1), count


def _grouped(options: Options, x: Tensor) -> Tensor:
    """As [outer, statistic, inner], where only batch norm has an outer axis above 1."""
    if options.kind == _native.BATCH_NORM:
        return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    count = math.prod(options.statistics_shape(x.shape))
    return x.reshape(1, count, x.numel() // max(count, 1))
