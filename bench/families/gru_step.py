"""One streaming step of a GRU, called from C: the case and its target."""

import ctypes
from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, float32, nn

from bench import targets
from bench.build import GRU_STEP_LIBRARY
from bench.case import Call, Pass, Row, Tensors, show_operand
from bench.draw import Draw
from bench.families.gru import Gru, layer_on

REPEATS = 200
NOTE = (
    "One streaming GRU step of batch x hidden, with its input projection, on weights packed "
    f"beforehand. trimtab's time is the mean of {REPEATS} calls of trimtab_gru_step from a C loop, "
    "on PyTorch's threads. ONNX Runtime's is one run of a session on bound buffers, and includes "
    "the call from Python."
)


@dataclass(frozen=True)
class GruStep(Gru):
    """A float32 layer of one step, with the previous state as its last input."""

    @property
    def name(self) -> str:
        return f"gru_step {show_operand(self.shape[1:], self.dtype)}"

    def inputs(self, draw: Draw) -> Tensors:
        return (*super().inputs(draw), draw.normal(self.shape, self.dtype, deviation=0.5))

    def stock(self, *inputs: Tensor) -> Tensors:
        return (layer_on(inputs[1:-1], nn.GRU)(inputs[0], inputs[-1])[1],)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return _pack(*inputs)()

    def onnx(self) -> str:
        return f'{self.onnx_weights()} "", out0 = {self.onnx_operator()}(in0, w, r, b, "", in5)'


@lru_cache(maxsize=1)
def _pack(x: Tensor, *weights_and_state: Tensor) -> Call:
    """Gives the call that repeats the step on these tensors."""
    if not GRU_STEP_LIBRARY.exists():
        raise FileNotFoundError(f"there is no {GRU_STEP_LIBRARY}, which `make bench` builds")
    library = ctypes.CDLL(str(GRU_STEP_LIBRARY))
    library.open_stream.restype = library.repeat_step.restype = ctypes.c_char_p
    h_next = torch.empty_like(x)
    addresses = (c_void_p(tensor.data_ptr()) for tensor in (x, *weights_and_state, h_next))
    parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    _check(library.open_stream(parallel_for, *map(c_int64, x.shape[1:]), *addresses))

    def run() -> Tensors:
        _check(library.repeat_step(REPEATS))
        return (h_next,)

    return run


def _check(message: bytes | None) -> None:
    if message is not None:
        raise RuntimeError(message.decode())


def rows(device_type: str) -> list[Row]:
    if device_type != "cpu":
        return []
    case, target = GruStep((1, 1, 256), float32), targets.faster_than("onnxruntime", 2)
    return [Row(case, Pass.FORWARD, target, peers=("onnxruntime",), note=NOTE, repeats=REPEATS)]
