"""Takes the operators after a norm, and those around it, into its kernel. Each takes its node."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from trimtab.torch._activate import STRAIGHT
from trimtab.torch._backend.activations import Activation, activation_of
from trimtab.torch._backend.calls import FusedNorm, can_mix
from trimtab.torch._backend.flow import Flow, equals, number
from trimtab.torch._backend.leeway import LayoutLeeway, dtype_read, layout_leeway
from trimtab.torch._backend.operands import (
    Link,
    has_shape_of,
    needs_gradient,
    next_link,
    permutation_of,
    safe_to_save,
    varying_axes,
)
from trimtab.torch._backend.operators import (
    ACTIVATIONS,
    arguments_of,
    either_order,
    first_input,
    name_of,
    operator_of,
)
from trimtab.torch._backend.steps import Step
from trimtab.torch._backend.written import as_row, cast_operand, is_row_parameter
from trimtab.torch._host import FLOATS
from trimtab.torch._report import Unfit


def norm_of(node: Node) -> FusedNorm:
    assert isinstance(node.target, FusedNorm)
    return node.target


def _take_over(flow: Flow, node: Node, reader: Node) -> None:
    """The norm's result becomes that of its reader."""
    norm_of(node).dtype = flow.tensor(reader).dtype
    node.meta |= {key: reader.meta[key] for key in ("layout_leeway", "dtype_read")}
    flow.leave_out(reader)
    flow.replace(reader, node)


def fuse_casts(flow: Flow, node: Node) -> str | None:
    """The kernels compute in float32 anyway."""
    norm, is_fused = norm_of(node), False
    while (x := cast_operand(flow, cast := node.kwargs["input"])) is not None:
        assert isinstance(cast, Node)
        is_exact = flow.tensor(x).dtype.itemsize < flow.tensor(cast).dtype.itemsize
        if not is_exact or flow.only_reader(cast) is not node or flow.is_written(x, cast, node):
            break
        node.update_kwarg("input", x)
        flow.erase([cast])
        norm.saves_input, is_fused = False, True
    return "the casts around it" if _fuse_last_casts(flow, node) or is_fused else None


def _fuse_last_casts(flow: Flow, node: Node) -> bool:
    cast = flow.only_reader(node)
    if (
        cast is None
        or node.kwargs.get("skip") is not None  # it may save its result, which stock would not
        or cast_operand(flow, cast) is not node
        or flow.tensor(cast).dtype not in FLOATS
    ):
        return False
    _take_over(flow, node, cast)
    _fuse_last_casts(flow, node)
    return True


def fuse_weight_and_bias(flow: Flow, node: Node) -> str | None:
    """Of a layer or RMS norm, where they are applied by hand."""
    norm, fused = norm_of(node), []
    rank = flow.tensor(node).dim()
    axes = tuple(range(rank + norm.axis, rank))[: 1 if norm.only_axis else None]
    for role, name in ("weight", "mul"), ("bias", "add"):
        reader = flow.only_reader(node)
        is_vacant = norm.is_over_rows and node.kwargs[role] is node.kwargs["bias"] is None
        pairs = either_order(arguments_of(reader, name)) if is_vacant else []
        for y, parameter in pairs[:1] if operator_of(reader).is_in_place else pairs:
            assert reader is not None
            fits = y is node and y is not parameter and is_row_parameter(flow, parameter, y, axes)
            if fits and _move_down(flow, node, reader):
                _take_over(flow, node, reader)
                kept = safe_to_save(flow, parameter, node) if role == "bias" else parameter
                node.update_kwarg(role, as_row(flow, node, kept, node, axes))
                _fuse_last_casts(flow, node)
                fused.append(role)
    return f"the {' and the '.join(fused)} after it" if fused else None


def _move_down(flow: Flow, node: Node, reader: Node) -> bool:
    """The reader's other operand may be made after the norm."""
    if any(flow.is_written(each, node, reader) for each in node.all_input_nodes):
        return False
    state: list[Any] = [node.kwargs.get(name) for name in ("running_mean", "running_var")]
    aliases = (each for buffer in state if buffer for each in flow.storage(buffer).nodes)
    places = (flow.place(user) for each in aliases for user in each.users)
    if any(flow.place(node) < place <= flow.place(reader) for place in places):
        return False
    flow.move(node, before=reader)
    return True


