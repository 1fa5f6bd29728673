"""The norms in plain PyTorch operators, for third and higher derivatives, and the stock route."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._activate import activate, activate_as_told
from trimtab.torch._composition import Composition
from trimtab.torch._forms import has_shape
from trimtab.torch._host import result_type
from trimtab.torch._norm.options import Block, Options
from trimtab.torch._norm.processes import Ranks, SumOverProcesses
from trimtab.torch._pass import Tensors


def compose(options: Options, *tensors: Any) -> Composition:
    """The double backward pass on these tensors. The statistics are not among its inputs."""
    x, weight, bias, statistics, *upstream = tensors

    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensors:
        y = scale_and_shift(options, standardise(options, statistics, x), weight, bias)
        return [activate(options.activation, options.negative_slope, y)]

    return Composition(forward, (x, weight, bias, *upstream), 3, statistics.dtype)


def compose_block(options: Options, only_axis: bool, *tensors: Any) -> Composition:
    """The same for a block. Nor is y, which may stand for the shift and the skip."""
    varied, (y, statistics, *upstream) = tensors[:7], tensors[7:]
    inner = options._replace(axis=-1) if only_axis else options

    def forward(x: Tensor, weight: Any, bias: Any, *others: Any) -> Tensors:
        def norm(x: Tensor) -> Tensor:
            return scale_and_shift(inner, standardise(inner, statistics, x), weight, bias)

        block = Block(None, None, *others)._replace(only_axis=only_axis)
        t = around(options, norm, x, block)
        if y is None:
            return [activate_block(options, t, block)]
        return [activate_as_told(options.activation, options.negative_slope, t, y)]

    return Composition(forward, (*varied, *upstream), 7, statistics.dtype)


def scale_and_shift(
    options: Options, y: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    if weight is not None:
        y = y * lined_up(options, weight, y)
    if bias is not None:
        y = y + lined_up(options, bias, y)
    return y


def lined_up(options: Options, parameter: Tensor, x: Tensor) -> Tensor:
    """So that it broadcasts against x."""
    if options.kind > _native.RMS_NORM:
        return parameter.reshape(x.shape[1], *[1] * (x.dim() - 2))
    return parameter.reshape(x.shape[options.axis :])


def branch_sum(x: Tensor, residual: Tensor | None, block: Block) -> Tensor:
    if not block.has_branch():
        return x if residual is None else x + residual
    dtype = x.dtype if residual is None else result_type(x, residual)
    total = x if block.input_bias is None else x + block.input_bias
    total = total if block.gate is None else total * block.gate
    total = total if residual is None else total + residual
    return total.to(dtype)


def moved(x: Tensor, axis: int, to: int) -> Tensor:
    """The TorchScript exporter to ONNX takes no negative axes here."""
    return x.movedim(axis % x.dim(), to % x.dim()) if has_shape(x) else x.movedim(axis, to)


def around(options: Options, norm: Callable[[Tensor], Tensor], x: Tensor, block: Block) -> Tensor:
    """The activation's input. `norm` is over the last axis where the block names one."""
    t = moved(norm(moved(x, options.axis, -1)), -1, options.axis) if block.only_axis else norm(x)
    t = t if block.scale is None else t * (1 + block.scale)
    t = t if block.shift is None else t + block.shift
    return t if block.skip is None else t + block.skip


def activate_block(options: Options, t: Tensor, block: Block) -> Tensor:
    slope = block.slope
    if slope is None:
        return activate(options.activation, options.negative_slope, t)
    axis = options.axis if block.only_axis else 1 if options.kind > _native.RMS_NORM else None
    if axis is not None:  # a tracer's proxy has no rank from which to make a shape
        slope = moved(slope.flatten().expand_as(moved(t, axis, -1)), -1, axis)
    elif has_shape(slope):
        slope = slope.reshape(()) if slope.numel() == 1 else lined_up(options, slope, t)
    return activate(_native.PRELU, 0, t, slope)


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
