"""Clears away the operators that do nothing, or next to nothing."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, element_count, equals
from trimtab.torch._backend.operands import new_axes, permutation_of
from trimtab.torch._backend.operators import (
    CASTS,
    DROPOUTS,
    PURE,
    VIEWS,
    arguments_of,
    either_order,
    first_input,
    name_of,
    operator_of,
    stands_for,
)
from trimtab.torch._report import Unfit

MOST_SHARED = 2**18  # elements. A tensor that is shared lives longer


def drop_idle(flow: Flow, node: Node) -> None:
    """A dropout that is off and a cast to the same dtype give the very tensor that they took."""
    name, _, given = operator_of(node)
    x = given.get("input")
    before, after = flow.tensor(x), flow.tensor(node)
    if before is None or after is None:
        return
    is_off = name in DROPOUTS and (given["training"] is False or equals(given["p"], 0))
    is_same = name in CASTS and (before.dtype, before.device) == (after.dtype, after.device)
    if is_off or is_same:
        flow.bypass(node, given["input"])


def drop_factor_of_one(flow: Flow, node: Node) -> str | None:
    name, is_in_place, given = operator_of(node)
    pairs = either_order(given) if name == "mul" else either_order(given)[:1]
    for x, factor in pairs:
        before, after = flow.tensor(x), flow.tensor(node)
        if before is None or not equals(factor, 1) or before.dtype is not after.dtype:
            continue
        if not (is_in_place or _can_stand_for_copy(flow, x, node)):
            raise Unfit("it is by 1, but the copy that it makes may be changed or seen")
        flow.bypass(node, x)
        return "it is by 1, and is dropped"
    return None


def _can_stand_for_copy(flow: Flow, x: Node, copy: Node) -> bool:
    """A copy of a slice would be dense, and one made under no_grad would have no history."""
    is_fresh = flow.storage(x).nodes[0] is x and not flow.storage(x).is_public
    if not (is_fresh and flow.are_together(x, copy)):
        return False
    is_unsaved = name_of(x) in ("add", "sub") and flow.only_reader(x) is copy
    return is_unsaved or (flow.stays(x, after=copy) and flow.stays(copy, after=copy))


def drop_round_trip(flow: Flow, node: Node) -> None:
    """A permutation that undoes the one before it."""
    there = first_input(node)
    order, inverse = permutation_of(flow, there), permutation_of(flow, node)
    if order is None or inverse is None or any(order[a] != at for at, a in enumerate(inverse)):
        return
    if flow.stays(node, after=there) and flow.are_together(first_input(there), there, node):
        flow.bypass(node, first_input(there))
        flow.erase_unread({there})


def share_repeats(flow: Flow) -> None:
    """A small tensor that is made again and again, such as a time embedding, is made once."""
    made: dict[Any, Node] = {}
    for node in flow.nodes():
        value, inputs = flow.tensor(node), node.all_input_nodes
        if value is None or name_of(node) not in PURE or operator_of(node).is_in_place:
            continue
        is_fixed = not any(flow.storage(each).writes for each in (node, *inputs))
        is_small = 0 < element_count(value) <= MOST_SHARED
        if not (is_fixed and is_small) or _may_be_held(flow, node):
            continue
        key = node.target, repr(node.args), repr(node.kwargs), flow.region(node)
        if made.setdefault(key, node) is not node:
            flow.bypass(node, made[key])


def _may_be_held(flow: Flow, node: Node) -> bool:
    """A view of an input is public, but the tensor itself need not leave the graph."""
    is_read_only = name_of(node) in VIEWS and all(name_of(n) in CASTS for n in node.users)
    is_copied = is_read_only and all(flow.storage(n) is not flow.storage(node) for n in node.users)
    return flow.storage(node).is_public and not is_copied


def view_before_chunks(flow: Flow, node: Node) -> None:
    """Each chunk of a modulation gets the same new axes. One view does so for them all."""
    given = operator_of(node).arguments
    x: Any = given.get("input")
    views = [view for item in node.users for view in item.users]
    if flow.tensor(x) is None or type(given["dim"]) is not int or len(views) < 2:
        return
    is_indexed = all(type(arguments_of(n, "getitem").get("index")) is int for n in node.users)
    if not is_indexed or len({new_axes(each) for each in views}) > 1 or not new_axes(views[0]):
        return
    if flow.storage(x).is_public or flow.storage(x).writes or not flow.are_together(node, *views):
        return
    value = flow.tensor(x)
    rank = value.dim() + len(axes := new_axes(views[0]))
    index = tuple(None if axis in axes else slice(None) for axis in range(rank))
    dim = [axis for axis in range(rank) if axis not in axes][given["dim"]]
    whole = flow.insert(node, operator.getitem, x, index, value=value[index])
    node.args, node.kwargs = (whole, given["chunks"], dim), {}
    for view in views:
        item = first_input(view)
        item.meta["example_value"] = view.meta["example_value"]
        flow.bypass(view, item)


def count_together(flow: Flow, node: Node) -> None:
    """Each batch norm adds 1 to its `num_batches_tracked`. One launch does so for them all."""
    _, is_in_place, given = operator_of(node)
    counter = flow.tensor(given.get("input"))
    if counter is None or not is_in_place or counter.dtype is not torch.int64 or counter.dim():
        return
    nodes = flow.storage(node).nodes
    is_unread = nodes == [given["input"], node] and len(nodes[0].users) == 1 and not node.users
    if not (is_unread and nodes[0].op == "placeholder" and equals(given["other"], 1)):
        return
    calls = flow.graph.find_nodes(op="call_function", target=_count)
    call = next((each for each in calls if flow.are_together(each, node)), None)
    call = call or flow.insert(node, _count)
    call.args += (nodes[0],)
    flow.erase([node])


@stands_for("count")
def _count(*counters: Tensor) -> None:
    torch._foreach_add_(counters, 1)
