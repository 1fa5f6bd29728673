"""Takes the bias out of a convolution or a linear layer, for the kernel that reads its result."""

from typing import Any, NamedTuple

from torch.fx import Node

from trimtab.torch._backend.flow import Flow, equals, is_same_shape
from trimtab.torch._backend.operands import needs_gradient, permutation_of
from trimtab.torch._backend.operators import CONVOLUTIONS, arguments_of, first_input, name_of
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
    node, rank = result, flow.tensor(result).dim()
    axes = tuple(range(rank))
    while (order := permutation_of(flow, node)) is not None:
        if flow.only_reader(first_input(node)) is not node:
            return None
        node, axes = first_input(node), tuple(order[axis] for axis in axes)
    given = arguments_of(node, "linear", *CONVOLUTIONS)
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


def take_bias(flow: Flow, layer: Layer, is_cast: bool = False, is_saved: bool = False) -> Node:
    """Runs the layer with none, and gives it in the shape that its reader would add.

    Stock saves no bias, and so lets it change before the backward pass: a kernel saves a copy.
    """
    node, bias = layer.node, layer.bias
    if "bias" in node.kwargs:
        node.update_kwarg("bias", None)
    else:
        node.update_arg(2, None)
    value, dtype = flow.tensor(bias), flow.tensor(node).dtype
    is_copied = flow.is_written(bias, node) or (is_saved and not flow.stays(bias, after=node))
    if is_cast and value.dtype is not dtype:
        bias = flow.insert(node, "to", bias, dtype, value=(value := value.to(dtype)))
    elif is_copied:
        bias = flow.insert(node, "clone", bias, value=value)
    if not layer.trailing:
        return bias
    shape = -1, *[1] * layer.trailing
    return flow.insert(node, "view", bias, *shape, value=value.view(shape))
