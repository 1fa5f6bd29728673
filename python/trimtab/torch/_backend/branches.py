"""Takes what makes a norm's input, `gate * (x + bias) + residual`, into its kernel."""

import operator
from typing import Any

import torch
from torch.fx import Node

from trimtab.torch._backend.biases import biased_layer, own_layer, take_bias, take_both_biases
from trimtab.torch._backend.calls import FusedNorm, can_mix
from trimtab.torch._backend.flow import Flow
from trimtab.torch._backend.fusions import norm_of
from trimtab.torch._backend.leeway import layout_leeway
from trimtab.torch._backend.operands import (
    Link,
    has_shape_of,
    links_of,
    needs_gradient,
    safe_to_save,
    varying_axes,
)
from trimtab.torch._backend.operators import arguments_of
from trimtab.torch._backend.steps import Step, Way
from trimtab.torch._report import Unfit


def fuse_residual(flow: Flow, node: Node) -> str | None:
    total: Any = node.kwargs["input"]
    norm, given = norm_of(node), arguments_of(total, "add")
    if not given or any(flow.tensor(given.get(each)) is None for each in ("input", "other")):
        return None
    link = _addition(flow, node, total)
    others = [each for each in total.users if each is not node]
    if any(flow.place(each) <= flow.place(node) for each in others):
        raise Unfit("the sum before it is read before the norm")
    is_public = bool(others) and needs_gradient(flow, node) and not flow.stays(total, after=node)
    _check_dtypes(flow, norm, link, is_public)
    if is_public and (norm.after or node.kwargs.get("slope") is not None):
        raise Unfit("the sum before it is seen outside the graph, or changed")
    flow.leave_out(total)
    norm.before, norm.sum_leeway = (Step("residual", link.way),), layout_leeway(total)
    norm.returns_sum, norm.is_sum_public = bool(others), is_public
    node.update_kwarg("input", link.value)
    node.update_kwarg("residual", link.operand)
    if others:
        after = node.next
        y = flow.insert(after, operator.getitem, node, 0)
        flow.take_result(node, y)
        flow.replace(total, flow.insert(after, operator.getitem, node, 1))
    else:
        flow.erase([total])
    return "the addition before it" + (", whose sum others read too" if others else "")


def _addition(flow: Flow, node: Node, total: Node) -> Link:
    """Its value is the branch. Raises if the kernel cannot add them."""
    if not flow.can_leave_out(total):
        raise Unfit("the addition before it changes a tensor that others see")
    links = links_of(flow, total, "add")
    if not links or norm_of(node).only_axis or total in _parameters(node):
        raise Unfit("the kernel does not take the operands of the addition before it")
    is_changed = any(flow.is_written(n, total, node) for n in (total, *total.all_input_nodes))
    if is_changed or not flow.are_together(total, node):
        raise Unfit("an operand or a mode changes between the addition and the norm")

    def promise(link: Link) -> tuple[bool, bool, int]:
        x, layer = link.value, own_layer(flow, link.value, total)
        is_gated = flow.only_reader(x) is total and _gate(flow, node, x) is not None
        return is_gated, layer is not None and layer.is_costly, -flow.tensor(x).dtype.itemsize

    return max(links, key=promise)


def _check_dtypes(flow: Flow, norm: FusedNorm, link: Link, is_public: bool) -> None:
    addends = flow.tensor(link.value).dtype, flow.tensor(link.operand).dtype
    dtype = torch.promote_types(*addends)
    is_mixed = norm.mixes_dtypes() and can_mix(*addends) and can_mix(dtype, norm.dtype)
    is_widened = torch.promote_types(dtype, norm.dtype) is not dtype
    is_apart = is_public or bool(norm.after and not norm.leeway)
    if dtype is not flow.tensor(link.node).dtype or (is_widened and (is_apart or not is_mixed)):
        raise Unfit("the sum before it is cast")


