"""The one decision between trimtab's kernels and PyTorch's own computation."""

import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab.torch._checkpoint import as_in_first_run
from trimtab.torch._modes import is_unwatched
from trimtab.torch._private import (
    FakeTensor,
    FunctionalTensor,
    count_function_modes,
    dispatch_modes,
    function_mode_at,
)

Function = TypeVar("Function", bound=Callable[..., Any])

PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
# ATen's names for the work of the modules that `convert` takes over.
_REPLACED = re.compile(
    r"_?(native_|cudnn_|fused_)?(layer|rms|group|batch)_norm(_legit|_backward)?"
    r"|_cudnn_rnn|mkldnn_rnn_layer|_thnn_fused_(gru|lstm)_cell"
    r"|(leaky_relu|relu6?|silu|gelu|hardtanh|hardswish)_?"
    r"|prelu|_prelu_kernel"
)


def kernels_take(*operands: Any) -> bool:
    """False where only PyTorch's operators give the right result. An operand may be anything."""
    for each in operands:
        if each is None:
            continue
        if type(each) in PLAIN_TYPES or (isinstance(each, Tensor) and not _overrides(type(each))):
            if each.is_nested or not (each.is_cuda or each.is_cpu or each.is_meta):
                return False
        elif hasattr(type(each), "__torch_function__"):
            return False  # a subclass, or a tracer's proxy
    return is_unwatched() or as_in_first_run(not _is_overridden())


def _overrides(subclass: Any) -> bool:
    return (
        subclass.__torch_function__ is not torch.nn.Parameter.__torch_function__  # which is off
        or subclass.__torch_dispatch__ is not Tensor.__torch_dispatch__
    )


def _is_overridden() -> bool:
    """PyTorch's own modes serve devices, tracers and counters, which all know our operators."""
    for index in range(count_function_modes()):
        if not _is_pytorchs(type(function_mode_at(index))):
            return True
    if is_dynamo_compiling():
        return False
    modes = map(type, dispatch_modes())
    return is_exporting_to_onnx() or any(map(_awaits_aten, modes))


def is_exporting_to_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and onnx.is_in_onnx_export()


def _is_pytorchs(mode: type) -> bool:
    return mode.__module__.startswith("torch.")


@cache
def _awaits_aten(mode: Any) -> bool:
    """A dispatch mode is shown trimtab's operators, unless its code names one that they replace."""
    handler = mode.__torch_dispatch__
    handler = getattr(handler, "__wrapped__", handler)
    if _is_pytorchs(mode) or not hasattr(handler, "__code__"):
        return False
    names = list(handler.__code__.co_names)
    for value in [handler.__globals__.get(name, getattr(mode, name, None)) for name in names]:
        entries = value if isinstance(value, dict | set | tuple) else (value,)
        operators = (each for each in entries if isinstance(each, torch._ops.OpOverload))
        names += [each.overloadpacket.__name__ for each in operators]
    return any(map(_REPLACED.fullmatch, names))


def constant_when_compiled(function: Function) -> Function:
    """torch.compiler.assume_constant_result, without the second that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