def fuse_permutations(flow: Flow, node: Node) -> str | None:
    """A norm of the last axis, between a permutation and its inverse, is a norm of another axis."""
    norm, back = norm_of(node), flow.only_reader(node)
    moved: Any = node.kwargs["input"]
    order, inverse = permutation_of(flow, moved), permutation_of(flow, back)
    if order is None or inverse is None or back is None or flow.only_reader(moved) is not node:
        return None
    rank = len(order)
    is_plain = norm.kind == "layer" or (norm.is_over_rows and norm.is_written_out)
    is_undone = tuple(order[axis] for axis in inverse) == tuple(range(rank))
    if not (is_plain and is_undone) or norm.axis != -1 or norm.only_axis:
        return None
    if sum(each is moved for each in node.kwargs.values()) > 1:
        return None
    norm.axis, norm.only_axis = order[-1] - rank, order[-1] != rank - 1
    norm.order = None if norm.is_written_out else order
    node.update_kwarg("input", first_input(moved))
    flow.erase([moved])
    _take_over(flow, node, back)
    copy = flow.only_reader(node)
    is_packed = copy is not None and arguments_of(copy, "contiguous")
    if copy and is_packed and layout_leeway(copy) is not LayoutLeeway.WANTS_CHANNELS_LAST:
        norm.order = tuple(range(rank))
        _take_over(flow, node, copy)
    _fuse_last_casts(flow, node)
    return "the permutations around it"


def fuse_modulation(flow: Flow, node: Node) -> str | None:
    """`y * (1 + scale) + shift`, with a value for each sample and channel."""
    norm, fused = norm_of(node), []
    if norm.kind == "batch" or norm.only_axis or norm.axis != -1:
        return None
    link = next_link(flow, node, "mul")
    if link is not None and _is_by_sample(flow, node, link):
        scale = _less_one(flow, link)
        if scale is not None and _move_down(flow, node, link.node):
            _take_step(flow, node, link, "scale", safe_to_save(flow, scale, link.node))
            flow.erase([] if link.operand.users else [link.operand])
            fused.append("scale")
    link = next_link(flow, node, "add")
    if link and fused and _is_by_sample(flow, node, link) and _move_down(flow, node, link.node):
        _take_step(flow, node, link, "shift", link.operand)
        fused.append("shift")
    if not fused:
        return None
    _fuse_last_casts(flow, node)
    return f"the {' and the '.join(fused)} after it"


def _is_by_sample(flow: Flow, node: Node, link: Link) -> bool:
    axes, rank = varying_axes(flow, link.operand, node), flow.tensor(node).dim()
    is_small = rank - 2 not in axes if norm_of(node).is_over_rows else axes <= {0, 1}
    return is_small and rank > 2


def _less_one(flow: Flow, link: Link) -> Any:
    """The s of an operand that is `1 + s`, or None."""
    total = link.operand
    for scale, one in either_order(arguments_of(total, "add")):
        value = flow.tensor(scale)
        if value is None or value.dtype not in FLOATS or not equals(one, 1):
            continue
        is_changed = any(flow.is_written(each, total, link.node) for each in (scale, total))
        is_same = not (is_changed or operator_of(total).is_in_place)
        return scale if is_same and flow.are_together(total, link.node) else None
    return None


def _take_step(flow: Flow, node: Node, link: Link, role: str, operand: Node) -> None:
    if flow.place(operand) == flow.place(node):
        flow.move(node, before=link.node)  # past a copy that has just been made
    node.update_kwarg(role, operand)
    norm_of(node).after += (Step(role, link.way),)
    _take_over(flow, node, link.node)


def fuse_skip(flow: Flow, node: Node) -> str | None:
    """The end of a residual block. Of two norms that are added, one is the other's skip."""
    norm, link = norm_of(node), next_link(flow, node, "add")
    if link is None or norm.is_over_rows or norm.after:
        return None
    x = flow.tensor(node.kwargs["input"])
    dtypes = {flow.tensor(each).dtype for each in (node, link.node, link.operand)}
    is_alike = dtypes == {torch.promote_types(x.dtype, norm.dtype)}
    if not (is_alike and has_shape_of(flow, link.operand, node)):
        return None
    if not _move_down(flow, node, link.node):
        raise Unfit("an operand changes before the addition after it")
    _take_step(flow, node, link, "skip", link.operand)
    return "the skip connection after it"


