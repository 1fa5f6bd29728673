"""oneDNN as a peer, on the CPU. It works on the tensors' own memory, so no copy is timed."""

from collections.abc import Sequence
from ctypes import c_float, c_int64

import torch
from torch import Tensor

from bench.case import Call, Case, Pass, Tensors
from bench.draw import Draw
from bench.families.arithmetic import Arithmetic
from bench.families.norms import Norm
from bench.families.reductions import Reduction
from bench.peers.onednn_api import Primitive, followed_by
from bench.spellings import EPSILON

# From dnnl_types.h.
FORWARD_TRAINING, BACKWARD = 64, 128
USE_SCALE, USE_SHIFT, RMS_NORM = 0x2, 0x4, 0x20
SWISH, SWISH_AS_SILU = 0x2C, (c_float(1), c_float(0))
BINARY = {"add": 0x1FFF0, "mul": 0x1FFF1, "div": 0x1FFF4}
REDUCTIONS = {"amax": 0x2FFF2, "sum": 0x2FFF4, "vector_norm": 0x2FFF8}
SRC, SRC_1, DST, MEAN, VARIANCE, DIFF_SRC, DIFF_DST = 1, 2, 17, 49, 50, 129, 145
SCALE_AND_SHIFT, DIFF_SCALE_AND_SHIFT = (51, 52), (255, 256)


def prepare(case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    if pass_ is Pass.DOUBLE_BACKWARD:
        raise NotImplementedError("it has no double backward")
    if isinstance(case, Norm):
        layers = [_Norm(case, draw) for draw in draws]
        return [layer.forward() if pass_ is Pass.FORWARD else layer.backward() for layer in layers]
    if pass_ is not Pass.FORWARD:
        raise NotImplementedError("only its norms have gradients")
    if isinstance(case, Arithmetic):
        return [_binary(case, *case.inputs(draw)) for draw in draws]
    assert isinstance(case, Reduction)
    return [_reduction(case, *case.inputs(draw)) for draw in draws]


class _Norm:
    """Its parameters are float32, cast here, untimed. Batch norm keeps no running statistics."""

    def __init__(self, case: Norm, draw: Draw) -> None:
        self._case, self._draw = case, draw
        self._x, *parameters = (tensor.detach() for tensor in case.inputs(draw)[:3])
        self._y = torch.empty_like(self._x)
        self._parameters = [parameter.float() for parameter in parameters]
        mean, variance = torch.zeros(case.statistics_shape), torch.zeros(case.statistics_shape)
        self._operands = {SRC: self._x, MEAN: mean, VARIANCE: variance}
        self._operands |= zip(SCALE_AND_SHIFT, self._parameters, strict=False)

        self._kind = f"{'layer' if case.kind == 'rms' else case.kind}_normalization"
        extra = {"group": (c_int64(case.groups),), "batch": ()}.get(case.kind, (variance,))
        flags = USE_SCALE | (RMS_NORM if case.kind == "rms" else USE_SHIFT)
        self._options = (*extra, c_float(EPSILON), flags)

    def _normalise(self, *, fuses_silu: bool) -> Primitive:
        return Primitive(
            f"{self._kind}_forward",
            (FORWARD_TRAINING, self._x, self._y, *self._options),
            self._operands | {DST: self._y},
            followed_by(SWISH, *SWISH_AS_SILU) if fuses_silu else None,
        )

    def forward(self) -> Call:
        has_silu = self._case.kind == "group"
        # Channels-first, only its slow reference kernel can fuse.
        fuses_silu = has_silu and self._case.channels_last
        steps = [self._normalise(fuses_silu=fuses_silu)]
        if has_silu and not fuses_silu:
            steps.append(_silu_in_place(self._y))
        return _in_turn(steps, (self._y,))

    def backward(self) -> Call:
        if self._case.kind == "rms":
            raise NotImplementedError("its RMS norm's dx wrongly has layer norm's mean term")
        forward = self._normalise(fuses_silu=False)
        forward.run()
        dy, steps = self._draw.gradient_for(self._y, self._case.dtype), []
        if self._case.kind == "group":  # the backward pass fuses nothing
            silu, dy = _silu_backward(self._y, dy)
            steps.append(silu)
        dx = torch.empty_like(self._x)
        dparameters = [torch.empty_like(parameter) for parameter in self._parameters]
        operands = self._operands | {DIFF_DST: dy, DIFF_SRC: dx}
        operands |= zip(DIFF_SCALE_AND_SHIFT, dparameters, strict=False)
        description = BACKWARD, dx, dy, self._x, *self._options, forward.descriptor
        steps.append(Primitive(f"{self._kind}_backward", description, operands))
        return _in_turn(steps, (dx, *dparameters))


def _silu_in_place(x: Tensor) -> Primitive:
    description = FORWARD_TRAINING, SWISH, x, x, *SWISH_AS_SILU
    return Primitive("eltwise_forward", description, {SRC: x, DST: x})


def _silu_backward(x: Tensor, dy: Tensor) -> tuple[Primitive, Tensor]:
    dx = torch.empty_like(x)
    description = SWISH, dx, dy, x, *SWISH_AS_SILU, _silu_in_place(x).descriptor
    return Primitive("eltwise_backward", description, {SRC: x, DIFF_DST: dy, DIFF_SRC: dx}), dx


def _binary(case: Arithmetic, x: Tensor, other: Tensor) -> Call:
    other = other.view((1,) * (x.ndim - other.ndim) + case.other_shape)
    z = torch.empty_like(x)
    binary = Primitive("binary", (BINARY[case.kind], x, other, z), {SRC: x, SRC_1: other, DST: z})
    return _in_turn([binary], (z,))


def _reduction(case: Reduction, x: Tensor) -> Call:
    if case.kind not in REDUCTIONS:
        raise NotImplementedError(f"it has no {case.kind}")
    y = x.new_empty([1 if axis in case.axes else size for axis, size in enumerate(x.shape)])
    order, epsilon = c_float(2), c_float(0)
    description = REDUCTIONS[case.kind], x, y, order, epsilon
    return _in_turn(
        [Primitive("reduction", description, {SRC: x, DST: y})], (y.squeeze(case.axes),)
    )


def _in_turn(primitives: Sequence[Primitive], results: Tensors) -> Call:
    def run() -> Tensors:
        for primitive in primitives:
            primitive.run()
        return results

    return run
