"""Converted recurrent modules in wall time, as scripts call them: in loops, stacks and packed."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, ClassVar

import torch
from torch import Tensor, float32, nn
from torch.nn.utils.rnn import PackedSequence

import trimtab.torch
from bench import targets
from bench.case import Pass, Row, Tensors, show_operand
from bench.draw import Draw
from bench.families.recurrent import chain_tolerance

LOOP_NOTE = (
    "A Python loop over a converted cell, or over a layer that is given one step at a time, of "
    "steps x batch x hidden. Wall time, with PyTorch's defaults: TF32 only for the layers."
)
STACK_NOTE = (
    "Converted layers in wall time: two bidirectional ones, on padded input and on packed input "
    "whose lengths fall from all of the steps to half; and an LSTM that projects to a quarter."
)


@dataclass(frozen=True)
class Module:
    """A class of torch.nn's, whose input size is its hidden size."""

    module: str
    use: str  # loop, stack, packed or projected
    shape: tuple[int, int, int]  # steps, batch, hidden
    dtype: torch.dtype = float32
    training: bool = False
    second_order_inputs: ClassVar[tuple[int, ...]] = ()

    @property
    def name(self) -> str:
        return f"{self.module} {self.use} {show_operand(self.shape, self.dtype)}"

    def build(self) -> Any:
        hidden, options = self.shape[-1], dict[str, Any]()
        if self.use != "loop":
            stack = {"num_layers": 2, "bidirectional": True}
            options = {"proj_size": hidden // 4} if self.use == "projected" else stack
        return getattr(nn, self.module)(hidden, hidden, device="meta", dtype=self.dtype, **options)

    def inputs(self, draw: Draw) -> Tensors:
        steps, batch, hidden = self.shape
        shape = (
            (int(_batch_sizes(steps, batch).sum()), hidden) if self.use == "packed" else self.shape
        )
        weights = (
            draw.normal(tuple(each.shape), self.dtype, deviation=(3 * hidden) ** -0.5)
            for each in self.build().parameters()
        )
        x = draw.normal(shape, self.dtype).requires_grad_(self.training)
        return (x, *(nn.Parameter(each, self.training) for each in weights))

    def stock(self, *inputs: Tensor) -> Tensors:
        return (self._run(_module_on(self, inputs[1:], False), inputs[0]),)

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return (self._run(_module_on(self, inputs[1:], True), inputs[0]),)

    def _run(self, module: Any, x: Tensor) -> Any:
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            if self.use == "packed":
                return module(PackedSequence(x, _batch_sizes(*self.shape[:2])))[0].data
            if self.use != "loop":
                return module(x)[0]
            state, is_cell = None, self.module.endswith("Cell")
            for row in x.unbind() if is_cell else x.split(1):
                state = module(row, state) if is_cell else module(row, state)[1]
            return state[0] if isinstance(state, tuple) else state

    def onnx(self) -> str:
        raise NotImplementedError("it has no such loop")

    def traffic(self, pass_: Pass) -> None:
        return None


@lru_cache
def _batch_sizes(steps: int, batch: int) -> Tensor:
    lengths = torch.linspace(steps, steps // 2, batch).long()
    return (lengths > torch.arange(steps)[:, None]).sum(1)


@lru_cache(maxsize=4)  # holds all of a row's contenders, so that no timed call builds a module
def _module_on(case: Module, weights: Tensors, is_converted: bool) -> Any:
    module = case.build()
    for name, weight in zip(list(module._parameters), weights, strict=True):
        setattr(module, name, weight)
    if isinstance(module, nn.RNNBase):
        module.flatten_parameters()
    return trimtab.torch.convert(module) if is_converted else module


_CELLS, _LAYERS = ("GRUCell", "LSTMCell", "RNNCell"), ("GRU", "LSTM")
# The modules, their use, their sizes, and the speed-up that they aim at.
_ROWS = {
    "cuda": (
        (_CELLS, "loop", ((32, 16, 512), (8, 32000, 128)), 1.2),
        (_LAYERS, "loop", ((32, 16, 512),), 1),
        (_LAYERS, "stack", ((256, 32, 256),), 1),
        (_LAYERS, "packed", ((256, 32, 256),), 1),
        (("LSTM",), "projected", ((256, 32, 512), (64, 16, 2048)), 1),
    ),
    "cpu": (
        (_CELLS, "loop", ((32, 1, 256), (4, 1, 2048), (16, 24, 256), (4, 1000, 128)), 1),
        (_LAYERS, "loop", ((32, 1, 256), (4, 1, 2048)), 1),
        (_LAYERS, "stack", ((100, 16, 128),), 1),
        (_LAYERS, "packed", ((100, 16, 128),), 1),
        (("LSTM",), "projected", ((50, 16, 512),), 1),
    ),
}


def rows(device_type: str) -> list[Row]:
    peer = "eager" if device_type == "cpu" else "torch.nn-eager"
    return [
        Row(
            Module(module, use, shape, training=pass_ is not Pass.FORWARD),
            pass_,
            targets.faster_than(peer, factor),
            peers=(peer,),
            note=LOOP_NOTE if use == "loop" else STACK_NOTE,
            tolerance=chain_tolerance(float32) if device_type == "cuda" else None,
            captured=False,
            matmul_tf32=False,
        )
        for modules, use, shapes, factor in _ROWS[device_type]
        for module, shape, pass_ in product(
            modules, shapes, (Pass.FORWARD, Pass.FORWARD_AND_BACKWARD)
        )
    ]
