"""The operators in plain PyTorch, for third and higher derivatives, and the stock route."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._arithmetic.options import Options
from trimtab.torch._composition import Composition
from trimtab.torch._norm.options import compute_dtype

_OPERATORS: dict[int, Callable[..., Any]] = {
    _native.ADD: torch.add,
    _native.SUB: torch.sub,
    _native.MUL: torch.mul,
    _native.DIV: torch.div,
    _native.MAXIMUM: torch.maximum,
    _native.MINIMUM: torch.minimum,
    _native.DIV_TRUNCATE: lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    _native.DIV_FLOOR: lambda x, y: torch.div(x, y, rounding_mode="floor"),
    _native.LESS: lambda x, y: torch.gt(y, x) if isinstance(x, int | float) else torch.lt(x, y),
    _native.EQUAL: lambda x, y: torch.eq(y, x) if isinstance(x, int | float) else torch.eq(x, y),
}


def operate_as_stock(kind: int, x: Any, y: Any, alpha: float) -> Tensor:
    if kind in (_native.MAXIMUM, _native.MINIMUM):  # these take no numbers
        dtype = torch.result_type(x, y)
        x = torch.full_like(y, x, dtype=dtype) if isinstance(x, int | float) else x
        y = torch.full_like(x, y, dtype=dtype) if isinstance(y, int | float) else y
    scaled = {"alpha": alpha} if kind in (_native.ADD, _native.SUB) else {}
    z: Tensor = _OPERATORS[kind](x, y, **scaled)
    return z


def compose(options: Options, *given: Any) -> Composition:
    """The double backward pass on x, y, dz and two directions."""
    values, directions = given[:3], given[3:]
    like = next(each for each in directions if each is not None)
    dtype = compute_dtype(like.dtype)
    # As in the kernels, a number is rounded to be compared.
    storage = like.dtype if options.kind in (_native.MAXIMUM, _native.MINIMUM) else dtype
    with torch.enable_grad():
        tensors = [
            # What was not saved does not matter, but for its shape.
            like.new_ones(()).expand(shape)
            if value is None
            else torch.as_tensor(value, dtype=storage, device=like.device)
            for value, (shape, _) in zip(values, (options.x, options.y, options.z), strict=True)
        ]
    operate = _OPERATORS[options.kind]
    return Composition(lambda x, y: [operate(x, y)], [*tensors, *directions], 2, dtype)
