"""What stands around attention: packed projections, a causal mask, and rotary embeddings."""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from trimtab.torch._backend.flow import Flow, equals, is_same_shape
from trimtab.torch._backend.leeway import layout_leeway
from trimtab.torch._backend.operands import has_shape_of, links_of, next_link, permutation_of
from trimtab.torch._backend.operators import (
    PURE,
    arguments_of,
    first_input,
    name_of,
    operator_of,
    stands_for,
)
from trimtab.torch._backend.steps import Way


def unbind_before_permuting(flow: Flow, node: Node) -> str | None:
    """`q, k, v = qkv.permute(2, 0, 3, 1, 4)`. The views are the same, but their gradients are then
    stacked in the layout of qkv, and need no second copy."""
    order, unbind = permutation_of(flow, node), flow.only_reader(node)
    if order is None or not (flow.tensor(node).requires_grad and flow.stays(node, after=node)):
        return None
    is_unbound = unbind is not None and arguments_of(unbind, "unbind").get("dim") == 0
    unbinds = [unbind] if unbind and is_unbound else []
    items = list((unbinds or [node])[0].users)
    indices: list[Any] = [arguments_of(each, "getitem").get("index") for each in items]
    if not all(type(each) is int for each in indices) or not flow.are_together(node, *items):
        return None
    if not order[0] or not is_same_shape(flow.tensor(node).shape[:1], [len(items)]):
        return None
    x, rest = first_input(node), [axis - (axis > order[0]) for axis in order[1:]]
    values = flow.tensor(x).unbind(order[0])
    parts = flow.insert(node, "unbind", x, order[0], value=values)
    for item, index in zip(items, indices, strict=True):
        part = flow.insert(item, operator.getitem, parts, index, value=values[index])
        flow.replace(item, flow.insert(item, "permute", part, *rest))
    flow.erase_unread({*unbinds, node})
    return "its parts are permuted one by one, so that their gradients are copied once"


def drop_causal_mask(flow: Flow, node: Node) -> str | None:
    """Another kernel may give another layout, draw another dropout, or lack a second derivative."""
    given = operator_of(node).arguments
    mask, query, key = (flow.tensor(given.get(name)) for name in ("attn_mask", "query", "key"))
    if mask is None or query is None or key is None or not layout_leeway(node):
        return None
    if given["is_causal"] is not False or given["enable_gqa"] or not equals(given["dropout_p"], 0):
        return None
    length = query.shape[-2]
    if not is_same_shape((*mask.shape[-2:], key.shape[-2]), [length] * 3):
        return None
    source = given["attn_mask"]
    steps = _constant_steps(flow, source)
    if "is_causal" not in source.meta:
        source.meta["is_causal"] = steps is not None and _is_causal(_evaluate(flow, steps)[source])
    if steps is None or not source.meta["is_causal"]:
        return None
    node.args = given["query"], given["key"], given["value"]
    node.kwargs = {"is_causal": True, "scale": given["scale"]}
    flow.erase_unread(steps)
    return "its mask is a constant, and exactly causal"


def _constant_steps(flow: Flow, last: Node) -> set[Node] | None:
    """All that it comes from, unless an input or a write has a part in it."""
    steps, pending = set(), [last]
    while pending:
        if (node := pending.pop()) not in steps:
            if name_of(node) not in PURE or flow.storage(node).writes:
                return None
            steps.add(node)
            pending += node.all_input_nodes
    return steps


def _evaluate(flow: Flow, steps: set[Node]) -> dict[Node, Any]:
    values: dict[Node, Any] = {}
    for node in (each for each in flow.graph.nodes if each in steps):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        function = getattr(Tensor, node.target) if node.op == "call_method" else node.target
        values[node] = function(*args, **kwargs)
    return values


def _is_causal(mask: Tensor) -> bool:
    if type(mask) is not Tensor or mask.is_meta:
        return False
    causal = torch.ones(mask.shape[-2:], dtype=torch.bool, device=mask.device).tril()
    if mask.is_floating_point():
        causal = torch.zeros_like(causal, dtype=mask.dtype).masked_fill(~causal, -math.inf)
    return mask.dtype is causal.dtype and bool((mask == causal).all())


def swap_rotation(flow: Flow, node: Node) -> str | None:
    """`x * cos + cat((-x[..., h:], x[..., :h]), -1) * sin`, from the `cat`.

    The gradient of each slice is a whole tensor, filled, copied into and added. A flip has none.
    """
    given, y = arguments_of(node, "cat"), flow.tensor(node)
    parts = given.get("tensors")
    if y is None or not isinstance(parts, list | tuple) or len(parts) != 2:
        return None
    upper: Any = arguments_of(parts[0], "neg").get("input")
    x: Any = arguments_of(lower := parts[1], "getitem").get("input")
    size = y.shape[-1]
    if type(size) is not int or size % 2 or given["dim"] not in (-1, y.dim() - 1):
        return None
    halves = (lower, slice(None, size // 2)), (upper, slice(size // 2, None))
    if any(arguments_of(n, "getitem") != {"input": x, "index": (..., at)} for n, at in halves):
        return None
    product = next_link(flow, node, "mul")
    total = product and next_link(flow, product.node, "add")
    if product is None or total is None or total.way is not Way.LEADS:
        return None  # the other term has to decide the layout
    steps, sine = {lower, upper, parts[0], node, product.node}, product.operand
    if flow.tensor(x) is None or not all(has_shape_of(flow, n, node) for n in (x, total.operand)):
        return None
    is_own = all(len(each.users) == 1 and not operator_of(each).is_in_place for each in steps)
    is_dense = any(each.value is x for each in links_of(flow, total.operand, "mul"))
    if not (is_own and is_dense and equals(flow.tensor(sine).shape[-1], size)):
        return None
    first, last = min(steps, key=flow.place), product.node
    if any(flow.is_written(each, first, last) for each in (x, sine)) or flow.storage(sine).writes:
        return None
    if not flow.are_together(*steps):
        return None
    made = (n for n in sine.users if n.target is _signed and flow.place(n) < flow.place(last))
    signed = next((each for each in made if flow.are_together(each, last)), None)
    signed = signed or flow.insert(last, _signed, sine, value=flow.tensor(sine))
    turned = flow.insert(last, _with_halves_swapped, x, value=y)
    flow.replace(last, flow.insert(last, operator.mul, turned, signed))
    flow.erase(steps - {last})
    return "it is a rotary embedding, whose halves are flipped with no slices"


@stands_for("cat")
def _signed(sine: Tensor) -> Tensor:
    lower, upper = sine.chunk(2, -1)
    return torch.cat((-lower, upper), -1)


@stands_for("flip")
def _with_halves_swapped(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (2, -1)).flip(-2).flatten(-2)
