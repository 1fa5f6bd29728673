"""The norms as functions, with torch.nn.functional's arguments."""

import math
from collections.abc import Sequence
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as F

from trimtab._activations import Activation, activation_code
from trimtab._native import BATCH_NORM, GROUP_NORM, IDENTITY, INSTANCE_NORM, LAYER_NORM, RMS_NORM
from trimtab.torch._checkpoint import is_recomputing
from trimtab.torch._host import not_a_tensor, result_type
from trimtab.torch._kernel import bind
from trimtab.torch._norm.checks import (
    check_batch_eps,
    check_groups,
    check_parameters,
    check_running,
    first_axis,
    one_value_error,
    row_shape,
    shape_with_channels,
)
from trimtab.torch._norm.options import OPTIONS, Options, compute_dtype
from trimtab.torch._norm.passes import OPERANDS, Norm
from trimtab.torch._norm.processes import name_of
from trimtab.torch._norm.running import moves, stacked, store
from trimtab.torch._norm.sharded import are_replicated_beside, has_local_rows, on_local_rows
from trimtab.torch._norm.stock import batch_norm_across_processes, compose_around
from trimtab.torch._stock import kernels_take

if TYPE_CHECKING:  # some builds of PyTorch have no torch.distributed
    from torch.distributed import ProcessGroup

# y, or a tuple with return_sum or return_stats. Any spares typed callers a cast in either case.
Result = Tensor | Any

_EPS = {dtype: torch.finfo(dtype).eps for dtype in (torch.float32, torch.float64)}
_offer = bind("norm_forward", f"{OPERANDS} {OPTIONS} asks:sum rows: counter:", "y sum").offer


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """`torch.nn.functional.layer_norm`, fused as `activation(norm(input + residual))`.

    Args:
        residual: Added to `input` first, and broadcast against it.
        activation: None, "relu", "leaky_relu" (with `negative_slope`), "silu" or "gelu_tanh".
        return_sum: Also return `input + residual`.
        return_stats: Also return the mean and `1 / sqrt(variance + eps)`, with no gradient.

    Returns:
        y, in the layout of `input`, or a tuple of what was asked for: `(y, sum, mean, rstd)`.
    """
    code = IDENTITY if activation is None else activation_code(activation)
    options = Options(LAYER_NORM, code, negative_slope, eps)
    return normalise_rows(
        options, input, normalized_shape, weight, bias, residual, return_sum, return_stats
    )


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """`torch.nn.functional.rms_norm`, with the keywords of `layer_norm`. Its mean is zero."""
    options = Options(RMS_NORM, activation_code(activation), negative_slope, eps)
    return normalise_rows(
        options, input, normalized_shape, weight, None, residual, return_sum, return_stats
    )


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """`torch.nn.functional.group_norm`, with the keywords of `layer_norm`."""
    options = Options(GROUP_NORM, activation_code(activation), negative_slope, eps, -1, num_groups)
    operands = weight, bias, None, None
    if (y := offer(options, input, residual, operands, return_sum, return_stats)) is not None:
        return y
    if not kernels_take(input, residual, weight, bias) or _has_empty_samples(input):
        stock = partial(F.group_norm, num_groups=num_groups, weight=weight, bias=bias, eps=eps)
        return compose_around(stock, options, input, residual, return_sum, return_stats)
    shape = shape_with_channels(input)
    check_groups(num_groups, shape[1])
    check_parameters((shape[1],), weight, bias)
    if shape[0] == 1 and input.numel() == num_groups:
        raise one_value_error("value per channel", shape)
    return normalise(options, input, residual, weight, bias, None, None, return_sum, return_stats)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """`torch.nn.functional.instance_norm`, with the keywords of `layer_norm`."""
    code = activation_code(activation)
    options = Options(
        INSTANCE_NORM, code, negative_slope, eps, -1, 1, not use_input_stats, momentum
    )
    running, wanted = (running_mean, running_var), (return_sum, return_stats)
    if (y := offer(options, input, residual, (weight, bias, *running), *wanted)) is not None:
        return y
    if not kernels_take(input, residual, weight, bias, *running):
        others = *running, weight, bias, use_input_stats, momentum, eps
        return compose_around(
            lambda x: F.instance_norm(x, *others), options, input, residual, *wanted, *running
        )
    shape = shape_with_channels(input)
    if use_input_stats and math.prod(shape[2:]) == 1:
        raise one_value_error("spatial element", shape)
    check_running(*running, not use_input_stats)
    return normalise(options, input, residual, weight, bias, *running, *wanted)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    return_sum: bool = False,
    return_stats: bool = False,
    process_group: "ProcessGroup | None" = None,
) -> Result:
    """`torch.nn.functional.batch_norm`, with the keywords of `layer_norm`.

    Args:
        process_group: In training, the batch is that of all its ranks, each of which must call.
    """
    group = name_of(process_group) if training and process_group is not None else ""
    code = activation_code(activation)
    options = Options(
        BATCH_NORM, code, negative_slope, eps, -1, 1, not training, momentum, False, group
    )
    running, wanted = (running_mean, running_var), (return_sum, return_stats)
    if (y := offer(options, input, residual, (weight, bias, *running), *wanted)) is not None:
        return y
    if not kernels_take(input, residual, weight, bias, *running) or _is_empty_vector(input):
        others = *running, weight, bias, training, momentum, eps
        across = partial(batch_norm_across_processes, options, weight, bias, *running)
        stock = across if group else lambda x: F.batch_norm(x, *others)
        return compose_around(stock, options, input, residual, *wanted, *running)
    shape = shape_with_channels(input)
    if training and not group and input.numel() == shape[1] != 0:
        raise one_value_error("value per channel", shape)
    check_batch_eps(eps, training)
    check_running(*running, not training)
    return normalise(options, input, residual, weight, bias, *running, *wanted)


