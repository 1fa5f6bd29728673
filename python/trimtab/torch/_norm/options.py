"""The description of a norm that all its passes share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._forms import NO_DTYPE

KIND_CODES = {
    "layer": _native.LAYER_NORM,
    "rms": _native.RMS_NORM,
    "group": _native.GROUP_NORM,
    "instance": _native.INSTANCE_NORM,
    "batch": _native.BATCH_NORM,
}
SCHEMA = (
    "int kind, int activation, float negative_slope, float eps, int axis, int num_groups, "
    "bool use_running_statistics, float momentum, bool contiguous_output, str process_group"
)
OPTIONS = (
    "norm.kind norm.activation norm.negative_slope eps=norm.epsilon norm.axis "
    "num_groups=norm.groups norm.use_running_statistics norm.momentum .is_row_major unset:"
)


class Options(NamedTuple):
    kind: int
    activation: int
    negative_slope: float
    eps: Any  # a float, or until the dtype is known None for an RMS norm's default
    axis: int = -1
    num_groups: int = 1
    use_running_statistics: bool = False
    momentum: float = 0.0
    contiguous_output: bool = False
    process_group: str = ""  # the name of the one that shares the batch

    def statistics_shape(self, shape: torch.Size, only_axis: bool = False) -> tuple[int, ...]:
        if only_axis:
            return (*shape[: self.axis], *shape[self.axis :][1:])
        if self.kind == _native.BATCH_NORM:
            return (shape[1],)
        if self.kind == _native.GROUP_NORM:
            return (shape[0], self.num_groups)
        return shape[: 2 if self.kind == _native.INSTANCE_NORM else self.axis]


class Block(NamedTuple):
    """What may stand around a norm, beside its residual and its activation."""

    gate: Tensor | None = None
    input_bias: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None
    skip: Tensor | None = None
    slope: Tensor | None = None
    only_axis: bool = False  # of a layer or RMS norm, whose `axis` is then the only one
    y_dtype: int = NO_DTYPE

    def has_branch(self) -> bool:
        return self.gate is not None or self.input_bias is not None


NO_BLOCK = Block()


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32
