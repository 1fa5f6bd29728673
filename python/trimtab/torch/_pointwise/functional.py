"""The pointwise block as a function."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab._activations import PointwiseActivation, pointwise_code
from trimtab.torch._forms import DTYPES, NO_DTYPE, out_dtype_code
from trimtab.torch._host import not_a_tensor
from trimtab.torch._modes import is_transformed
from trimtab.torch._pointwise.passes import Activated, Pointwise, composed, result_dtype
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
    options = Activated(pointwise_code(activation), negative_slope)
    return run_pointwise(input, bias, gate, skip, slope, *options, out_dtype_code(out_dtype))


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
    operands, options = (x, bias, gate, skip, slope), Activated(activation, negative_slope)
    y: Tensor = None if is_dynamo_compiling() else offer_pointwise(*operands, *options, y_dtype)
    if y is not None:
        return y
    for name, each in zip(("input", "bias", "gate", "skip", "slope"), operands, strict=True):
        if not (isinstance(each, Tensor) or hasattr(each, "__torch_function__")) and (
            each is not None or name == "input"
        ):
            raise not_a_tensor(name, each)
    if is_transformed() or not kernels_take(*operands):
        dtype = result_dtype(x, bias, gate, skip) if y_dtype == NO_DTYPE else DTYPES[y_dtype]
        return composed(options, *operands).to(dtype)
    (y,) = Pointwise.call(*operands, options, y_dtype)
    return y
