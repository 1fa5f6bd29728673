"""Reductions over any set of axes."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from trimtab import _native
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results, operator_of_kind
from trimtab._arrays.views import Form
from trimtab._checks import FLOATS, dtype_name, integer, result_dtype

Axis: TypeAlias = int | Sequence[int] | None


class ReductionDoubleBackward(Results, function="reduction_double_backward"):
    """The gradients for x, dy and dvariance. The last two are also forward-mode derivatives."""

    dx: Array
    ddy: Array
    ddvariance: Array


class ReductionBackward(Results, function="reduction_backward"):
    """The gradient for x."""

    dx: Array

    def double_backward(self, ddx: Array, *, out: Out = None) -> ReductionDoubleBackward:
        """Takes the gradient that arrives for dx."""
        return self._tape.run(ReductionDoubleBackward, out, ddx=ddx)


class ReductionForward(Results, function="reduction_forward"):
    """Only `moments` has a variance, and its y is the mean."""

    y: Array
    variance: Array

    def backward(
        self, dy: Array | None, dvariance: Array = None, *, out: Out = None
    ) -> ReductionBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(ReductionBackward, out, dy=dy, dvariance=dvariance)


def _reduction(
    kind: int,
    x: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    alpha: float = 1.0,
    dtype: object = None,
    out: Out = None,
) -> Plan[ReductionForward]:
    return _plan(**locals())


def _extreme(
    kind: int,
    x: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    alpha: float = 1.0,
    ties_get_all: bool = False,
    dtype: object = None,
    out: Out = None,
) -> Plan[ReductionForward]:
    return _plan(**locals())


sum = operator_of_kind(
    _reduction,
    _native.SUM,
    "sum",
    "`alpha` times the sum over `axis`: one, several, or for None all.",
)
mean = operator_of_kind(_reduction, _native.MEAN, "mean", "The mean. See `sum`.")
l1_norm = operator_of_kind(_reduction, _native.L1, "l1_norm", "The sum of |x|. See `sum`.")
l2_norm = operator_of_kind(_reduction, _native.L2, "l2_norm", "The Euclidean norm. See `sum`.")
max = operator_of_kind(
    _extreme,
    _native.MAX,
    "max",
    "The greatest. Ties share the gradient, or with `ties_get_all` each has it all. See `sum`.",
)
min = operator_of_kind(_extreme, _native.MIN, "min", "The least. See `max`.")
max_abs = operator_of_kind(_extreme, _native.MAX_ABS, "max_abs", "`max` of |x|.")
min_abs = operator_of_kind(_extreme, _native.MIN_ABS, "min_abs", "`min` of |x|.")


@Operator
def moments(
    x: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    alpha: float = 1.0,
    correction: float = 1.0,
    dtype: object = None,
    out: Out = None,
) -> Plan[ReductionForward]:
    """The mean, and the variance, which divides by the count less `correction`. See `sum`."""
    return _plan(_native.MOMENTS, **locals())


def _plan(
    kind: int, x: Array, axis: Axis, keepdims: bool, dtype: object, **arguments: Any
) -> Plan[ReductionForward]:
    call = Call.of("reduction_forward", x=x, kind=kind, keeps_axes=keepdims, **arguments)
    given = call.form("x")
    call.options["axes"] = _axes(axis, given.shape)
    form = Form(call.outline("y").shape, _dtype_of_result(kind, given.dtype, dtype))
    returned, absent = (
        (("y", "variance"), ()) if kind == _native.MOMENTS else (("y",), ("variance",))
    )
    habits = Habits(any_float=returned, is_linear=kind in (_native.SUM, _native.MEAN))
    return Plan(ReductionForward, call, returned, habits, absent, dict.fromkeys(returned, form))


def _dtype_of_result(kind: int, of_x: str, wanted: object) -> str:
    if wanted is None:
        return "int64" if of_x == "int32" and kind in (_native.SUM, _native.L1) else of_x
    if dtype_name(wanted) == of_x:
        return of_x
    return result_dtype(wanted, FLOATS if of_x in FLOATS else ("int64", "int32"))


def _axes(axis: Axis, shape: tuple[int, ...]) -> tuple[int, ...]:
    rank = len(shape)
    if axis is None:
        return tuple(range(rank))
    given = [integer("axis", one) for one in (axis if isinstance(axis, Iterable) else [axis])]
    axes = tuple(one % rank for one in given if -rank <= one < rank)
    if len(set(axes)) < len(given):
        fault = "out of range" if len(axes) < len(given) else "repeated"
        raise ValueError(f"axis: {axis} is {fault} for x of shape {shape}")
    return axes
