"""The two backends, which pyproject.toml names to torch.compile."""

import warnings
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from trimtab.torch._backend.flow import Flow
from trimtab.torch._backend.patterns import rewrite
from trimtab.torch._backend.subgraphs import bodies_of, run_regions_eagerly
from trimtab.torch._private import Inductor
from trimtab.torch._report import Decision, Reporter, check_reporter


def trimtab(
    module: GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Gives the graph as Python, for eager autograd to run."""
    others = dict(options or {})
    report = check_reporter(others.pop("report", None))
    if others:
        raise ValueError(f"options: this backend takes only 'report', not {sorted(others)}")
    if mode is not None:
        warnings.warn(f"mode: {mode!r} is for Inductor, and has no effect here", stacklevel=2)
    _tell(report, _rewrite(module, is_before_inductor=False))
    return module.forward


def trimtab_inductor(
    module: GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    """The mode, and all options but the report, are Inductor's."""
    others = dict(options or {})
    report = check_reporter(others.pop("report", None))
    decisions = _rewrite(module, is_before_inductor=True)
    compiled = Inductor(mode, others, None)(module, inputs)
    _tell(report, decisions)  # only now, since Inductor may have Dynamo trace the graph again
    return compiled


def _rewrite(module: GraphModule, is_before_inductor: bool) -> list[Decision]:
    decisions = rewrite(Flow(module.graph), is_before_inductor)
    bodies = bodies_of(module)
    if not is_before_inductor:
        run_regions_eagerly(module)
    for body in bodies:
        decisions += _rewrite(body, is_before_inductor)
    module.recompile()
    return decisions


def _tell(report: Reporter | None, decisions: list[Decision]) -> None:
    for decision in decisions:
        if report is not None:
            report(decision)
