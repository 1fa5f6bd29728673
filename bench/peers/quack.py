"""QuACK's layer and RMS norm as a peer."""

from collections.abc import Sequence
from functools import partial

from bench.case import Call, Case, Pass
from bench.draw import Draw
from bench.families.norms import Norm
from bench.passes import prepare_calls
from bench.spellings import EPSILON


def prepare(case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    from quack.rmsnorm import rmsnorm

    assert isinstance(case, Norm)
    if case.kind == "layer":
        return [_layer_norm_call(case, pass_, draw) for draw in draws]
    return prepare_calls(lambda *inputs: (rmsnorm(*inputs, eps=EPSILON),), case, pass_, draws)


def _layer_norm_call(case: Norm, pass_: Pass, draw: Draw) -> Call:
    """It has no autograd function, and wants float32 parameters, which are cast here, untimed."""
    from quack.rmsnorm import layernorm_bwd, layernorm_fwd

    x, *parameters = (tensor.detach() for tensor in case.inputs(draw))
    weight, bias = (parameter.float() for parameter in parameters)
    forward = partial(layernorm_fwd, x, weight, bias, EPSILON, return_rstd=True, return_mean=True)
    if pass_ is Pass.FORWARD:
        return lambda: forward()[:1]
    y, rstd, mean = forward()
    return partial(layernorm_bwd, x, weight, draw.gradient_for(y, case.dtype), rstd, mean)
