"""The base of the binding's autograd functions."""

from typing import Any

from torch.autograd.function import _SingleLevelFunction


class BareFunction(_SingleLevelFunction):
    """`torch.autograd.Function` without its Python wrapper, which costs microseconds."""

    @staticmethod
    def _compiled_autograd_key(ctx: Any) -> tuple[int]:
        return (ctx._autograd_function_id,)
