"""Puts trimtab's norm in the place of each of PyTorch's."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from trimtab.torch import _habits as habits
from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow, number
from trimtab.torch._backend.operators import operator_of
from trimtab.torch._convert.refusal import is_within_limits
from trimtab.torch._host import code_path
from trimtab.torch._layouts import compiled_strides
from trimtab.torch._norm.options import compute_dtype
from trimtab.torch._report import Unfit

_OPERANDS = ("running_mean", "running_var", "momentum", "num_groups")


def swap_norm(flow: Flow, node: Node) -> str:
    name, _, given = operator_of(node)
    if not given:
        raise Unfit("its arguments are unusual")
    x, weight, bias = given["input"], given["weight"], given.get("bias")
    running = given.get("running_mean"), given.get("running_var")
    check_operands(flow, x, weight, bias, *running, node)
    value = flow.tensor(x)
    norm = FusedNorm(name.removesuffix("_norm"), flow.tensor(node).dtype)
    norm.uses_running_statistics = not given.get("training", given.get("use_input_stats", True))
    eps = given["eps"]
    if norm.is_over_rows:
        row = given["normalized_shape"]
        row = row.meta["example_value"] if isinstance(row, Node) else row
        norm.axis = -1 if number(row) is not None else -len(row)
        eps = torch.finfo(compute_dtype(value.dtype)).eps if eps is None else eps
    else:
        _check_channels(flow, norm, value, given)
    if may_be_negative(eps):
        raise Unfit("its eps may be negative")
    norm.saves_input = norm.dtype is value.dtype and (
        norm.kind != "rms"
        or habits.rms_norm_saves_input(value, flow.tensor(weight), compiled_strides(value))
    )
    others = {name: given[name] for name in _OPERANDS if given.get(name) is not None}
    insert_norm(flow, node, norm, input=x, weight=weight, bias=bias, eps=eps, **others)
    return f"it is PyTorch's {norm.kind} norm"


def may_be_negative(eps: Any) -> bool:
    return number(eps) is None or not guard_or_false(number(eps) >= 0)


def insert_norm(flow: Flow, replaced: Node, norm: FusedNorm, **operands: Any) -> None:
    flow.replace(replaced, flow.insert(replaced, norm, **operands))


def check_operands(flow: Flow, *nodes: Any) -> None:
    """Raises unless the kernels take these tensors. Some may be None."""
    values = [flow.tensor(each) for each in nodes if each is not None]
    if any(each is None for each in values):
        raise Unfit("an operand is nested, a subclass, under vmap, or reshaped in place")
    for value in values:
        if not is_within_limits(value):
            raise Unfit(f"no kernel takes {value.dtype} of rank {value.dim()}")
        if value.device != values[0].device:
            raise Unfit("its operands are on different devices")
    try:
        code_path(values[0].device)
    except NotImplementedError as error:
        raise Unfit(str(error)) from None


def _check_channels(flow: Flow, norm: FusedNorm, x: Any, given: dict[str, Any]) -> None:
    """Outside torch.nn.functional, PyTorch takes a few calls that the kernels refuse."""
    if x.dim() < 2 or guard_or_false(x.numel() == 0):
        raise Unfit("its input is empty")
    running = [flow.tensor(given.get(name)) for name in ("running_mean", "running_var")]
    if any(each is not None and each.requires_grad for each in running):
        raise Unfit("its running statistics require a gradient")
    shares = x.shape[1] * (x.shape[0] if norm.kind == "instance" else 1)
    is_moving = running[0] is not None and not norm.uses_running_statistics
    if is_moving and guard_or_false(x.numel() == shares):
        raise Unfit("it has one value for each channel")
