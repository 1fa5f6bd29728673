"""Rounds many weights in one launch, where autocast would take a launch and a node for each."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.fx import Node

from trimtab.torch._backend.flow import Flow, element_count
from trimtab.torch._backend.operators import LAYERS, arguments_of, name_of, stands_for
from trimtab.torch._function import BareFunction
from trimtab.torch._habits import SHORT_FLOATS
from trimtab.torch._modes import is_traced
from trimtab.torch._pass import Tensors

BATCHED_ON: tuple[str, ...] = ("cuda",)  # on the CPU, a cast has no launch to save
# Elements. A batch's gradients arrive together, and DDP's buckets should not wait for long.
MOST_BATCHED = 2**23
FEWEST_BATCHED = 4  # tensors


class _Cast(NamedTuple):
    reader: Node  # a layer, or a `to`
    weight: Node


def batch_casts(flow: Flow) -> list[Node]:
    """Gives the first reader of each batch.

    A backward pass runs a batch's node for all its weights or none. So they must all lead to the
    same results of the graph. The last layer stays apart, since a script may ask for its gradient
    alone, as VQGAN does.
    """
    exits, inner = _find_exits(flow)
    batches: dict[Any, list[list[_Cast]]] = {}
    for node in flow.nodes():
        for weight in _weights_rounded_by(flow, node) if node in inner else ():
            y = flow.tensor(node)
            alike = batches.setdefault((y.device, y.dtype, flow.region(node), exits[node]), [[]])
            weights = weight, *(each.weight for each in alike[-1])
            if sum(element_count(flow.tensor(each)) for each in weights) > MOST_BATCHED:
                alike.append([])
            alike[-1].append(_Cast(node, weight))
    chosen = [each for alike in batches.values() for each in alike if len(each) >= FEWEST_BATCHED]
    return [_insert(flow, each) for each in chosen]


def _find_exits(flow: Flow) -> tuple[dict[Node, frozenset[Node]], set[Node]]:
    """By node, the tensors that leave the graph and pass it a gradient. Then the nodes that have a
    layer after them."""
    exits: dict[Node, frozenset[Node]] = {}
    inner = set[Node]()
    for node in reversed(flow.graph.nodes):
        users = [each for each in node.users if name_of(each)]
        own = frozenset([node] if len(users) < len(node.users) else [])
        is_cut = not getattr(node.meta.get("example_value"), "requires_grad", True)
        exits[node] = frozenset() if is_cut else own.union(*(exits[each] for each in users))
        if any(exits[each] and (each in inner or name_of(each) in LAYERS) for each in users):
            inner.add(node)
    return exits, inner


def _weights_rounded_by(flow: Flow, node: Node) -> list[Node]:
    y, given = flow.tensor(node), arguments_of(node, "to", *LAYERS)
    if y is None or not y.requires_grad or y.dtype not in SHORT_FLOATS:
        return []
    is_cast = name_of(node) == "to"
    if y.device.type not in BATCHED_ON or (is_cast and not flow.stays(node, after=node)):
        return []
    operands: list[Any] = [
        given.get(name) for name in (["input"] if is_cast else ["weight", "bias"])
    ]
    return [
        each
        for each in operands
        if (w := flow.tensor(each)) is not None
        and (each.op, w.dtype, w.device) == ("placeholder", torch.float32, y.device)
        and w.requires_grad
        and isinstance(w, torch.nn.Parameter)
        and not flow.storage(each).writes
        and all(user is node or name_of(user) == "tokens" for user in each.users)
    ]


def _insert(flow: Flow, batch: list[_Cast]) -> Node:
    first = batch[0].reader
    made = flow.insert(first, rounded, flow.tensor(first).dtype, *(each.weight for each in batch))
    for index, (reader, weight) in enumerate(batch):
        reader.replace_input_with(weight, flow.insert(reader, operator.getitem, made, index))
    return first


@stands_for("to")
def rounded(dtype: torch.dtype, *weights: Tensor) -> Sequence[Tensor]:
    if is_traced():
        return [each.to(dtype) for each in weights]
    return _Rounded.apply(*weights, dtype)


def _copies(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(each, dtype=dtype) for each in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return copies


class _Rounded(BareFunction):
    apply: ClassVar[Callable[..., Sequence[Tensor]]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.set_materialize_grads(False)
        return tuple(_copies(arguments[:-1], arguments[-1]))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Tensors:
        if is_grad_enabled() or is_traced() or any(each is None for each in gradients):
            return *gradients, None  # autograd casts each
        return *_copies(gradients, torch.float32), None
