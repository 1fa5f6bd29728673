"""One pass of the C library: borrows its inputs, provides its outputs and runs it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from trimtab import _native
from trimtab._arrays.hosts import Array, Host, host_of
from trimtab._arrays.views import Form, View, as_array, note_written, order_of, view
from trimtab._checks import FLOATS, dtype_name, result_dtype
from trimtab._threads import get_num_threads

Out: TypeAlias = Array | Mapping[str, Array | bool] | None

operands_of = cache(_native.operands)


class Setting(NamedTuple):
    """What all the passes of one operation share."""

    host: Host
    namespace: Any  # the first array's library, if that is not the host
    options: dict[str, object]
    numbers: dict[str, float]  # the operands that are no arrays


class Call:
    """Arrays and options go by their names in C."""

    def __init__(
        self, function: str, setting: Setting, out: Out, forms: Mapping[str, Form] | None = None
    ) -> None:
        self.function, self.setting, self.out = function, setting, out
        self.host, self.options = setting.host, setting.options
        self.forms = forms or {}  # of the forward pass's arrays, in a later one
        self.inputs: dict[str, View] = {}
        self.outputs: dict[str, View] = {}
        self.passes: list[tuple[str, dict[str, object], dict[str, View]]] = []  # that have run

    @classmethod
    def of(cls, function: str, out: Out, updated: Collection[str] = (), **arguments: Any) -> "Call":
        """Arguments that the pass's table has a row for are arrays, and the others options.

        The first is an array, and the call is on its device, with results in its library. A
        function that starts by passing on its `locals()` names its operands in one place.
        """
        name, first = next(iter(arguments.items()))
        first = as_array(first)
        host = host_of(name, first)
        is_foreign = not host.owns(first) and hasattr(first, "__array_namespace__")
        namespace = first.__array_namespace__() if is_foreign else None
        call, is_required = (
            cls(function, Setting(host, namespace, {}, {}), out),
            operands_of(function),
        )
        for name, argument in arguments.items():
            if name not in is_required:
                call.options[name] = argument
            elif argument is not None or is_required[name]:
                (call.write if name in updated else call.read)(name, argument)
        return call

    def read(self, name: str, array: Array) -> None:
        self.inputs[name] = view(self.host, name, array)

    def write(self, name: str, array: Array) -> None:
        self.outputs[name] = view(self.host, name, array, is_written=True)

    def form(self, name: str) -> Form:
        return self.inputs[name].form

    def outline(self, name: str) -> Form:
        """The form that the pass's table gives an output."""
        tensors = self._tensors(self.inputs | self.outputs)
        return Form(*_native.outline(self.function, self.options, tensors, name))

    def set_y_dtype(self, dtype: object) -> None:
        """None leaves it to the pass's table."""
        if dtype is not None:
            self.options["y_dtype"] = _native.DTYPES.index(result_dtype(dtype, FLOATS))

    def convert(self, name: str, dtype: str) -> None:
        """Replaces an input of another dtype by a copy."""
        if self.form(name).dtype != dtype:
            self._copy(name, self.form(name)._replace(dtype=dtype))

    def make_row_major(self, name: str) -> None:
        """Replaces an input of another layout by a copy."""
        if not self.form(name).is_row_major:
            self._copy(name, self.form(name)._replace(strides=()))

    def promote(self, first: str, second: str) -> None:
        """Converts two inputs to the dtype of their sum."""
        x, y = self.inputs[first], self.inputs[second]
        if x.form.dtype != y.form.dtype:
            dtype = self.result_type(x.array, y.array)
            self.convert(first, dtype)
            self.convert(second, dtype)

    def result_type(self, x: Array, y: Array | float) -> str:
        """The dtype of `x + y`, by the rule of the first array's library."""
        namespace = self.setting.namespace
        if not hasattr(namespace, "result_type"):
            return self.host.promote(x, y)
        is_own = isinstance(y, Real) or type(y) is type(x)
        x = namespace.from_dlpack(x) if self.host.owns(x) else x
        return dtype_name(namespace.result_type(x, y if is_own else namespace.from_dlpack(y)))

    def allocate(self, form: Form, fill: float | None = None) -> Array:
        with self.host.on_device():
            array = self.host.empty(form.shape, form.dtype, order_of(form))
            if fill is not None:
                array[...] = fill
        return array

    def scratch(self, form: Form) -> View:
        return view(self.host, "workspace", self.allocate(form))

    def run(
        self, names: Sequence[str], usual: Collection[str], make: Callable[[str], Array]
    ) -> dict[str, Array]:
        """Gives the outputs: of all these, the `usual` ones as amended by `out`."""
        wanted = _wanted(names, usual, self.out)
        results = {name: make(name) if each is True else each for name, each in wanted.items()}
        for name, result in results.items():
            self.write(name, result)
        if self.outputs:
            self._launch()
        for name, written in self.outputs.items():
            if wanted.get(name) is not True:
                note_written(written)
        if self.setting.namespace is not None:
            hand_over = self.setting.namespace.from_dlpack
            with self.host.on_device():
                results |= {n: hand_over(results[n]) for n in wanted if wanted[n] is True}
        return results

    def give(self, name: str, form: Form) -> Array:
        """Runs a pass that has one output."""
        return self.run([name], [name], lambda _: self.allocate(form)).get(name)

    def launch(self, views: dict[str, View]) -> None:
        """Writes the outputs among these. A subclass may take several passes to do so."""
        self.run_pass(self.function, self.options, views)

    def run_pass(self, function: str, options: dict[str, object], views: dict[str, View]) -> None:
        where = self.host.device, self.host.stream(), get_num_threads()
        _native.run(function, options, self._tensors(views), *where, self._workspace)
        self.passes.append((function, options, views))

    def _tensors(self, views: dict[str, View]) -> dict[str, object]:
        return {name: views[name].capsule for name in views} | self.setting.numbers

    def _launch(self) -> None:
        host = self.host
        with host.on_device():
            self.launch(self.inputs | self.outputs)
            # DLPack cannot make another library wait before it reads, writes or frees its array.
            if not all(host.owns(each.array) for each in (self.inputs | self.outputs).values()):
                host.wait()

    def _workspace(self, size: int) -> object:
        return self.scratch(Form((size,), "int8")).capsule

    def _copy(self, name: str, form: Form) -> None:
        copy, original = self.allocate(form), self.inputs[name].array
        with self.host.on_device():
            copy[...] = self.host.adopt(original)
            if not self.host.owns(original):
                self.host.wait()
        self.read(name, copy)


def _wanted(names: Sequence[str], usual: Collection[str], out: Out) -> dict[str, Array]:
    """For each output to compute, the caller's array or True."""
    if not isinstance(out, Mapping):
        out = {} if out is None else {names[0]: out}
    for name in out:
        if name not in names:
            raise ValueError(f"out: {name!r} is not among this call's outputs, {(*names,)}")
    targets = {name: out.get(name, name in usual) for name in names}
    return {name: each for name, each in targets.items() if each is not False and each is not None}
