"""Finds the layer and RMS norms that are written out in arithmetic, whatever their class."""

import math
import operator
from typing import Any, NamedTuple

from torch.fx import Node

from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow, equals, hint_of, is_same_shape, number
from trimtab.torch._backend.norms import check_operands, insert_norm, may_be_negative
from trimtab.torch._backend.operators import (
    CASTS,
    arguments_of,
    either_order,
    first_input,
    operator_of,
)
from trimtab.torch._report import Unfit

Axes = tuple[int, ...]


class _Spread(NamedTuple):
    """The mean over `axes` of the square of x, or of its distance from its mean."""

    x: Node
    axes: Axes
    is_centred: bool


def swap_written_norm(flow: Flow, node: Node) -> str | None:
    """`node` divides by a deviation, or multiplies by its reciprocal."""
    name, _, given = operator_of(node)
    orders = either_order(given) if name == "mul" else either_order(given)[:1]
    for numerator, factor in orders:
        radicand = under_root(flow, factor, -1 if name == "mul" else 1)
        for variance, eps in either_order(arguments_of(radicand, "add")):
            spread = _spread(flow, variance) if number(eps) is not None else None
            if spread is not None and (found := _standardised(flow, numerator, spread)):
                return _swap(flow, node, *found, eps)
    return None


def swap_normalize(flow: Flow, node: Node) -> str | None:
    """`F.normalize(x) * sqrt(size)` is an RMS norm, unless a row's length is close to `eps`."""
    given = operator_of(node).arguments
    x, dim, eps = given.get("input"), given.get("dim"), given.get("eps")
    value = flow.tensor(x)
    if value is None or type(dim) is not int or type(eps) is not float or given["out"] is not None:
        return None
    if not (equals(given["p"], 2) and 1e-15 <= eps <= 1e-12 and value.dim() > 1):
        return None
    axis = dim % value.dim()
    size = hint_of(value.shape[axis])
    if not (size and equals(value.shape[axis], size)):
        return None
    steps, weight, factor = [node], None, size**-0.5
    while (reader := flow.only_reader(steps[-1])) and not operator_of(reader).is_in_place:
        pairs = either_order(arguments_of(reader, "mul"))
        other = next((b for a, b in pairs if a is steps[-1] and a is not b), None)
        if type(other) in (int, float) or equals(other, size**0.5):
            factor *= size**0.5 if isinstance(other, Node) else other or 0
        elif weight is None and is_row_parameter(flow, other, x, (axis,)):
            weight = other
        else:
            break
        steps.append(reader)
    last, is_unit = steps[-1], math.isclose(factor, 1, rel_tol=1e-14)
    is_changed = any(flow.is_written(each, node, last) for each in (x, weight) if each)
    if is_changed or (weight is None and not is_unit):
        return None
    check_operands(flow, x, weight, last)
    norm = FusedNorm("rms", flow.tensor(last).dtype, axis - value.dim(), axis < value.dim() - 1)
    norm.is_written_out, norm.saves_input = True, value.requires_grad
    weight = as_row(flow, last, weight, x, (axis,))
    if not is_unit:
        weight = flow.insert(last, operator.mul, weight, factor, value=flow.tensor(weight))
    insert_norm(flow, last, norm, input=x, weight=weight, bias=None, eps=eps**2 / size)
    flow.erase(steps[:-1])
    return "it is an RMS norm, written with normalize"


def cast_operand(flow: Flow, node: Any) -> Any:
    """The operand, if the node is a cast between floats and no more. Else None."""
    x = arguments_of(node, *CASTS).get("input")
    before, after = flow.tensor(x), flow.tensor(node)
    if before is None or after is None or before.device != after.device:
        return None
    return x if before.is_floating_point() and after.is_floating_point() else None


def is_row_parameter(flow: Flow, parameter: Any, x: Any, axes: Axes) -> bool:
    """Whether it varies along just those axes of x."""
    value, shape = flow.tensor(parameter), flow.tensor(x).shape
    if value is None or not value.is_floating_point() or value.device != flow.tensor(x).device:
        return False
    if len(axes) > 1 and not (value.is_contiguous() and flow.tensor(x).is_contiguous()):
        return False  # the product might have the parameter's layout
    expected = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return is_same_shape((*[1] * (len(shape) - value.dim()), *value.shape), expected)


def as_row(flow: Flow, before: Node, parameter: Any, x: Any, axes: Axes) -> Any:
    """A row parameter, less its axes of size 1."""
    if parameter is None:
        return None
    value = flow.tensor(parameter)
    first = flow.tensor(x).dim() - value.dim()
    index = tuple(slice(None) if first + at in axes else 0 for at in range(value.dim()))
    if first > axes[0]:
        index = (None,) * (first - axes[0]) + index
    if all(each == slice(None) for each in index):
        return parameter
    return flow.insert(before, "__getitem__", parameter, index, value=value[index])


def _uncast(flow: Flow, node: Any) -> Any:
    while (operand := cast_operand(flow, node)) is not None:
        node = operand
    return node


def under_root(flow: Flow, node: Any, sign: int) -> Any:
    """The r for which the node is `r ** (sign / 2)`, or None."""
    name, _, given = operator_of(_uncast(flow, node))
    if not given:
        return None
    is_power = name == "pow" and equals(given["exponent"], sign / 2)
    if is_power or name == ("sqrt" if sign > 0 else "rsqrt"):
        return _uncast(flow, given["input"])
    if name == "reciprocal" or (name == "div" and equals(given["input"], 1)):
        return under_root(flow, given.get("other", given["input"]), -sign)
    return None


