"""What is timed on a model. A step gives the model's output, and leaves any gradients on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from bench.case import Call, Tensors

Compiler = Callable[[Any], Any]


@dataclass(frozen=True)
class Step:
    kind: Literal["training", "inference", "penalty"]
    inputs: tuple[Tensor, ...]
    named: dict[str, Tensor] = field(default_factory=dict)
    autocast: bool = False  # to bfloat16

    def widened(self, dtype: torch.dtype) -> "Step":
        def cast(x: Tensor) -> Tensor:
            return x.to(dtype) if x.is_floating_point() else x

        inputs, named = tree_map_only(Tensor, cast, (self.inputs, self.named))
        return replace(self, inputs=inputs, named=named, autocast=False)

    def bound(
        self, model: nn.Module, compile: Compiler | None = None, traces_penalty: bool = False
    ) -> Call:
        """Inductor has no double backward, and so must trace a penalty's first gradient too."""
        compile = compile or (lambda function: function)
        is_whole = traces_penalty and self.kind == "penalty"
        loss, call = (compile(_penalty), model) if is_whole else (_penalty, compile(model))

        def step() -> Tensors:
            model.zero_grad()
            if self.kind == "penalty":
                total: Tensor = loss(call, self.inputs[0].detach().requires_grad_())
                torch.autograd.backward(total)
                return (total.detach(),)
            device, is_training = self.inputs[0].device.type, self.kind == "training"
            with (
                torch.autocast(device, torch.bfloat16, self.autocast),
                torch.set_grad_enabled(is_training),
            ):
                result = call(*self.inputs, **self.named)
            y: Tensor = result if isinstance(result, Tensor) else result[0]
            if is_training:
                torch.autograd.backward(y, y.detach())
            return (y.detach(),)

        return step


def _penalty(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    score = model(x).square().mean()
    (dx,) = torch.autograd.grad(score, x, create_graph=True)
    return score + dx.square().sum()
