"""Records the models' calls anew. It traces each through the backend, and runs none of them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import getitem
from typing import Any, get_args

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from bench.calls import RECORDED
from bench.described import Described, Operand
from bench.models import OTHER_WORKLOADS, WORKLOADS, Workload
from bench.spellings import BLOCK, NORMS, REDUCTIONS, dtype_name
from trimtab._activations import PointwiseActivation, pointwise_code
from trimtab.torch._backend.calls import FusedNorm, FusedPointwise
from trimtab.torch._backend.entry import trimtab
from trimtab.torch._backend.operators import ARITHMETIC, operator_of
from trimtab.torch._layouts import is_channels_last, is_stored_in_order

LEAST_BYTES = 10**5  # of a call's first operand; below that, only the host's cost counts
_ACTIVATIONS = {
    pointwise_code(name): name for some in get_args(PointwiseActivation) for name in get_args(some)
}


def main() -> None:
    lines = ["# Written by `python -m bench.calls`: how often, the mode, and the call."]
    for workload in (*WORKLOADS, *OTHER_WORKLOADS):
        counts = calls_of(workload)
        print(f"{workload.name}: {counts.total()} calls, of {len(counts)} kinds", flush=True)
        lines.append(f"# {workload.name}")
        for case, count in counts.items():
            lines.append(f"{count} {'training' if case.training else 'inference'} {case.name}")
    RECORDED.write_text("\n".join(lines) + "\n")


def calls_of(workload: Workload) -> Counter[Described]:
    with torch.device("meta"):
        model, step = workload.build()
    inputs, named = tree_map_only(Tensor, _on_cpu, (step.inputs, step.named))
    counts = Counter[Described]()

    class Traced(BaseException):
        """Dynamo lets it through."""

    def record(module: GraphModule, examples: list[Any]) -> Any:
        trimtab(module, examples)
        found = (case for node in module.graph.nodes for case in _described(node))
        trains = step.kind != "inference"
        large = (case for case in found if case.x.bytes >= LEAST_BYTES)
        counts.update(replace(case, training=case.training and trains) for case in large)
        raise Traced

    torch.compiler.reset()
    traced = replace(step, inputs=inputs, named=named).bound(
        model.to_empty(device="cpu"), lambda m: torch.compile(m, backend=record, fullgraph=True)
    )
    with suppress(Traced):
        traced()
    return counts


def _on_cpu(x: Tensor) -> Tensor:
    return torch.empty_like(x, device="cpu")


def _described(node: Node) -> Iterator[Described]:
    """Broadcast arithmetic and reductions count whether or not the backend routes them here."""
    target, options = node.target, dict[str, Any]()
    if isinstance(target, FusedNorm | FusedPointwise):
        function = target.stands_for
        given = dict(zip(("x", "bias", "gate", "skip"), node.args, strict=False)) | node.kwargs
        options |= {"activation": _ACTIVATIONS[target.activation]} if target.activation else {}
    else:
        function, _, given = operator_of(node)
    given = {"x": given.get("input"), "y": given.get("other")} | given
    names = "x", "y", "weight", "bias", *BLOCK
    values = {n: _example(given[n]) for n in names if isinstance(given.get(n), Node)}
    operands = {n: _operand(each) for n, each in values.items() if isinstance(each, Tensor)}
    if isinstance(target, FusedNorm):
        options |= _norm_options(target, given)
        if target.kind == "batch":
            statistic = Operand(operands["x"].shape[1:2], torch.float32)
            operands |= {"running_mean": statistic, "running_variance": statistic}
    elif function in ARITHMETIC and len({each.shape for each in operands.values()}) == 2:
        if operands["y"].bytes > operands["x"].bytes:
            operands = {"x": operands["y"], "y": operands["x"]}
            values = {"x": values["y"], "y": values["x"]}
        operands["y"] = operands["y"]._replace(dtype=operands["x"].dtype)
    elif function in REDUCTIONS and given.get("dim") is not None:
        dim: Any = given["dim"]
        options["dim"] = dim if isinstance(dim, int) else tuple(dim)
    elif not isinstance(target, FusedPointwise):
        return
    if isinstance(target, FusedNorm | FusedPointwise):
        promoting = {"x", *BLOCK} if isinstance(target, FusedNorm) else operands.keys()
        is_alike = all(operands[n].dtype is target.dtype for n in operands.keys() & promoting)
        options |= {} if is_alike else {"dtype": dtype_name(target.dtype)}
    if operands["x"].dtype.is_floating_point:
        trains = any(getattr(each, "requires_grad", False) for each in values.values())
        for name in operands.keys() & {"gate", "y"} if trains else ():  # such as a rotary table
            is_small = operands[name].shape != operands["x"].shape
            is_fixed = is_small and not values[name].requires_grad and function not in NORMS
            operands[name] = operands[name]._replace(is_fixed=is_fixed)
        yield Described(function, (*operands.items(),), (*options.items(),), trains)


def _example(node: Any) -> Any:
    """A norm's result for its second reader has none of its own."""
    value = node.meta.get("example_value")
    return _example(node.args[0]) if value is None and node.target is getitem else value


def _norm_options(norm: FusedNorm, given: dict[str, Any]) -> dict[str, Any]:
    options = {
        "groups": given.get("num_groups"),
        "rows": not norm.only_axis and norm.axis < -1 and -norm.axis,
        "dim": norm.only_axis and norm.axis,
        "sum": norm.returns_sum,
        "frozen": norm.uses_running_statistics,
    }
    return {name: value for name, value in options.items() if value}


def _operand(x: Tensor) -> Operand:
    """Attention's heads lie as `swapped`."""
    layouts = {
        "": is_stored_in_order(x),
        "last": is_channels_last(x),
        "transposed": x.dim() > 1 and is_stored_in_order(x.mT),
        "swapped": x.dim() > 2 and is_stored_in_order(x.transpose(1, 2)),
    }
    layout = next((name for name, fits in layouts.items() if fits), "sliced")
    return Operand(tuple(x.shape) or (1,), x.dtype, layout)


if __name__ == "__main__":
    main()
