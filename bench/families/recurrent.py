"""One recurrent layer over a whole sequence: the cases and their targets."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import torch
from torch import Tensor, bfloat16, float16, float32, nn
from torch.nn import functional

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, show_operand
from bench.draw import Draw
from bench.spellings import layer_on

# For each of ONNX's gates, its place in PyTorch's order.
ONNX_GATES = {"gru": (1, 0, 2), "lstm": (0, 3, 1, 2), "rnn": (0,)}
CUDNN_PEERS = ("cudnn-standard", "cudnn-static", "cudnn-dynamic", "cudnn-small-h")

# PyTorch cannot flatten bfloat16 weights, and says so at every call.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


@dataclass(frozen=True)
class Recurrent:
    """The input size is the hidden size, and the state starts at zero."""

    shape: tuple[int, int, int]  # steps, batch, hidden
    dtype: torch.dtype
    cell: str = "gru"
    reset_after: bool = True
    training: bool = False
    second_order_inputs: ClassVar[tuple[int, ...]] = ()

    @property
    def name(self) -> str:
        form = " reset-after" if self.reset_after else " reset-before"
        return f"{self.cell} {show_operand(self.shape, self.dtype)}{form * (self.cell == 'gru')}"

    @property
    def gates(self) -> int:
        return len(ONNX_GATES[self.cell])

    def inputs(self, draw: Draw) -> Tensors:
        hidden, units = self.shape[-1], self.gates * self.shape[-1]
        deviation = 1 / math.sqrt(3 * hidden)  # that of torch.nn's initial weights
        shapes = (units, hidden), (units, hidden), (units,), (units,)
        x = draw.normal(self.shape, self.dtype).requires_grad_(self.training)
        weights = (draw.normal(shape, self.dtype, deviation=deviation) for shape in shapes)
        return (x, *(nn.Parameter(weight, self.training) for weight in weights))

    def stock(self, *inputs: Tensor) -> Tensors:
        if not self.reset_after:
            return (_reset_before(*inputs),)
        return (layer_on(inputs[1:], getattr(nn, self.cell.upper()))(inputs[0])[0],)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        options = {} if self.reset_after else {"reset_after": False}
        layer = layer_on(inputs[1:], getattr(trimtab.torch, self.cell.upper()), **options)
        return (layer(inputs[0])[0],)

    def onnx(self) -> str:
        return (
            f"{self.onnx_weights()} y = {self.onnx_operator()}(in0, w, r, b) "
            "directions = Constant<value_ints=[1]>() out0 = Squeeze(y, directions)"
        )

    def onnx_weights(self) -> str:
        """Makes w, r and b, with the gates in ONNX's order. The session folds them to constants."""
        order = ONNX_GATES[self.cell]
        swaps = (
            f"{', '.join(f'g{n}_{k}' for k in sorted(order))} = "
            f"Split<num_outputs={len(order)}>(in{n}) "
            f"swapped{n} = Concat<axis=0>({', '.join(f'g{n}_{k}' for k in order)})"
            for n in range(1, 5)
        )
        return (
            f"{' '.join(swaps)} biases = Concat<axis=0>(swapped3, swapped4) "
            "first = Constant<value_ints=[0]>() w = Unsqueeze(swapped1, first) "
            "r = Unsqueeze(swapped2, first) b = Unsqueeze(biases, first)"
        )

    def onnx_operator(self) -> str:
        form = f", linear_before_reset={int(self.reset_after)}" * (self.cell == "gru")
        return f"{self.cell.upper()}<hidden_size={self.shape[-1]}{form}>"

    def traffic(self, pass_: Pass) -> None:
        return None


def _reset_before(*inputs: Tensor) -> Tensor:
    x, input_weight, recurrent_weight, input_bias, recurrent_bias = inputs
    split = [2 * x.shape[-1], x.shape[-1]]
    gate_weight, candidate_weight = recurrent_weight.T.split(split, 1)
    projected = functional.linear(x, input_weight, input_bias + recurrent_bias)
    states = [torch.zeros_like(x[0])]
    for x_gates, x_candidate in zip(*projected.split(split, 2), strict=True):
        previous = states[-1]
        reset, update = x_gates.addmm(previous, gate_weight).sigmoid().chunk(2, 1)
        candidate = x_candidate.addmm(reset * previous, candidate_weight).tanh()
        states.append(candidate.lerp(previous, update))
    return torch.stack(states[1:])


# A GRU's microseconds for inference, and for forward and backward.
H100_TARGETS = {
    Recurrent((256, 1, 128), float32): (130, 320),
    Recurrent((256, 1, 128), bfloat16): (130, 320),
    Recurrent((256, 1, 256), float32): (160, 420),
    Recurrent((256, 1, 256), bfloat16): (160, 420),
    Recurrent((256, 1, 512), float32): (230, 620),
    Recurrent((256, 1, 512), float16): (210, 560),
    Recurrent((256, 32, 256), float32): (350, 950),
    Recurrent((256, 32, 256), bfloat16): (280, 750),
    Recurrent((256, 64, 512), float32): (850, 2500),
    Recurrent((256, 64, 512), bfloat16): (480, 1350),
    Recurrent((128, 128, 1024), float32): (1500, 4600),
    Recurrent((128, 128, 1024), bfloat16): (800, 2400),
}
RESET_BEFORE_FACTOR = 1.8
PENALTY_FACTOR = 3.5  # of forward and backward
# PyTorch's penalty step takes seconds to capture and replay, so only this case does.
CAPTURED_PENALTY = Recurrent((256, 32, 256), float32)

