"""Third and higher derivatives, taken by autograd from a forward pass in PyTorch's operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab.torch._pass import Tensors, are_present
from trimtab.torch._private import are_transforms_active


class Composition(NamedTuple):
    """A double backward pass.

    Its `inputs` are the `arity` arguments of `forward`, a gradient for each of its results, and a
    direction for each argument. It gives a gradient for all but the directions.
    """

    forward: Callable[..., Tensors]
    inputs: Tensors
    arity: int
    dtype: torch.dtype  # to compute in

    def evaluate(self) -> Tensors:
        with torch.enable_grad():
            return self._second(self._independent_inputs(self._zero()))

    def pull_back(self, gradients: Tensors) -> Tensors:
        """Gives a gradient for each of `inputs`."""

        def third(zero: Tensor) -> Tensors:
            inputs = self._independent_inputs(zero)
            given = [None if t is None else own for t, own in zip(self.inputs, inputs, strict=True)]
            return _pull_back(self._second(inputs), gradients, given)

        if are_transforms_active():
            return _in_a_level_of_its_own(third, self._zero())
        with torch.enable_grad():
            found = third(self._zero())
        keeps_graph = torch.is_grad_enabled()
        return [each if each is None or keeps_graph else _without_graph(each) for each in found]

    def _second(self, inputs: Tensors) -> Tensors:
        count = self.arity
        arguments, upstream, directions = inputs[:count], inputs[count:-count], inputs[-count:]
        first = _pull_back(self.forward(*arguments), upstream, arguments)
        return _pull_back(first, directions, inputs[:-count])

    def _zero(self) -> Tensor:
        device = next(each.device for each in self.inputs if each is not None)
        return torch.zeros((), dtype=self.dtype, device=device, requires_grad=True)

    def _independent_inputs(self, zero: Tensor) -> Tensors:
        """Each can have a partial derivative, and unlike a detached one keeps its own history."""
        inputs = [None if each is None else each.to(self.dtype) + zero for each in self.inputs]
        for at, direction in enumerate(inputs[-self.arity :]):
            if inputs[at] is None and direction is not None:  # it was not saved, and is only added
                inputs[at] = torch.zeros_like(direction) + zero
        return inputs


def _in_a_level_of_its_own(work: Callable[[Tensor], Tensors], zero: Tensor) -> Tensors:
    """`torch.autograd.grad` works only where the innermost transform is a gradient."""
    is_present: list[bool] = []

    def scope(zero: Tensor) -> tuple[Tensor, list[Tensor]]:
        results = work(zero)
        is_present.extend(are_present(results))
        return zero, [each for each in results if each is not None]

    results: Any = torch.func.vjp(scope, zero.detach(), has_aux=True)
    found = iter(results[2])
    return [next(found) if each else None for each in is_present]


def _without_graph(tensor: Tensor) -> Tensor:
    """`detach` would drop a forward-mode tangent too."""
    with torch.no_grad():
        return tensor.clone()


def _pull_back(outputs: Tensors, gradients: Tensors, inputs: Tensors) -> Tensors:
    """A differentiable `torch.autograd.grad`, in which None stands for zero everywhere."""
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if output is not None and output.requires_grad and gradient is not None
    ]
    if not pairs:
        return [None] * len(inputs)
    roots, seeds = zip(*pairs, strict=True)
    present = [tensor for tensor in inputs if tensor is not None]
    found = iter(torch.autograd.grad(roots, present, seeds, create_graph=True, allow_unused=True))
    return [None if tensor is None else next(found) for tensor in inputs]
