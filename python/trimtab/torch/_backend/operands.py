"""What the patterns ask about the operands that they would hand to a kernel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, is_same_shape
from trimtab.torch._backend.operators import arguments_of, name_of, operator_of
from trimtab.torch._backend.steps import Way
from trimtab.torch._host import FLOATS


class Link(NamedTuple):
    """A sum or a product of a value and an operand that broadcasts against it."""

    node: Node
    value: Node
    operand: Node
    way: Way


def links_of(flow: Flow, node: Any, name: str) -> list[Link]:
    """One for each operand that has the result's shape. A kernel may take the node's place."""
    given = arguments_of(node, name)
    first, second = given.get("input"), given.get("other")
    values = [flow.tensor(each) for each in (node, first, second)]
    if first is second or any(each is None for each in values):
        return []
    if not all(v.dtype in FLOATS and v.device == values[0].device and v.dim() for v in values):
        return []
    if not flow.can_leave_out(node):
        return []
    is_in_place = operator_of(node).is_in_place
    links = (
        Link(node, given["input"], given["other"], Way.INTO_VALUE if is_in_place else Way.FOLLOWS),
        Link(node, given["other"], given["input"], Way.INTO_OPERAND if is_in_place else Way.LEADS),
    )
    return [each for each in links if has_shape_of(flow, each.value, node)]


def next_link(flow: Flow, value: Node, name: str) -> Link | None:
    """If that is its only reader."""
    links = links_of(flow, flow.only_reader(value), name)
    return next((each for each in links if each.value is value), None)


def has_shape_of(flow: Flow, node: Any, other: Any) -> bool:
    return is_same_shape(flow.tensor(node).shape, flow.tensor(other).shape)


def varying_axes(flow: Flow, operand: Any, x: Any) -> set[int]:
    """Those of x, along which an operand is not broadcast."""
    shape, rank = flow.tensor(operand).shape, flow.tensor(x).dim()
    sizes = enumerate(shape, rank - len(shape))
    return {axis for axis, size in sizes if not is_same_shape([size], [1])}


def needs_gradient(flow: Flow, node: Any) -> bool:
    return node is not None and bool(flow.tensor(node).requires_grad)


def safe_to_save(flow: Flow, operand: Node, reader: Node) -> Node:
    """For a small operand that stock does not save: a copy, if anybody might change it."""
    if not needs_gradient(flow, reader) or flow.stays(operand, after=reader):
        return operand
    return flow.insert(reader, "clone", operand, value=flow.tensor(operand))


def permutation_of(flow: Flow, node: Any) -> tuple[int, ...] | None:
    """The argument that `permute` would have, if the node only reorders its input's axes."""
    if name_of(node) not in ("permute", "transpose", "movedim", "moveaxis", "swapaxes"):
        return None
    if flow.tensor(node) is None or node.all_input_nodes != [*node.args[:1]]:
        return None
    function = getattr(Tensor, node.target) if node.op == "call_method" else node.target
    probe = torch.empty([*range(2, flow.tensor(node).dim() + 2)], device="meta")
    return tuple(size - 2 for size in function(probe, *node.args[1:], **node.kwargs).shape)


def new_axes(node: Any) -> tuple[int, ...]:
    """Their places in the result, if the node only gives its input axes of size 1."""
    dim = arguments_of(node, "unsqueeze").get("dim")
    if type(dim) is int and not operator_of(node).is_in_place:
        return (dim % node.meta["example_value"].dim(),)
    index = arguments_of(node, "getitem").get("index")
    if not isinstance(index, tuple) or any(each not in (None, ..., slice(None)) for each in index):
        return ()
    rank = node.meta["example_value"].dim()
    start = index.index(...) if ... in index else len(index)
    places = (at if at < start else rank - len(index) + at for at in range(len(index)))
    return tuple(place for place, each in zip(places, index, strict=True) if each is None)
