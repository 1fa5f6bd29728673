"""A converted module keeps its class, and gets a `forward` of its own that calls its runner."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, ClassVar

from torch import nn
from torch.compiler import is_dynamo_compiling

from trimtab.torch._convert.bound import RUNNER, Bound, rebound
from trimtab.torch._function import starts_no_graph
from trimtab.torch._modes import is_tracing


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
    runner = None if not is_dynamo_compiling() and is_tracing() else runner_of(self)
    return (type(self).forward if runner is None else runner.run)(self, *args, **kwargs)


def _replicate_for_data_parallel(self: nn.Module) -> nn.Module:
    return rebound(type(self)._replicate_for_data_parallel(self))


def __prepare_scriptable__(self: Any) -> Any:
    """TorchScript compiles only plain methods, and would put a copy in the module's place."""
    detach(self)
    return self.__prepare_scriptable__() if hasattr(self, "__prepare_scriptable__") else self


def is_wrapped(module: Any) -> bool:
    """Whether a call runs more than the class's forward pass, or the runner in its place."""
    own = module.__dict__.get("forward")
    if own is None or type(own) is Bound:
        return False
    is_own_method = isinstance(own, MethodType) and own.__self__ is module
    return not (is_own_method and own.__func__ in (type(module).forward, forward))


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
    places: list[tuple[Any, Callable[[Any], None]]] = [
        (value, partial(attributes.__setitem__, name)) for name, value in attributes.items()
    ]
    for wrapper in _wrappers(module):
        for cell in getattr(wrapper, "__closure__", None) or ():
            with suppress(ValueError):  # its variable is unset
                places.append((cell.cell_contents, partial(setattr, cell, "cell_contents")))
    return [(value, put) for value, put in places if _function_of(value) is function]


def _redirect(module: nn.Module, old: Any, new: Any, bind: Callable[..., Any]) -> None:
    for value, put in _places_of(module, old):
        put(new if value is old else bind(new, value.__self__))


# All converted modules share these frames. If Dynamo started a graph in them, and not in the
# runner's, one model's modules would use up the recompilations of another's.
for _function in forward, Bound.__call__:
    starts_no_graph(_function, nor_do_callees=False)
