"""Adds the calls that route higher derivatives. They cost a first-order step one idle hook each."""

import operator
from typing import Any

from torch import Tensor
from torch.fx import Node

from trimtab import _native
from trimtab.torch._activate import STRAIGHT
from trimtab.torch._backend import operators as ops
from trimtab.torch._backend.calls import FusedNorm, FusedPointwise
from trimtab.torch._backend.flow import Flow
from trimtab.torch._backend.masks import route_mask, tokens
from trimtab.torch._backend.operators import name_of
from trimtab.torch._convolution import route_convolution

Sources = dict[Node, frozenset[Node]]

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
    """Gives the operators whose zeros would have reached a product, or whose kernel sends none."""
    sources: Sources = {}
    follows_product, masks = set[Node](), list[tuple[Node, frozenset[Node]]]()
    for node in filter(_is_tracked, flow.graph.nodes):
        name, operands = name_of(node), node.all_input_nodes
        sources[node] = _union(sources, operands)
        is_straight = name in _LINEAR or _is_straight_norm(node) or _is_straight_block(node)
        if name in ops.LAYERS or (is_straight and follows_product & {*operands}):
            follows_product.add(node)
        is_mask = name in ops.PIECEWISE_LINEAR | ops.POOLS or _is_straight_norm(node)
        if is_mask and node in follows_product:
            masks.append((node, sources[node]))
        elif _sends_none(node):
            masks.append((node, _union(sources, node.args[:2] or operands)))
        if _is_held_outside(node) or name.startswith("embedding"):  # whose zeros may be sparse
            sources[node] = frozenset([node])
            follows_product.discard(node)
    reached = _reached_anyway(flow, sources)
    masks = [(node, own - reached[node] if _sends_none(node) else own) for node, own in masks]
    masks = [
        (node, own)
        for node, own in masks
        if (own or not _sends_none(node))
        and not (name_of(node) in ops.POOLS and own <= reached[node])  # as before a head's norm
        and all(flow.tensor(each) is not None for each in (node, *own))
    ]
    # One call makes as many tokens as it can, since each call costs a first-order step.
    groups: list[dict[Node, frozenset[Node]]] = []
    for node, own in masks:
        if not groups or max(map(flow.place, own), default=0) >= flow.place(next(iter(groups[-1]))):
            groups.append({})
        groups[-1][node] = own
    for group in groups:
        _insert_tokens(flow, group)
    return [node for node, _ in masks]


def _union(sources: Sources, nodes: Any) -> frozenset[Node]:
    return frozenset().union(*(sources.get(each, ()) for each in nodes))


def _reached_anyway(flow: Flow, sources: Sources) -> Sources:
    """By node: the sources to which a later norm sends a gradient, whichever output is used."""
    reached: Sources = {}
    for node in reversed(flow.graph.nodes):
        users = [each for each in node.users if name_of(each) not in ("route", *ops.QUERIES)]
        later = [reached[each] for each in users]
        reached[node] = frozenset.intersection(*later) if later and name_of(node) else frozenset()
        norm, has_skip = node.target, node.kwargs.get("skip") is not None
        if isinstance(norm, FusedNorm) and not (norm.uses_running_statistics or norm.returns_sum):
            is_passed_by = has_skip and norm.activation == _native.IDENTITY
            reached[node] |= _union(sources, [] if is_passed_by else [node.kwargs["input"]])
    return reached


def _is_straight_block(node: Node) -> bool:
    return isinstance(node.target, FusedPointwise) and node.target.activation in STRAIGHT


def _sends_none(node: Node) -> bool:
    """Whether a block's kernel does, where stock's activation sends zeros."""
    call = node.target
    is_block = isinstance(call, FusedPointwise) or (
        isinstance(call, FusedNorm) and call.has_block()
    )
    return is_block and getattr(call, "activation", None) in STRAIGHT[1:]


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
    is_scaled = node.kwargs.get("scale") is not None
    return norm.uses_running_statistics and norm.activation in STRAIGHT and not is_scaled


def _insert_tokens(flow: Flow, masks: dict[Node, frozenset[Node]]) -> None:
    inputs = sorted(frozenset().union(*masks.values()), key=flow.place)
    bits = {each: 1 << at for at, each in enumerate(inputs)}
    sources = tuple(sum(bits[each] for each in own) for own in masks.values())
    made = flow.insert(next(iter(masks)), tokens, sources, *inputs)
    for index, node in enumerate(masks):
        after = node.next
        token = flow.insert(after, operator.getitem, made, index)
        is_bent = isinstance(node.target, FusedNorm) and not _is_straight_norm(node)
        y = flow.insert(after, operator.getitem, node, 0) if _returns_sum(node) else node
        flow.insert(after, route_mask, y, token, not is_bent)


def _returns_sum(node: Node) -> bool:
    return isinstance(node.target, FusedNorm) and node.target.returns_sum
