"""Calls the norms' functions with a module's attributes, whatever its class."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from torch import Tensor, distributed
from torch.compiler import is_compiling

from trimtab._activations import Activation, activation_code
from trimtab._native import BATCH_NORM
from trimtab.torch._norm import functional
from trimtab.torch._norm.checks import REFUSALS
from trimtab.torch._norm.options import NO_BLOCK, Block, Options, compute_dtype

# A leaky ReLU's number, or a PReLU's tensor.
Slope: TypeAlias = Any


def run_rows(
    kind: int,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    eps: float | None,
    makes_contiguous: bool,
    activation: Activation,
    slope: Slope,
) -> Tensor:
    leak, block = (0.0, Block(slope=slope)) if activation == "prelu" else (slope, NO_BLOCK)
    options = Options(
        kind, activation_code(activation), leak, eps, -1, 1, False, 0.0, makes_contiguous
    )
    return functional.normalise_rows(options, x, shape, weight, bias, residual, False, False, block)


def run_group_norm(
    module: Any, x: Tensor, residual: Tensor | None, activation: Activation, slope: Slope
) -> Tensor:
    if activation == "prelu":
        given = x, module.num_groups, module.weight, module.bias, module.eps
        return functional.group_norm(*given, residual=residual, activation=activation, slope=slope)
    return functional.group_norm(
        x,
        module.num_groups,
        module.weight,
        module.bias,
        module.eps,
        residual=residual,
        activation=activation,
        negative_slope=slope,
    )


def run_instance_norm(
    module: Any, batch: Tensor, residual: Tensor | None, activation: Activation, slope: Slope
) -> Tensor:
    if batch.shape[1] != module.num_features:
        mismatch = f"input: has {batch.shape[1]} channels; num_features is {module.num_features}"
        if module.affine:
            raise ValueError(mismatch)
        warnings.warn(mismatch, stacklevel=2)
    return functional.instance_norm(
        batch,
        module.running_mean,
        module.running_var,
        module.weight,
        module.bias,
        module.training or not module.track_running_stats,
        module.momentum or 0.0,
        module.eps,
        residual=residual,
        activation=activation,
        **_slope_keyword(activation, slope),
    )


def _slope_keyword(activation: Activation, slope: Slope) -> Any:
    return {"slope": slope} if activation == "prelu" else {"negative_slope": slope}


def run_batch_norm(
    module: Any,
    x: Tensor,
    residual: Tensor | None,
    activation: Activation,
    slope: Slope,
    process_group: Any = None,
) -> Tensor:
    module._check_input_dim(x)
    is_tracking = module.training and module.track_running_stats
    uses_running = is_tracking or not module.training
    mean, var = (module.running_mean, module.running_var) if uses_running else (None, None)
    batches = module.num_batches_tracked if is_tracking else None
    weight, bias, eps, momentum = module.weight, module.bias, module.eps, module.momentum
    is_training = module.training or (mean is None and var is None)
    if batches is not None and momentum is not None and process_group is None:
        leak, block = (0.0, Block(slope=slope)) if activation == "prelu" else (slope, NO_BLOCK)
        code, operands = activation_code(activation), (weight, bias, mean, var)
        options = Options(BATCH_NORM, code, leak, eps, -1, 1, False, momentum)
        y: Tensor = functional.offer(
            options, x, residual, operands, False, False, False, batches, block
        )
        if y is not None:
            return y
    averages: Any = None
    if batches is not None:
        batches.add_(1)  # first, since a checkpoint's recomputation may stop inside the norm
        if momentum is None and mean is not None and is_compiling():
            # An operator's momentum is a constant, so the count stays a tensor outside it.
            momentum, averages = 1.0, (mean, var)
            mean, var = (each.to(compute_dtype(each.dtype), copy=True) for each in averages)
        elif momentum is None:
            momentum = 1 / float(batches)
    try:
        y = functional.batch_norm(
            x,
            mean,
            var,
            weight,
            bias,
            is_training,
            0.0 if momentum is None else momentum,
            eps,
            residual=residual,
            activation=activation,
            process_group=process_group,
            **_slope_keyword(activation, slope),
        )
    except REFUSALS:
        if batches is not None:
            batches.sub_(1)
        raise
    if averages is not None:
        for average, latest in zip(averages, (mean, var), strict=True):
            average.copy_(average + (latest - average) / batches)
    return y


def group_in_use(module: Any) -> Any:
    """The processes that share a synchronised norm's batch, if there are several."""
    if not (module.training and distributed.is_available() and distributed.is_initialized()):
        return None
    group = distributed.group.WORLD if module.process_group is None else module.process_group
    return None if distributed.get_world_size(group) == 1 else group