def _parameters(node: Node) -> list[Any]:
    return [value for name, value in node.kwargs.items() if name != "input"]


def _gate(flow: Flow, node: Node, product: Any) -> Link | None:
    """A factor for each channel or sample, where the kernel has a fast form for that."""
    norm = norm_of(node)
    if not norm.mixes_dtypes() or norm.only_axis or norm.axis != -1:
        return None
    for link in links_of(flow, product, "mul"):
        if flow.tensor(product).dim() - 2 not in varying_axes(flow, link.operand, product):
            return link
    return None


def fuse_gate(flow: Flow, node: Node) -> str | None:
    norm, residual = norm_of(node), node.kwargs.get("residual")
    product: Any = node.kwargs["input"]
    link = _gate(flow, node, product)
    if link is None or residual is None or norm.is_sum_public:
        return None
    x, gate = link.value, link.operand
    if flow.only_reader(product) is not node or product in _parameters(node):
        raise Unfit("others read the product before it")
    own, stocks, other = (flow.tensor(each).dtype for each in (x, product, residual))
    is_alike = torch.promote_types(own, other) is torch.promote_types(stocks, other)
    if not (is_alike and can_mix(own, other)):
        raise Unfit("the product before it is cast")
    if any(flow.is_written(each, product, node) for each in (x, gate)):
        raise Unfit("an operand changes between the product and the norm")
    flow.leave_out(product)
    node.update_kwarg("input", x)
    node.update_kwarg("gate", gate if needs_gradient(flow, x) else safe_to_save(flow, gate, node))
    norm.before = (Step("gate", link.way), *norm.before)
    flow.erase([product])
    return "the gate of the branch before it"


def fuse_layer_bias(flow: Flow, node: Node) -> str | None:
    """Its gradient then needs no pass of its own. Nor does a convolution's bias itself."""
    norm, x, residual = norm_of(node), node.kwargs["input"], node.kwargs.get("residual")
    layer = biased_layer(flow, x)
    if layer is None or (layer.name() == "linear layer" and not layer.is_costly):
        return None
    if own_layer(flow, x, node) is None:
        raise Unfit(f"others read the {layer.name()} before it, so that keeps its bias")
    rank = flow.tensor(x).dim()
    channels = (norm.axis if norm.only_axis else -1) if norm.is_over_rows else 1 - rank
    if layer.trailing != -1 - channels:
        raise Unfit(f"the kernel would first expand the bias of the {layer.name()} before it")
    if norm.is_sum_public:
        raise Unfit(f"its sum is seen outside, so the {layer.name()} before it keeps its bias")
    is_recorded = needs_gradient(flow, node)
    is_small = residual is not None and not has_shape_of(flow, residual, x)
    if residual is None and not norm.mixes_dtypes():
        node.update_kwarg("residual", take_bias(flow, layer, is_cast=True))
        norm.before = (Step("residual", Way.INTO_VALUE),)
    elif is_small and not norm.is_over_rows and norm.before == (Step("residual"),):
        column, value = take_bias(flow, layer, is_cast=True), flow.tensor(residual)
        node.update_kwarg(
            "residual", flow.insert(node, operator.add, residual, column, value=value)
        )
    else:
        gate = node.kwargs.get("gate")
        bias = take_both_biases(flow, layer, residual, node) if gate is None else None
        is_read = needs_gradient(flow, gate)
        own = bias or take_bias(flow, layer, is_saved=is_recorded, is_read=is_read)
        node.update_kwarg("input_bias", own)
        norm.before = (Step("input_bias", Way.INTO_VALUE), *norm.before)
    return f"the bias of the {layer.name()} before it"


def note_whether_input_stays(flow: Flow, node: Node) -> None:
    norm = norm_of(node)
    x: Any = node.kwargs["input"]
    stays = flow.stays(x, after=node) or not needs_gradient(flow, node)
    norm.input_stays = not norm.is_sum_public if norm.before else stays
