"""The norms through torch.nn.functional, for input that the kernels cannot take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trimtab.torch._forms import DTYPES, NO_DTYPE
from trimtab.torch._norm import running
from trimtab.torch._norm.checks import check_block
from trimtab.torch._norm.composed import (
    activate_block,
    around,
    branch_sum,
    moments,
    moved,
    scale_and_shift,
    standardise,
)
from trimtab.torch._norm.options import NO_BLOCK, Block, Options, compute_dtype
from trimtab.torch._pass import Tensors


def compose_around(
    norm: Callable[[Tensor], Tensor],
    options: Options,
    x: Tensor,
    residual: Tensor | None,
    return_sum: bool,
    return_stats: bool,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    block: Block = NO_BLOCK,
) -> Any:
    """Gives what the fused functions do, with `norm` in the middle."""
    check_block(options, x, block)
    total = branch_sum(x, residual, block)
    y = activate_block(options, around(options, norm, total, block), block)
    if block is not NO_BLOCK:
        y = y.to(total.dtype if block.y_dtype == NO_DTYPE else DTYPES[block.y_dtype])
    results: tuple[Tensor, ...] = (y, total) if return_sum else (y,)
    if return_stats:
        if block.only_axis:
            total, options = moved(total, options.axis, -1), options._replace(axis=-1)
        results += _statistics(options, total.detach(), running_mean, running_var)
    return results if len(results) > 1 else y


def norm_operator(*arguments: Any, block: Block = NO_BLOCK) -> Tensors:
    """The forward pass's outputs, from its arguments."""
    x, residual, weight, bias, mean, var, options, _, _ = arguments
    if running.moves(mean, options):
        raise NotImplementedError("running_mean: export a norm in eval mode, or export its module")
    inner = options._replace(axis=-1) if block.only_axis else options

    def norm(z: Tensor) -> Tensor:
        statistics = torch.stack(_statistics(inner, z, mean, var))
        z = standardise(inner, statistics, z.to(statistics.dtype))
        return scale_and_shift(inner, z, weight, bias)

    y, total, *found = compose_around(norm, options, x, residual, True, True, mean, var, block)
    return y.to(x.dtype) if block is NO_BLOCK else y, total, torch.stack(found), None


def _statistics(options: Options, x: Tensor, mean: Any, var: Any) -> tuple[Tensor, Tensor]:
    dtype, shape = compute_dtype(x.dtype), options.statistics_shape(x.shape)
    if options.use_running_statistics:
        mean, var = (each.to(dtype, copy=True).expand(shape) for each in (mean, var))
    else:
        mean, var = (each.reshape(shape) for each in moments(options, x.to(dtype))[:2])
    return mean, (var + options.eps).rsqrt()


def batch_norm_across_processes(
    options: Options, weight: Any, bias: Any, running_mean: Any, running_var: Any, x: Tensor
) -> Tensor:
    """PyTorch's own is for GPUs only, and has no second derivative."""
    wide = x.to(compute_dtype(x.dtype))
    mean, variance, count = moments(options, wide)
    if running_mean is not None:
        with torch.no_grad():
            unbiased = variance * count / (count - 1)
            for old, new, least in (running_mean, mean, 1), (running_var, unbiased, 2):
                moved = old.lerp(new.flatten().to(old.dtype), options.momentum)
                running.overwrite(old, moved.where(count.flatten() >= least, old))
    standardised = (wide - mean) * (variance + options.eps).rsqrt()
    return scale_and_shift(options, standardised, weight, bias).to(x.dtype)
