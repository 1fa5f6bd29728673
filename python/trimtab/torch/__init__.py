"""trimtab for PyTorch: functions and modules named as PyTorch's own, `convert` and `revert`."""

from trimtab.torch._arithmetic.functional import add, div, equal, less, maximum, minimum, mul, sub
from trimtab.torch._convert import stored as _stored  # noqa: F401
from trimtab.torch._convert.convert import convert
from trimtab.torch._convert.revert import revert
from trimtab.torch._convert.rules import BlockRule, NormRule
from trimtab.torch._host import code_path
from trimtab.torch._int8.functional import dequantize_blocked, group_norm_int8, quantize_blocked
from trimtab.torch._norm.functional import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    rms_norm,
)
from trimtab.torch._norm.modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from trimtab.torch._norm.synchronised import SyncBatchNorm
from trimtab.torch._pointwise.functional import pointwise
from trimtab.torch._reduction.functional import amax, amin, mean, sum, var_mean, vector_norm
from trimtab.torch._report import Decision
from trimtab.torch._rnn.modules import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "BlockRule",
    "Decision",
    "GRUCell",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LSTMCell",
    "LayerNorm",
    "NormRule",
    "RMSNorm",
    "RNNCell",
    "SyncBatchNorm",
    "add",
    "amax",
    "amin",
    "batch_norm",
    "code_path",
    "convert",
    "dequantize_blocked",
    "div",
    "equal",
    "group_norm",
    "group_norm_int8",
    "instance_norm",
    "layer_norm",
    "less",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "pointwise",
    "quantize_blocked",
    "revert",
    "rms_norm",
    "sub",
    "sum",
    "var_mean",
    "vector_norm",
]