def fuse_activation(flow: Flow, node: Node) -> str | None:
    reader = next((each for each in node.users if name_of(each) in ACTIVATIONS), None)
    if reader is None or first_input(reader) is not node:
        return None
    norm, name, activation = norm_of(node), name_of(reader), activation_of(flow, reader)
    if activation is None or name in ("sigmoid", "tanh"):
        raise Unfit(f"no kernel has the {name} after it")
    if flow.only_reader(node) is not reader:
        raise Unfit(f"the {name} after it is not its only reader")
    if node.kwargs.get("skip") is not None:
        _check_after_skip(flow, reader, activation)
    if activation.slope is not None and not _takes_slope(flow, node, activation.slope):
        raise Unfit("the slopes of the prelu after it lie along another axis")
    is_late = any(flow.place(each) > flow.place(node) for each in reader.all_input_nodes)
    if (is_late or activation.slope is not None) and not _move_down(flow, node, reader):
        raise Unfit(f"the slope of the {name} after it is found only later")
    norm.activation = activation.code
    saved: dict[str, Any] = {"shift": node.kwargs.get("shift"), "slope": activation.slope}
    is_cast = activation.slope and flow.tensor(activation.slope).dtype != flow.tensor(reader).dtype
    if activation.name == "leaky_relu":
        node.update_kwarg("negative_slope", activation.negative_slope)
    _take_over(flow, node, reader)
    for role, operand in saved.items():
        if operand is not None:
            is_stocks = role == "slope" and not is_cast
            node.update_kwarg(role, operand if is_stocks else safe_to_save(flow, operand, node))
    _fuse_last_casts(flow, node)
    return f"the {activation.name} after it"


def _check_after_skip(flow: Flow, reader: Node, activation: Activation) -> None:
    """The kernel then saves its result."""
    slope = activation.negative_slope
    if not activation.may_be_told_by_output() or not guard_or_false(number(slope) >= 0):
        raise Unfit(f"with a skip, the {activation.name} after it is faster apart")
    is_safe = activation.saves_result or flow.stays(reader, after=reader)
    if needs_gradient(flow, reader) and not is_safe:
        raise Unfit(f"the result of the {activation.name} after it may be changed")


def _takes_slope(flow: Flow, node: Node, slope: Node) -> bool:
    """PyTorch's PReLU has its slopes along the second axis."""
    norm, y, value = norm_of(node), flow.tensor(node), flow.tensor(slope)
    is_along_channels = norm.axis == 1 - y.dim() and (norm.only_axis or y.dim() == 2)
    fits = not norm.is_over_rows or is_along_channels or equals(value.numel(), 1)
    return fits and value.device == y.device and slope is not node


def use_leeway(flow: Flow, node: Node) -> str | None:
    norm, x, dtype = norm_of(node), flow.tensor(node.kwargs["input"]), dtype_read(node)
    has_channels_in_rows = not norm.is_over_rows or x.dim() + norm.axis <= 1
    norm.leeway = layout_leeway(node)
    norm.may_stay_channels_last = bool(norm.leeway) and has_channels_in_rows
    if dtype is None or node.kwargs.get("skip") is not None:
        return None
    if dtype is not x.dtype and not (norm.mixes_dtypes() and can_mix(x.dtype, dtype)):
        return None
    norm.dtype = dtype
    return "the casts to float32 and back, since autocast rounds its result for every reader"


def choose_twin(flow: Flow, node: Node) -> str | None:
    """A second reader gets a tensor of its own, so that the kernel adds the two gradients."""
    norm = norm_of(node)
    is_fast = not (norm.is_over_rows or norm.before) and norm.activation in STRAIGHT
    if not is_fast or len(_recorded_readers(node)) < 2 or node.kwargs.get("scale") is not None:
        return None
    is_alike = flow.tensor(node.kwargs["input"]).dtype is norm.dtype
    if not (is_alike and needs_gradient(flow, node) and flow.stays(node, after=node)):
        return None
    norm.returns_twin = True
    return "the sum of its readers' gradients"


def _recorded_readers(node: Node) -> list[Node]:
    values = {each: each.meta.get("example_value") for each in node.users}
    return [each for each, value in values.items() if getattr(value, "requires_grad", False)]


def hand_out_twin(flow: Flow, node: Node) -> None:
    """This comes last, since no other pattern expects a pair."""
    if not norm_of(node).returns_twin:
        return
    last, after = max(_recorded_readers(node), key=flow.place), node.next
    y, twin = (flow.insert(after, operator.getitem, node, index) for index in range(2))
    node.replace_all_uses_with(y, lambda user: user not in (y, twin))
    last.replace_input_with(y, twin)
