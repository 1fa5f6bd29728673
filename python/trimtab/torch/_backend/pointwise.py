"""Finds the pointwise blocks, `activation(x + bias) * gate + skip`, among what the norms leave."""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from trimtab import _native
from trimtab.torch._activate import STRAIGHT
from trimtab.torch._backend.activations import Activation, activation_of
from trimtab.torch._backend.biases import Layer, own_layer, take_bias, take_both_biases
from trimtab.torch._backend.calls import FusedPointwise
from trimtab.torch._backend.flow import Flow, element_count
from trimtab.torch._backend.leeway import dtype_read, layout_leeway
from trimtab.torch._backend.norms import check_operands
from trimtab.torch._backend.operands import (
    Link,
    has_shape_of,
    links_of,
    needs_gradient,
    next_link,
    safe_to_save,
    varying_axes,
)
from trimtab.torch._backend.operators import first_input, name_of, operator_of
from trimtab.torch._backend.steps import Step, Way
from trimtab.torch._report import Unfit

# One call of ours costs the host more than one of PyTorch's. From here on the device hides that.
FEWEST_ALONE = 2**22

_NONE = Activation("identity")


@dataclass
class _Chain:
    x: Node
    layer: Layer | None = None  # whose bias it takes
    activation: Activation = _NONE
    nodes: dict[str, Node] = field(default_factory=dict)  # by role, in their order
    operands: dict[str, Node] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    def add(self, role: str, link: Link | None) -> None:
        if link is not None:
            self.nodes[role], self.operands[role] = link.node, link.operand
            self.steps.append(Step(role, link.way))

    @property
    def last(self) -> Node:
        return [*self.nodes.values()][-1]


def join_gates(flow: Flow, node: Node) -> str | None:
    """`x * scale * mask`, as in a layer scale with stochastic depth, is `x * (scale * mask)`."""
    link = next_link(flow, node, "mul")
    for first in links_of(flow, node, "mul"):
        if link is None or link.way is not Way.FOLLOWS or needs_gradient(flow, link.operand):
            return None
        own, other = (varying_axes(flow, each.operand, node) for each in (first, link))
        is_small = len(own) == 1 and own | other < varying_axes(flow, node, node)
        if not is_small or operator_of(node).is_in_place:
            continue
        if any(flow.is_written(each, node, link.node) for each in node.all_input_nodes):
            return None
        value = flow.tensor(first.operand) * flow.tensor(link.operand)
        if value.requires_grad != needs_gradient(flow, first.operand):
            return None
        gate = flow.insert(link.node, operator.mul, first.operand, link.operand, value=value)
        flow.replace(link.node, flow.insert(link.node, operator.mul, first.value, gate))
        flow.erase([node])
        return "its two small factors are multiplied first"
    return None


def fuse_block(flow: Flow, node: Node) -> str | None:
    """`node` is the block's activation, or with none its gate."""
    chain = _from_gate(flow, node) if name_of(node) == "mul" else _from_activation(flow, node)
    if chain is None:
        return None
    if _has_full_bias(flow, chain) and needs_gradient(flow, node):
        return _swap(flow, chain)  # with more, the kernel would save both addends
    if "gate" not in chain.nodes:
        chain.add("gate", next_link(flow, chain.last, "mul"))
    chain.add("skip", next_link(flow, chain.last, "add"))
    return _swap(flow, chain)


def fuse_bias_and_skip(flow: Flow, node: Node) -> str | None:
    for link in links_of(flow, node, "add"):
        layer = own_layer(flow, link.value, node)
        if layer is not None and layer.adds_apart:
            chain = _Chain(link.value)
            chain.add("skip", link)
            return _swap(flow, chain)
    return None


def _from_activation(flow: Flow, node: Node) -> _Chain | None:
    activation, x = activation_of(flow, node), first_input(node)
    if activation is None or not flow.can_leave_out(node) or not flow.tensor(x).dim():
        return None
    if not flow.tensor(x).is_floating_point():
        return None
    links = links_of(flow, x, "add") if flow.only_reader(x) is node else []
    if len(links) > 1 and needs_gradient(flow, node):
        links = [each for each in links if _saves_result(flow, activation, each.value, node)]
    chain = _Chain(links[0].value if links else x, activation=activation)
    chain.add("bias", links[0] if links else None)
    chain.nodes["activation"] = node
    way = Way.INTO_VALUE if operator_of(node).is_in_place else Way.FOLLOWS
    chain.steps.append(Step("activation", way))
    return chain


def _saves_result(flow: Flow, activation: Activation, x: Node, result: Node) -> bool:
    """Whether a kernel with no gate and no skip is sure to, in place of x and the bias."""
    is_told = activation.may_be_told_by_output() and not isinstance(activation.negative_slope, Node)
    return is_told and flow.tensor(x).dtype is flow.tensor(result).dtype


def _has_full_bias(flow: Flow, chain: _Chain) -> bool:
    return "bias" in chain.operands and has_shape_of(flow, chain.operands["bias"], chain.x)


def _from_gate(flow: Flow, node: Node) -> _Chain | None:
    links = links_of(flow, node, "mul")
    if not links:
        return None
    link = max(links, key=lambda each: own_layer(flow, each.value, node) is not None)
    chain = _Chain(link.value)
    chain.add("gate", link)
    return chain


