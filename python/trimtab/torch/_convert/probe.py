"""Tests a rule's claim, by running a class's own forward pass beside trimtab's.

Both run on stand-ins: the module's settings, with random tensors on the CPU and no hooks. So the
module is untouched and may be on any device, and a weight of ones cannot hide a difference.
"""

import warnings
from collections.abc import Hashable
from copy import copy
from functools import partial
from inspect import Parameter, signature
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from trimtab.torch._convert.adapted import Dtypes, Recipe, adapted_class, row_shape
from trimtab.torch._convert.classes import class_of
from trimtab.torch._convert.report import Unfit
from trimtab.torch._convert.rules import NormRule

Shape = tuple[int, ...]

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
# Relative to the largest value. The first tells n from n - 1 in a variance of 10,000 elements.
_VALUE_TOLERANCE = 2e-5
_GRADIENT_TOLERANCE = 1e-3
# The axes before and after the features. A norm over another axis than the rule's takes others.
_AROUND_FEATURES = (
    ((2, 3), ()),
    ((2, 3, 5), ()),
    ((4,), (7,)),
    ((4,), (3, 5)),
    ((2,), (3, 2, 5)),
    ((7,), ()),
)


class Probe:
    def __init__(self, module: nn.Module, rule: NormRule) -> None:
        self.rule, self.original = rule, class_of(module)
        _check_form(module, rule)
        inherited = vars(nn.Module())
        computed = getattr(module, "parametrizations", ())
        attributes = {name: value for name, value in vars(module).items() if name not in inherited}
        attributes |= module._parameters | module._buffers
        attributes |= {name: getattr(module, name) for name in computed}
        self.tensors = {n: value for n, value in attributes.items() if isinstance(value, Tensor)}
        self.settings = {n: value for n, value in attributes.items() if n not in self.tensors}
        self.containers = [n for n, v in self.settings.items() if isinstance(v, list | dict | set)]
        self.buffers = set(module._buffers)
        channels = getattr(module, "num_channels", getattr(module, "num_features", 8))
        self.features = row_shape(module, self.tensors.get("weight")) or (channels,)

    def key(self) -> Hashable:
        """Equal for modules that would give the same result, as a model's many norms do."""
        plain = bool, int, float, str, tuple, type(None)
        settings = {n: v if isinstance(v, plain) else id(v) for n, v in self.settings.items()}
        shapes = {name: tensor.shape for name, tensor in self.tensors.items()}
        return self.original, self.rule, repr((settings, shapes))

    def recipe(self) -> Recipe:
        """Raises Unfit unless trimtab's forward pass gives what the class's own does."""
        if prod(self.features) < 2:
            raise Unfit("its weight is too small to test it with")
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.device("cpu"),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            shapes = self._accepted_shapes()
            dtypes = self._result_dtypes(shapes[0])
            with torch.autocast("cpu"):
                if self._result_dtypes(shapes[0]) != dtypes:
                    raise Unfit("it chooses its own dtype under autocast")
            recipe = Recipe(self.rule, dtypes, self._makes_rows_contiguous(shapes[0]))
            self._compare(adapted_class(self.original, recipe), shapes)
        return recipe

    def _accepted_shapes(self) -> list[Shape]:
        shapes = [(*before, *self.features, *after) for before, after in _AROUND_FEATURES]
        if self.rule.kind == "group":
            shapes.pop()  # a group might be one value, whose variance is all rounding
        accepted = [shape for shape in shapes if self._try(_random(shape)) is not None]
        if not accepted:
            raise Unfit("its forward takes no test input on the CPU, or changes its shape")
        return accepted

    def _result_dtypes(self, shape: Shape) -> tuple[tuple[Dtypes, torch.dtype], ...]:
        found = {}
        for given, weight in product(_FLOATS, _FLOATS if "weight" in self.tensors else [None]):
            y = self._try(_random(shape).to(given), weight or torch.float32)
            if y is not None and y.dtype != given:
                found[given, weight] = y.dtype
        return tuple(found.items())

    def _makes_rows_contiguous(self, shape: Shape) -> bool:
        """Callers may rely on that for `.view`, or else on the input's layout."""
        axes = reversed(range(len(shape)))
        y = self._try(_random(shape[::-1]).permute(*axes))
        if y is None:
            return True
        return (y.movedim(1, -1) if self.rule.channels_first else y).is_contiguous()

    def _try(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor | None:
        try:
            y = self._stand_in(self.original, dtype).forward(x)
        except Exception:  # a class refuses a shape or a dtype in any way it likes
            return None
        return y if isinstance(y, Tensor) and y.shape == x.shape else None

    def _compare(self, adapted: type, shapes: list[Shape]) -> None:
        claim = f"trimtab's {self.rule.kind} norm"
        try:
            # Where eps counts, where it does not, and where a clamp would show.
            scales = (self.settings.get(self.rule.eps_attribute) or 1e-6) ** 0.5, 1.0, 1e3
            for case in product(shapes, scales, (True, False)):
                values, gradients = self._run(adapted, *case)
                own_values, own_gradients = self._run(self.original, *case)
                if not _agree(values, own_values, _VALUE_TOLERANCE):
                    raise Unfit(f"its results differ from those of {claim}")
                if not _agree(gradients, own_gradients, _GRADIENT_TOLERANCE):
                    raise Unfit(f"its gradients differ from those of {claim}")
        except Unfit:
            raise
        except Exception as error:
            raise Unfit(f"a comparison with {claim} raised {error!r}") from error

    def _run(
        self, cls: type, shape: Shape, scale: float, training: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        module = self._stand_in(cls, torch.float32).train(training)
        before = dict(vars(module))
        x = (_random(shape) + 0.5).requires_grad_()
        y = module.forward(x * scale)
        is_set = any(n not in before or before[n] is not v for n, v in vars(module).items())
        if is_set or any(len(before[n]) != len(self.settings[n]) for n in self.containers):
            raise Unfit("its forward changes an attribute")
        tensors = [before[name] for name in self.tensors]
        leaves = [x, *(each for each in tensors if each.requires_grad)]
        gradients = torch.autograd.grad(y, leaves, _random(y.shape, 1), materialize_grads=True)
        return [y, *tensors], list(gradients)

    def _stand_in(self, cls: type, dtype: torch.dtype) -> Any:
        module: nn.Module = object.__new__(cls)
        nn.Module.__init__(module)
        attributes = vars(module)
        attributes.update(self.settings)
        attributes.update({name: copy(self.settings[name]) for name in self.containers})
        for seed, (name, tensor) in enumerate(self.tensors.items(), 2):
            if not tensor.is_floating_point():  # a count of batches
                attributes[name] = torch.full(tensor.shape, 2, dtype=tensor.dtype)
            elif name in self.buffers:  # a variance, perhaps
                attributes[name] = _random(tensor.shape, seed).exp().to(dtype)
            else:
                attributes[name] = _random(tensor.shape, seed).to(dtype).requires_grad_()
        for index, name in enumerate(self.rule.followed_by, 1):
            attributes[name] = partial(_marked_step, index)
        return module


def _check_form(module: nn.Module, rule: NormRule) -> None:
    if "forward" in vars(module):
        raise Unfit("it has its own forward")
    kinds = [each.kind for each in signature(module.forward).parameters.values()]
    if kinds != [Parameter.POSITIONAL_OR_KEYWORD]:
        raise Unfit("its forward takes more than an input")
    for name in rule.eps_attribute, *rule.followed_by:
        if not hasattr(module, name):
            raise Unfit(f"it has no attribute {name!r}")
    for name, _ in module.named_children():
        if name not in (*rule.followed_by, "parametrizations"):
            raise Unfit(f"it has a submodule {name!r}")


def _marked_step(index: int, x: Tensor) -> Tensor:
    """In place of a submodule. Any other order or number of these gives another result."""
    return x * (index + 1) + 1


def _random(shape: Shape, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)


def _agree(ours: list[Tensor], theirs: list[Tensor], tolerance: float) -> bool:
    return all(
        a.shape == b.shape and bool((a - b).abs().max() <= tolerance * b.abs().max().clamp(min=1))
        for a, b in zip(ours, theirs, strict=True)
    )
