"""Planning costs a small call ten times what its kernel does. So a call on NumPy arrays leaves a
recipe, which later calls with the same shapes, strides, dtypes and options follow."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from trimtab import _native
from trimtab._arrays.call import Call
from trimtab._arrays.hosts import Array
from trimtab._threads import get_num_threads

_CONSTANTS = frozenset({type(None), bool, int, str})
_CPU = _native.CPU, 0


def signature_of(arguments: Sequence[Any]) -> list[object] | None:
    """All that a plan depends on, or None if an argument is of another kind."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    signature: list[object] = []
    for each in arguments:
        kind = type(each)
        if kind is ndarray:
            signature += each.shape, each.strides, each.dtype
        elif kind in _CONSTANTS:
            signature += kind, each
        elif kind is float:
            signature += kind, each.hex()  # which tells the zeros apart
        elif kind is tuple and all(type(item) is int for item in each):
            signature += kind, each
        else:
            return None
    return signature


class Recipe(NamedTuple):
    function: str
    options: dict[str, object]
    numbers: dict[str, float]
    given: list[tuple[str, int]]  # operands, by their place among the arguments and then the new
    new: list[Callable[[], Array]]
    returned: list[int]

    def follow(self, arguments: Sequence[Any]) -> list[Array] | None:
        """None if NumPy will not export one of the arrays as writable."""
        arrays = [*arguments]
        for make in self.new:
            arrays.append(make())
        tensors: dict[str, object] = {**self.numbers}
        try:
            for name, place in self.given:
                tensors[name] = arrays[place].__dlpack__()
        except BufferError:
            return None
        _native.run(self.function, self.options, tensors, _CPU, 0, get_num_threads(), _workspace)
        return [arrays[place] for place in self.returned]


def recipe_of(call: Call, arguments: Sequence[Any], returned: Sequence[str]) -> Recipe | None:
    """Of a call that has run. It has none if it copied an input, or if one array had two roles."""
    arrays = [(id(each), place) for place, each in enumerate(arguments) if hasattr(each, "strides")]
    places = dict(arrays)
    copied = any(id(each.array) not in places for each in call.inputs.values())
    if copied or len(places) < len(arrays) or not call.outputs.keys() >= set(returned):
        return None
    new = [each.array for each in call.outputs.values() if id(each.array) not in places]
    places |= {id(each): place for place, each in enumerate(new, len(arguments))}
    given = {name: places[id(each.array)] for name, each in (call.inputs | call.outputs).items()}
    return Recipe(
        call.function,
        call.options,
        call.setting.numbers,
        list(given.items()),
        [partial(type(each), each.shape, each.dtype, None, 0, each.strides) for each in new],
        [given[name] for name in returned],
    )


def _workspace(size: int) -> object:
    return sys.modules["numpy"].empty(size, "int8").__dlpack__()
