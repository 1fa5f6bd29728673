"""Second and higher derivatives of convolutions, from PyTorch's three ordinary passes.

PyTorch's own double backward finds a weight gradient as a convolution with an image-sized filter,
once for each group. But a convolution is bilinear, so its forward pass, input gradient and weight
gradient differentiate into each other.

PyTorch's node stays, and computes the first derivatives as ever. A hook on it does nothing unless
those are recorded, and then gives them the nodes below in place of PyTorch's.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, is_grad_enabled

from trimtab.torch._checkpoint import is_checkpointed
from trimtab.torch._function import BareFunction, node_of, starts_no_graph, wanted_gradients
from trimtab.torch._modes import is_forward_mode
from trimtab.torch._pass import Tensors
from trimtab.torch._private import are_transforms_active, functorch
from trimtab.torch._stock import PLAIN_TYPES

_INPUT, _WEIGHT = 0, 1
_NODE, _NODE_OF_GRADIENT = "ConvolutionBackward0", "ConvolutionBackwardBackward0"


class _Geometry(NamedTuple):
    """The last arguments of `aten::convolution`."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    output_padding: tuple[int, ...]
    groups: int


def route_convolution(y: Tensor) -> None:
    """Takes a convolution's result."""
    if type(node := node_of(y)).__name__ == _NODE:
        node.register_hook(_replace_nodes)


def route_convolutions_since(y: Tensor, sequence_number: int) -> None:
    """Does so for all that y comes from, and that this thread has recorded from that number on."""
    seen, nodes = set[Any](), [y.grad_fn]
    while nodes:
        node: Any = nodes.pop()
        if node is not None and node not in seen and node._sequence_nr() >= sequence_number:
            seen.add(node)
            if type(node).__name__ == _NODE:
                node.register_hook(_replace_nodes)
            nodes += [each for each, _ in node.next_functions]


@starts_no_graph
def _replace_nodes(gradients: Tensors, _: Tensors) -> Tensors | None:
    if not is_grad_enabled():
        return None
    dx, dweight, *dbias = gradients
    node = _recorded_node(dweight if dx is None else dx)
    if node is None:
        return None
    geometry = _Geometry(*(getattr(node, f"_saved_{name}") for name in _Geometry._fields))
    dy = node._saved_grad_output
    if dx is not None:
        dx = _record(_INPUT, dx, dy, node._saved_weight, geometry)
    if dweight is not None:
        dweight = _record(_WEIGHT, dweight, dy, node._saved_input, geometry)
    return dx, dweight, *dbias


def _recorded_node(gradient: Tensor | None) -> Any:
    """PyTorch's node for a gradient, if ours can take its place.

    Forward mode has a rule of its own, and a checkpoint would refuse to unpack what was just saved.
    """
    if gradient is None or type(gradient) not in PLAIN_TYPES or is_forward_mode():
        return None
    if type(gradient.grad_fn).__name__ != _NODE_OF_GRADIENT or is_checkpointed():
        return None
    if are_transforms_active() and not _is_recorded_outside(gradient):
        return None
    return gradient.grad_fn


def _is_recorded_outside(gradient: Tensor) -> bool:
    """`torch.func.grad` records its own backward pass, whether or not anything will use that."""
    while functorch.is_functorch_wrapped_tensor(gradient):
        gradient = functorch.get_unwrapped(gradient)
        if gradient.requires_grad:
            return True
    return False


def _record(which: int, gradient: Tensor, dy: Tensor, other: Tensor, geometry: _Geometry) -> Tensor:
    """`gradient` is that for the input and `other` is the weight, or the other way round."""
    function = _UnderTransforms if are_transforms_active() else _Gradient
    recorded: Tensor = function.apply(dy, other, (gradient.detach(),), (which, geometry))
    return recorded


class _Gradient(BareFunction):
    apply: ClassVar[Callable[..., Tensor]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        _save(ctx, arguments)
        return arguments[2][0]

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> Tensors:
        return _differentiate(ctx, direction)


class _UnderTransforms(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return arguments[2][0].detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs)

    @staticmethod
    @starts_no_graph
    def backward(ctx: Any, *directions: Any) -> Tensors:
        return _differentiate(ctx, directions[0])


def _save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    dy, other, _, ctx.made_by = arguments
    ctx.save_for_backward(dy, other)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, direction: Any) -> Tensors:
    """The direction stands in for the operand whose gradient this was."""
    ddy = dother = None
    if direction is not None:
        (dy, other), (which, geometry) = ctx.saved_tensors, ctx.made_by
        x, weight = (direction, other) if which == _INPUT else (other, direction)
        wants_dy, wants_other = wanted_gradients(ctx)[:2]
        if wants_dy:
            ddy = torch.convolution(x, weight, None, *geometry)
            route_convolution(ddy)
        if wants_other:
            mask = which == _WEIGHT, which == _INPUT, False
            found = torch.ops.aten.convolution_backward.default(
                dy, x, weight, None, *geometry, mask
            )
            dother = found[1 - which]
            if _recorded_node(dother) is not None:
                dother = _record(1 - which, dother, dy, direction, geometry)
    return ddy, dother, None, None
