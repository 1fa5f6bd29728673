"""The pointwise block as a function."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab._activations import PointwiseActivation, pointwise_code
from trimtab.torch._forms import DTYPES, NO_DTYPE, is_tensor_like, out_dtype_code
from trimtab.torch._host import not_a_tensor
from trimtab.torch._pointwise.passes import NAMES, Activated, Pointwise, check, composed
from trimtab.torch._stock import kernels_take

# (x, bias, gate, skip, slope, activation, negative_slope, y_dtype): y, or None if unusual
offer_pointwise = Pointwise.kernel.offer


def pointwise(
    input: Tensor,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: PointwiseActivation = None,
    negative_slope: float = 0.01,
    slope: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`activation(input + bias) * gate + skip`, as one kernel to second order.

    Args:
        bias, gate, skip: Each is broadcast against `input`, and may have any float type.
        activation: One that a norm takes, "sigmoid" or "tanh".
        slope: PReLU's, which is broadcast too.
        out_dtype: By default, the one that PyTorch would promote to.

    Returns:
        y, in the layout of `input`.
    """
    code, y_dtype = pointwise_code(activation), out_dtype_code(out_dtype)
    return run_pointwise(input, bias, gate, skip, slope, code, negative_slope, y_dtype)


def run_pointwise(
    x: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
    skip: Tensor | None,
    slope: Tensor | None,
    activation: int,
    negative_slope: float,
    y_dtype: int,
) -> Tensor:
    y: Tensor | None = None
    if not is_dynamo_compiling():
        y = offer_pointwise(x, bias, gate, skip, slope, activation, negative_slope, y_dtype)
    if y is not None:
        return y
    operands: tuple[Any, ...] = x, bias, gate, skip, slope
    options = Activated(activation, negative_slope)
    for name, each in zip(NAMES, operands, strict=True):
        if not (is_tensor_like(each) or (each is None and name != "input")):
            raise not_a_tensor(name, each)
    if not kernels_take(*operands):
        check(options, *operands)
        y = composed(options, *operands)
        y = y if y_dtype == NO_DTYPE else y.to(DTYPES[y_dtype])
        return y.clone() if y is x else y
    return cast(Tensor, Pointwise.call(*operands, options, y_dtype)[0])
