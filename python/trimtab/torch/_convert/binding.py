"""A converted module keeps its class, and gets a `forward` of its own that calls its runner."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, ClassVar

import torch
from torch import nn
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling

from trimtab.torch._stock import constant_when_compiled

RUNNER = "_trimtab"
_MODULE_GLOBALS = vars(nn.modules.module)


class Runner:
    """What one module runs in place of `replaces`, the forward pass of its class.

    A pickle holds its class and its constructor's arguments.
    """

    methods: ClassVar[tuple[Callable[..., Any], ...]] = ()  # that the module also gets

    def __init__(self, replaces: Any, *arguments: Any) -> None:
        self.replaces, self._arguments = replaces, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def run(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


def runner_of(module: Any) -> Any:
    """None too if the module's class has been patched or swapped since."""
    runner = module.__dict__.get(RUNNER)
    return runner if runner is not None and type(module).forward is runner.replaces else None


def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """A wrapper may hold on to this past `revert`. TorchScript is for runtimes without Python."""
    runner = None if not is_dynamo_compiling() and _is_tracing() else runner_of(self)
    return (type(self).forward if runner is None else runner.run)(self, *args, **kwargs)


class Bound:
    """A method on one module. Unlike Python's, it can be pickled, follows a shallow copy, and
    does not keep the module, with all its weights, alive until a garbage collection."""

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
                module = _rebound(called)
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
    from torch._dynamo.symbolic_convert import InstructionTranslator

    frame: Any = InstructionTranslator.current_tx().output.current_tx
    with suppress(AttributeError, KeyError):  # called from elsewhere, or by a Dynamo that differs
        if frame.parent.f_globals is _MODULE_GLOBALS:
            called = frame.parent.symbolic_locals["self"]
            if "self" in (*frame.parent.f_code.co_cellvars, *frame.parent.f_code.co_freevars):
                called = frame.output.side_effects.load_cell(called)
            if _is_copy(called.value, frame.symbolic_locals["self"].value):
                frame.symbolic_locals["module"] = called
    return True


def _rebound(copy: nn.Module) -> nn.Module:
    attributes = vars(copy)
    attributes |= {n: Bound(v.__func__, copy) for n, v in attributes.items() if type(v) is Bound}
    return copy


def _replicate_for_data_parallel(self: nn.Module) -> nn.Module:
    return _rebound(type(self)._replicate_for_data_parallel(self))


def __prepare_scriptable__(self: Any) -> Any:
    """TorchScript compiles only plain methods, and would put a copy in the module's place."""
    detach(self)
    return self.__prepare_scriptable__() if hasattr(self, "__prepare_scriptable__") else self


def is_wrapped(module: Any) -> bool:
    """Whether a call runs more than the class's forward pass, or the runner in its place."""
    own = module.__dict__.get("forward")
    if own is None or type(own) is Bound:
        return False
    return not (isinstance(own, MethodType) and own.__func__ in (type(module).forward, forward))


def can_redirect(module: nn.Module) -> bool:
    """False if a wrapper hides whether, or where, it calls the class's forward pass."""
    is_declared = hasattr(vars(module).get("forward"), "__wrapped__")
    is_held = is_declared and bool(_places_of(module, type(module).forward))
    return is_held or not is_wrapped(module) or RUNNER in vars(module)


def attach(module: nn.Module, runner: Runner) -> None:
    attributes = vars(module)
    if is_wrapped(module):
        _redirect(module, type(module).forward, forward, Bound)
    else:
        attributes["forward"] = Bound(forward, module)
    attributes[RUNNER] = runner
    attributes |= {each.__name__: Bound(each, module) for each in _methods_of(runner)}


def detach(module: nn.Module) -> None:
    runner = vars(module).pop(RUNNER, None)
    if runner is not None:
        for method in _methods_of(runner):
            vars(module).pop(method.__name__, None)
        follow_class(module, forward)


def _methods_of(runner: Runner) -> tuple[Callable[..., Any], ...]:
    return _replicate_for_data_parallel, __prepare_scriptable__, *runner.methods


def follow_class(module: nn.Module, old: Any) -> None:
    """Makes whatever would call `old` on the module call its class's forward pass."""
    _redirect(module, old, type(module).forward, MethodType)
    if not is_wrapped(module):
        vars(module).pop("forward", None)


def _wrappers(module: nn.Module) -> Iterator[Any]:
    wrapper = vars(module).get("forward")
    while wrapper is not None:
        yield wrapper
        wrapper = None if type(wrapper) is Bound else getattr(wrapper, "__wrapped__", None)


def _function_of(method: Any) -> Any:
    return method.__func__ if type(method) in (Bound, MethodType) else method


def _places_of(module: nn.Module, function: Any) -> list[tuple[Any, Callable[[Any], None]]]:
    """Wrappers keep what they call in a closure, or as Accelerate's hooks do in an attribute."""
    attributes = vars(module)
    closures = (getattr(each, "__closure__", None) or () for each in _wrappers(module))
    places: list[tuple[Any, Callable[[Any], None]]] = [
        *((c.cell_contents, partial(setattr, c, "cell_contents")) for cs in closures for c in cs),
        *((value, partial(attributes.__setitem__, name)) for name, value in attributes.items()),
    ]
    return [(value, put) for value, put in places if _function_of(value) is function]


def _redirect(module: nn.Module, old: Any, new: Any, bind: Callable[..., Any]) -> None:
    for value, put in _places_of(module, old):
        put(new if value is old else bind(new, value.__self__))


# All converted modules share these frames. If Dynamo started a graph in them, and not in the
# runner's, one model's modules would use up the recompilations of another's.
_frames: Any = torch._C._dynamo.eval_frame
for _function in forward, Bound.__call__:
    _skip_this_only = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    _frames.set_code_exec_strategy(_function.__code__, _frames._FrameExecStrategy(*_skip_this_only))
