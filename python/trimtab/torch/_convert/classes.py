"""Changes a module's class, to one of trimtab's and back.

It stays the same object, so its parameters, hooks and hook handles, and every other reference to
it, need no care.
"""

from collections.abc import Callable, Hashable
from functools import cache
from inspect import signature
from typing import Any

from torch import nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from trimtab.torch._convert import binding
from trimtab.torch._norm.activated import WithActivation

# The bases and the members of a new class.
Parts = tuple[tuple[type, ...], dict[str, Any]]


def class_of(module: nn.Module) -> Any:
    return type_before_parametrizations(module)


def change_class(module: Any, new: type) -> None:
    old_forward = type(module).forward
    if is_parametrized(module):
        # PyTorch keeps the properties in a class of their own, right above the module's real one.
        wrapper = type(module)
        new = type(wrapper.__name__, (new,), dict(vars(wrapper)))
    module.__class__ = new
    binding.follow_class(module, old_forward)
    if isinstance(module, nn.RNNBase):
        module._init_flat_weights()
    vars(module).pop("_eps", None)
    if isinstance(module, WithActivation):
        module.eps = vars(module)["eps"]


@cache
def derive(parts: Callable[..., Parts], original: type, *details: Hashable) -> type:
    """A subclass of `original`, made of `parts(original, *details)`.

    It has the same name, since libraries look modules up by that and write it into their configs.
    """

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_derived, (parts, original, *details), module.__getstate__()

    bases, members = parts(original, *details)
    shared = {
        "__module__": original.__module__,
        "__doc__": original.__doc__,
        "__reduce_ex__": reduce,  # pickle cannot find this class by name, so it makes it again
    }
    return type(original.__name__, bases, shared | members)


def _new_derived(*arguments: Any) -> object:
    return object.__new__(derive(*arguments))


def name_input_as(original: type[nn.Module], forward: Any) -> None:
    """Callers may pass the input by the name that it has in `original`."""
    _, name, *_ = signature(original.forward).parameters
    self, _, *others = forward.__code__.co_varnames
    forward.__code__ = forward.__code__.replace(co_varnames=(self, name, *others))
