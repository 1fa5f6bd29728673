"""Layer, RMS, group, instance and batch norm."""

from typing import Any

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab._arrays.branch import NormCall
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results, arguments_in, operator_of_kind

_RUNNING = "running_mean", "running_variance"
_ANY_FLOAT = "weight", "bias", "residual", "gate", "input_bias", "scale", "shift", "slope"
_HABITS = Habits(_ANY_FLOAT, on_request=("dresidual", "ddsum"), call=NormCall)
# Without a gate, dx and ddx tell those two.
_GATED_HABITS = _HABITS._replace(on_request=())
_MIXED = {"float16", "float32"}, {"bfloat16", "float32"}


class NormDoubleBackward(Results, function="norm_double_backward"):
    """The gradients for the inputs, dy and dsum. `ddy` is also the forward-mode derivative of y.

    Without a gate, `dresidual` and `ddsum` come on request.
    """

    dx: Array
    dweight: Array
    dbias: Array
    ddy: Array
    ddsum: Array
    dresidual: Array
    dgate: Array
    dinput_bias: Array
    dscale: Array
    dshift: Array
    dskip: Array
    dslope: Array


class NormBackward(Results, function="norm_backward"):
    """The gradient for each input that the forward pass had."""

    dx: Array
    dweight: Array
    dbias: Array
    dresidual: Array
    dgate: Array
    dinput_bias: Array
    dscale: Array
    dshift: Array
    dskip: Array
    dslope: Array

    def double_backward(
        self,
        ddx: Array = None,
        ddweight: Array = None,
        ddbias: Array = None,
        *,
        ddresidual: Array = None,
        ddgate: Array = None,
        ddinput_bias: Array = None,
        ddscale: Array = None,
        ddshift: Array = None,
        ddskip: Array = None,
        ddslope: Array = None,
        out: Out = None,
    ) -> NormDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0."""
        return self._tape.run(NormDoubleBackward, **arguments_in(locals()))


class NormForward(Results, function="norm_forward"):
    """`sum` is the norm's input. The biased `variance` and `deviation`, 1 / rstd, need `out`."""

    y: Array
    sum: Array
    mean: Array
    rstd: Array
    variance: Array
    deviation: Array

    def backward(
        self, dy: Array, dsum: Array = None, *, extra_dy: Array = None, out: Out = None
    ) -> NormBackward:
        """Takes the gradients that arrive for y, for the sum, and from a second reader of y."""
        return self._tape.run(NormBackward, out, dy=dy, dsum=dsum, extra_dy=extra_dy)


@Operator
def layer_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: int = -1,
    only_axis: bool = False,
    epsilon: float = 1e-5,
    residual: Array = None,
    gate: Array = None,
    input_bias: Array = None,
    scale: Array = None,
    shift: Array = None,
    skip: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    slope: Array = None,
    dtype: object = None,
    out: Out = None,
) -> Plan[NormForward]:
    """Normalises over the axes from `axis` on, or with `only_axis` over that one.

        sum = gate * (x + input_bias) + residual
        y = activation((weight * normalised(sum) + bias) * (1 + scale) + shift + skip)

    `slope` is PReLU's. `dtype` is y's, and may be 16-bit beside float32 or the other way round.
    """
    return _plan(_native.LAYER_NORM, **locals())


@Operator
def rms_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: int = -1,
    only_axis: bool = False,
    epsilon: float | None = None,
    residual: Array = None,
    gate: Array = None,
    input_bias: Array = None,
    scale: Array = None,
    shift: Array = None,
    skip: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    slope: Array = None,
    dtype: object = None,
    out: Out = None,
) -> Plan[NormForward]:
    """`layer_norm` with a mean of 0. By default `epsilon` is that of the compute type."""
    plan = _plan(_native.RMS_NORM, **locals())
    if epsilon is None:
        is_wide = plan.call.form("x").dtype == "float64"
        plan.call.options["epsilon"] = 2.0**-52 if is_wide else 2.0**-23
    return plan


@Operator
def group_norm(
    x: Array,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    epsilon: float = 1e-5,
    residual: Array = None,
    gate: Array = None,
    input_bias: Array = None,
    scale: Array = None,
    shift: Array = None,
    skip: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    slope: Array = None,
    dtype: object = None,
    out: Out = None,
) -> Plan[NormForward]:
    """Normalises each sample's groups of channels, in x of shape [N, C, ...]."""
    return _plan(_native.GROUP_NORM, **locals())


def _with_running_statistics(
    kind: int,
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    running_mean: Array = None,
    running_variance: Array = None,
    use_running_statistics: bool = False,
    momentum: float = 0.1,
    biased_running_variance: bool = False,
    epsilon: float = 1e-5,
    residual: Array = None,
    gate: Array = None,
    input_bias: Array = None,
    scale: Array = None,
    shift: Array = None,
    skip: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    slope: Array = None,
    dtype: object = None,
    out: Out = None,
) -> Plan[NormForward]:
    return _plan(**locals(), updated=() if use_running_statistics else _RUNNING)


batch_norm = operator_of_kind(
    _with_running_statistics,
    _native.BATCH_NORM,
    "batch_norm",
    """Normalises each channel of x, of shape [N, C, ...].

    The running statistics are updated in place, or with `use_running_statistics` only read.
    """,
)
instance_norm = operator_of_kind(
    _with_running_statistics,
    _native.INSTANCE_NORM,
    "instance_norm",
    "`batch_norm` of each sample alone. Running statistics follow the samples' average.",
)


def _plan(
    kind: int, x: Array, activation: Activation, dtype: object, **arguments: Any
) -> Plan[NormForward]:
    call = Call.of("norm_forward", x=x, kind=kind, **arguments)
    code = call.options["activation"] = activation_code(activation)
    given = call.inputs
    if "residual" in given:
        of_x, residual = call.form("x").dtype, call.form("residual")
        if not (residual.shape and {of_x, residual.dtype} in _MIXED):
            call.promote("x", "residual")
    if dtype is not None:
        call.set_y_dtype(dtype)
        pair = {call.form("x").dtype, call.outline("y").dtype}
        if len(pair) > 1 and pair not in _MIXED:
            raise ValueError(
                f"dtype: {dtype!r} must be x's, unless one is float32 and the other has 16 bits"
            )
    absent = ("mean",) if kind == _native.RMS_NORM else ()
    unread = ("y", "shift", "skip") if code == _native.IDENTITY else ("y",)
    if "gate" in given:
        habits, stand_ins = _GATED_HABITS, {"x": "sum", "branch": "x"}
    elif "residual" in given or "input_bias" in given:
        habits, stand_ins = _HABITS, {"x": "sum"}
    else:
        return Plan(NormForward, call, ("y",), _HABITS, (*absent, "sum"), unread=unread)
    return Plan(NormForward, call, ("y",), habits, absent, stand_ins=stand_ins, unread=unread)
