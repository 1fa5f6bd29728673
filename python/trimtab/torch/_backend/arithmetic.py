"""Routes the arithmetic and the reductions that trimtab's kernels do faster."""

from math import inf
from typing import Any

from torch.fx import Node

from trimtab.torch._arithmetic import functional as arithmetic
from trimtab.torch._backend.biases import biased_layer, take_bias
from trimtab.torch._backend.flow import Flow, element_count, is_same_shape
from trimtab.torch._backend.leeway import layout_leeway
from trimtab.torch._backend.norms import check_operands
from trimtab.torch._backend.operators import (
    ARITHMETIC,
    REDUCTIONS,
    operator_of,
    stands_for,
)
from trimtab.torch._layouts import is_channels_last, is_stored_in_order
from trimtab.torch._reduction import functional as reductions

# From this many elements on, a kernel is faster than PyTorch's, the host's cost included: with no
# gradient, and with one. `python -m bench.crossover` measures them.
FEWEST_ELEMENTS: dict[str, dict[str, tuple[float, float]]] = {
    "cuda": {
        **dict.fromkeys(("add", "sub"), (2**23, 2**25)),
        "mul": (2**23, 2**24),
        "div": (2**22, 2**22),
        "sum": (2**24, 2**27),
        "mean": (2**24, 2**26),
        "sum, channels-last": (inf, inf),
        "mean, channels-last": (inf, 2**26),
        **dict.fromkeys(("amax", "amin", "var_mean"), (2**23, 2**22)),
        "vector_norm": (2**25, 2**22),
        "vector_norm, channels-last": (inf, 2**22),
    },
    "cpu": {
        **dict.fromkeys(("add", "sub"), (2**23, inf)),
        "mul": (2**23, 2**19),
        **dict.fromkeys(("div", "amax", "amin"), (2**23, 2**15)),
        "var_mean": (2**15, 2**15),
        "vector_norm": (inf, 2**15),
    },
}
# An estimate of where the two passes that are saved outweigh the host's cost.
FEWEST_SQUEEZED: dict[str, float] = {"cuda": 2**22}

for _name in ARITHMETIC:
    stands_for(_name)(getattr(arithmetic, _name))
for _name in REDUCTIONS:
    stands_for(_name)(getattr(reductions, _name))


def route_arithmetic(flow: Flow, node: Node) -> str | None:
    """Only a broadcast. Between tensors of one shape, PyTorch's kernels are as fast."""
    name, is_in_place, given = operator_of(node)
    operands = given.get("input"), given.get("other")
    x, y, z = map(flow.tensor, (*operands, node))
    if x is None or y is None or is_in_place or is_same_shape(x.shape, y.shape):
        return None
    is_plain = x.dtype is y.dtype is z.dtype and min(x.dim(), y.dim()) > 0
    full = [each for each in (x, y) if is_same_shape(each.shape, z.shape)]
    if not (is_plain and full and _is_worth_it(name, full[0], z.requires_grad)):
        return None
    check_operands(flow, *operands)
    _call(node, getattr(arithmetic, name), *operands)
    return "it broadcasts, and is large enough for trimtab's kernel to be faster"


def route_reduction(flow: Flow, node: Node) -> str | None:
    name, _, given = operator_of(node)
    operand, others = given.get("input"), {k: v for k, v in given.items() if k != "input"}
    x, result = flow.tensor(operand), node.meta["example_value"]
    if x is None or not _is_worth_it(name, x, x.requires_grad) or isinstance(given["dim"], bool):
        return None
    if (result[0] if name == "var_mean" else result).dtype is not x.dtype:
        return None  # autocast widens it
    check_operands(flow, operand)
    _call(node, getattr(reductions, name), operand, **others)
    return "it is large enough for trimtab's kernel to be faster"


def route_squeeze(flow: Flow, node: Node) -> str | None:
    """The mean of a tensor that others read too, as in squeeze-and-excite.

    Stock writes out its gradient, and then adds that to theirs. Ours is a view.
    """
    name, _, given = operator_of(node)
    operand: Any = given.get("input")
    x, y = flow.tensor(operand), flow.tensor(node)
    if x is None or y is None or not y.requires_grad or len(operand.users) < 2:
        return None
    if x.dtype is not y.dtype or element_count(x) < FEWEST_SQUEEZED.get(x.device.type, inf):
        return None
    is_pooled = name != "mean" and x.dim() == 4 and is_same_shape(y.shape[2:], (1, 1))
    dim = (2, 3) if is_pooled and layout_leeway(node) else given.get("dim")
    if not isinstance(dim, tuple | list) or not (is_channels_last(x) or is_stored_in_order(x)):
        return None
    check_operands(flow, operand)
    _call(node, reductions.mean, operand, dim=dim, keepdim=given.get("keepdim", True))
    return "its gradient is added to others, and need not be written out"


def route_convolution_bias(flow: Flow, node: Node) -> str | None:
    """cuDNN leaves it to a broadcast addition. oneDNN and PyTorch's depthwise kernel do not."""
    layer, y = biased_layer(flow, node), flow.tensor(node)
    if layer is None or not (layer.adds_apart and _is_worth_it("add", y, y.requires_grad)):
        return None
    check_operands(flow, node)
    bias = take_bias(flow, layer, is_cast=True)
    flow.take_result(node, flow.insert(node.next, arithmetic.add, node, bias))
    return "its bias is added by trimtab's kernel, which is faster at this size"


def _is_worth_it(name: str, x: Any, is_trained: bool) -> bool:
    """Any other layout would be copied first."""
    table = FEWEST_ELEMENTS.get(x.device.type, {})
    count = element_count(x)
    fewest = table.get(name, (inf, inf))
    if count < fewest[is_trained] or not x.is_floating_point():
        return False
    if is_stored_in_order(x):
        return True
    return is_channels_last(x) and count >= table.get(f"{name}, channels-last", fewest)[is_trained]


def _call(node: Node, function: Any, *args: Any, **kwargs: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, args, kwargs
