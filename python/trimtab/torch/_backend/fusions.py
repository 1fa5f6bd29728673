"""Takes the operators before and after a norm into its kernel. Each takes the norm's node."""

import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from trimtab._activations import Activation, activation_code
from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow, is_same_shape, number
from trimtab.torch._backend.leeway import dtype_read, layout_leeway
from trimtab.torch._backend.operators import (
    ACTIVATIONS,
    CONVOLUTIONS,
    arguments_of,
    either_order,
    first_input,
    name_of,
    operator_of,
)
from trimtab.torch._backend.written import as_row, cast_operand, is_row_parameter
from trimtab.torch._host import FLOATS
from trimtab.torch._report import Unfit

_PERMUTATIONS = ("permute", "transpose", "movedim")
_ACTIVATIONS: dict[tuple[str, str | None], Activation] = {
    ("relu", None): "relu",
    ("leaky_relu", None): "leaky_relu",
    ("silu", None): "silu",
    ("gelu", "tanh"): "gelu_tanh",
}


def _norm_of(node: Node) -> FusedNorm:
    assert isinstance(node.target, FusedNorm)
    return node.target


def _take_over(flow: Flow, node: Node, reader: Node) -> None:
    """The norm's result becomes that of its reader."""
    _norm_of(node).dtype = flow.tensor(reader).dtype
    node.meta |= {key: reader.meta[key] for key in ("layout_leeway", "dtype_read")}
    flow.replace(reader, node)


def fuse_casts(flow: Flow, node: Node) -> str | None:
    """The kernels compute in float32 anyway."""
    norm, is_fused = _norm_of(node), False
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
        or cast_operand(flow, cast) is not node
        or flow.tensor(cast).dtype not in FLOATS
    ):
        return False
    _take_over(flow, node, cast)
    _fuse_last_casts(flow, node)
    return True


def fuse_weight_and_bias(flow: Flow, node: Node) -> str | None:
    """Of a layer or RMS norm, where they are applied by hand."""
    norm, fused = _norm_of(node), []
    rank = flow.tensor(node).dim()
    axes = tuple(range(rank + norm.axis, rank)) if norm.moved_axis is None else (norm.moved_axis,)
    for role, name in ("weight", "mul"), ("bias", "add"):
        reader = flow.only_reader(node)
        is_vacant = norm.is_over_rows and node.kwargs[role] is node.kwargs["bias"] is None
        pairs = either_order(arguments_of(reader, name)) if is_vacant else []
        for y, parameter in pairs[:1] if operator_of(reader).is_in_place else pairs:
            assert reader is not None
            fits = y is node and y is not parameter and is_row_parameter(flow, parameter, y, axes)
            if fits and _move_down(flow, node, reader):
                node.update_kwarg(role, as_row(flow, node, parameter, node, axes))
                _take_over(flow, node, reader)
                _fuse_last_casts(flow, node)
                fused.append(role)
    return f"the {' and the '.join(fused)} after it" if fused else None


def _move_down(flow: Flow, node: Node, reader: Node) -> bool:
    """The reader's other operand may be made after the norm."""
    if any(flow.is_written(each, node, reader) for each in node.all_input_nodes):
        return False
    flow.move(node, before=reader)
    return True


def fuse_activation(flow: Flow, node: Node) -> str | None:
    readers = list(node.users)
    found = [each for each in readers if name_of(each) in ACTIVATIONS]
    if not found:
        return None
    name, _, given = operator_of(found[0])
    steps, activation = found[:1], _ACTIVATIONS.get((name, given.get("approximate")))
    product = flow.only_reader(found[0])
    if name == "sigmoid" and (node, found[0]) in either_order(arguments_of(product, "mul")):
        assert product is not None
        is_silu = not operator_of(found[0]).is_in_place
        steps, activation = [found[0], product], "silu" if is_silu else None
    slope = given.get("negative_slope", 0.0)
    if activation is None or not given or number(slope) is None:
        raise Unfit(f"no kernel has the {name} after it")
    if set(readers) != set(steps) or not flow.are_together(node, *steps):
        raise Unfit(f"the {name} after it is not its only reader")
    is_made_later = isinstance(slope, Node) and flow.place(slope) > flow.place(node)
    if is_made_later and any(each.op != "placeholder" for each in slope.all_input_nodes):
        raise Unfit(f"the slope of the {name} after it is found only later")
    if is_made_later:
        flow.move(slope, before=node)
    _norm_of(node).activation = activation_code(activation)
    node.update_kwarg("negative_slope", slope)
    _take_over(flow, node, steps[-1])
    flow.erase(steps[:-1])
    _fuse_last_casts(flow, node)
    return f"the {activation} after it"


def use_leeway(flow: Flow, node: Node) -> str | None:
    norm, x = _norm_of(node), flow.tensor(node.kwargs["input"])
    has_channels_in_rows = not norm.is_over_rows or x.dim() + norm.axis <= 1
    norm.may_stay_channels_last = bool(layout_leeway(node)) and has_channels_in_rows
    if dtype_read(node) != x.dtype:
        return None
    norm.dtype = x.dtype
    return "the casts to float32 and back, since autocast rounds its result for every reader"


