"""The interfaces. Each gives trimtab's call and its namesake's, or None if it lacks the feature."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch

import trimtab.torch as tt
from bench import c_api, spellings
from bench.case import Tensors
from bench.described import Described
from bench.draw import Draw
from bench.interfaces.features import TIDY, UNTIDY
from bench.spellings import as_tuple


class Pair(NamedTuple):
    """Each call gives the outputs, or in training the gradients."""

    ours: Callable[[], Any]
    stock: Callable[[], Any]
    peer: str = "eager"


class Operands(NamedTuple):
    inputs: Tensors
    gradients: Tensors  # that arrive in training

    @property
    def leaves(self) -> list[torch.Tensor]:
        return [each for each in self.inputs if each.requires_grad]

    def step(self, forward: Callable[[], Any]) -> Callable[[], Any]:
        leaves, gradients = self.leaves, self.gradients
        return (lambda: torch.autograd.grad(forward(), leaves, gradients)) if leaves else forward


def draw_operands(case: Described, draw: Draw) -> Operands:
    inputs = case.inputs(draw)
    with torch.no_grad():
        outputs = case.stock(*inputs) if case.training else ()
    return Operands(inputs, tuple(draw.gradient_for(each, case.dtype) for each in outputs))


def _eager(case: Described, given: Operands) -> Callable[[], Any]:
    return given.step(case.bound(spellings.stock, given.inputs))


def _functions(case: Described, given: Operands) -> Pair:
    return Pair(given.step(case.bound(spellings.trimtab_torch, given.inputs)), _eager(case, given))


def _convert(case: Described, given: Operands) -> Pair | None:
    ours, stock = (case.bound(spellings.module, given.inputs) for _ in range(2))
    x = given.inputs[0]
    return ours and Pair(given.step(partial(tt.convert(ours), x)), given.step(partial(stock, x)))


def _compiled(backend: str, peer: str, case: Described, given: Operands) -> Pair | None:
    """A graph that the backend leaves as it is runs the peer's own code, and is not timed."""
    if case.function in spellings.CELLS:  # Dynamo does not trace them
        return None
    torch.compiler.reset()
    forward = partial(_stock, case, given.inputs)
    if not _is_rewritten(forward, is_before_inductor=peer == "inductor"):
        return None
    ours, stock = (torch.compile(forward, backend=name, fullgraph=True) for name in (backend, peer))
    return Pair(given.step(ours), given.step(stock), f"backend={peer}")


def _stock(case: Described, inputs: Tensors) -> Tensors:
    return case.stock(*inputs)


def _is_rewritten(forward: Callable[[], Any], is_before_inductor: bool) -> bool:
    changed = []

    def compare(module: torch.fx.GraphModule, _: object) -> Any:
        before = module.code
        import_module("trimtab.torch._backend.entry")._rewrite(module, is_before_inductor)
        changed.append(module.code != before)
        return module.forward

    torch.compile(forward, backend=compare, fullgraph=True)()
    return any(changed)


def _array_step(case: Described, inputs: Any, gradients: Any, given: Operands) -> Callable[[], Any]:
    call = case.bound(spellings.trimtab_arrays, inputs)
    forward = partial(getattr(call.func, "forward", call.func), **call.keywords)
    names = [f"d{n}" for n, x in zip(case.operands, given.inputs, strict=True) if x.requires_grad]
    gradients = gradients[::-1] if case.function == "var_mean" else gradients

    def train() -> Any:
        made = forward().backward(*gradients)
        return tuple(getattr(made, name) for name in names)

    if case.training:
        return train
    if case.function in spellings.CELLS:
        return lambda: call()[0]
    if "sum" in case.options:
        return lambda: ((made := forward()).y, made.sum)
    return (lambda: call()[::-1]) if case.function == "var_mean" else call


def _arrays(case: Described, given: Operands) -> Pair | None:
    if case.dtype is torch.bfloat16:
        return None
    name = "NumPy" if given.inputs[0].is_cpu else "CuPy"
    library = import_module(name.lower())
    inputs, gradients = ([library.from_dlpack(x.detach()) for x in some] for some in given)
    ours = _array_step(case, inputs, gradients, given)
    namesake = not case.training and case.bound(partial(spellings.array_namesake, library), inputs)
    return Pair(ours, namesake, name) if namesake else Pair(ours, _eager(case, given))


def _from_c(case: Described, given: Operands) -> Pair | None:
    if case.function in spellings.CELLS:  # the streaming step has a table of its own
        return None
    step = _array_step(case, [each.detach() for each in given.inputs], given.gradients, given)
    return Pair(c_api.repeating(step, given.inputs[0].device), _eager(case, given))


class Route(NamedTuple):
    pair: Callable[[Described, Operands], Pair | None]
    inputs: tuple[str, ...] = TIDY  # the others would only time the same kernels again


ROUTES = {
    "functions": Route(_functions, (*TIDY, *UNTIDY)),
    "convert": Route(_convert, (*TIDY, "last")),
    "trimtab": Route(partial(_compiled, "trimtab", "eager"), (*TIDY, "last")),
    "trimtab_inductor": Route(partial(_compiled, "trimtab_inductor", "inductor"), (*TIDY, "last")),
    "arrays": Route(_arrays),
    "C": Route(_from_c),
}


def results_of(call: Callable[[], Any]) -> Tensors:
    return tuple(x if torch.is_tensor(x) else torch.from_dlpack(x) for x in as_tuple(call()))
