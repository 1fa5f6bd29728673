"""Nearest-neighbour upsampling of a channels-last image, as a broadcast."""

from math import inf
from typing import Any

from torch import Tensor
from torch.fx import Node

from trimtab.torch._arithmetic.functional import add
from trimtab.torch._backend.flow import Flow, element_count, equals, is_same_shape
from trimtab.torch._backend.leeway import dtype_read, layout_leeway
from trimtab.torch._backend.operators import operator_of, stands_for
from trimtab.torch._host import FLOATS
from trimtab.torch._layouts import is_channels_last

# Elements of the result. PyTorch's kernel finds an index for each, and autocast widens it.
FEWEST_UPSAMPLED: dict[str, float] = {"cuda": 2**23}


def swap_doubling(flow: Flow, node: Node) -> str | None:
    given = operator_of(node).arguments
    operand: Any = given.get("input")
    x, y = flow.tensor(operand), flow.tensor(node)
    if x is None or y is None or given["mode"] not in ("nearest", "nearest-exact"):
        return None
    factors = given["scale_factor"] or 2
    is_exact = all(
        equals(n, 2) for n in (factors if isinstance(factors, tuple | list) else [factors])
    )
    if not (is_exact and is_same_shape(y.shape[2:], [2 * size for size in x.shape[2:]])):
        return None
    is_alike = x.dtype in FLOATS and x.dtype in (y.dtype, dtype_read(node))
    is_large = element_count(y) >= FEWEST_UPSAMPLED.get(x.device.type, inf)
    if not (is_alike and is_large and layout_leeway(node) and is_channels_last(x)):
        return None
    node.target, node.args, node.kwargs = _doubled, (operand,), {}
    return "it repeats each pixel, which a broadcast does faster"


@stands_for("interpolate")
def _doubled(x: Tensor) -> Tensor:
    """Adding -0.0 changes no value, and its gradient is the sum over the copies."""
    batch, channels, *sizes = x.shape
    pixels = x.movedim(1, -1).view(batch, *[n for size in sizes for n in (size, 1)], channels)
    copies = add(pixels, x.new_full((), -0.0).expand(*[1, 2] * len(sizes), 1))
    return copies.reshape(batch, *[2 * size for size in sizes], channels).movedim(-1, 1)