# The other cells' speed-ups: over the best of cuDNN, and over PyTorch's penalty step.
OTHER_CELLS, OVER_CUDNN, OVER_PENALTY = ("lstm", "rnn"), 2, 50
# On the CPU: over the best peer for inference, and over PyTorch for forward and backward.
CPU_SPEED_UPS = 1.3, 2

# A GRU's speed-ups over ONNX Runtime for inference, and over PyTorch for forward and backward.
CPU_TARGETS = {
    Recurrent((100, 1, 128), float32): (1.5, 8),
    Recurrent((100, 1, 256), float32): (1.5, 8),
    Recurrent((100, 32, 256), float32): (1.2, 1.7),
}

NOTE = (
    "One layer of steps x batch x hidden, with as many input features and their projection. "
    "fwd is inference, and fwd+bwd gives the gradients for x and all weights."
)
GPU_NOTE = (
    f"{NOTE} Times are of CUDA-graph replays on one set of operands, except torch.nn-eager's. "
    "float32 allows TF32. The cudnn columns call its four algorithms directly. A GRU's targets "
    "are an H100's on any card."
)
RESET_BEFORE_NOTE = "GRU with the reset before the product, which neither nn.GRU nor cuDNN has."
PENALTY_NOTE = (
    "A gradient penalty: forward, the gradient for x, and the weights' gradients of its square. "
    "Stock needs cuDNN off for it. torch.nn-eager is the better of two steps, launches included; "
    "trimtab and torch.nn-graph are CUDA-graph replays."
)


def chain_tolerance(dtype: torch.dtype) -> float:
    """Unlike a norm's, these results pass through a chain of rounded states, gates and products."""
    return 8 * torch.finfo(float16 if dtype == float32 else dtype).eps  # TF32 rounds as float16


def _gpu_row(
    case: Recurrent, pass_: Pass, target: targets.Target, peers: tuple[str, ...], note: str
) -> Row:
    tolerance = chain_tolerance(case.dtype)
    case = replace(case, training=pass_ is not Pass.FORWARD)
    return Row(case, pass_, target, peers=peers, note=note, tolerance=tolerance)


def _gpu_rows() -> Iterator[Row]:
    eager, both = ("torch.nn-eager",), ("torch.nn-eager", "torch.nn-graph")
    on_h100 = targets.on_any_card
    timed = [
        (case, pass_, time)
        for case, times in H100_TARGETS.items()
        for pass_, time in zip((Pass.FORWARD, Pass.FORWARD_AND_BACKWARD), times, strict=True)
    ]
    for case, pass_, time in timed:
        yield _gpu_row(case, pass_, on_h100(time), (*both, *CUDNN_PEERS), GPU_NOTE)
    for case, pass_, time in timed:
        before = replace(case, reset_after=False)
        yield _gpu_row(before, pass_, on_h100(RESET_BEFORE_FACTOR * time), (), RESET_BEFORE_NOTE)
    for case, (_, time) in H100_TARGETS.items():
        peers = both if case == CAPTURED_PENALTY else eager
        yield _gpu_row(
            case, Pass.GRADIENT_PENALTY, on_h100(PENALTY_FACTOR * time), peers, PENALTY_NOTE
        )
    others = [replace(case, cell=cell) for cell in OTHER_CELLS for case in H100_TARGETS]
    for case, pass_ in product(others, (Pass.FORWARD, Pass.FORWARD_AND_BACKWARD)):
        target = targets.faster_than_best_peer(OVER_CUDNN)
        yield _gpu_row(case, pass_, target, (*both, *CUDNN_PEERS), GPU_NOTE)
    for case in others:
        target = targets.faster_than_best_peer(OVER_PENALTY)
        yield _gpu_row(case, Pass.GRADIENT_PENALTY, target, eager, PENALTY_NOTE)


def _cpu_rows() -> Iterator[Row]:
    for case, (inference, training) in CPU_TARGETS.items():
        target = targets.faster_than("onnxruntime", inference)
        yield Row(case, Pass.FORWARD, target, peers=("eager", "onnxruntime"), note=NOTE)
        case, target = replace(case, training=True), targets.faster_than("eager", training)
        yield Row(case, Pass.FORWARD_AND_BACKWARD, target, peers=("eager",), note=NOTE)
    inferring, learning = map(targets.faster_than_best_peer, CPU_SPEED_UPS)
    for cell, gru in product(OTHER_CELLS, CPU_TARGETS):
        case = replace(gru, cell=cell)
        yield Row(case, Pass.FORWARD, inferring, peers=("eager", "onnxruntime"), note=NOTE)
        case = replace(case, training=True)
        yield Row(case, Pass.FORWARD_AND_BACKWARD, learning, peers=("eager",), note=NOTE)


def rows(device_type: str) -> list[Row]:
    return list(_cpu_rows() if device_type == "cpu" else _gpu_rows())
