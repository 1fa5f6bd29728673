"""One pass of the C library: borrows its inputs, provides its outputs and runs it."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from trimtab import _native
from trimtab._arrays.hosts import Array, Host, host_of
from trimtab._arrays.views import View, as_array, note_written, view
from trimtab._checks import dtype_name
from trimtab._threads import get_num_threads

Out: TypeAlias = Array | Mapping[str, Array | bool] | None


class Form(NamedTuple):
    """What an output looks like, if the caller does not give it."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...] | None = None  # row-major by default
    takes_any_float: bool = False  # so a gradient that arrives for it needs no conversion
    fill: float | None = None  # for what the pass does not write


def like(model: View, *, takes_any_float: bool = False) -> Form:
    return Form(model.shape, model.dtype, model.order, takes_any_float)


class Setting(NamedTuple):
    """What all the passes of one operation share."""

    host: Host
    namespace: Any  # the first array's library, if that is not the host
    options: dict[str, object]


class Call:
    """Arrays and options go by their names in C."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.host = setting.host
        self.inputs: dict[str, View] = {}
        self.numbers: dict[str, float] = {}
        self.outputs: dict[str, View] = {}

    @classmethod
    def led_by(cls, name: str, array: Array) -> "Call":
        """A call on the device of `array`, with results in its library."""
        array = as_array(array)
        host = host_of(name, array)
        is_foreign = not host.owns(array) and hasattr(array, "__array_namespace__")
        return cls(Setting(host, array.__array_namespace__() if is_foreign else None, {}))

    def set(self, struct: str, **fields: object) -> None:
        """With no struct, they are fields of the pass's own arguments."""
        self.setting.options.update({f"{struct}.{n}".lstrip("."): fields[n] for n in fields})

    def read(self, name: str, array: Array) -> View:
        self.inputs[name] = view(self.host, name, array)
        return self.inputs[name]

    def read_present(self, **arrays: Array | None) -> dict[str, View]:
        return {name: self.read(name, arrays[name]) for name in arrays if arrays[name] is not None}

    def read_scalar(self, name: str, value: float, dtype: str) -> View:
        return self.read(name, self._allocate(Form((), dtype, fill=value)))

    def update_present(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            if array is not None:
                self.outputs[name] = view(self.host, name, array, is_written=True)

    def convert(self, name: str, dtype: str) -> View:
        """Replaces an input of another dtype by a copy."""
        given = self.inputs[name]
        return (
            given if given.dtype == dtype else self._copy(name, like(given)._replace(dtype=dtype))
        )

    def make_row_major(self, name: str) -> View:
        """Replaces an input of another layout by a copy."""
        given = self.inputs[name]
        return given if given.is_row_major else self._copy(name, Form(given.shape, given.dtype))

    def promote(self, first: str, second: str) -> str:
        """Converts two inputs to the dtype of their sum, and returns it."""
        x, y = self.inputs[first], self.inputs[second]
        dtype = x.dtype if x.dtype == y.dtype else self.result_type(x.array, y.array)
        self.convert(first, dtype)
        self.convert(second, dtype)
        return dtype

    def result_type(self, x: Array, y: Array | float) -> str:
        """The dtype of `x + y`, by the rule of the first array's library."""
        namespace = self.setting.namespace
        if not hasattr(namespace, "result_type"):
            return self.host.promote(x, y)
        is_own = isinstance(y, Real) or type(y) is type(x)
        x = namespace.from_dlpack(x) if self.host.owns(x) else x
        return dtype_name(namespace.result_type(x, y if is_own else namespace.from_dlpack(y)))

    def run(
        self, function: str, forms: Mapping[str, Form], usual: Collection[str], out: Out
    ) -> dict[str, Array]:
        """Gives the outputs: of all those in `forms`, the `usual` ones as amended by `out`."""
        wanted = _wanted(forms, usual, out)
        results = {
            name: self._allocate(forms[name]) if target is True else target
            for name, target in wanted.items()
        }
        self.update_present(**results)
        if self.outputs:
            self._launch(function)
        for name, written in self.outputs.items():
            if wanted.get(name) is not True:
                note_written(written)
        if self.setting.namespace is not None:
            hand_over = self.setting.namespace.from_dlpack
            with self.host.on_device():
                results |= {n: hand_over(results[n]) for n in wanted if wanted[n] is True}
        return results

    def _launch(self, function: str) -> None:
        host, views = self.host, self.inputs | self.outputs
        tensors = {name: views[name].capsule for name in views} | self.numbers
        with host.on_device():
            where = host.device, host.stream(), get_num_threads()
            _native.run(function, self.setting.options, tensors, *where, self._workspace)
            # DLPack cannot make another library wait before it reads, writes or frees its array.
            if not all(host.owns(borrowed.array) for borrowed in views.values()):
                host.wait()

    def _workspace(self, size: int) -> object:
        return view(self.host, "workspace", self._allocate(Form((size,), "int8"))).capsule

    def _allocate(self, form: Form) -> Array:
        order = form.order or tuple(range(len(form.shape)))
        with self.host.on_device():
            array = self.host.empty(form.shape, form.dtype, order)
            if form.fill is not None:
                array[...] = form.fill
        return array

    def _copy(self, name: str, form: Form) -> View:
        copy, original = self._allocate(form), self.inputs[name].array
        with self.host.on_device():
            copy[...] = self.host.adopt(original)
            if not self.host.owns(original):
                self.host.wait()
        return self.read(name, copy)


def _wanted(forms: Mapping[str, Form], usual: Collection[str], out: Out) -> dict[str, Array]:
    """For each output to compute, the caller's array or True."""
    if not isinstance(out, Mapping):
        out = {} if out is None else {next(iter(forms)): out}
    for name in out:
        if name not in forms:
            raise ValueError(f"out: {name!r} is not among this call's outputs, {(*forms,)}")
    targets = {name: out.get(name, name in usual) for name in forms}
    return {
        name: target
        for name, target in targets.items()
        if target is not False and target is not None
    }
