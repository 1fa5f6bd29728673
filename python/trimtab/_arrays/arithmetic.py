"""Broadcast arithmetic."""

from numbers import Integral, Real
from typing import Literal

from trimtab import _native
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array, libraries_of
from trimtab._arrays.passes import Habits, Operator, Plan, Results, operator_of_kind
from trimtab._arrays.views import Form
from trimtab._checks import FLOATS, choice

_DIVISIONS = {None: _native.DIV, "trunc": _native.DIV_TRUNCATE, "floor": _native.DIV_FLOOR}


class BinaryDoubleBackward(Results, function="binary_double_backward"):
    """The gradients for x, y and dz. `ddz` is also the forward-mode derivative of z."""

    dx: Array
    dy: Array
    ddz: Array


class BinaryBackward(Results, function="binary_backward"):
    """Each gradient is summed to its operand's shape. A number has none."""

    dx: Array
    dy: Array

    def double_backward(
        self, ddx: Array = None, ddy: Array = None, *, out: Out = None
    ) -> BinaryDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(BinaryDoubleBackward, out, ddx=ddx, ddy=ddy)


class BinaryForward(Results, function="binary_forward"):
    """The result of an operation on x and y."""

    z: Array

    def backward(self, dz: Array, *, out: Out = None) -> BinaryBackward:
        """Takes the gradient that arrives for z."""
        return self._tape.run(BinaryBackward, out, dz=dz)


def _arithmetic(
    kind: int, x: Array | float, y: Array | float, *, axis: int | None = None, out: Out = None
) -> Plan[BinaryForward]:
    call = _read_operands(x, y, out, wants_float=kind == _native.DIV)
    call.options.update(kind=kind, use_axis=axis is not None, axis=-1 if axis is None else axis)
    z = call.outline("z")
    # An operand that is broadcast has no say in the layout.
    full = (each.form for each in call.inputs.values() if each.form.shape == z.shape)
    forms = {"z": Form(z.shape, z.dtype, next((form.strides for form in full), ()))}
    habits = Habits(is_linear=kind in (_native.ADD, _native.SUB))
    return Plan(BinaryForward, call, ("z",), habits, forms=forms)


add = operator_of_kind(
    _arithmetic,
    _native.ADD,
    "add",
    """x + y, broadcast by NumPy's rule, or with `axis` by Paddle's. One may be a number.""",
)
sub = operator_of_kind(_arithmetic, _native.SUB, "sub", "x - y. See `add`.")
mul = operator_of_kind(_arithmetic, _native.MUL, "mul", "x * y. See `add`.")
maximum = operator_of_kind(
    _arithmetic, _native.MAXIMUM, "maximum", "The greater, or NaN. See `add`."
)
minimum = operator_of_kind(
    _arithmetic, _native.MINIMUM, "minimum", "The lesser, or NaN. See `add`."
)


@Operator
def div(
    x: Array | float,
    y: Array | float,
    *,
    axis: int | None = None,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    out: Out = None,
) -> Plan[BinaryForward]:
    """x / y. Integers give floats, unless there is a `rounding_mode`. See `add`."""
    return _arithmetic(choice("rounding_mode", rounding_mode, _DIVISIONS), x, y, axis=axis, out=out)


# Not public as they are, since they have no gradients.
_less = operator_of_kind(_arithmetic, _native.LESS, "less", "")
_equal = operator_of_kind(_arithmetic, _native.EQUAL, "equal", "")


def less(x: Array | float, y: Array | float, *, axis: int | None = None, out: Out = None) -> Array:
    """x < y. See `add`."""
    return _less(x, y, axis=axis, out=out)


def equal(x: Array | float, y: Array | float, *, axis: int | None = None, out: Out = None) -> Array:
    """x == y. See `add`."""
    return _equal(x, y, axis=axis, out=out)


def _read_operands(x: Array, y: Array, out: Out, *, wants_float: bool) -> Call:
    """Gives them one dtype, that of their sum."""
    arrays = {"x": x, "y": y}
    name = "y" if isinstance(y, Real) else "x" if isinstance(x, Real) else None
    number = arrays.pop(name) if name else 0
    call, first = Call.of("binary_forward", out, **arrays), next(iter(arrays))
    if not name:
        call.promote("x", "y")
    dtype = call.form(first).dtype
    if name and libraries_of(number) & {"numpy"}:  # its scalars have a dtype, as its arrays do
        dtype = call.result_type(call.inputs[first].array, number)
    if dtype not in FLOATS and (wants_float or not isinstance(number, Integral)):
        call.convert(first, dtype)
        dtype = call.result_type(call.inputs[first].array, 1.0)
    for operand in arrays:
        call.convert(operand, dtype)
    if name:
        number = float(number) if dtype in FLOATS else _whole(name, int(number), dtype)
        call.setting.numbers[name] = number
    return call


def _whole(name: str, number: int, dtype: str) -> int:
    limit = 2**31 if dtype == "int32" else 2**63
    if not -limit <= number < limit:
        raise OverflowError(f"{name}: {number} is out of range for {dtype}")
    return number
