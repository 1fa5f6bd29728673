"""Fused training kernels, differentiable twice, on any DLPack array.

    y = trimtab.layer_norm(x, weight, bias)

    forward = trimtab.layer_norm.forward(x, weight, bias)   # forward.y, .mean, .rstd
    first = forward.backward(dy)                            # first.dx, .dweight, .dbias
    second = first.double_backward(ddx)                     # second.dx, .dweight, .dbias, .ddy

The binding for PyTorch's autograd is `trimtab.torch`.
"""

from trimtab import _native
from trimtab._arrays.arithmetic import (
    BinaryBackward,
    BinaryDoubleBackward,
    BinaryForward,
    add,
    div,
    equal,
    less,
    maximum,
    minimum,
    mul,
    sub,
)
from trimtab._arrays.int8 import dequantize_blocked, group_norm_int8, quantize_blocked
from trimtab._arrays.norms import (
    NormBackward,
    NormDoubleBackward,
    NormForward,
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    rms_norm,
)
from trimtab._arrays.pointwise import (
    PointwiseBackward,
    PointwiseDoubleBackward,
    PointwiseForward,
    pointwise,
)
from trimtab._arrays.reductions import (
    ReductionBackward,
    ReductionDoubleBackward,
    ReductionForward,
    l1_norm,
    l2_norm,
    max,
    max_abs,
    mean,
    min,
    min_abs,
    moments,
    sum,
)
from trimtab._arrays.rnn import (
    GRUBackward,
    GRUDoubleBackward,
    GRUForward,
    LSTMBackward,
    LSTMDoubleBackward,
    LSTMForward,
    RNNBackward,
    RNNDoubleBackward,
    RNNForward,
    gru,
    lstm,
    rnn,
)
from trimtab._arrays.stream import PackedCell
from trimtab._threads import get_num_threads, set_num_threads

__version__: str = _native.VERSION

__all__ = [
    "BinaryBackward",
    "BinaryDoubleBackward",
    "BinaryForward",
    "GRUBackward",
    "GRUDoubleBackward",
    "GRUForward",
    "LSTMBackward",
    "LSTMDoubleBackward",
    "LSTMForward",
    "NormBackward",
    "NormDoubleBackward",
    "NormForward",
    "PackedCell",
    "PointwiseBackward",
    "PointwiseDoubleBackward",
    "PointwiseForward",
    "RNNBackward",
    "RNNDoubleBackward",
    "RNNForward",
    "ReductionBackward",
    "ReductionDoubleBackward",
    "ReductionForward",
    "add",
    "batch_norm",
    "dequantize_blocked",
    "div",
    "equal",
    "get_num_threads",
    "group_norm",
    "group_norm_int8",
    "gru",
    "instance_norm",
    "l1_norm",
    "l2_norm",
    "layer_norm",
    "less",
    "lstm",
    "max",
    "max_abs",
    "maximum",
    "mean",
    "min",
    "min_abs",
    "minimum",
    "moments",
    "mul",
    "pointwise",
    "quantize_blocked",
    "rms_norm",
    "rnn",
    "set_num_threads",
    "sub",
    "sum",
]
