"""A method on one module, which follows the module through pickles and copies."""

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from trimtab.torch._private import dynamo_output
from trimtab.torch._stock import constant_when_compiled

RUNNER = "_trimtab"  # the attribute by which a copy of a converted module is known
_MODULE_GLOBALS = vars(nn.modules.module)


class Bound:
    """Unlike Python's method, it can be pickled, follows a shallow copy, and does not keep the
    module, with all its weights, alive until a garbage collection."""

    # functools.wraps copies what is in `__dict__`, and Dynamo wants one.
    __slots__ = ("__dict__", "__func__", "_attributes", "_class", "_module")

    def __init__(self, function: Callable[..., Any], module: nn.Module) -> None:
        self.__func__, self._class, self._attributes = function, type(module), vars(module)
        self._module = weakref.ref(module, partial(_break_cycle, self._attributes))

    @property
    def __self__(self) -> nn.Module:
        module = self._module()
        if module is None:  # the caller kept only the method
            module = object.__new__(self._class)
            object.__setattr__(module, "__dict__", self._attributes)
        return module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if module is None:
            module = self.__self__
        # No hook tells of a copy that took over the attributes, as copy.copy's does.
        if is_dynamo_compiling():
            _trace_the_called_module()
        elif (frame := sys._getframe(1)).f_globals is _MODULE_GLOBALS:
            called = frame.f_locals.get("self", module)
            if called is not module and _is_copy(called, self):
                module = rebound(called)
        return self.__func__(module, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self.__func__, self.__self__)

    @property
    def __wrapped__(self) -> MethodType:
        """For whatever reads a method's signature or source."""
        function = self.__func__
        return MethodType(getattr(self._class, function.__name__, function), self.__self__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


def _break_cycle(attributes: dict[str, Any], _: object) -> None:
    for name in [name for name, value in attributes.items() if type(value) is Bound]:
        del attributes[name]


def _is_copy(called: object, method: Bound) -> bool:
    runner = method._attributes.get(RUNNER, ())
    return isinstance(called, nn.Module) and vars(called).get(RUNNER) is runner


@constant_when_compiled
def _trace_the_called_module() -> bool:
    """Runs while Dynamo traces `Bound.__call__`, and makes its `module` the one that was called.

    The graph is then right for whichever module it is called on, a copy or not.
    """

    frame: Any = dynamo_output().current_tx
    with suppress(AttributeError, KeyError):  # called from elsewhere, or by a Dynamo that differs
        if frame.parent.f_globals is _MODULE_GLOBALS:
            called = frame.parent.symbolic_locals["self"]
            if "self" in (*frame.parent.f_code.co_cellvars, *frame.parent.f_code.co_freevars):
                called = frame.output.side_effects.load_cell(called)
            if _is_copy(called.value, frame.symbolic_locals["self"].value):
                frame.symbolic_locals["module"] = called
    return True


def rebound(copy: nn.Module) -> nn.Module:
    attributes = vars(copy)
    attributes |= {n: Bound(v.__func__, copy) for n, v in attributes.items() if type(v) is Bound}
    return copy
