"""Gives a model's modules their runners, and then fuses them with their activations."""

import re
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import ParametrizationList

from trimtab.torch._convert import binding, fusion
from trimtab.torch._convert.adapted import AdaptedNorm, Findings
from trimtab.torch._convert.blocks import FusingBlock, pairs_in
from trimtab.torch._convert.classes import change_class, class_of
from trimtab.torch._convert.convolutions import CONVOLUTIONS, RoutedConvolution
from trimtab.torch._convert.counterparts import COUNTERPARTS, OURS, stock_base
from trimtab.torch._convert.norms import KINDS, NormRunner, StockNorm
from trimtab.torch._convert.originals import FORWARDS, can_skip, runs_as_stock
from trimtab.torch._convert.probe import Probe
from trimtab.torch._convert.recurrent import StockRecurrent
from trimtab.torch._convert.reverted import Reverted
from trimtab.torch._convert.rules import BUILT_IN_RULES, BlockRule, NormRule, VouchingRule
from trimtab.torch._convert.site import READERS
from trimtab.torch._report import Action, Decision, Unfit, check_reporter

Model = TypeVar("Model", bound=nn.Module)

# PyTorch's forward passes are made of these, and trimtab's would skip an override.
_FORWARD_PARTS = (
    "_apply_instance_norm",
    "_handle_no_batch_input",
    "check_forward_args",
    "check_hidden_size",
    "check_input",
    "get_expected_cell_size",
    "get_expected_hidden_size",
)


def convert(
    model: Model,
    *,
    convolutions: bool = False,
    rules: Iterable[NormRule | BlockRule] = (),
    report: Callable[[Decision], object] | None = None,
) -> Model:
    """Makes `model` use trimtab's norms and recurrent layers, in place, and returns it.

    Modules, their classes, parameters, buffers, hooks and `state_dict` stay the same. It knows the
    classes of torch.nn, and the usual ones of transformers, timm and diffusers. A norm is fused
    with a ReLU, ReLU6, LeakyReLU, PReLU, SiLU, GELU or Hardswish after it, unless a hook could see
    that.

    Args:
        convolutions: Also take the second and higher derivatives of its convolution modules from
            PyTorch's three ordinary passes, which is faster for penalties and meta-learning.
        rules: Further classes to convert. They come before the built-in ones.
        report: Called with a `Decision` for each module that was swapped, fused or left alone:
            `print`, say, or a list's `append`.
    """
    check_model(model)
    check_reporter(report)
    if not isinstance(convolutions, bool):
        raise TypeError(f"convolutions: expected a bool, got {convolutions!r}")
    conversion = _Conversion(_checked(rules), report is not None, convolutions)
    computing = [each for each in model.modules() if isinstance(each, ParametrizationList)]
    for step in conversion.swap, conversion.fuse:
        for name, module in model.named_modules(memo=set(computing)):
            step(name, module)
    if report is not None:
        order = {module: index for index, module in enumerate(model.modules())}
        for _, decision in sorted(conversion.decisions, key=lambda each: order[each[0]]):
            report(decision)
    return model


def convert_one(module: nn.Module, rules: Iterable[NormRule | BlockRule]) -> None:
    """Leaves the submodules as they are."""
    conversion = _Conversion(rules)
    conversion.swap("", module)
    conversion.fuse("", module)


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")


def _checked(rules: object) -> list[NormRule | BlockRule]:
    if isinstance(rules, Iterable):
        rules = list(rules)
        if all(isinstance(rule, NormRule | BlockRule) for rule in rules):
            return rules
    raise TypeError(f"rules: expected a list of NormRule and BlockRule, got {rules!r}")


