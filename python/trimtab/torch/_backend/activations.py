"""The activations that the kernels have, also where they are written out in arithmetic."""

import math
from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional as F

from trimtab._activations import pointwise_code
from trimtab.torch._activate import is_told_by_output
from trimtab.torch._backend.flow import Flow, equals, number
from trimtab.torch._backend.leeway import dtype_read
from trimtab.torch._backend.operands import needs_gradient
from trimtab.torch._backend.operators import first_input, name_of, operator_of

_AS_NAMED = ("relu", "relu6", "leaky_relu", "silu", "hardswish", "prelu", "sigmoid", "tanh")


class Activation(NamedTuple):
    name: Any
    negative_slope: Any = 0.0
    slope: Any = None  # PReLU's
    saves_result: bool = False  # stock does. Otherwise it saves its input

    @property
    def code(self) -> int:
        return pointwise_code(self.name)

    def may_be_told_by_output(self) -> bool:
        """A kernel may then save its result in place of its input."""
        slope = self.negative_slope
        return is_told_by_output(self.code, 0 if isinstance(slope, Node) else slope)


def activation_of(flow: Flow, node: Any) -> Activation | None:
    name, is_in_place, given = operator_of(node)
    if flow.tensor(given.get("input")) is None or flow.tensor(node) is None:
        return None
    if name == "gelu":
        return Activation("gelu_tanh" if given["approximate"] == "tanh" else "gelu")
    if name == "hardtanh":
        is_relu6 = equals(given["min_val"], 0) and equals(given["max_val"], 6)
        return Activation("relu6") if is_relu6 else None
    negative_slope, slope = given.get("negative_slope", 0.0), given.get("weight")
    if name not in _AS_NAMED or number(negative_slope) is None:
        return None
    if name == "prelu" and (flow.tensor(slope) is None or flow.tensor(slope).dim() != 1):
        return None
    saves_result = name in ("relu", "sigmoid", "tanh") or (name == "leaky_relu" and is_in_place)
    return Activation(name, negative_slope, slope, saves_result)


# The coefficients of a polynomial in x and in one function of x, by their powers.
Polynomial = dict[tuple[int, int], float]


class _Formula(NamedTuple):
    inner: Polynomial  # the function's argument
    outer: Polynomial
    function: Any
    keywords: dict[str, str] = {}  # noqa: RUF012


_ROOT = math.sqrt(2 / math.pi)
_HALVES: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_HARDSWISH = _Formula({(1, 0): 1, (0, 0): 3}, {(1, 1): 1 / 6}, F.hardswish)
FORMULAS = {
    "sigmoid": _Formula({(1, 0): 1}, {(1, 1): 1}, F.silu),
    "erf": _Formula({(1, 0): math.sqrt(0.5)}, _HALVES, F.gelu),
    "tanh": _Formula(
        {(1, 0): _ROOT, (3, 0): 0.044715 * _ROOT}, _HALVES, F.gelu, {"approximate": "tanh"}
    ),
    "relu6": _HARDSWISH,
    "hardtanh": _HARDSWISH,
}
_DEEPEST = 6  # operators in a row, on either side of the function


def swap_written_activation(flow: Flow, node: Node) -> str | None:
    """`node` is the function in its middle. Any arrangement of the same polynomials matches."""
    formula, argument = FORMULAS[name_of(node)], operator_of(node).arguments.get("input")
    if flow.tensor(argument) is None or (name_of(node) != "erf" and not activation_of(flow, node)):
        return None
    for x in _candidates(argument, _DEEPEST):
        steps = {node}
        if flow.tensor(x) is None or not flow.tensor(x).is_floating_point():
            continue
        if not _is_near(flow, x, _expand(argument, x, None, steps), formula.inner):
            continue
        last: Any = node
        for _ in range(_DEEPEST):
            if (last := flow.only_reader(last)) is None:
                break
            own = set(steps)
            if _is_near(flow, x, _expand(last, x, node, own), formula.outer):
                return (
                    _swap(flow, x, last, own, formula) if _is_closed(flow, x, last, own) else None
                )
    return None


