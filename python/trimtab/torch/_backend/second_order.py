"""Adds the calls that route higher derivatives. They cost a first-order step one idle hook each."""

import operator

from torch import Tensor
from torch.fx import Node

from trimtab import _native
from trimtab.torch._backend import operators as ops
from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow
from trimtab.torch._backend.masks import route_mask, tokens
from trimtab.torch._backend.operators import name_of
from trimtab.torch._convolution import route_convolution

_PRODUCTS = ops.CONVOLUTIONS | {"linear"}
_STRAIGHT_ACTIVATIONS = (_native.IDENTITY, _native.RELU, _native.LEAKY_RELU)
# None passes back through these. Others have a second derivative, which is sent anyway.
_LINEAR = (
    ops.PIECEWISE_LINEAR | ops.POOLS | ops.VIEWS | ops.RESHAPES | ops.CASTS | ops.ARITHMETIC
) | {*ops.DROPOUTS, "cat", "pad", "interpolate", "sum", "mean", "clone"}


def route_derivatives(flow: Flow, node: Node) -> str | None:
    if not node.meta["example_value"].requires_grad:
        return None
    flow.insert(node.next, ops.stands_for("route")(route_convolution), node)
    return "its higher derivatives come from the ordinary passes"


def route_masks(flow: Flow) -> list[Node]:
    """Gives the operators whose zeros would have reached a product."""
    sources: dict[Node, frozenset[Node]] = {}
    follows_product, masks = set[Node](), list[tuple[Node, frozenset[Node]]]()
    for node in filter(_is_tracked, flow.graph.nodes):
        name, operands = name_of(node), node.all_input_nodes
        sources[node] = frozenset().union(*(sources.get(each, ()) for each in operands))
        is_straight = name in _LINEAR or _is_straight_norm(node)
        if name in _PRODUCTS or (is_straight and follows_product & {*operands}):
            follows_product.add(node)
            is_mask = name in ops.PIECEWISE_LINEAR | ops.POOLS or _is_straight_norm(node)
            if is_mask and all(flow.tensor(each) is not None for each in (node, *sources[node])):
                masks.append((node, sources[node]))
        if _is_held_outside(node) or name.startswith("embedding"):  # whose zeros may be sparse
            sources[node] = frozenset([node])
            follows_product.discard(node)
    # One call makes as many tokens as it can, since each call costs a first-order step.
    groups: list[dict[Node, frozenset[Node]]] = []
    for node, own in masks:
        if not groups or max(map(flow.place, own), default=0) >= flow.place(next(iter(groups[-1]))):
            groups.append({})
        groups[-1][node] = own
    for group in groups:
        _insert_tokens(flow, group)
    return [node for node, _ in masks]


def _is_held_outside(node: Node) -> bool:
    """A caller may then ask for the gradient at it."""
    is_given = not name_of(node) or (name_of(node) == "getitem" and not name_of(node.args[0]))
    is_tensor = isinstance(node.meta.get("example_value"), Tensor)
    return is_tensor and (is_given or not all(map(name_of, node.users)))


def _is_tracked(node: Node) -> bool:
    value = node.meta.get("example_value")
    values = value if isinstance(value, tuple | list) else (value,)
    # The nodes that rewriting has added may have no example.
    return any(getattr(each, "requires_grad", each is None) for each in values)


def _is_straight_norm(node: Node) -> bool:
    norm = node.target
    if not isinstance(norm, FusedNorm) or norm.returns_sum:
        return False
    return norm.uses_running_statistics and norm.activation in _STRAIGHT_ACTIVATIONS


def _insert_tokens(flow: Flow, masks: dict[Node, frozenset[Node]]) -> None:
    inputs = sorted(frozenset().union(*masks.values()), key=flow.place)
    bits = {each: 1 << at for at, each in enumerate(inputs)}
    sources = tuple(sum(bits[each] for each in own) for own in masks.values())
    made = flow.insert(next(iter(masks)), tokens, sources, *inputs)
    for index, node in enumerate(masks):
        after = node.next
        flow.insert(after, route_mask, node, flow.insert(after, operator.getitem, made, index))
