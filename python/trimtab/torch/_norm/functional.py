"""The norms as functions, with torch.nn.functional's arguments."""

import math
from collections.abc import Sequence
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any, TypedDict

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as F
from typing_extensions import Unpack

from trimtab._activations import Activation, activation_code
from trimtab._native import (
    BATCH_NORM,
    GROUP_NORM,
    IDENTITY,
    INSTANCE_NORM,
    LAYER_NORM,
    PRELU,
    RMS_NORM,
)
from trimtab.torch._activate import check_slope
from trimtab.torch._checkpoint import is_recomputing
from trimtab.torch._forms import is_tensor_like, out_dtype_code
from trimtab.torch._host import not_a_tensor, result_type
from trimtab.torch._kernel import bind
from trimtab.torch._norm.block import BlockNorm, offer_block
from trimtab.torch._norm.checks import (
    check_batch_eps,
    check_groups,
    check_one_axis,
    check_out_dtype,
    check_parameters,
    check_running,
    first_axis,
    one_value_error,
    row_shape,
    shape_with_channels,
)
from trimtab.torch._norm.options import NO_BLOCK, OPTIONS, Block, Options, compute_dtype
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


class Around(TypedDict, total=False):
    """The keywords of a norm's block."""

    gate: Tensor | None
    input_bias: Tensor | None
    scale: Tensor | None
    shift: Tensor | None
    skip: Tensor | None
    slope: Tensor | None
    out_dtype: torch.dtype | None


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
    dim: int | None = None,
    **around: Unpack[Around],
) -> Result:
    """`torch.nn.functional.layer_norm`, fused with the block around it.

        sum = gate * (input + input_bias) + residual
        y = activation(norm(sum) * (1 + scale) + shift + skip)

    Args:
        residual, gate, input_bias, scale, shift: Each is broadcast against `input`.
        skip: Has the shape of `input`.
        activation: None, "relu", "relu6", "leaky_relu" (with `negative_slope`), "prelu" (with
            `slope`, shaped as the weight or a single value), "silu", "gelu", "gelu_tanh" or
            "hardswish".
        out_dtype: Of y, where that is 16-bit and the sum float32, or the other way round.
        dim: The one axis to normalise, in place of the last ones. For layer and RMS norm.
        return_sum: Also return the sum.
        return_stats: Also return the mean and `1 / sqrt(variance + eps)`, with no gradient.

    Returns:
        y, in the layout of `input`, or a tuple of what was asked for: `(y, sum, mean, rstd)`.
    """
    code = IDENTITY if activation is None else activation_code(activation)
    options = Options(LAYER_NORM, code, negative_slope, eps)
    block = _block(**around) if around else NO_BLOCK
    if dim is not None:
        options, block = _along(dim, input, options, block)
    return normalise_rows(
        options, input, normalized_shape, weight, bias, residual, return_sum, return_stats, block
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
    dim: int | None = None,
    **around: Unpack[Around],
) -> Result:
    """`torch.nn.functional.rms_norm`, with the keywords of `layer_norm`. Its mean is zero."""
    options = Options(RMS_NORM, activation_code(activation), negative_slope, eps)
    block = _block(**around) if around else NO_BLOCK
    if dim is not None:
        options, block = _along(dim, input, options, block)
    return normalise_rows(
        options, input, normalized_shape, weight, None, residual, return_sum, return_stats, block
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
    **around: Unpack[Around],
) -> Result:
    """`torch.nn.functional.group_norm`, with the keywords of `layer_norm`."""
    options = Options(GROUP_NORM, activation_code(activation), negative_slope, eps, -1, num_groups)
    operands, wanted = (weight, bias, None, None), (return_sum, return_stats)
    block = _block(**around) if around else NO_BLOCK
    if (y := offer(options, input, residual, operands, *wanted, block=block)) is not None:
        return y
    if not kernels_take(input, residual, weight, bias, *block[:6]) or _has_empty_samples(input):
        stock = partial(F.group_norm, num_groups=num_groups, weight=weight, bias=bias, eps=eps)
        return compose_around(stock, options, input, residual, *wanted, block=block)
    shape = shape_with_channels(input)
    check_groups(num_groups, shape[1])
    check_parameters((shape[1],), weight, bias)
    if shape[0] == 1 and input.numel() == num_groups:
        raise one_value_error("value per channel", shape)
    return normalise(options, input, residual, *operands, *wanted, block)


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
    **around: Unpack[Around],
) -> Result:
    """`torch.nn.functional.instance_norm`, with the keywords of `layer_norm`."""
    code = activation_code(activation)
    options = Options(
        INSTANCE_NORM, code, negative_slope, eps, -1, 1, not use_input_stats, momentum
    )
    running, wanted = (running_mean, running_var), (return_sum, return_stats)
    block, operands = _block(**around) if around else NO_BLOCK, (weight, bias, *running)
    if (y := offer(options, input, residual, operands, *wanted, block=block)) is not None:
        return y
    if not kernels_take(input, residual, *operands, *block[:6]):
        others = *running, weight, bias, use_input_stats, momentum, eps
        return compose_around(
            lambda x: F.instance_norm(x, *others),
            options,
            input,
            residual,
            *wanted,
            *running,
            block,
        )
    shape = shape_with_channels(input)
    if use_input_stats and math.prod(shape[2:]) == 1:
        raise one_value_error("spatial element", shape)
    check_running(*running, not use_input_stats)
    return normalise(options, input, residual, *operands, *wanted, block)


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
    **around: Unpack[Around],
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
    block, operands = _block(**around) if around else NO_BLOCK, (weight, bias, *running)
    if (y := offer(options, input, residual, operands, *wanted, block=block)) is not None:
        return y
    if not kernels_take(input, residual, *operands, *block[:6]) or _is_empty_vector(input):
        others = *running, weight, bias, training, momentum, eps
        across = partial(batch_norm_across_processes, options, weight, bias, *running)
        stock = across if group else lambda x: F.batch_norm(x, *others)
        return compose_around(stock, options, input, residual, *wanted, *running, block)
    shape = shape_with_channels(input)
    if training and not group and input.numel() == shape[1] != 0:
        raise one_value_error("value per channel", shape)
    check_batch_eps(eps, training)
    check_running(*running, not training)
    return normalise(options, input, residual, *operands, *wanted, block)


