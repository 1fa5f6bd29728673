"""What a family of operators tells the benchmark about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import torch
from torch import Tensor

from bench.draw import Draw
from bench.targets import Target

Tensors = tuple[Tensor, ...]
Function = Callable[..., Tensors]
Call = Callable[[], Tensors]

GENERAL_PEERS = ("eager", "compiled", "onnxruntime", "onednn")


class Pass(Enum):
    FORWARD = "fwd"
    BACKWARD = "bwd"
    DOUBLE_BACKWARD = "bwd2"
    FORWARD_AND_BACKWARD = "fwd+bwd"
    # Forward, the gradient for x, and then the other inputs' gradients of its square.
    GRADIENT_PENALTY = "penalty"


@dataclass(frozen=True)
class Traffic:
    """The full-size tensors that a pass cannot avoid reading and writing."""

    reads: int
    writes: int
    tensor_bytes: int

    @property
    def total_bytes(self) -> int:
        return (self.reads + self.writes) * self.tensor_bytes


class Case(Protocol):
    """One operator at one shape, dtype and layout. It must pickle, to reach a compile worker."""

    @property
    def second_order_inputs(self) -> tuple[int, ...]:
        """The positions of those whose gradients the double backward gives, besides dy's."""

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def inputs(self, draw: Draw) -> Tensors:
        """Fresh inputs, x first. The backward pass gives a gradient for each that requires one."""

    def stock(self, *inputs: Tensor) -> Tensors:
        """The operator in plain PyTorch. In float64 it is also the reference."""

    def trimtab(self, *inputs: Tensor) -> Tensors: ...

    def onnx(self) -> str:
        """The forward pass as ONNX nodes in text form, from in0, in1, ... to out0, out1, ...

        An input that is an nn.Parameter becomes a constant of the model.
        """

    def traffic(self, pass_: Pass) -> Traffic | None:
        """None if memory does not set the pace. There is then no floor, and one set of operands."""


@dataclass(frozen=True)
class Row:
    case: Case
    pass_: Pass
    target: Target
    baseline: Case | None = None  # another case of trimtab's to time, for the target to refer to
    peers: tuple[str, ...] = GENERAL_PEERS  # those that the device has run
    note: str = ""  # says what is timed; neighbours with the same note share a table
    tolerance: float | None = None  # in place of the dtype's
    repeats: int = 1  # how many times one call of trimtab's does the work
    weight: int = 1  # how often the models make this call
    captured: bool = True  # in a CUDA graph; or else the host's time counts too
    # Gives trimtab's calls, one for each draw, if they do not go through PyTorch.
    prepare: Callable[[Any, Pass, Sequence[Draw]], list[Call]] | None = None
    matmul_tf32: bool = True  # PyTorch's setting for products outside cuDNN

    @property
    def name(self) -> str:
        return f"{self.case.name} {self.pass_.value}"


def show_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def show_operand(shape: tuple[int, ...], dtype: torch.dtype) -> str:
    return f"{show_shape(shape)} {str(dtype).removeprefix('torch.')}"
