"""One GRU layer over a whole sequence: the cases and their targets."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, bfloat16, float16, float32, nn
from torch.nn import functional

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, show_operand
from bench.draw import Draw

WEIGHT_NAMES = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
CUDNN_PEERS = ("cudnn-standard", "cudnn-static", "cudnn-dynamic", "cudnn-small-h")

# PyTorch cannot flatten bfloat16 weights, and says so at every call.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


@dataclass(frozen=True)
class Gru:
    """The input size is the hidden size, and the state starts at zero."""

    shape: tuple[int, int, int]  # steps, batch, hidden
    dtype: torch.dtype
    reset_after: bool = True
    training: bool = False
    second_order_inputs: ClassVar[tuple[int, ...]] = ()

    @property
    def name(self) -> str:
        form = "after" if self.reset_after else "before"
        return f"gru {show_operand(self.shape, self.dtype)} reset-{form}"

    def inputs(self, draw: Draw) -> Tensors:
        hidden = self.shape[-1]
        deviation = 1 / math.sqrt(3 * hidden)  # that of nn.GRU's initial weights
        shapes = (3 * hidden, hidden), (3 * hidden, hidden), (3 * hidden,), (3 * hidden,)
        x = draw.normal(self.shape, self.dtype).requires_grad_(self.training)
        weights = (draw.normal(shape, self.dtype, deviation=deviation) for shape in shapes)
        return (x, *(nn.Parameter(weight, self.training) for weight in weights))

    def stock(self, *inputs: Tensor) -> Tensors:
        if not self.reset_after:
            return (_reset_before(*inputs),)
        return (layer_on(inputs[1:], nn.GRU)(inputs[0])[0],)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        layer = layer_on(inputs[1:], trimtab.torch.GRU, reset_after=self.reset_after)
        return (layer(inputs[0])[0],)

    def onnx(self) -> str:
        return (
            f"{self.onnx_weights()} y = {self.onnx_operator()}(in0, w, r, b) "
            "directions = Constant<value_ints=[1]>() out0 = Squeeze(y, directions)"
        )

    def onnx_weights(self) -> str:
        """Makes w, r and b, with the gates in ONNX's order. The session folds them to constants."""
        swaps = (
            f"r{n}, u{n}, c{n} = Split<num_outputs=3>(in{n}) "
            f"swapped{n} = Concat<axis=0>(u{n}, r{n}, c{n})"
            for n in range(1, 5)
        )
        return (
            f"{' '.join(swaps)} biases = Concat<axis=0>(swapped3, swapped4) "
            "first = Constant<value_ints=[0]>() w = Unsqueeze(swapped1, first) "
            "r = Unsqueeze(swapped2, first) b = Unsqueeze(biases, first)"
        )

    def onnx_operator(self) -> str:
        return f"GRU<hidden_size={self.shape[-1]}, linear_before_reset={int(self.reset_after)}>"

    def traffic(self, pass_: Pass) -> None:
        return None


@lru_cache(maxsize=8)  # holds all of a row's contenders, so that no timed call builds a module
def layer_on(weights: Tensors, module: type[nn.RNNBase], **options: bool) -> nn.RNNBase:
    """A `module` that has these very tensors as its parameters."""
    first = weights[0]
    arguments: dict[str, Any] = {"device": first.device, "dtype": first.dtype, **options}
    layer = module(input_size=first.shape[1], hidden_size=first.shape[1], **arguments)
    for name, weight in zip(WEIGHT_NAMES, weights, strict=True):
        setattr(layer, name, weight)
    layer.flatten_parameters()
    return layer.train(first.requires_grad)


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