class _Conversion:
    def __init__(
        self,
        rules: Iterable[NormRule | BlockRule],
        is_reported: bool = False,
        convolutions: bool = False,
    ) -> None:
        rules = (*rules, *BUILT_IN_RULES)
        self.norm_rules = [rule for rule in rules if isinstance(rule, NormRule)]
        self.block_rules = [rule for rule in rules if isinstance(rule, BlockRule)]
        self.is_reported, self.convolutions = is_reported, convolutions
        self.decisions: list[tuple[nn.Module, Decision]] = []
        self.probed: dict[Hashable, Findings | Unfit] = {}

    def swap(self, name: str, module: nn.Module) -> None:
        try:
            if reason := self._swap(module):
                self._note(name, module, "swapped", reason)
        except Unfit as unfit:
            self._note(name, module, "left alone", str(unfit))

    def fuse(self, name: str, owner: nn.Module) -> None:
        runner = binding.runner_of(owner)
        if isinstance(runner, AdaptedNorm):
            for step in runner.steps_after(owner)[:1]:
                if _is_activation(getattr(owner, step)):
                    self._note_pair(name, owner, step, getattr(owner, step), True)
            return
        children: dict[str, Any] = owner._modules
        norms = frozenset(n for n, child in children.items() if fusion.only_normalises(child))
        if not norms or type(owner).forward is nn.Module.forward:
            return
        activations = frozenset(n for n, child in children.items() if _is_activation(child))
        fuse = self._fuse_sequence if _runs_in_sequence(owner) else self._fuse_block
        try:
            pairs = fuse(name, owner, norms, activations)
        except Unfit as unfit:
            self._note(name, owner, "not fused", str(unfit))
            return
        for norm, activation in pairs:
            pair = children[norm], activation, children[activation]
            self._note_pair(_join(name, norm), *pair, can_skip(children[norm]))

    def _swap(self, module: nn.Module) -> str | None:
        """Gives the reason for a swap, or None for a module that is of no concern."""
        runner, cls = binding.runner_of(module), class_of(module)
        is_swapped = isinstance(runner, NormRunner | StockRecurrent | RoutedConvolution)
        if is_swapped:
            binding.attach(module, runner)  # a wrapper may have put the class's forward back
        if is_swapped or isinstance(module, OURS):
            return "it was trimtab's already"
        if self.convolutions and isinstance(module, CONVOLUTIONS):
            _attach(module, RoutedConvolution(cls))
            return "its higher derivatives come from the ordinary passes"
        stock = stock_base(cls)
        if stock is not None and isinstance(module, Reverted):
            change_class(module, COUNTERPARTS[stock])
            return "it was trimtab's before revert"
        rules = [rule for rule in self.norm_rules if rule._applies_to(cls)]
        if rules and (stock is None or cls.forward is not stock.forward):
            return self._adapt(module, rules)
        if stock is not None:
            _check_runs_as(module, stock)
            _attach(module, StockNorm(stock) if stock in KINDS else StockRecurrent(stock))
            return f"it is a torch.nn.{stock.__name__}"
        if not _sounds_convertible(module):
            return None
        if isinstance(module, LazyModuleMixin):
            raise Unfit("it is lazy; convert after the first call")
        raise Unfit("no rule names its class")

    def _adapt(self, module: nn.Module, rules: list[NormRule]) -> str:
        refusals = []
        # The rule that comes closest gives the reason.
        for rule in sorted(rules, key=lambda rule: not hasattr(module, rule.eps_attribute)):
            try:
                findings = self._findings(Probe(module, rule))
            except Unfit as unfit:
                refusals.append(unfit)
            else:
                _attach(module, AdaptedNorm(class_of(module), findings))
                return f"it gives the results of trimtab's {rule.kind} norm"
        raise refusals[0]

    def _findings(self, probe: Probe) -> Findings:
        key = probe.key()
        if key not in self.probed:
            try:
                self.probed[key] = probe.findings()
            except Unfit as unfit:
                self.probed[key] = unfit
        if isinstance(found := self.probed[key], Unfit):
            raise found
        return found

    def _fuse_sequence(
        self, name: str, owner: nn.Module, norms: frozenset[str], activations: frozenset[str]
    ) -> list[tuple[str, str]]:
        following = [(a, b) for a, b in pairwise(owner._modules) if a in norms]
        layers = [owner._modules[b] for _, b in following]
        if any(fusion.is_fusable(each) or type(each) in READERS for each in layers):
            _attach(owner, fusion.FusingSequential())
        return [(a, b) for a, b in following if b in activations]

    def _fuse_block(
        self, name: str, owner: nn.Module, norms: frozenset[str], activations: frozenset[str]
    ) -> list[tuple[str, str]]:
        rules = [rule for rule in self.block_rules if rule._applies_to(class_of(owner))]
        has_rule = bool(rules) or isinstance(binding.runner_of(owner), FusingBlock)
        if not (activations and (has_rule or self.is_reported)):
            return []
        try:
            pairs = pairs_in(owner, norms, activations)
        except Unfit:
            if has_rule:
                raise
            return []
        if any(fusion.is_fusable(owner._modules[activation]) for _, activation in pairs):
            if not has_rule:
                raise Unfit("it has a norm and an activation, but no BlockRule names its class")
            readers = next((r.readers for r in rules if isinstance(r, VouchingRule)), ())
            _attach(owner, FusingBlock(class_of(owner), norms, activations, readers))
        for norm in sorted(norms - dict(pairs).keys()) if has_rule else ():
            reason = "forward does not pass its result straight and only to an activation"
            self._note(_join(name, norm), owner.get_submodule(norm), "not fused", reason)
        return pairs

    def _note_pair(
        self, name: str, norm: nn.Module, following: str, activation: nn.Module, is_free: bool
    ) -> None:
        if not fusion.is_fusable(activation):
            reason = f"no kernel has the activation {following!r}, {activation!r}"
            self._note(name, norm, "not fused", reason)
        elif is_free and runs_as_stock(activation):
            self._note(name, norm, "fused", f"the activation {following!r} follows it")
        else:
            reason = f"it or the activation {following!r} has a hook or a replaced forward"
            self._note(name, norm, "not fused", reason)

    def _note(self, name: str, module: nn.Module, action: Action, reason: str) -> None:
        self.decisions.append((module, Decision(name, class_of(module).__name__, action, reason)))


def _attach(module: nn.Module, runner: binding.Runner) -> None:
    if not binding.can_redirect(module):
        raise Unfit("it has its own forward")
    binding.attach(module, runner)


def _check_runs_as(module: nn.Module, stock: type[nn.Module]) -> None:
    if type(module).forward is not FORWARDS[stock]:
        raise Unfit("it has its own forward")
    for name in _FORWARD_PARTS:
        if hasattr(stock, name) and (
            name in vars(module) or getattr(type(module), name) is not getattr(stock, name)
        ):
            raise Unfit(f"it has its own {name}")


def _runs_in_sequence(module: nn.Module) -> bool:
    return type(module).forward is FORWARDS[nn.Sequential]


def _is_activation(module: object) -> bool:
    """Fusable or not. Libraries keep theirs in a file of this name, as PyTorch does."""
    homes = (base.__module__ for base in type(module).__mro__)
    is_at_home = any(re.search(r"\.activations?(_me)?$", home) for home in homes)
    return is_at_home and not isinstance(module, nn.MultiheadAttention)


def _sounds_convertible(module: nn.Module) -> bool:
    """Only for the report: it is named as a norm or a recurrent layer, and is no wrapper of one."""
    pattern = "(Norm|(?<![a-z])norm)(ali[sz]ation)?(?![a-z])|GRU|LSTM|RNN"
    own, *inner = (re.search(pattern, type(each).__name__) is not None for each in module.modules())
    return own and not any(inner)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
