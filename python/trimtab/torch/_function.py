"""The base of the binding's autograd functions."""

from typing import Any

from torch._C import _will_engine_execute_node
from torch.autograd.function import _SingleLevelFunction


class BareFunction(_SingleLevelFunction):
    """`torch.autograd.Function` without its Python wrapper, which costs microseconds."""

    @staticmethod
    def _compiled_autograd_key(ctx: Any) -> tuple[int]:
        return (ctx._autograd_function_id,)


def wanted_gradients(ctx: Any) -> list[bool]:
    """For each tensor that a function took: whether this backward pass will use its gradient.

    `needs_input_grad` says only whether any could.
    """
    return [node is not None and _is_reached(node) for node, _ in ctx.next_functions]


def _is_reached(node: Any) -> bool:
    try:
        return _will_engine_execute_node(node)
    except RuntimeError:  # it is a leaf that `autograd.grad` asked for, or there is no engine
        return True
