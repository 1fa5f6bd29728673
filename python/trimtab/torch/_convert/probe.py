"""Tests a rule's claim, by running a class's own forward pass beside trimtab's.

Both run on stand-ins: the module's settings, with random tensors on the CPU and no hooks. So the
module is untouched and may be on any device, and a weight of ones cannot hide a difference.
"""

import warnings
from collections.abc import Callable, Hashable
from copy import copy
from functools import partial
from inspect import Parameter, ismethod, signature
from itertools import product
from math import prod
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.node import map_aggregate

from trimtab.torch._convert.adapted import AdaptedNorm, Case, Findings
from trimtab.torch._convert.classes import class_of
from trimtab.torch._convert.norms import row_shape
from trimtab.torch._convert.rules import NormRule
from trimtab.torch._habits import SHORT_FLOATS, is_cast_by_cuda_autocast
from trimtab.torch._private import TorchDispatchMode
from trimtab.torch._report import Unfit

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
        inherited = {
            *vars(nn.Module()),
            *(n for n, v in vars(module).items() if ismethod(v)),
            "forward",
        }
        computed = getattr(module, "parametrizations", ())
        attributes = {name: value for name, value in vars(module).items() if name not in inherited}
        attributes |= module._parameters | module._buffers
        attributes |= {name: getattr(module, name) for name in computed}
        self.tensors = {n: value for n, value in attributes.items() if isinstance(value, Tensor)}
        self.settings = {n: value for n, value in attributes.items() if n not in self.tensors}
        self.containers = [n for n, v in self.settings.items() if isinstance(v, list | dict | set)]
        self.buffers = set(module._buffers)
        channels = getattr(module, "num_channels", getattr(module, "num_features", None))
        channels = channels or prod(row_shape(module, None) or (8,))
        # ZeRO-3 empties parameters between passes.
        self.shapes = {
            name: getattr(each, "ds_shape", each.shape if each.numel() else (channels,))
            for name, each in self.tensors.items()
        }
        self.features = tuple(self.shapes.get("weight") or row_shape(module, None) or (channels,))

    def key(self) -> Hashable:
        """Equal for modules that would give the same result, as a model's many norms do."""
        plain = bool, int, float, str, tuple, type(None)
        settings = {n: v if isinstance(v, plain) else id(v) for n, v in self.settings.items()}
        return self.original, self.rule, repr((settings, self.shapes))

    def findings(self) -> Findings:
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
            dtypes = self._result_dtypes(shapes[0], False)
            with torch.autocast("cpu"):
                if self._result_dtypes(shapes[0], False) != dtypes:
                    raise Unfit("it chooses its own dtype under autocast")
            with torch.inference_mode(), _LikeCudaAutocast():  # type: ignore[no-untyped-call]
                dtypes |= self._result_dtypes(shapes[0], True)
            gives_view = any(y._is_view() for y in [self._try(_random(shapes[0]))] if y is not None)
            found = Findings(self.rule, "kept", dtypes, self._saving_input(shapes[0]), gives_view)
            self._compare(AdaptedNorm(self.original, found).run_tested, shapes)
            return self._with_layout(found, shapes)

    def _accepted_shapes(self) -> list[Shape]:
        shapes = [(*before, *self.features, *after) for before, after in _AROUND_FEATURES]
        if self.rule.kind == "group":
            shapes.pop()  # a group might be one value, whose variance is all rounding
        accepted = [shape for shape in shapes if self._try(_random(shape)) is not None]
        if not accepted:
            raise Unfit("its forward takes no test input on the CPU, or changes its shape")
        return accepted

    def _dtype_pairs(self) -> list[tuple[torch.dtype, Any]]:
        return list(product(_FLOATS, _FLOATS if "weight" in self.tensors else [None]))

    def _result_dtypes(self, shape: Shape, is_cast: bool) -> dict[Case, torch.dtype]:
        found = {}
        for given, weight in self._dtype_pairs():
            y = self._try(_random(shape).to(given), weight or torch.float32)
            if y is not None and y.dtype != given:
                found[given, weight, is_cast] = y.dtype
        return found

    def _saving_input(self, shape: Shape) -> frozenset[Case]:
        found = set()
        for given, weight in self._dtype_pairs():
            x, saved = _random(shape).to(given).requires_grad_(), list[Tensor]()
            with saved_tensors_hooks(saved.append, lambda _: torch.empty(0)):
                self._try(x, weight or torch.float32)
            if any(each.data_ptr() == x.data_ptr() for each in saved):
                found |= {(given, weight, False), (given, weight, True)}
        return frozenset(found)

    def _with_layout(self, found: Findings, shapes: list[Shape]) -> Findings:
        """Callers may rely on the result's strides, as `.view` does."""
        inputs = [
            torch.empty_permuted(shape, order).copy_(_random(shape))
            for shape in shapes
            for axes in [[*range(len(shape))]]
            for order in (axes, axes[::-1], [0, *axes[2:], 1])
        ]
        results = [(x, y) for x in inputs if (y := self._try(x)) is not None]
        for layout in get_args(Findings.__annotations__["layout"]):
            runner = AdaptedNorm(self.original, found._replace(layout=layout))
            module = self._stand_in(torch.float32)
            if all(runner.run_tested(module, x).stride() == y.stride() for x, y in results):
                return found._replace(layout=layout)
        raise Unfit("its results have a layout of their own")

    def _try(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor | None:
        try:
            y = self._stand_in(dtype).forward(x)
        except Exception:  # a class refuses a shape or a dtype in any way it likes
            return None
        return y if isinstance(y, Tensor) and y.shape == x.shape else None

    def _compare(self, ours: Callable[..., Tensor], shapes: list[Shape]) -> None:
        claim = f"trimtab's {self.rule.kind} norm"
        try:
            # Where eps counts, where it does not, and where a clamp would show.
            scales = (self.settings.get(self.rule.eps_attribute) or 1e-6) ** 0.5, 1.0, 1e3
            for case in product(shapes, scales, (True, False)):
                values, gradients = self._run(ours, *case)
                own_values, own_gradients = self._run(self.original.forward, *case)
                if not _agree(values, own_values, _VALUE_TOLERANCE):
                    raise Unfit(f"its results differ from those of {claim}")
                if not _agree(gradients, own_gradients, _GRADIENT_TOLERANCE):
                    raise Unfit(f"its gradients differ from those of {claim}")
        except Unfit:
            raise
        except Exception as error:
            raise Unfit(f"a comparison with {claim} raised {error!r}") from error

    def _run(
        self, forward: Callable[..., Tensor], shape: Shape, scale: float, training: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        module = self._stand_in(torch.float32).train(training)
        before = dict(vars(module))
        x = (_random(shape) + 0.5).requires_grad_()
        y = forward(module, x * scale)
        is_set = any(n not in before or before[n] is not v for n, v in vars(module).items())
        if is_set or any(len(before[n]) != len(self.settings[n]) for n in self.containers):
            raise Unfit("its forward changes an attribute")
        tensors = [before[name] for name in self.tensors]
        leaves = [x, *(each for each in tensors if each.requires_grad)]
        gradients = torch.autograd.grad(y, leaves, _random(y.shape, 1), materialize_grads=True)
        return [y, *tensors], list(gradients)

    def _stand_in(self, dtype: torch.dtype) -> Any:
        module: nn.Module = object.__new__(self.original)
        nn.Module.__init__(module)
        attributes = vars(module)
        attributes.update(self.settings)
        attributes.update({name: copy(self.settings[name]) for name in self.containers})
        for seed, (name, tensor) in enumerate(self.tensors.items(), 2):
            if not tensor.is_floating_point():  # a count of batches
                attributes[name] = torch.full(self.shapes[name], 2, dtype=tensor.dtype)
            elif name in self.buffers:  # a variance, perhaps
                attributes[name] = _random(self.shapes[name], seed).exp().to(dtype)
            else:
                attributes[name] = _random(self.shapes[name], seed).to(dtype).requires_grad_()
        for index, name in enumerate(self.rule.followed_by, 1):
            attributes[name] = partial(_marked_step, index)
        return module


class _LikeCudaAutocast(TorchDispatchMode):
    """Of the operators in a norm, those that CUDA's autocast casts run in float32.

    In inference mode, a mode sees composite operators whole, as autocast does.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "aten":
            return func(*args, **(kwargs or {}))
        if is_cast_by_cuda_autocast(func):
            args, kwargs = map_aggregate((args, kwargs), _at_least_float32)
        with self:
            result = func.decompose(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


def _at_least_float32(each: Any) -> Any:
    return each.float() if isinstance(each, Tensor) and each.dtype in SHORT_FLOATS else each


def _check_form(module: nn.Module, rule: NormRule) -> None:
    kinds = [each.kind for each in signature(type(module).forward).parameters.values()]
    if kinds[1:] != [Parameter.POSITIONAL_OR_KEYWORD]:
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
