"""Planning costs a small call ten times what its kernel does. So a call on NumPy's or CuPy's
arrays leaves a recipe, which later calls with the same shapes, strides, dtypes and options follow.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from trimtab import _native
from trimtab._arrays.call import Call
from trimtab._arrays.hosts import Array, Host
from trimtab._arrays.views import NO_SYNCHRONISATION, View, order_of
from trimtab._threads import get_num_threads

Key = tuple[object, ...] | None

MOST_RECIPES = 256  # for each operator

_CONSTANTS = frozenset({type(None), bool, int, str})


def key_of(arguments: Sequence[Any], names: Iterable[object]) -> Key:
    """All that a plan depends on, or None if an argument is of another kind."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    signature = [*names]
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
        elif kind is getattr(sys.modules.get("cupy"), "ndarray", None):
            signature += kind, each.data.device_id, each.shape, each.strides, each.dtype
        else:
            return None
    return tuple(signature)


class Recipe(NamedTuple):
    """An array goes by its place among the arguments, then the new arrays, and then None."""

    host: Host
    function: str
    options: dict[str, object]
    numbers: dict[str, float]
    given: list[tuple[str, int]]
    new: list[Callable[[], Array]]
    returned: list[int]
    tape: Any  # for `forward`: the class of its results, and a tape with no arrays on it

    def follow(self, arguments: Sequence[Any]) -> list[Array] | None:
        """None if NumPy will not export one of the arrays as writable."""
        if not self.host.is_gpu:
            return self._run(arguments, None, 0)
        with self.host.on_device():
            return self._run(arguments, NO_SYNCHRONISATION, self.host.stream())

    def _run(self, arguments: Sequence[Any], waits: int | None, stream: int) -> list[Array] | None:
        arrays: list[Array] = [*arguments, *[make() for make in self.new], None]
        tensors: dict[str, object] = {**self.numbers}
        try:
            for name, place in self.given:
                tensors[name] = arrays[place].__dlpack__(stream=waits)
        except BufferError:
            return None

        def workspace(size: int) -> object:
            return self.host.module.empty(size, "int8").__dlpack__(stream=waits)

        where = self.host.device, stream, get_num_threads()
        _native.run(self.function, self.options, tensors, *where, workspace)
        return [arrays[place] for place in self.returned]


class Recipes(dict[Key, Recipe]):
    def note(
        self,
        key: Key,
        call: Call,
        arguments: Sequence[Any],
        returned: Sequence[Array],
        tape: Any = None,
    ) -> None:
        """Takes a call that has run, if it was one pass, copied nothing, and had no array twice."""
        arrays = [(id(each), at) for at, each in enumerate(arguments) if hasattr(each, "strides")]
        places = dict(arrays)
        if key is None or len(call.passes) != 1 or len(places) < len(arrays):
            return
        function, options, views = call.passes[0]
        new = [each for each in call.outputs.values() if id(each.array) not in places]
        added = [*(each.array for each in new), None]
        places |= {id(each): at for at, each in enumerate(added, len(arguments))}
        if any(id(each.array) not in places for each in (call.inputs | views).values()):
            return
        if len(self) >= MOST_RECIPES:
            self.clear()
        self[key] = Recipe(
            call.host,
            function,
            options,
            call.setting.numbers,
            [(name, places[id(each.array)]) for name, each in views.items()],
            [_maker(call.host, each) for each in new],
            [places[id(each)] for each in returned],
            tape,
        )


def _maker(host: Host, made: View) -> Callable[[], Array]:
    """CuPy takes strides only for memory that is given."""
    shape, dtype = made.array.shape, made.array.dtype
    if not host.is_gpu:
        return partial(host.module.ndarray, shape, dtype, None, 0, made.array.strides)
    if made.form.is_row_major:
        return partial(host.module.empty, shape, dtype)
    return partial(host.empty, shape, dtype, order_of(made.form))