# Microseconds for inference, and for forward and backward.
H100_TARGETS = {
    Gru((256, 1, 128), float32): (130, 320),
    Gru((256, 1, 128), bfloat16): (130, 320),
    Gru((256, 1, 256), float32): (160, 420),
    Gru((256, 1, 256), bfloat16): (160, 420),
    Gru((256, 1, 512), float32): (230, 620),
    Gru((256, 1, 512), float16): (210, 560),
    Gru((256, 32, 256), float32): (350, 950),
    Gru((256, 32, 256), bfloat16): (280, 750),
    Gru((256, 64, 512), float32): (850, 2500),
    Gru((256, 64, 512), bfloat16): (480, 1350),
    Gru((128, 128, 1024), float32): (1500, 4600),
    Gru((128, 128, 1024), bfloat16): (800, 2400),
}
RESET_BEFORE_FACTOR = 1.8
PENALTY_FACTOR = 3.5  # of forward and backward
# PyTorch's penalty step takes seconds to capture and replay, so only this case does.
CAPTURED_PENALTY = Gru((256, 32, 256), float32)

# Speed-ups over ONNX Runtime for inference, and over PyTorch for forward and backward.
CPU_TARGETS = {
    Gru((100, 1, 128), float32): (1.5, 8),
    Gru((100, 1, 256), float32): (1.5, 8),
    Gru((100, 32, 256), float32): (1.2, 1.7),
}

NOTE = (
    "GRU: one layer of steps x batch x hidden, with as many input features and their projection. "
    "fwd is inference, and fwd+bwd gives the gradients for x and all weights."
)
GPU_NOTE = (
    f"{NOTE} Times are of CUDA-graph replays on one set of operands, except nn.GRU-eager's. "
    "float32 allows TF32. The cudnn columns call its four algorithms directly. The targets are an "
    "H100's on any card."
)
RESET_BEFORE_NOTE = "GRU with the reset before the product, which neither nn.GRU nor cuDNN has."
PENALTY_NOTE = (
    "GRU gradient penalty: forward, the gradient for x, and the weights' gradients of its square. "
    "nn.GRU needs cuDNN off for it. nn.GRU-eager is the better of two steps, launches included; "
    "trimtab and nn.GRU-graph are CUDA-graph replays."
)


def chain_tolerance(dtype: torch.dtype) -> float:
    """Unlike a norm's, these results pass through a chain of rounded states, gates and products."""
    return 8 * torch.finfo(float16 if dtype == float32 else dtype).eps  # TF32 rounds as float16


def _gpu_row(case: Gru, pass_: Pass, time: float, peers: tuple[str, ...], note: str) -> Row:
    tolerance = chain_tolerance(case.dtype)
    case = replace(case, training=pass_ is not Pass.FORWARD)
    return Row(case, pass_, targets.on_any_card(time), peers=peers, note=note, tolerance=tolerance)


def _gpu_rows() -> Iterator[Row]:
    eager, both = ("nn.GRU-eager",), ("nn.GRU-eager", "nn.GRU-graph")
    timed = [
        (case, pass_, time)
        for case, times in H100_TARGETS.items()
        for pass_, time in zip((Pass.FORWARD, Pass.FORWARD_AND_BACKWARD), times, strict=True)
    ]
    for case, pass_, time in timed:
        yield _gpu_row(case, pass_, time, (*both, *CUDNN_PEERS), GPU_NOTE)
    for case, pass_, time in timed:
        before = replace(case, reset_after=False)
        yield _gpu_row(before, pass_, RESET_BEFORE_FACTOR * time, (), RESET_BEFORE_NOTE)
    for case, (_, time) in H100_TARGETS.items():
        peers = both if case == CAPTURED_PENALTY else eager
        yield _gpu_row(case, Pass.GRADIENT_PENALTY, PENALTY_FACTOR * time, peers, PENALTY_NOTE)


def _cpu_rows() -> Iterator[Row]:
    for case, (inference, training) in CPU_TARGETS.items():
        target = targets.faster_than("onnxruntime", inference)
        yield Row(case, Pass.FORWARD, target, peers=("eager", "onnxruntime"), note=NOTE)
        case, target = replace(case, training=True), targets.faster_than("eager", training)
        yield Row(case, Pass.FORWARD_AND_BACKWARD, target, peers=("eager",), note=NOTE)


def rows(device_type: str) -> list[Row]:
    return list(_cpu_rows() if device_type == "cpu" else _gpu_rows())
