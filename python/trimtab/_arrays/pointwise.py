"""The pointwise block."""

from trimtab import _native
from trimtab._activations import PointwiseActivation, pointwise_code
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results, arguments_in

_HABITS = Habits(any_float=("x", "bias", "gate", "skip", "slope", "y"))


class PointwiseDoubleBackward(Results, function="pointwise_double_backward"):
    """The gradients for all but the skip, and for dy. `ddy` is also y's forward-mode derivative."""

    dx: Array
    dbias: Array
    dgate: Array
    dslope: Array
    ddy: Array


class PointwiseBackward(Results, function="pointwise_backward"):
    """Each gradient is summed to its operand's shape."""

    dx: Array
    dbias: Array
    dgate: Array
    dskip: Array
    dslope: Array

    def double_backward(
        self,
        ddx: Array = None,
        ddbias: Array = None,
        ddgate: Array = None,
        ddskip: Array = None,
        ddslope: Array = None,
        *,
        out: Out = None,
    ) -> PointwiseDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(PointwiseDoubleBackward, **arguments_in(locals()))


class PointwiseForward(Results, function="pointwise_forward"):
    """The result of a pointwise block."""

    y: Array

    def backward(self, dy: Array, *, out: Out = None) -> PointwiseBackward:
        """Takes the gradient that arrives for y."""
        return self._tape.run(PointwiseBackward, out, dy=dy)


@Operator
def pointwise(
    x: Array,
    bias: Array = None,
    gate: Array = None,
    skip: Array = None,
    *,
    activation: PointwiseActivation = None,
    negative_slope: float = 0.01,
    slope: Array = None,
    dtype: object = None,
    out: Out = None,
) -> Plan[PointwiseForward]:
    """`activation(x + bias) * gate + skip`. These and PReLU's `slope` are broadcast against x.

    By default y's `dtype` holds that of x, and those of the bias, gate and skip that have axes.
    """
    code = pointwise_code(activation)
    operands = {"x": x, "bias": bias, "gate": gate, "skip": skip, "slope": slope}
    call = Call.of("pointwise_forward", out, (), **operands, negative_slope=negative_slope)
    call.options["activation"] = code
    call.set_y_dtype(dtype)
    is_sum = code == _native.IDENTITY and gate is None
    return Plan(PointwiseForward, call, ("y",), _HABITS, unread=("x", "bias") if is_sum else ())
