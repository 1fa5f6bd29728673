"""Liger-Kernel's layer and RMS norm as a peer."""

from collections.abc import Sequence

from torch import Tensor

from bench.case import Call, Case, Pass, Tensors
from bench.draw import Draw
from bench.families.norms import Norm
from bench.passes import prepare_calls
from bench.spellings import EPSILON


def prepare(case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    def layer_norm(*inputs: Tensor) -> Tensors:
        return (LigerLayerNormFunction.apply(*inputs, EPSILON),)

    def rms_norm(*inputs: Tensor) -> Tensors:
        # By default dx overwrites dy, which the next timed call needs.
        offset, casting_mode, in_place = 0.0, "llama", False
        return (LigerRMSNormFunction.apply(*inputs, EPSILON, offset, casting_mode, in_place),)

    assert isinstance(case, Norm)
    return prepare_calls(rms_norm if case.kind == "rms" else layer_norm, case, pass_, draws)
