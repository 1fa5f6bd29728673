"""Where a tensor may have another layout or dtype than stock's, because nobody can tell.

Both follow from its readers, so one sweep from the end of the graph finds them. A tensor with
leeway leads only to operators that give the same result either way. Nothing ever has to be put
back, and so nothing rests on the layouts of Dynamo's examples, which are not always the real ones.
"""

from enum import IntEnum
from typing import Any

import torch
from torch.fx import Node

from trimtab.torch._backend import operators as ops
from trimtab.torch._backend.flow import Flow
from trimtab.torch._backend.operators import first_input, operator_of
from trimtab.torch._layouts import suggests_last


class LayoutLeeway(IntEnum):
    NONE = 0
    ANY = 1
    WANTS_CHANNELS_LAST = 2  # any will do, but it leads to a channels-last convolution


_PRODUCTS = ops.LAYERS | {"matmul", "mm", "bmm"}
_GIVE_CONTIGUOUS = ops.QUERIES | {"linear", "layer_norm", "instance_norm"}
# The values of their results do not depend on a layout. Those of a dropout do.
_PASS_LAYOUT_ON = (
    ops.POINTWISE | ops.VIEWS | ops.NORMS | ops.REDUCTIONS | ops.POOLS | _PRODUCTS
) | {"cat", "pad", "interpolate", "softmax", "var", "clone", "normalize"}
_ONLY_MOVE = ops.VIEWS | ops.RESHAPES


def find_leeway(flow: Flow) -> None:
    for node in reversed(flow.graph.nodes):
        layouts = [_layout_leeway(flow, node, reader) for reader in node.users]
        node.meta["layout_leeway"] = max(layouts) if layouts and all(layouts) else LayoutLeeway.NONE
        dtypes = {_dtype_read(flow, node, reader) for reader in node.users}
        node.meta["dtype_read"] = dtypes.pop() if len(dtypes) == 1 else None


def layout_leeway(node: Node) -> LayoutLeeway:
    leeway: LayoutLeeway = node.meta["layout_leeway"]
    return leeway


def dtype_read(node: Node) -> torch.dtype | None:
    """The 16-bit dtype to which autocast rounds the tensor for all of its readers, if any."""
    dtype: torch.dtype | None = node.meta["dtype_read"]
    return dtype


def _layout_leeway(flow: Flow, node: Node, reader: Node) -> LayoutLeeway:
    name, is_in_place, arguments = operator_of(reader)
    is_first = first_input(reader) is node
    if name in ops.CONVOLUTIONS and is_first and _is_channels_last(flow, arguments.get("weight")):
        return LayoutLeeway.WANTS_CHANNELS_LAST
    if name in _GIVE_CONTIGUOUS or (is_in_place and not is_first and name in ops.ARITHMETIC):
        return max(LayoutLeeway.ANY, layout_leeway(reader))
    passes_on = name in _PASS_LAYOUT_ON or (name in ops.CASTS and bool(arguments))
    if name in ops.RESHAPES:  # a write would reach its operand in one layout and not in another
        passes_on = is_reshape(flow, reader) and not flow.is_written(reader, after=reader)
    return layout_leeway(reader) if passes_on and "out" not in reader.kwargs else LayoutLeeway.NONE


def _is_channels_last(flow: Flow, weight: Any) -> bool:
    """Dynamo guards the strides of the graph's inputs."""
    value = flow.tensor(weight)
    return (
        value is not None
        and weight.op == "placeholder"
        and suggests_last(value.shape, value.stride())
    )


def is_reshape(flow: Flow, node: Node) -> bool:
    """`view` also takes a dtype."""
    before, after = flow.tensor(first_input(node)), flow.tensor(node)
    is_typed = any(isinstance(each, torch.dtype) for each in (*node.args, *node.kwargs.values()))
    return before is not None and after is not None and not is_typed


def _dtype_read(flow: Flow, node: Node, reader: Node) -> Any:
    name, is_in_place, _ = operator_of(reader)
    before, after = flow.tensor(node), flow.tensor(reader)
    if before is None or after is None or is_in_place or before.dtype is not torch.float32:
        return None
    if name in _PRODUCTS:
        return None if after.dtype is before.dtype else after.dtype
    is_moved = name in _ONLY_MOVE and first_input(reader) is node and after.dtype is before.dtype
    return dtype_read(reader) if is_moved else None
