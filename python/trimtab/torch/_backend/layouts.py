"""Keeps a channels-last stream channels-last, through the operators that would end it."""

from typing import Any

from torch import Tensor
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, equals, is_same_shape
from trimtab.torch._backend.leeway import LayoutLeeway, layout_leeway
from trimtab.torch._backend.operators import (
    arguments_of,
    first_input,
    name_of,
    operator_of,
    stands_for,
)
from trimtab.torch._layouts import is_channels_last, strides_of


def allow_any_layout(flow: Flow, node: Node) -> None:
    """A `view` would raise for some."""
    if name_of(node) == "view" and layout_leeway(first_input(node)):
        sizes = node.args[1:] or (node.kwargs["size"],)
        node.op, node.target = "call_method", "reshape"
        node.args, node.kwargs = (node.args[0], *sizes), {}


def keep_channels_last(flow: Flow, node: Node) -> str | None:
    name, is_in_place, given = operator_of(node)
    value = flow.tensor(node)
    if layout_leeway(node) is not LayoutLeeway.WANTS_CHANNELS_LAST or value is None:
        return None
    if name == "contiguous":
        x = given.get("input")
        if x is None or value.dim() not in (4, 5) or not flow.stays(node, after=node):
            return None
        node.op, node.target = "call_function", contiguous_or_channels_last
        return "a channels-last tensor stays so, for the convolutions that it leads to"
    is_image = value.dim() in (4, 5) and not is_same_shape(value.shape[2:], [1] * (value.dim() - 2))
    if name == "reshape" and is_image and equals(value.shape[0], 1):
        result = flow.insert(node.next, restrided, node)
        flow.take_result(node, result)
    elif name in ("add", "mul") and not is_in_place and _second_leads(flow, node):
        node.args = node.args[::-1]
    return None


def _second_leads(flow: Flow, node: Any) -> bool:
    """A result has the layout of the first operand. Here only the second is channels-last."""
    values = [flow.tensor(each) for each in node.args]
    if len(values) != 2 or any(each is None for each in values) or node.op != "call_function":
        return False
    first, second = values
    is_better = is_channels_last(second) and not is_channels_last(first)
    is_plain = bool(arguments_of(node, "add", "mul"))
    return is_plain and is_better and is_same_shape(second.shape, flow.tensor(node).shape)


@stands_for("contiguous")
def contiguous_or_channels_last(x: Tensor) -> Tensor:
    return x if strides_of(x).is_fresh_last else x.contiguous()


@stands_for("reshape")
def restrided(x: Tensor) -> Tensor:
    """With one sample, a reshape leaves the batch a stride by which PyTorch takes it for NCHW."""
    moved = x.movedim(1, -1)
    if x.is_contiguous() or not moved.is_contiguous():
        return x
    return moved.view(-1).view(moved.shape).movedim(-1, 1)
