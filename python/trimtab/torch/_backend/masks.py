"""Keeps the zeros of a second derivative from running back through the network.

The derivative of a ReLU or a pool does not vary with its input, but PyTorch's double backward sends
that input real zeros, and every convolution before it then runs on them. Here it sends None. The
graph's inputs must still get their zeros, or a bias would have no gradient where stock's has one.
So each such operator has a token, an empty tensor whose gradient gives them theirs at once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, is_grad_enabled

from trimtab.torch._backend.operators import stands_for
from trimtab.torch._function import BareFunction, node_of, starts_no_graph, wanted_gradients
from trimtab.torch._modes import is_transformed
from trimtab.torch._pass import Tensors

# By the node of the backward pass: which of its edges leads to the operator's input.
_EDGES = {
    f"{name}BackwardBackward0": 1
    for name in (
        *("Threshold", "LeakyRelu", "Hardtanh"),
        *(f"{pool}{rank}D" for pool in ("AvgPool", "AdaptiveAvgPool") for rank in (2, 3)),
        *(f"MaxPool{rank}DWithIndices" for rank in (2, 3)),
    )
} | {"NormBackwardBackward": 0, "BlockNormBackwardBackward": 0}
_SENDS_NONE = "PointwiseBackwardBackward"
_DSKIP = 5  # among the results of a block norm's backward pass


@stands_for("tokens")
def tokens(sources: tuple[int, ...], *inputs: Tensor) -> Sequence[Tensor | None]:
    """`sources` has a mask for each operator, whose bits are the inputs that it comes from."""
    if is_transformed() or not is_grad_enabled():
        return [None] * len(sources)
    return _Tokens.apply(*inputs, sources)


@stands_for("route")
def route_mask(y: Tensor, token: Tensor | None, is_straight: bool = True) -> None:
    """A norm that takes statistics is not straight, but sends None to its skip and its bias."""
    if token is not None and (node := node_of(y)) is not None:
        node.register_hook(partial(_mask, token, is_straight))


@starts_no_graph
def _mask(token: Tensor, is_straight: bool, gradients: Tensors, given: Tensors) -> Tensors | None:
    if not is_grad_enabled() or is_transformed():
        return None
    seen = {id(each) for each in given}  # which a skip passes on
    hooked = None
    for gradient in gradients:
        if gradient is None or id(gradient) in seen or gradient._is_view():
            continue
        node: Any = gradient.grad_fn
        name = type(node).__name__
        if name in _EDGES and is_straight and node is not hooked:
            node.register_hook(partial(_without_zeros, _EDGES[name]))
            hooked = node
        if name in _EDGES or name == _SENDS_NONE:
            seen.add(id(gradient))
            _Tied.apply(gradient, token)
    return gradients


@starts_no_graph
def _without_zeros(edge: int, gradients: Tensors, directions: Tensors) -> Tensors | None:
    if any(each is not None for at, each in enumerate(directions) if at not in (0, _DSKIP)):
        return None  # a norm's gradient for its weight does vary with its input
    return *gradients[:edge], None, *gradients[edge + 1 :]


class _Tied(BareFunction):
    """The gradient as it is, but now from the token too."""

    apply: ClassVar[Callable[..., Tensor]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        gradient, token = arguments
        ctx.mark_dirty(gradient)
        ctx.set_materialize_grads(False)
        ctx.token = token.detach()
        return gradient

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> Tensors:
        return direction, None if direction is None else ctx.token


class _Tokens(BareFunction):
    apply: ClassVar[Callable[..., Sequence[Tensor]]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.sources = arguments[-1]
        ctx.set_materialize_grads(False)
        ctx.inputs = [(each.shape, each.dtype, each.device) for each in arguments[:-1]]
        return tuple([arguments[0].new_empty(0) for _ in ctx.sources])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        reached = 0
        for sources, gradient in zip(ctx.sources, gradients, strict=True):
            reached |= 0 if gradient is None else sources
        zeros = [
            torch.zeros(shape, dtype=dtype, device=device)
            if is_wanted and reached >> at & 1
            else None
            for at, ((shape, dtype, device), is_wanted) in enumerate(
                zip(ctx.inputs, wanted_gradients(ctx)[:-1], strict=True)
            )
        ]
        return *zeros, None
