"""cuDNN's batch norm as a peer, called directly: PyTorch keeps some dtypes and modes from it."""

import math
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_size_t, c_void_p

import torch
from torch import Tensor

from bench.case import Call, Case, Pass, Tensors
from bench.draw import Draw
from bench.peers.cudnn import DATA_TYPES, call, create, handle, use_current_stream
from bench.spellings import EPSILON

# From cudnn_ops.h and cudnn_graph.h.
MODES = {"cudnn-spatial": 1, "cudnn-persistent": 2}
OPS_BN = 0
NCHW, NHWC = 0, 1

ONE, ZERO = c_float(1), c_float(0)
OVERWRITE = byref(ONE), byref(ZERO)  # the weights of a result and of its buffer's old contents
ABSENT = None, None  # the descriptor and the address of a tensor that only fused forms have
MOMENTUM = 0.1


def prepare(mode: int, case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    """`case` is a batch norm, and `pass_` is the forward or the backward pass."""
    use_current_stream()
    layers = [_Layer(mode, case, draw) for draw in draws]
    if pass_ is Pass.FORWARD:
        return [layer.forward for layer in layers]
    for layer in layers:
        layer.forward()
    return [layer.backward for layer in layers]


class _Layer:
    """Owns every buffer, so that a call allocates nothing."""

    def __init__(self, mode: int, case: Case, draw: Draw) -> None:
        x, weight, bias, *self._running = (tensor.detach() for tensor in case.inputs(draw))
        self._x, self._y, self._parameters = x, torch.empty_like(x), (weight, bias)
        self._dy = draw.gradient_for(self._y, case.dtype)
        self._gradients = tuple(torch.empty_like(tensor) for tensor in (x, weight, bias))
        self._statistics = torch.empty_like(weight), torch.empty_like(weight)
        self._operation = handle(), mode, OPS_BN
        self._full, self._channels = full, channels = _describe(x), _describe(weight[None])

        forward_bytes = self._size("ForwardTrainingExWorkspace", full, full, full, channels, None)
        backward_bytes = self._size(
            "BackwardExWorkspace", full, full, full, None, full, channels, None
        )
        reserve_bytes = self._size("TrainingExReserveSpace", None, full)
        work, reserve = (
            x.new_zeros(size, dtype=torch.uint8)
            for size in (max(forward_bytes, backward_bytes), reserve_bytes)
        )
        self._spaces = work, c_size_t(work.nbytes), reserve, c_size_t(reserve.nbytes)

    def _size(self, space: str, *descriptors: c_void_p | None) -> int:
        size = c_size_t()
        call(f"cudnnGetBatchNormalization{space}Size", *self._operation, *descriptors, byref(size))
        return size.value

    def forward(self) -> Tensors:
        call(
            "cudnnBatchNormalizationForwardTrainingEx",
            *(*self._operation, *OVERWRITE),
            *(self._full, self._x, *ABSENT, self._full, self._y),
            *(self._channels, *self._parameters, c_double(MOMENTUM), *self._running),
            *(c_double(EPSILON), *self._statistics, None, *self._spaces),
        )
        return (self._y,)

    def backward(self) -> Tensors:
        dx, *dparameters = self._gradients
        call(
            "cudnnBatchNormalizationBackwardEx",
            *(*self._operation, *OVERWRITE, *OVERWRITE),
            *(self._full, self._x, *ABSENT, self._full, self._dy, *ABSENT, self._full, dx),
            *(self._channels, *self._parameters, *dparameters),
            *(c_double(EPSILON), *self._statistics, None, *self._spaces),
        )
        return self._gradients


def _describe(tensor: Tensor) -> c_void_p:
    samples, channels, *spatial = tensor.shape
    layout = NHWC if tensor.stride(1) == 1 else NCHW
    height, width = math.prod(spatial[:-1]), math.prod(spatial[-1:])
    descriptor = create("TensorDescriptor")
    call(
        "cudnnSetTensor4dDescriptor",
        *(descriptor, layout, DATA_TYPES[tensor.dtype], samples, channels, height, width),
    )
    return descriptor