def offer(
    options: Options,
    x: Tensor,
    residual: Tensor | None,
    operands: Sequence[Tensor | None],
    return_sum: bool = False,
    return_stats: bool = False,
    rows: Sequence[int] | bool = False,
    counter: Tensor | None = None,
) -> Any:
    """Gives the result of a usual eager call, which needs none of the checks here, or None.

    The operands are the weight, the bias and the running statistics.
    """
    if return_stats or (return_sum and residual is None) or is_dynamo_compiling():
        return None
    return _offer(x, residual, *operands, *options, return_sum, rows, counter)


def _stores_last(options: Options, running_mean: Tensor | None) -> bool:
    """PyTorch's instance norm stores its running statistics last, after a recomputation stops."""
    return moves(running_mean, options) and options.activation == IDENTITY and is_recomputing()


def _is_empty_vector(x: object) -> bool:
    """PyTorch's batch norm takes one, although it has no channels."""
    return isinstance(x, Tensor) and x.dim() == 1 and x.shape[0] == 0


def _has_empty_samples(x: object) -> bool:
    """Some versions of PyTorch's group norm refuse them."""
    return isinstance(x, Tensor) and 0 in x.shape[1:]


def normalise_rows(
    options: Options,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """A layer or RMS norm. The options have no axis yet, and an RMS norm's may have no eps."""
    if options.eps is None and type(x) is Tensor and type(residual) in (Tensor, NoneType):
        options = _with_eps(options, x, residual)
    operands = weight, bias, None, None
    if (y := offer(options, x, residual, operands, return_sum, return_stats, shape)) is not None:
        return y
    if not kernels_take(x, residual, weight, bias):
        is_y_alone = residual is None and not (return_sum or return_stats)
        rank = len(row_shape(shape))
        if is_y_alone and has_local_rows(x, rank) and are_replicated_beside(x, weight, bias):
            return on_local_rows(
                lambda rows, *own: normalise_rows(options, rows, shape, *own), x, weight, bias
            )
        if options.kind == RMS_NORM:
            stock = partial(F.rms_norm, normalized_shape=shape, weight=weight, eps=options.eps)
        else:
            parameters = {"weight": weight, "bias": bias, "eps": options.eps}
            stock = partial(F.layer_norm, normalized_shape=shape, **parameters)
        if return_stats:
            options = _with_eps(options, x, residual)._replace(axis=-rank)
        return compose_around(stock, options, x, residual, return_sum, return_stats)
    options = _with_eps(options, x, residual)
    options = options._replace(axis=first_axis(x, shape, weight, bias))
    return normalise(options, x, residual, weight, bias, None, None, return_sum, return_stats)


def normalise(
    options: Options,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    return_sum: bool = False,
    return_stats: bool = False,
) -> Result:
    """What all five norms do once their own arguments are checked."""
    if residual is not None:
        dtype = _sum_dtype(x, residual)
        if residual.dtype is not x.dtype:
            x, residual = x.to(dtype), residual.to(dtype)
    running: Any = running_mean, running_var
    stores_last = options.kind == INSTANCE_NORM and _stores_last(options, running_mean)
    updated = stacked(*running) if stores_last else running
    y, total, statistics, _ = Norm.call(
        x, residual, weight, bias, *updated, options, return_sum, return_stats
    )
    if stores_last:
        store(running_mean, running_var, updated)
    if not (return_sum or return_stats):
        return y
    results = (y, x if total is None else total) if return_sum else (y,)
    return (*results, *statistics.unbind()) if return_stats else results


def _with_eps(options: Options, input: Tensor, residual: Tensor | None) -> Options:
    if options.eps is not None or options.kind != RMS_NORM:
        return options
    if not isinstance(input, Tensor):
        raise not_a_tensor("input", input)
    dtype = input.dtype if residual is None else _sum_dtype(input, residual)
    return options._replace(eps=_EPS[compute_dtype(dtype)])


def _sum_dtype(x: Tensor, residual: Tensor) -> torch.dtype:
    if not isinstance(residual, Tensor):
        raise not_a_tensor("residual", residual)
    return x.dtype if residual.dtype is x.dtype else result_type(x, residual)
