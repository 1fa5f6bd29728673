"""One streaming step, called from C: the case and its target."""

from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from functools import lru_cache

from torch import Tensor, float32, nn

from bench import targets
from bench.build import library
from bench.c_api import torch_threads
from bench.case import Call, Pass, Row, Tensors, show_operand
from bench.draw import Draw
from bench.families.recurrent import Recurrent
from bench.spellings import layer_on

REPEATS = 200
NOTE = (
    "One streaming step of batch x hidden, with its input projection, on weights packed "
    f"beforehand. trimtab's time is the mean of {REPEATS} steps from a C loop, "
    "on PyTorch's threads. ONNX Runtime's is one run of a session on bound buffers, and includes "
    "the call from Python."
)


@dataclass(frozen=True)
class Step(Recurrent):
    """A float32 layer of one step, whose last input is each of its previous states."""

    @property
    def name(self) -> str:
        return f"{self.cell}_step {show_operand(self.shape[1:], self.dtype)}"

    def inputs(self, draw: Draw) -> Tensors:
        return (*super().inputs(draw), draw.normal(self.shape, self.dtype, deviation=0.5))

    def stock(self, *inputs: Tensor) -> Tensors:
        states = (inputs[-1],) * 2 if self.cell == "lstm" else inputs[-1]
        return (layer_on(inputs[1:-1], getattr(nn, self.cell.upper()))(inputs[0], states)[0],)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return _pack(self.gates, *inputs)()

    def onnx(self) -> str:
        states, results = ("in5, in5", "out0, c") if self.cell == "lstm" else ("in5", "out0")
        call = f'{self.onnx_operator()}(in0, w, r, b, "", {states})'
        return f'{self.onnx_weights()} "", {results} = {call}'


@lru_cache(maxsize=1)
def _pack(gates: int, x: Tensor, *weights_and_state: Tensor) -> Call:
    """Gives the call that repeats the step on these tensors."""
    h_next, c_next = x.new_empty(2, *x.shape)
    addresses = (c_void_p(tensor.data_ptr()) for tensor in (x, *weights_and_state, h_next, c_next))
    sizes = map(c_int64, (gates, *x.shape[1:]))
    _check(library().open_stream(*torch_threads(), *sizes, *addresses))

    def run() -> Tensors:
        _check(library().repeat_step(REPEATS))
        return (h_next,)

    return run


def _check(message: bytes | None) -> None:
    if message is not None:
        raise RuntimeError(message.decode())


def rows(device_type: str) -> list[Row]:
    if device_type != "cpu":
        return []
    sizes = ("gru", 256), ("lstm", 128), ("lstm", 256)
    cases = [Step((1, 1, hidden), float32, cell) for cell, hidden in sizes]
    target, peers = targets.faster_than("onnxruntime", 2), ("onnxruntime",)
    return [Row(c, Pass.FORWARD, target, peers=peers, note=NOTE, repeats=REPEATS) for c in cases]