def _swap(flow: Flow, chain: _Chain) -> str | None:
    first, last, activation = next(iter(chain.nodes.values())), chain.last, chain.activation
    layer = None if "bias" in chain.nodes else own_layer(flow, chain.x, first)
    chain.layer = layer if layer is not None and layer.is_costly else None
    if not _gains(flow, chain):
        return None
    check_operands(flow, chain.x, *chain.operands.values(), activation.slope, last)
    _check_reads(flow, chain)
    saves_x, is_recorded = _check_saves(flow, chain), needs_gradient(flow, last)
    for node in chain.nodes.values():
        flow.leave_out(node)
    operands: dict[str, Any] = dict(chain.operands)
    if "gate" in operands and not _is_gate_saved(flow, chain):
        operands["gate"] = safe_to_save(flow, operands["gate"], last)
    if chain.layer is not None:
        skip = operands.get("skip") if len(chain.nodes) == 1 else None
        both = take_both_biases(flow, chain.layer, skip, last)
        operands["bias"] = both or take_bias(flow, chain.layer, is_saved=saves_x and is_recorded)
        chain.steps.insert(0, Step("bias", Way.INTO_VALUE))
    elif "bias" in operands and saves_x:
        operands["bias"] = safe_to_save(flow, operands["bias"], last)
    operands["slope"] = _slope(flow, chain)
    is_rounded = dtype_read(last) is not None and not activation.may_be_told_by_output()
    dtype: Any = dtype_read(last) if is_rounded else flow.tensor(last).dtype
    call = FusedPointwise(dtype, activation.code, tuple(chain.steps), layout_leeway(last))
    arguments = [chain.x, *map(operands.get, ("bias", "gate", "skip", "slope"))]
    arguments += [activation.negative_slope] * (activation.name == "leaky_relu")
    while arguments[-1] is None:
        arguments.pop()
    flow.replace(last, flow.insert(last, call, *arguments))
    flow.erase([each for each in chain.nodes.values() if each is not last])
    parts = [activation.name if role == "activation" else role for role, _ in chain.steps]
    return f"it is a pointwise block: {', '.join(parts)}"


def _gains(flow: Flow, chain: _Chain) -> bool:
    """One operator for another gains only in its gradients."""
    name, gate = chain.activation.name, chain.operands.get("gate")
    is_recorded = needs_gradient(flow, chain.last)
    if name in ("sigmoid", "tanh") and gate is None and is_recorded:
        return False  # the kernel would save its input, and the next layer its result
    if len(chain.nodes) > 1:
        return True
    y, is_bent = flow.tensor(chain.last), chain.activation.code not in STRAIGHT
    if name == "hardswish" and y.is_cuda and y.dtype is torch.float64:
        return True  # PyTorch's kernel has only float32's accuracy, unlike the formula written out
    is_large = element_count(y) >= FEWEST_ALONE
    if is_bent and is_recorded and (is_large or flow.expects_second_order):
        return True
    is_vector = not is_large and len(varying_axes(flow, chain.x, chain.x) - {0}) < 2
    if chain.layer is not None and not is_vector:  # whose bias has only a small sum
        return True
    if gate is None:
        return False
    is_summed = needs_gradient(flow, gate) and not has_shape_of(flow, gate, chain.x)
    return is_recorded and is_summed and gate.op != "placeholder"


def _check_reads(flow: Flow, chain: _Chain) -> None:
    """The kernel reads all its operands where the last operator stood."""
    nodes = chain.nodes.values()
    for node in nodes:
        operands = (each for each in node.all_input_nodes if each not in nodes)
        if any(flow.is_written(each, node, chain.last, nodes) for each in operands):
            raise Unfit("it begins a pointwise block, but an operand changes midway")


def _check_saves(flow: Flow, chain: _Chain) -> bool:
    """Gives whether the kernel may save x and the bias. Raises if a large tensor could change."""
    activation, last, gate = chain.activation, chain.last, chain.operands.get("gate")
    if not needs_gradient(flow, last):
        return False
    saves_x = activation is not _NONE or needs_gradient(flow, gate)
    saved = []
    if last is chain.nodes.get("activation") and activation.may_be_told_by_output():
        saves_x = not _saves_result(flow, activation, chain.x, last)
        saved += [] if activation.saves_result else [last]
    has_bias = "bias" in chain.nodes or chain.layer is not None
    is_stocks = not has_bias and (
        activation is _NONE or (needs_gradient(flow, chain.x) and not activation.saves_result)
    )
    if saves_x and not (is_stocks and activation.slope is None):
        saved.append(chain.x)
    if gate is not None and has_shape_of(flow, gate, last) and not _is_gate_saved(flow, chain):
        saved.append(gate)
    spared = [first_input(n) for n in chain.nodes.values() if operator_of(n).is_in_place]
    if not all(each in spared or flow.stays(each, after=last) for each in saved):
        raise Unfit("it begins a pointwise block, but what the kernel saves may be changed")
    return saves_x


def _is_gate_saved(flow: Flow, chain: _Chain) -> bool:
    """By stock."""
    product, gate = chain.nodes["gate"], chain.operands["gate"]
    return any(needs_gradient(flow, each) for each in product.all_input_nodes if each is not gate)


def _slope(flow: Flow, chain: _Chain) -> Node | None:
    slope, last = chain.activation.slope, chain.last
    if chain.activation.code != _native.PRELU:
        return None
    if flow.tensor(slope).dtype is not flow.tensor(chain.nodes["activation"]).dtype:
        slope = safe_to_save(flow, slope, last)  # stock saves autocast's copy
    shape = -1, *[1] * (flow.tensor(last).dim() - 2)
    return flow.insert(last, "view", slope, *shape, value=flow.tensor(slope).view(shape))
