"""cuDNN's recurrent layers as a peer, called directly so that each algorithm gets a turn."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_ulonglong, c_void_p
from functools import cache

import torch
from torch import Tensor

from bench.case import Call, Case, Pass, Tensors
from bench.draw import Draw
from bench.peers.cudnn import DATA_TYPES, call, create, handle, use_current_stream

# From cudnn_adv.h.
STANDARD, PERSIST_STATIC, PERSIST_DYNAMIC, PERSIST_STATIC_SMALL_H = range(4)
DEFAULT_MATH, TENSOR_OP_MATH = 0, 1  # the default allows TF32
MODES = {1: 1, 4: 2, 3: 3}  # by the number of gates: a tanh RNN, an LSTM and a GRU
DOUBLE_BIAS, UNIDIRECTIONAL, LINEAR_INPUT = 2, 0, 0
PADDED_IO_DISABLED, SEQ_MAJOR_PACKED, WGRAD_MODE_ADD = 0, 1, 0
FWD_MODE_INFERENCE, FWD_MODE_TRAINING = 0, 1

ALGORITHMS = {
    "cudnn-standard": STANDARD,
    "cudnn-static": PERSIST_STATIC,
    "cudnn-dynamic": PERSIST_DYNAMIC,
    "cudnn-small-h": PERSIST_STATIC_SMALL_H,
}


def prepare(algorithm: int, case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    """`case` is one of torch.nn's layers, and `pass_` is inference, or forward and backward."""
    use_current_stream()
    is_training = pass_ is Pass.FORWARD_AND_BACKWARD
    layers = [_Layer(algorithm, case, draw, is_training) for draw in draws]
    return [layer.forward_and_backward if is_training else layer.forward for layer in layers]


class _Layer:
    """Owns every buffer, so that a call allocates nothing and copies no weight."""

    def __init__(self, algorithm: int, case: Case, draw: Draw, is_training: bool) -> None:
        x, *weights = (tensor.detach() for tensor in case.inputs(draw))
        self._gates = len(weights[0]) // x.shape[-1]
        self._rnn, self._sequence, self._state = _describe(
            algorithm, self._gates, x.dtype, *x.shape
        )
        self._mode = FWD_MODE_TRAINING if is_training else FWD_MODE_INFERENCE
        self._x, self._y, self._dx = x, torch.zeros_like(x), torch.zeros_like(x)
        self._dy = draw.gradient_for(self._y, case.dtype)
        self._h0, self._h_final, self._dh0, self._dh_final = x.new_zeros(4, *x.shape[1:])

        weight_bytes, work_bytes, reserve_bytes = c_size_t(), c_size_t(), c_size_t()
        call("cudnnGetRNNWeightSpaceSize", handle(), self._rnn, byref(weight_bytes))
        call(
            "cudnnGetRNNTempSpaceSizes",
            *(handle(), self._rnn, self._mode, self._sequence),
            *(byref(work_bytes), byref(reserve_bytes)),
        )
        self._weights, self._dweights, self._work, self._reserve = (
            x.new_zeros(size.value, dtype=torch.uint8)
            for size in (weight_bytes, weight_bytes, work_bytes, reserve_bytes)
        )
        for view, weight in zip(self._views(self._weights, weights), weights, strict=True):
            view.copy_(weight)
        self._gradients = (self._dx, *self._views(self._dweights, weights))

    def _views(self, space: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
        """Where `space` keeps the two matrices and the two biases."""
        matrices, biases = [c_void_p(), c_void_p()], [c_void_p(), c_void_p()]
        unread = create("TensorDescriptor"), create("TensorDescriptor")
        # The linLayerID of each product's first gate. The others follow, in PyTorch's order.
        for gates, matrix, bias in zip((0, self._gates), matrices, biases, strict=True):
            call(
                "cudnnGetRNNWeightParams",
                *(handle(), self._rnn, 0, *_sized(space), gates),
                *(unread[0], byref(matrix), unread[1], byref(bias)),
            )
        starts = [(address.value or 0) - space.data_ptr() for address in (*matrices, *biases)]
        return [
            space[start : start + weight.nbytes].view(weight.dtype).view_as(weight)
            for start, weight in zip(starts, weights, strict=True)
        ]

    def forward(self) -> Tensors:
        call(
            "cudnnRNNForward",
            *(handle(), self._rnn, self._mode, None),
            *(self._sequence, self._x, self._sequence, self._y),
            *(self._state, self._h0, self._h_final),
            *(self._state, None, None),  # an LSTM's c starts at 0, and its last is not wanted
            *_sized(self._weights, self._work, self._reserve),
        )
        return (self._y,)

    def forward_and_backward(self) -> Tensors:
        self.forward()
        call(
            "cudnnRNNBackwardData_v8",
            *(handle(), self._rnn, None),
            *(self._sequence, self._y, self._dy, self._sequence, self._dx),
            *(self._state, self._h0, self._dh_final, self._dh0),
            *(self._state, None, None, None),
            *_sized(self._weights, self._work, self._reserve),
        )
        self._dweights.zero_()  # cuDNN can only add to them
        call(
            "cudnnRNNBackwardWeights_v8",
            *(handle(), self._rnn, WGRAD_MODE_ADD, None),
            *(self._sequence, self._x, self._state, self._h0, self._sequence, self._y),
            *_sized(self._dweights, self._work, self._reserve),
        )
        return self._gradients


@cache  # PERSIST_DYNAMIC compiles its kernels here, and both passes can share them
def _describe(
    algorithm: int, gates: int, dtype: torch.dtype, steps: int, batch: int, hidden: int
) -> tuple[c_void_p, c_void_p, c_void_p]:
    """The descriptors of the layer, of x and y alike, and of a state."""
    dropout, rnn, sequence, state = (
        create(f"{kind}Descriptor") for kind in ("Dropout", "RNN", "RNNData", "Tensor")
    )
    data_type = DATA_TYPES[dtype]
    math_type = DEFAULT_MATH if dtype == torch.float32 else TENSOR_OP_MATH
    call(
        "cudnnSetDropoutDescriptor",
        *(dropout, handle(), c_float(0), None, c_size_t(0), c_ulonglong(0)),
    )
    call(
        "cudnnSetRNNDescriptor_v8",
        *(rnn, algorithm, MODES[gates], DOUBLE_BIAS, UNIDIRECTIONAL, LINEAR_INPUT),
        *(data_type, DATA_TYPES[torch.float32], math_type),
        *(hidden, hidden, hidden, 1, dropout, PADDED_IO_DISABLED),
    )
    call(
        "cudnnSetRNNDataDescriptor",
        *(sequence, data_type, SEQ_MAJOR_PACKED, steps, batch, hidden),
        *(_integers([steps] * batch), None),
    )
    shape, strides = _integers([1, batch, hidden]), _integers([batch * hidden, hidden, 1])
    call("cudnnSetTensorNdDescriptor", state, data_type, 3, shape, strides)
    if algorithm == PERSIST_DYNAMIC:
        call("cudnnBuildRNNDynamic", handle(), rnn, batch)
    return rnn, sequence, state


def _sized(*spaces: Tensor) -> list[object]:
    return [argument for space in spaces for argument in (c_size_t(space.nbytes), space)]


def _integers(values: Sequence[int]) -> "ctypes.Array[c_int]":
    return (c_int * len(values))(*values)
