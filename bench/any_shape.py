"""Rows for a case that is in no family's table."""

from dataclasses import replace

from bench.case import Pass, Row
from bench.families import arithmetic, norms, recurrent
from bench.families.arithmetic import Arithmetic
from bench.families.norms import Norm
from bench.families.recurrent import Recurrent
from bench.families.reductions import Reduction
from bench.targets import Target

AnyCase = Norm | Arithmetic | Reduction | Recurrent


def rows_for(case: AnyCase, device_type: str, target: Target, note: str = "") -> list[Row]:
    """One for each of the family's passes, with the family's peers."""
    row = Row(case, Pass.FORWARD, target, note=note)
    if isinstance(case, Norm):
        return [replace(row, pass_=pass_, peers=case.peers(pass_)) for pass_ in norms.PASSES]
    if isinstance(case, Arithmetic):
        return [replace(row, pass_=pass_) for pass_ in arithmetic.PASSES]
    if isinstance(case, Reduction):
        return [row]
    if device_type == "cpu":
        row = replace(row, peers=("eager", "onnxruntime"))
    else:
        peers = "torch.nn-graph", *recurrent.CUDNN_PEERS
        row = replace(row, peers=peers, tolerance=recurrent.chain_tolerance(case.dtype))
    return [row, replace(row, case=replace(case, training=True), pass_=Pass.FORWARD_AND_BACKWARD)]