def fuse_residual(flow: Flow, node: Node) -> str | None:
    total: Any = node.kwargs["input"]
    norm, given = _norm_of(node), arguments_of(total, "add")
    if not given or any(flow.tensor(given[each]) is None for each in ("input", "other")):
        return None
    x, residual = _addends(flow, node, total, given)
    others = [each for each in total.users if each is not node]
    if any(flow.place(each) <= flow.place(node) for each in others):
        raise Unfit("the sum before it is read before the norm")
    norm.residual_is_first = x is not given["input"]
    norm.returns_sum = bool(others)
    norm.is_sum_public = bool(others) and not flow.stays(total, after=node)
    node.update_kwarg("input", x)
    node.update_kwarg("residual", residual)
    if others:
        after = node.next
        y = flow.insert(after, operator.getitem, node, 0)
        flow.take_result(node, y)
        flow.replace(total, flow.insert(after, operator.getitem, node, 1))
    else:
        flow.erase([total])
    return "the addition before it" + (", whose sum others read too" if others else "")


def _addends(flow: Flow, node: Node, total: Node, given: dict[str, Any]) -> tuple[Node, Node]:
    """The one that has the sum's shape comes first. Raises if the kernel cannot add them."""
    norm, value = _norm_of(node), flow.tensor(total)
    pairs = [p for p in either_order(given) if is_same_shape(flow.tensor(p[0]).shape, value.shape)]
    addends = [flow.tensor(each) for each in (given["input"], given["other"])]
    is_usual = all(a.dtype in FLOATS and a.device == value.device and a.dim() for a in addends)
    if not (pairs and is_usual) or norm.moved_axis is not None or total in _parameters(node):
        raise Unfit("the kernel does not take the operands of the addition before it")
    promoted = torch.promote_types(*(each.dtype for each in addends))
    if not (promoted is value.dtype is torch.promote_types(promoted, norm.dtype)):
        raise Unfit("the sum before it is cast")
    if operator_of(total).is_in_place and not flow.is_only_seen_by(given["input"], total):
        raise Unfit("the addition before it changes a tensor that others see")
    is_changed = any(flow.is_written(each, total, node) for each in (total, *pairs[0]))
    if is_changed or not flow.are_together(total, node):
        raise Unfit("an operand or a mode changes between the addition and the norm")
    return pairs[0]


def _parameters(node: Node) -> list[Any]:
    return [value for name, value in node.kwargs.items() if name != "input"]


def fuse_convolution_bias(flow: Flow, node: Node) -> str | None:
    """cuDNN leaves the bias, and its gradient, to passes of their own."""
    norm, residual = _norm_of(node), node.kwargs.get("residual")
    path: list[Any] = [node.kwargs["input"]]  # from the convolution to the norm
    while name_of(path[0]) in _PERMUTATIONS and path[0].all_input_nodes == [*path[0].args[:1]]:
        path.insert(0, first_input(path[0]))
    bias = arguments_of(path[0], *CONVOLUTIONS).get("bias")
    if flow.tensor(bias) is None or not is_batched(flow, path[0]):
        return None
    is_read = any(flow.only_reader(each) is not reader for each, reader in pairwise((*path, node)))
    if is_read or path[-1] in _parameters(node):
        raise Unfit("others read the convolution before it, so that keeps its bias")
    x = flow.tensor(path[-1])
    is_full = residual is not None and is_same_shape(flow.tensor(residual).shape, x.shape)
    if is_full or norm.residual_is_first:
        raise Unfit("the kernel has no operand left for the bias of the convolution before it")
    if _channel_axis(path, x.dim()) != _fastest_parameter_axis(norm, x.dim()):
        raise Unfit("the kernel would first expand the bias of the convolution before it")
    column = take_bias(flow, path[0])
    for step in path[1:]:
        column = flow.insert(node, step.target, column, *step.args[1:], **step.kwargs)
    if residual is not None:
        column = flow.insert(node, operator.add, residual, column, value=flow.tensor(residual))
    node.update_kwarg("residual", column)
    return "the bias of the convolution before it"


def _channel_axis(path: list[Any], rank: int) -> int:
    """Where the permutations take the convolution's channels."""
    column = torch.empty([2 if axis == 1 else 1 for axis in range(rank)], device="meta")
    for step in path[1:]:
        function = getattr(Tensor, step.target) if step.op == "call_method" else step.target
        column = function(column, *step.args[1:], **step.kwargs)
    return column.shape.index(2)


def _fastest_parameter_axis(norm: FusedNorm, rank: int) -> int:
    return (rank - 1 if norm.is_over_rows else 1) if norm.moved_axis is None else norm.moved_axis


def is_batched(flow: Flow, convolution: Node) -> bool:
    values = flow.tensor(convolution), flow.tensor(operator_of(convolution).arguments.get("weight"))
    return all(each is not None for each in values) and values[0].dim() == values[1].dim()


def take_bias(flow: Flow, convolution: Node) -> Node:
    """Runs the convolution with none, and gives it in the form that its result would add."""
    bias, y = operator_of(convolution).arguments["bias"], flow.tensor(convolution)
    if "bias" in convolution.kwargs:
        convolution.update_kwarg("bias", None)
    else:
        convolution.update_arg(2, None)
    value = flow.tensor(bias)
    if value.dtype is not y.dtype or flow.is_written(bias, convolution):
        bias = flow.insert(convolution, "to", bias, y.dtype, copy=True, value=value)
    return flow.insert(convolution, "view", bias, 1, -1, *[1] * (y.dim() - 2), value=value)


def note_whether_input_stays(flow: Flow, node: Node) -> None:
    norm = _norm_of(node)
    has_sum = node.kwargs.get("residual") is not None
    x: Any = node.kwargs["input"]
    norm.input_stays = not norm.is_sum_public if has_sum else flow.stays(x, after=node)