def offer(
    options: Options,
    x: Tensor,
    residual: Tensor | None,
    operands: Sequence[Tensor | None],
    return_sum: bool = False,
    return_stats: bool = False,
    rows: Sequence[int] | bool = False,
    counter: Tensor | None = None,
    block: Block = NO_BLOCK,
) -> Any:
    """Gives the result of a usual eager call, which needs none of the checks here, or None.

    The operands are the weight, the bias and the running statistics.
    """
    if return_stats or (return_sum and residual is None) or is_dynamo_compiling():
        return None
    if block is NO_BLOCK:
        return _offer(x, residual, *operands, *options, return_sum, rows, counter)
    tensors = x, residual, *operands[:2], *block[:6], *operands[2:]
    return offer_block(
        *tensors, *options, int(block.only_axis), block.y_dtype, return_sum, rows, counter, False
    )


def _block(
    gate: Tensor | None = None,
    input_bias: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    skip: Tensor | None = None,
    slope: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Block:
    if gate is input_bias is scale is shift is skip is slope is None and out_dtype is None:
        return NO_BLOCK
    return Block(gate, input_bias, scale, shift, skip, slope, False, out_dtype_code(out_dtype))


def _along(dim: int, x: Tensor, options: Options, block: Block) -> tuple[Options, Block]:
    if not is_tensor_like(x):
        raise not_a_tensor("input", x)
    if not isinstance(dim, int) or isinstance(dim, bool):
        raise TypeError(f"dim: expected an integer, got {dim!r}")
    if isinstance(x, Tensor):  # a tracer's proxy has no rank
        rank = x.dim()
        if not -rank <= dim < rank:
            raise IndexError(f"dim: {dim} is not an axis of input, {list(x.shape)}")
        dim = dim % rank - rank
    return options._replace(axis=dim), Block(*block[:6], True, block.y_dtype)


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
    block: Block = NO_BLOCK,
) -> Result:
    """A layer or RMS norm. The options have no axis yet, and an RMS norm's may have no eps."""
    if options.eps is None and type(x) is Tensor and type(residual) in (Tensor, NoneType):
        options = _with_eps(options, x, residual)
    operands = weight, bias, None, None
    if (
        y := offer(options, x, residual, operands, return_sum, return_stats, shape, None, block)
    ) is not None:
        return y
    if not kernels_take(x, residual, weight, bias, *block[:6]):
        is_y_alone = residual is None and block is NO_BLOCK and not (return_sum or return_stats)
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
        options = _with_eps(options, x, residual) if return_stats else options
        options = options if block.only_axis else options._replace(axis=-rank)
        return compose_around(stock, options, x, residual, return_sum, return_stats, block=block)
    options = _with_eps(options, x, residual)
    if block.only_axis:
        check_one_axis(x.shape[options.axis], shape, weight, bias)
    else:
        options = options._replace(axis=first_axis(x, shape, weight, bias))
    return normalise(options, x, residual, *operands, return_sum, return_stats, block)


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
    block: Block = NO_BLOCK,
) -> Result:
    """What all five norms do once their own arguments are checked."""
    running: Any = running_mean, running_var
    if residual is not None:
        dtype = _sum_dtype(x, residual)
        is_mixed = (
            block is not NO_BLOCK
            and dtype is torch.float32
            and dtype in (x.dtype, residual.dtype)
            and residual.dim() > 0
        )
        if residual.dtype is not x.dtype and not is_mixed:
            x, residual = x.to(dtype), residual.to(dtype)
    if block is not NO_BLOCK:
        check_out_dtype(x, block)
        for name, each in zip(Block._fields, block[:6], strict=False):
            if not (each is None or isinstance(each, Tensor)):
                raise not_a_tensor(name, each)
    elif options.activation == PRELU:
        check_slope(PRELU, None)
    stores_last = options.kind == INSTANCE_NORM and _stores_last(options, running_mean)
    updated = stacked(*running) if stores_last else running
    given, wanted = (x, residual, weight, bias), (return_sum, return_stats)
    if block is NO_BLOCK:
        y, total, statistics, _ = Norm.call(*given, *updated, options, *wanted)
    else:
        others = options, int(block.only_axis), block.y_dtype, *wanted
        y, total, statistics, _ = BlockNorm.call(*given, *block[:6], *updated, *others)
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
