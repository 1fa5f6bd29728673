"""Finds the frozen batch norms that are written out as `x * scale + shift`."""

from typing import Any

from torch.fx import Node

from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow, element_count, is_same_shape, number
from trimtab.torch._backend.norms import check_operands, insert_norm, may_be_negative
from trimtab.torch._backend.operands import (
    links_of,
    needs_gradient,
    new_axes,
    next_link,
    varying_axes,
)
from trimtab.torch._backend.operators import (
    arguments_of,
    either_order,
    first_input,
    name_of,
    operator_of,
)
from trimtab.torch._backend.written import under_root


def swap_frozen_norm(flow: Flow, node: Node) -> str | None:
    """`node` is the product. A norm would save x, so with a gradient it is a pointwise block."""
    links = links_of(flow, node, "mul")
    shifted = next_link(flow, node, "add") if len(links) == 1 else None
    if shifted is None or needs_gradient(flow, shifted.node):
        return None
    x, scale, last = links[0].value, links[0].operand, shifted.node
    given = _statistics(flow, scale, shifted.operand)
    if given is None or not element_count(flow.tensor(x)) or may_be_negative(given["eps"]):
        return None
    eps = given.pop("eps")
    vectors = {role: _vector(flow, column, x) for role, column in given.items()}
    if None in vectors.values():
        return None
    steps = _between(last, {x, *vectors.values()})
    first = min(steps, key=flow.place)
    if any(operator_of(each).is_in_place for each in steps - {node, last}):
        return None
    operands = {*vectors.values(), *(steps - {node, last})}
    if any(flow.is_written(each, first, last) for each in operands):
        return None
    if flow.is_written(x, node, last) or not flow.are_together(*steps):
        return None
    check_operands(flow, x, *vectors.values())
    norm = FusedNorm("batch", flow.tensor(last).dtype, uses_running_statistics=True)
    norm.is_written_out, norm.saves_input = True, False
    flow.leave_out(node)
    flow.leave_out(last)
    insert_norm(flow, last, norm, input=x, eps=eps, **vectors)
    flow.erase_unread(steps)
    return "it is a frozen batch norm, written out"


def _statistics(flow: Flow, scale: Node, shift: Node) -> dict[str, Any] | None:
    """`scale = weight / sqrt(variance + eps)`, and `shift = bias - mean * scale`."""
    name, _, given = operator_of(scale)
    difference = arguments_of(shift, "sub")
    means = [a for a, b in either_order(arguments_of(difference.get("other"), "mul")) if b is scale]
    if not means or name not in ("mul", "div"):
        return None
    for weight, factor in either_order(given)[: 2 if name == "mul" else 1]:
        radicand = under_root(flow, factor, -1 if name == "mul" else 1)
        for variance, eps in either_order(arguments_of(radicand, "add")):
            if number(eps) is not None:
                found = {"weight": weight, "bias": difference["input"], "eps": eps}
                return found | {"running_mean": means[0], "running_var": variance}
    return None


def _vector(flow: Flow, column: Any, x: Node) -> Any:
    """The tensor of one axis, which has been viewed so that it lies along the channels of x."""
    if flow.tensor(column) is None or varying_axes(flow, column, x) != {1}:
        return None
    while flow.tensor(column) is not None and flow.tensor(column).dim() > 1:
        if name_of(column) not in ("view", "reshape", "unsqueeze") and not new_axes(column):
            return None
        column = first_input(column)
    value = flow.tensor(column)
    is_whole = value is not None and is_same_shape(value.shape, flow.tensor(x).shape[1:2])
    return column if is_whole and value.is_floating_point() else None


def _between(last: Node, operands: set[Any]) -> set[Node]:
    inputs = [n for n in last.all_input_nodes if n not in operands and n.op != "placeholder"]
    return {last}.union(*(_between(each, operands) for each in inputs if number(each) is None))
