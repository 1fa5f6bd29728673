"""Layer, RMS, group, instance and batch norm."""

from typing import Any

from trimtab import _native
from trimtab._activations import Activation, activation_code
from trimtab._arrays.call import Call, Out
from trimtab._arrays.hosts import Array
from trimtab._arrays.passes import Habits, Operator, Plan, Results, operator_of_kind

_RUNNING = "running_mean", "running_variance"
_HABITS = Habits(any_float=("weight", "bias"))


class NormDoubleBackward(Results, function="norm_double_backward"):
    """The gradients for x, weight, bias and dy. `ddy` is also the forward-mode derivative of y."""

    dx: Array
    dweight: Array
    dbias: Array
    ddy: Array


class NormBackward(Results, function="norm_backward"):
    """The gradient for each input that the forward pass had."""

    dx: Array
    dweight: Array
    dbias: Array
    dresidual: Array

    def double_backward(
        self, ddx: Array = None, ddweight: Array = None, ddbias: Array = None, *, out: Out = None
    ) -> NormDoubleBackward:
        """Takes the gradients that arrive for these; an absent one is 0.

        With a residual, `ddx` and the resulting `dx` are those of the sum.
        """
        return self._tape.run(NormDoubleBackward, out, ddx=ddx, ddweight=ddweight, ddbias=ddbias)


class NormForward(Results, function="norm_forward"):
    """`sum` is x + residual. The biased `variance` and `deviation`, 1 / rstd, come on request."""

    y: Array
    sum: Array
    mean: Array
    rstd: Array
    variance: Array
    deviation: Array

    def backward(self, dy: Array, dsum: Array = None, *, out: Out = None) -> NormBackward:
        """Takes the gradients that arrive for y and for the sum."""
        return self._tape.run(NormBackward, out, dy=dy, dsum=dsum)


@Operator
def layer_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    residual: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    out: Out = None,
) -> Plan[NormForward]:
    """`activation(weight * normalised(x + residual) + bias)`, over the axes from `axis` on."""
    return _plan(_native.LAYER_NORM, **locals())


@Operator
def rms_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float | None = None,
    residual: Array = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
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
    activation: Activation = None,
    negative_slope: float = 0.01,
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
    activation: Activation = None,
    negative_slope: float = 0.01,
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


def _plan(kind: int, x: Array, activation: Activation, **arguments: Any) -> Plan[NormForward]:
    call = Call.of("norm_forward", x=x, kind=kind, **arguments)
    call.options["activation"] = activation_code(activation)
    absent = ("mean",) if kind == _native.RMS_NORM else ()
    if "residual" not in call.inputs:
        return Plan(NormForward, call, ("y",), _HABITS, (*absent, "sum"))
    call.promote("x", "residual")
    return Plan(NormForward, call, ("y",), _HABITS, absent, stand_ins={"x": "sum"})
