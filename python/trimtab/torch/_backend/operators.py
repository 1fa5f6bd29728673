"""What a node means, whichever way it is spelled: `a + b`, `torch.add`, `+=` and `add_` are one."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import isfunction, signature
from typing import Any, NamedTuple

import torch
from torch.fx import Node

Arguments = dict[str, Any]


class Operator(NamedTuple):
    name: str  # empty for code that may do anything with its arguments
    is_in_place: bool = False
    arguments: Arguments = {}  # noqa: RUF012 (by name, for a call that fits its signature below)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CONVOLUTIONS = _names("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
LAYERS = CONVOLUTIONS | {"linear"}
NORMS = _names("layer_norm rms_norm group_norm instance_norm batch_norm")
CASTS = _names("to type type_as float double half bfloat16")
DROPOUTS = _names("dropout dropout1d dropout2d dropout3d")
ARITHMETIC = _names("add sub mul div")
REDUCTIONS = _names("sum mean amax amin var_mean vector_norm")
POOLS = frozenset(
    f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2, 3)
)
PIECEWISE_LINEAR = _names("relu leaky_relu relu6 hardtanh threshold")
ACTIVATIONS = PIECEWISE_LINEAR | _names(
    "silu gelu sigmoid tanh hardswish hardsigmoid elu selu celu mish softplus prelu"
)
POINTWISE = (
    ARITHMETIC | ACTIVATIONS | _names("neg pow square sqrt rsqrt reciprocal exp erf abs clamp")
)
VIEWS = _names(
    "permute transpose movedim moveaxis swapaxes unsqueeze squeeze expand expand_as getitem chunk "
    "split unbind narrow select"
)
# Each gives a view or a copy, or raises, as the layout has it.
RESHAPES = _names("view reshape flatten unflatten contiguous")
QUERIES = _names("size dim numel shape ndim")
# Their results follow from their arguments alone.
PURE = _names(
    "arange ones zeros full tensor new_ones new_zeros new_full ones_like zeros_like full_like eq "
    "ne lt le gt ge and or invert logical_and logical_or logical_not bool long int clone tril triu "
    "where masked_fill diff cumsum cat repeat sin cos"
).union(POINTWISE, CASTS, RESHAPES, VIEWS)

_SYNONYMS = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "subtract": "sub",
    "concat": "cat",
    "concatenate": "cat",
    "clip": "clamp",
    "linalg_vector_norm": "vector_norm",
}
# Functions from these modules change a tensor only where their name or an argument says so.
_HOMES = re.compile(
    r"_operator|math|einops\.einops|torch(\.(functional|nn\.functional|_tensor|_ops\.aten))?"
    r"|torch\._C\._(nn|linalg|special|fft)"
)
_TOUCH_AUTOGRAD = _names("backward register_hook retain_grad requires_grad_ detach_")
_AUGMENTED = re.compile("i(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor|[lr]shift)")


def _one(input: Any) -> Arguments:
    return locals()


def _two(input: Any, other: Any) -> Arguments:
    return locals()


def _batch_norm(*args: Any) -> Arguments:
    names = "input weight bias running_mean running_var training momentum eps"
    return dict(zip(names.split(), args, strict=False))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Arguments:
    return locals()


# For methods and built-in functions. Those of torch.nn.functional have signatures of their own.
_SIGNATURES: dict[str, Callable[..., Arguments]] = {
    **dict.fromkeys(_names("relu silu sigmoid square sqrt rsqrt reciprocal"), _one),
    **dict.fromkeys(_names("relu6 tanh erf hardswish neg"), _one),
    **dict.fromkeys(_names("float double half bfloat16 contiguous"), _one),
    **dict.fromkeys((*ARITHMETIC, "type_as"), _two),
    **dict.fromkeys(DROPOUTS, lambda input, p, training: locals()),
    **dict.fromkeys(CONVOLUTIONS, lambda input, weight, bias=None, *rest, **named: locals()),
    **dict.fromkeys(_names("sum mean amax amin"), lambda input, dim=None, keepdim=False: locals()),
    **dict.fromkeys(
        ("var", "var_mean"),
        lambda input, dim=None, unbiased=None, keepdim=False, *, correction=None: locals(),
    ),
    **dict.fromkeys(("batch_norm", "instance_norm"), _batch_norm),
    "layer_norm": lambda input, normalized_shape, weight=None, bias=None, eps=1e-5, *_: locals(),
    "rms_norm": lambda input, normalized_shape, weight=None, eps=None: locals(),
    "group_norm": lambda input, num_groups, weight=None, bias=None, eps=1e-5, *_: locals(),
    "vector_norm": lambda input, ord=2, dim=None, keepdim=False: locals(),
    "to": lambda input, dtype=None, other=None, *, device=None, non_blocking=False: locals(),
    "type": lambda input, dtype: locals(),
    "getitem": lambda input, index: locals(),
    "pow": lambda input, exponent: locals(),
    "gelu": lambda input, approximate="none": locals(),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0: locals(),
    "adaptive_avg_pool2d": lambda input, output_size: locals(),
    "prelu": lambda input, weight: locals(),
    "linear": lambda input, weight, bias=None: locals(),
    "unsqueeze": lambda input, dim: locals(),
    "unbind": lambda input, dim=0: locals(),
    "chunk": lambda input, chunks, dim=0: locals(),
    "cat": lambda tensors, dim=0: locals(),
    "scaled_dot_product_attention": _attention,
    "leaky_relu": lambda input, negative_slope=0.01: locals(),
}
_own_signature = cache(signature)


def operator_of(node: Any) -> Operator:
    """Takes any argument of a node. Only a call has a name."""
    name, is_in_place = _spelling(node)
    arguments: Arguments = {}
    with suppress(TypeError):  # the call does not fit
        if not name or hasattr(node.target, "stands_for"):
            pass
        elif isfunction(node.target) and node.target.__module__ == "torch.nn.functional":
            bound = _own_signature(node.target).bind(*node.args, **node.kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
        elif name in _SIGNATURES:
            arguments = _SIGNATURES[name](*node.args, **_usual_keywords(node.kwargs))
    return Operator(name, is_in_place or bool(arguments.get("inplace")), arguments)


def name_of(node: Any) -> str:
    return _spelling(node)[0]


def _spelling(node: Any) -> tuple[str, bool]:
    if not isinstance(node, Node) or node.op not in ("call_function", "call_method"):
        return "", False
    target: Any = node.target
    if target is getattr:
        return str(node.args[1]) if node.args[1] in (*QUERIES, "T", "mT") else "", False
    if hasattr(target, "stands_for"):
        return target.stands_for, False
    if isinstance(target, str):
        return _plain_name("torch", target)
    home, name = (getattr(target, each, None) or "" for each in ("__module__", "__name__"))
    return _plain_name(home, name.partition(".")[0])


@cache
def _plain_name(home: str, name: str) -> tuple[str, bool]:
    if not _HOMES.fullmatch(home) or name in _TOUCH_AUTOGRAD:
        return "", False
    is_in_place = name.endswith("_") and not (name.endswith("__") or name in ("and_", "or_"))
    name = name.strip("_")
    if _AUGMENTED.fullmatch(name):
        name, is_in_place = name[1:], True
    return _SYNONYMS.get(name, name), is_in_place or name == "setitem"


def _usual_keywords(keywords: Any) -> Arguments:
    """Less the defaults that no signature above lists, and with NumPy's names as PyTorch's."""
    renamed = {"axis": "dim", "keepdims": "keepdim"}
    defaults = {"alpha": 1, "rounding_mode": None, "out": None}
    return {
        renamed.get(name, name): value
        for name, value in keywords.items()
        if name not in defaults or value != defaults[name]
    }


def arguments_of(node: Any, *names: str) -> Arguments:
    """Empty unless the node is a call of one of these, which fits its signature."""
    operator = operator_of(node)
    return operator.arguments if operator.name in names else {}


def either_order(arguments: Arguments) -> list[tuple[Any, Any]]:
    pair = (arguments["input"], arguments["other"]) if "other" in arguments else None
    return [pair, (pair[1], pair[0])] if pair else []


def first_input(node: Node) -> Any:
    return node.args[0] if node.args else next(iter(node.all_input_nodes), None)


def stands_for(name: str) -> Callable[[Any], Any]:
    """Marks a function of ours that takes the place of an operator, and changes no argument."""

    def mark(function: Any) -> Any:
        function.stands_for = name
        return function

    return mark


def is_mode_switch(node: Node) -> bool:
    """Of autocast, the gradient mode, a stream or a transform. It takes and gives no tensor."""
    values = [each.meta.get("example_value") for each in (node, *node.all_input_nodes)]
    is_unknown = node.op == "call_function" and not name_of(node)
    is_unknown &= getattr(node.target, "__name__", "") != "_log_api_usage_once"
    return is_unknown and not any(isinstance(each, torch.Tensor) for each in values)
