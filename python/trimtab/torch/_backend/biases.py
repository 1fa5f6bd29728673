"""Takes the bias out of a convolution or a linear layer, for the kernel that reads its result."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, equals, is_same_shape
from trimtab.torch._backend.operands import needs_gradient, permutation_of
from trimtab.torch._backend.operators import LAYERS, arguments_of, first_input, name_of
from trimtab.torch._layouts import is_channels_last

APART_ON: tuple[str, ...] = ("cuda",)  # cuDNN leaves a bias to a pass of its own. oneDNN does not


class Layer(NamedTuple):
    node: Node
    bias: Node
    trailing: int  # how many axes follow the channels, where the result is read
    adds_apart: bool
    is_costly: bool  # its bias takes a pass, forward or backward

    def name(self) -> str:
        return "linear layer" if name_of(self.node) == "linear" else "convolution"


def biased_layer(flow: Flow, result: Any) -> Layer | None:
    """The one that gives this, through any permutations that nothing else reads."""
    if flow.tensor(result) is None:
        return None
    node: Any = result
    rank = flow.tensor(result).dim()
    axes = tuple(range(rank))
    while (order := permutation_of(flow, node)) is not None:
        view, node, axes = node, first_input(node), tuple(order[axis] for axis in axes)
        if flow.only_reader(node) is not view:
            return None
    given = arguments_of(node, *LAYERS)
    y, weight, bias = map(flow.tensor, (node, given.get("weight"), given.get("bias")))
    if y is None or weight is None or bias is None or bias.device != y.device:
        return None
    is_linear = name_of(node) == "linear"
    channels = rank - 1 if is_linear else 1
    if weight.dim() != (2 if is_linear else rank):
        return None  # it has no batch
    if not (y.is_floating_point() and is_same_shape(bias.shape, [y.shape[channels]])):
        return None
    adds_apart = (  # PyTorch's own depthwise kernel adds it
        not is_linear
        and y.device.type in APART_ON
        and (is_channels_last(y) or not equals(weight.shape[1], 1))
    )
    is_costly = adds_apart or (y.requires_grad and needs_gradient(flow, given["bias"]))
    return Layer(node, given["bias"], rank - 1 - axes.index(channels), adds_apart, is_costly)


def own_layer(flow: Flow, result: Any, reader: Node) -> Layer | None:
    """The same, if only `reader` reads its result, and only once."""
    reads = sum(each is result for each in (*reader.args, *reader.kwargs.values()))
    return biased_layer(flow, result) if reads == 1 and flow.only_reader(result) is reader else None


def take_bias(
    flow: Flow, layer: Layer, is_cast: bool = False, is_saved: bool = False, is_read: bool = True
) -> Node:
    """Runs the layer with none, and gives it in the shape that its reader would add.

    Stock saves no bias, and so lets it change before the backward pass. A kernel that saves it gets
    a copy, or if it will not read it again, an alias whose changes autograd does not count.
    """
    node, bias = layer.node, layer.bias
    if "bias" in node.kwargs:
        node.update_kwarg("bias", None)
    else:
        node.update_arg(2, None)
    value, dtype = flow.tensor(bias), flow.tensor(node).dtype
    shape, is_exposed = (-1, *[1] * layer.trailing), is_saved and not flow.stays(bias, after=node)
    if is_cast and value.dtype is not dtype:
        bias = flow.insert(node, "to", bias, dtype, value=(value := value.to(dtype)))
    elif flow.is_written(bias, node) or (is_exposed and is_read):
        bias = flow.insert(node, "clone", bias, value=value)
    elif is_exposed:
        return flow.insert(
            node, torch.ops.aten._unsafe_view.default, bias, shape, value=value.view(shape)
        )
    return _as_column(flow, bias, layer.trailing, node)


def take_both_biases(flow: Flow, layer: Layer, addend: Any, reader: Node) -> Node | None:
    """If what is added to the layer's result is another's, one small sum stands for both biases."""
    other = None if addend is None else own_layer(flow, addend, reader)
    if other is None or not other.is_costly or other.trailing != layer.trailing:
        return None
    first, second = flow.tensor(layer.bias), flow.tensor(other.bias)
    if not is_same_shape(first.shape, second.shape):
        return None
    biases = [take_bias(flow, each._replace(trailing=0)) for each in (layer, other)]
    total = flow.insert(reader, operator.add, *biases, value=first + second)
    return _as_column(flow, total, layer.trailing, reader)


def _as_column(flow: Flow, bias: Node, trailing: int, before: Node) -> Node:
    if not trailing:
        return bias
    shape = -1, *[1] * trailing
    return flow.insert(before, "view", bias, *shape, value=flow.tensor(bias).view(shape))
