"""Clears away the operators that do nothing, or next to nothing."""

import torch
from torch import Tensor
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, equals
from trimtab.torch._backend.operators import (
    CASTS,
    DROPOUTS,
    either_order,
    name_of,
    operator_of,
    stands_for,
)
from trimtab.torch._report import Unfit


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
