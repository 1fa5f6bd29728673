"""The base of the binding's autograd functions."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch

from trimtab.torch._private import SingleLevelFunction, frames, will_run_node

Function = TypeVar("Function", bound=Callable[..., Any])


def starts_no_graph(function: Function, nor_do_callees: bool = True) -> Function:
    """Dynamo may trace into the function from a caller, but never starts a graph in its frame.

    It would in a hook or a backward method, if a compiled function ran `autograd.grad` on the CPU.
    """
    with suppress(AttributeError):  # it would only be slower
        skip, trace = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if nor_do_callees else trace)
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


class BareFunction(SingleLevelFunction):
    """`torch.autograd.Function` without its Python wrapper, which costs microseconds."""

    def __init_subclass__(cls) -> None:
        starts_no_graph(cls.backward)

    @staticmethod
    def _compiled_autograd_key(ctx: Any) -> tuple[int]:
        return (ctx._autograd_function_id,)


def node_of(y: torch.Tensor) -> Any:
    """Of the operator that gave y, beneath the squeeze that takes away an axis it had added."""
    node: Any = y.grad_fn
    return node.next_functions[0][0] if type(node).__name__ == "SqueezeBackward1" else node


def wanted_gradients(ctx: Any) -> tuple[bool, ...]:
    """`needs_input_grad`, less the gradients that this backward pass will not use."""
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return tuple([is_needed and _is_reached(next(nodes)) for is_needed in ctx.needs_input_grad])


def _is_reached(node: Any) -> bool:
    try:
        return bool(will_run_node(node))
    except RuntimeError:  # it is a leaf that `autograd.grad` asked for, or there is no engine
        return True