def _candidates(node: Any, depth: int) -> list[Node]:
    found = [node]
    if depth and name_of(node) in ("add", "sub", "mul", "div", "pow", "square"):
        found += [each for n in node.all_input_nodes for each in _candidates(n, depth - 1)]
    return list(dict.fromkeys(found))


def _expand(node: Any, x: Node, function: Any, steps: set[Node], depth: int = 0) -> Any:
    """The polynomial, or None. Adds the operators on the way to `steps`."""
    if type(node) in (int, float):
        return {(0, 0): node}
    if node is x or node is function:
        return {(1, 0) if node is x else (0, 1): 1}
    name, _, given = operator_of(node)
    power = 2 if name == "square" else given.get("exponent")
    is_power = type(power) in (int, float) and power in (2, 3)
    if depth > _DEEPEST or not given or not (is_power or name in ("add", "sub", "mul", "div")):
        return None
    steps.add(node)
    first = _expand(given["input"], x, function, steps, depth + 1)
    second = first if is_power else _expand(given["other"], x, function, steps, depth + 1)
    if first is None or second is None:
        return None
    if name == "div":
        is_number = second.keys() == {(0, 0)} and second[0, 0]
        return _times(first, {(0, 0): 1 / second[0, 0]}) if is_number else None
    if name in ("add", "sub"):
        sign = 1 if name == "add" else -1
        return {key: first.get(key, 0) + sign * second.get(key, 0) for key in first | second}
    return _times(_times(first, second), first) if power == 3 else _times(first, second)


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for ((i, j), a), ((k, m), b) in product(first.items(), second.items()):
        result[i + k, j + m] += a * b
    return dict(result)


def _is_near(flow: Flow, x: Node, found: Polynomial | None, expected: Polynomial) -> bool:
    """Constants may be cut short, as far as the dtype cannot tell."""
    tolerance = 4 * torch.finfo(torch.promote_types(flow.tensor(x).dtype, torch.float32)).eps
    if found is None or found.keys() != expected.keys():
        return False
    return all(math.isclose(found[key], expected[key], rel_tol=tolerance) for key in expected)


def _is_closed(flow: Flow, x: Node, last: Node, steps: set[Node]) -> bool:
    first = min(steps, key=flow.place)
    if any(user not in steps for step in steps - {last} for user in step.users):
        return False
    writers = [s for s in steps if operator_of(s).is_in_place and first_input(s) not in steps]
    is_seen = not all(map(flow.can_leave_out, writers)) or flow.tensor(last) is None
    return not (is_seen or flow.is_written(x, first, last, steps)) and flow.are_together(*steps)


def _swap(flow: Flow, x: Node, last: Node, steps: set[Node], formula: _Formula) -> str:
    is_saved = any(_saves(step, x) for step in steps)
    for step in sorted(steps, key=flow.place):
        flow.leave_out(step)
    value, dtype = flow.tensor(x), flow.tensor(last).dtype
    if needs_gradient(flow, last) and not (is_saved or flow.stays(x, after=last)):
        x = flow.insert(last, "clone", x, value=value)
    narrow = flow.tensor(last).to(value.dtype)
    y = flow.insert(last, formula.function, x, value=narrow, **formula.keywords)
    is_widened = dtype is not value.dtype  # as autocast does for a power
    if is_widened and dtype_read(last) is not value.dtype:
        y.meta["dtype_read"] = None
        flow.replace(last, flow.insert(last, "to", y, dtype))
    else:
        flow.replace(last, y)
        y.meta["example_value"] = narrow
    flow.erase(steps - {last})
    return f"it is {formula.function.__name__}, written out"


def _saves(step: Node, x: Node) -> bool:
    name, is_in_place, _ = operator_of(step)
    is_product = name == "mul" and all(isinstance(each, Node) for each in step.args)
    return is_product and not is_in_place and x in step.args
