"""Runs trimtab's norms for another library's modules, by a rule that the probe has tested."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from trimtab._activations import Activation
from trimtab.torch import _habits as habits
from trimtab.torch._checkpoint import as_in_first_run
from trimtab.torch._convert.fusion import is_fusable, run_fused
from trimtab.torch._convert.norms import ROW_KINDS, NormRunner, row_shape, stock_layout
from trimtab.torch._convert.originals import runs_as_stock
from trimtab.torch._convert.rules import NormRule
from trimtab.torch._convert.site import ALONE, Site
from trimtab.torch._layouts import strides_of, unviewed
from trimtab.torch._norm.options import compute_dtype
from trimtab.torch._norm.state import Slope, run_rows

# The dtypes of the input, and of the weight if there is one; and whether CUDA's autocast is on.
Case = tuple[torch.dtype, torch.dtype | None, bool]


class Findings(NamedTuple):
    """A rule, and the habits that the probe found in the class."""

    rule: NormRule
    layout: Literal["as torch.nn's", "contiguous", "kept"]
    result_dtypes: dict[Case, torch.dtype]  # where they are not the input's
    saves_input: frozenset[Case]
    gives_view: bool


class AdaptedNorm(NormRunner):
    def __init__(self, cls: type[nn.Module], findings: Findings) -> None:
        super().__init__(findings.rule.kind, cls, cls.forward, findings)
        self.rule, self.layout, self.result_dtypes, self.saves_input, self.gives_view = findings
        self.is_norm_alone = not self.rule.followed_by
        self.is_channels_first = self.rule.channels_first

    def changes_dtype(self, module: Any, x: Tensor) -> bool:
        return any(
            case[0] is x.dtype and not case[2] and _may_be(case[1], module)
            for case in self.result_dtypes
        )

    def steps_after(self, module: nn.Module) -> list[str]:
        """The submodules that follow the norm, without the identities that nothing watches."""
        named = [(name, getattr(module, name)) for name in self.rule.followed_by]
        return [n for n, step in named if not (type(step) is nn.Identity and runs_as_stock(step))]

    def run_tested(self, module: nn.Module, x: Tensor) -> Tensor:
        """For the probe, which must see a refusal, and not the class's own result in its place."""
        y = self._normalise(module, x, None, 0.0, ALONE)
        for name in self.rule.followed_by:
            y = getattr(module, name)(y)
        return y

    def _run_alone(self, module: Any, x: Any) -> Any:
        if self.is_norm_alone:
            return self.normalise(module, x)
        steps = [getattr(module, name) for name in self.rule.followed_by]
        first = 0
        while first < len(steps) and type(steps[first]) is nn.Identity:
            first += 1
        is_fused = first < len(steps) and is_fusable(steps[first])
        y = None
        if is_fused and as_in_first_run(all(runs_as_stock(each) for each in steps[: first + 1])):
            y = run_fused(module, steps[first], x, ALONE)
        if y is None:
            y = self.normalise(module, x)
        else:
            steps = steps[first + 1 :]
        for step in steps if y is not None else ():
            y = step(y)
        return y

    def _normalise(
        self, module: Any, x: Tensor, activation: Activation, slope: Slope, site: Site
    ) -> Tensor:
        rule, weight = self.rule, getattr(module, "weight", None)
        case = x.dtype, None if weight is None else weight.dtype, habits.is_under_cuda_autocast(x)
        if rule.channels_first:
            x, site = x.movedim(1, -1), site._replace(after=())
        strides, own = strides_of(x), self.layout
        layout = stock_layout(rule.kind, module, x, strides) if own == "as torch.nn's" else own
        is_safe = (x.requires_grad and case in self.saves_input) or not habits.is_recorded(
            x, weight
        )
        dtype = self.result_dtypes.get(case, x.dtype)
        x, dtype, makes_contiguous = self._prepared(x, strides, dtype, layout, is_safe, site)
        if rule.kind not in ROW_KINDS:
            return _cast(self._channels(module, x, activation, slope), dtype)
        shape = row_shape(module, weight) or x.shape[-1:]
        if weight is not None and rule.weight_offset:  # 16 bits would round a small weight away
            weight = weight.to(compute_dtype(weight.dtype)) + rule.weight_offset
        bias = getattr(module, "bias", None) if rule.kind == "layer" else None
        eps = getattr(module, rule.eps_attribute)
        others = eps, makes_contiguous, activation, slope
        y = _cast(run_rows(ROW_KINDS[rule.kind], x, shape, weight, bias, None, *others), dtype)
        if not rule.channels_first:
            return y
        y = y.movedim(-1, 1)
        return y if self.gives_view and activation is None else unviewed(y)


def _may_be(dtype: torch.dtype | None, module: Any) -> bool:
    """That of the weight. Reading a parametrised one would compute it."""
    own = module._parameters
    return "weight" not in own or dtype is getattr(own["weight"], "dtype", None)


def _cast(y: Tensor, dtype: torch.dtype) -> Tensor:
    return y if y.dtype is dtype else y.to(dtype)