def _kept_axes(flow: Flow, given: dict[str, Any]) -> Axes | None:
    x, dim = flow.tensor(given.get("input")), given.get("dim")
    axes = (dim,) if type(dim) is int else dim
    if x is None or given["keepdim"] is not True or not (axes and x.dim()):
        return None
    if isinstance(axes, Node) or any(type(each) is not int for each in axes):
        return None
    return tuple(sorted(each % x.dim() for each in axes))


def _moment(node: Any, index: int) -> dict[str, Any]:
    """The arguments of the `var_mean` that the node is a result of."""
    item = arguments_of(node, "getitem")
    return arguments_of(item["input"], "var_mean") if item and item["index"] == index else {}


def _mean(flow: Flow, node: Any) -> tuple[Any, Axes] | None:
    """What the node is the mean of, and over which axes."""
    node = _uncast(flow, node)
    given = arguments_of(node, "mean") or _moment(node, 1)
    quotient = arguments_of(node, "div")
    given = arguments_of(quotient["input"], "sum") if quotient else given
    axes = _kept_axes(flow, given)
    if axes is None:
        return None
    count = math.prod(flow.tensor(given["input"]).shape[axis] for axis in axes)
    is_mean = not quotient or equals(quotient["other"], count)
    return (_uncast(flow, given["input"]), axes) if is_mean else None


def _centred(flow: Flow, node: Any, axes: Axes) -> Any:
    """The x of `x - mean(x)`, or None."""
    given = arguments_of(node, "sub")
    is_centred = given and _mean(flow, given["other"]) == (_uncast(flow, given["input"]), axes)
    return given["input"] if is_centred else None


def _spread(flow: Flow, node: Any) -> _Spread | None:
    node = _uncast(flow, node)
    if given := arguments_of(node, "var") or _moment(node, 0):
        axes = _kept_axes(flow, given)
        is_biased = given["unbiased"] is False or equals(given["correction"], 0)
        return _Spread(_uncast(flow, given["input"]), axes, True) if axes and is_biased else None
    if (mean := _mean(flow, node)) is None:
        return None
    (name, _, given), axes = operator_of(mean[0]), mean[1]
    if name == "mul" and given:
        factors = {_squared(flow, given[each], axes) for each in ("input", "other")}
        return factors.pop() if len(factors) == 1 else None
    is_square = given and (name == "square" or (name == "pow" and equals(given["exponent"], 2)))
    return _squared(flow, given["input"], axes) if is_square else None


def _squared(flow: Flow, node: Any, axes: Axes) -> _Spread:
    node = _uncast(flow, node)
    x = _centred(flow, node, axes)
    return _Spread(node, axes, False) if x is None else _Spread(_uncast(flow, x), axes, True)


def _standardised(flow: Flow, numerator: Any, spread: _Spread) -> tuple[Any, Any, _Spread] | None:
    """The input, with its casts, and any weight that is applied before the division."""
    numerator_and_weight = either_order(arguments_of(_uncast(flow, numerator), "mul"))
    for x, weight in (numerator, None), *numerator_and_weight:
        x = _centred(flow, _uncast(flow, x), spread.axes) if spread.is_centred else x
        is_same = x is not None and _uncast(flow, x) is spread.x
        if is_same and (weight is None or is_row_parameter(flow, weight, x, spread.axes)):
            return x, weight, spread
    return None


def _swap(flow: Flow, node: Node, x: Any, weight: Any, spread: _Spread, eps: Any) -> str:
    check_operands(flow, x, weight, node)
    rank, axes = flow.tensor(x).dim(), spread.axes
    is_trailing = axes == tuple(range(rank - len(axes), rank))
    if not (is_trailing or len(axes) == 1):
        raise Unfit("it is a norm written out, over axes that are not the last")
    if may_be_negative(eps):
        raise Unfit("it is a norm written out, and its eps may be negative")
    steps = _steps(flow, node, {x, spread.x, weight})
    _check_is_closed(flow, node, steps)
    norm = FusedNorm("layer" if spread.is_centred else "rms", flow.tensor(node).dtype)
    norm.axis, norm.only_axis = axes[0] - rank, not is_trailing
    norm.is_written_out = True
    norm.saves_input = not spread.is_centred and flow.tensor(x).requires_grad
    weight = as_row(flow, node, weight, x, axes)
    insert_norm(flow, node, norm, input=x, weight=weight, bias=None, eps=eps)
    flow.erase(steps - {node})
    return f"it is {'a layer' if spread.is_centred else 'an RMS'} norm, written out"


def _steps(flow: Flow, last: Node, operands: set[Any]) -> set[Node]:
    steps, pending = set(), [last]
    while pending:
        node = pending.pop()
        is_cast_of_operand = node is not last and _uncast(flow, node) in operands
        is_shared_cast = is_cast_of_operand and len(node.users) > 1
        if not (node in steps or node in operands or is_shared_cast or number(node) is not None):
            steps.add(node)
            pending += [first_input(node)] if cast_operand(flow, node) else node.all_input_nodes
    return steps


def _check_is_closed(flow: Flow, last: Node, steps: set[Node]) -> None:
    first = min(steps, key=flow.place)
    operands = {each for step in steps for each in step.all_input_nodes} - steps
    if any(user not in steps for step in steps - {last} for user in step.users):
        raise Unfit("it is a norm written out, but others read its statistics")
    if any(operator_of(step).is_in_place and first_input(step) not in steps for step in steps):
        raise Unfit("it is a norm written out, but it changes its input")
    if not flow.are_together(*steps) or any(flow.is_written(n, first, last) for n in operands):
        raise Unfit("it is a norm written out, but its input or a mode changes midway")
