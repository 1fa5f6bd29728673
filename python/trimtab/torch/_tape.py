"""The backward pass of a call that the extension recorded.

The extension runs a usual first-order one itself. Any other is the pass's own `backward`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from trimtab import _native
from trimtab.torch._function import BareFunction, starts_no_graph, wanted_gradients
from trimtab.torch._host import attach_node
from trimtab.torch._modes import is_traced
from trimtab.torch._pass import Pass, Tensors
from trimtab.torch._stock import constant_when_compiled

_PASSES: dict[str, type[Pass]] = {}


class Recalled:
    """Stands in for the `ctx` that the pass's `save` would have filled."""

    def __init__(self, wanted: Sequence[bool], saved: Tensors, others: dict[str, Any]) -> None:
        self.needs_input_grad, self.saved_tensors = wanted, saved
        for name, value in others.items():
            setattr(self, name, value)


def wanted_by(ctx: Any) -> tuple[bool, ...]:
    """A penalty's first pass wants only dx. Other passes are spared the time that asking takes."""
    is_worth_asking = type(ctx) is not Recalled and is_grad_enabled() and not is_traced()
    return wanted_gradients(ctx) if is_worth_asking else ctx.needs_input_grad


def attach_tape(chosen: type[Pass]) -> None:
    """Gives the stable host an autograd function to record the pass with."""
    methods = {"forward": staticmethod(_native.save), "backward": staticmethod(_backward)}
    function: Any = type(chosen.__name__, (BareFunction,), methods)
    _PASSES[_native.attach_function(chosen.kernel.capsule, function.apply)] = chosen


def _backward(ctx: Any, *gradients: Any) -> Tensors:
    saved = ctx.saved_tensors
    if not (is_grad_enabled() or is_traced()):
        found = _native.backward(ctx.tape, ctx.needs_input_grad, saved, gradients)
        if found is not None:
            return found
    return *_in_python(ctx.tape, wanted_by(ctx), saved, gradients), None


@starts_no_graph
def _in_python(tape: bytes, wanted: Sequence[bool], saved: Tensors, gradients: Tensors) -> Tensors:
    chosen, attributes = (_recall if is_dynamo_compiling() else _recall_once)(tape)
    count = chosen.taped_inputs
    ctx = Recalled(wanted, saved, attributes)
    return chosen.backward(ctx, *gradients)[:count]


@constant_when_compiled
def _read(tape: bytes) -> tuple[Any, ...]:
    return _native.recall(tape)


def _recall(tape: bytes) -> tuple[type[Pass], dict[str, Any]]:
    name, *described = _read(tape)
    return _PASSES[name], _PASSES[name].recall(*described)


_recall_once = lru_cache(4096)(_recall)


attach_node(_in_python)
