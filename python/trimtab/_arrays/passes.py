"""An operator's three passes, and what each hands to the next."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial, update_wrapper
from inspect import Signature, signature
from itertools import product, repeat
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from trimtab._arrays.call import Call, Out, Setting, operands_of
from trimtab._arrays.hosts import Array
from trimtab._arrays.recipes import Recipes, key_of
from trimtab._arrays.views import Form, View

Arguments = ParamSpec("Arguments")
Pass = TypeVar("Pass", bound="Results")


@dataclass
class _Kept:
    """An input of the later passes. All the tapes that follow from one share it."""

    name: str  # the caller's name for it
    array: Array  # None once it is lost
    fate: str = "left out"


class Habits(NamedTuple):
    """What the gradient passes need to know of the forward one's arrays, beside its table."""

    any_float: Collection[str] = ()  # a gradient that arrives for these needs no conversion
    partly_written: Collection[str] = ()  # the rest of their gradients is 0
    is_linear: bool = False  # gradients depend on the shapes of what is kept, not on its values
    on_request: Collection[str] = ()  # outputs of the double backward pass
    call: type[Call] = Call


class Tape(NamedTuple):
    """What a gradient pass takes over from the passes before it."""

    setting: Setting
    forms: Mapping[str, Form]  # of x, which are also those of dx and ddx, and so on
    kept: dict[str, _Kept]
    habits: Habits
    recipes: Recipes  # of the gradient passes. Tapes that follow from one recipe share them.

    def run(self, results: type[Pass], out: Out, **arriving: Array | None) -> Pass:
        arguments = [*[each.array for each in self.kept.values()], *arriving.values()]
        repeats = out is None and not self.habits.partly_written
        key = key_of(arguments, (results, *self.kept)) if repeats else None
        if (recipe := self.recipes.get(key)) and (made := recipe.follow(arguments)):
            return results(self._adding(arriving), *made)
        call, outputs = self._plan_and_run(results, out, arriving)
        made = [outputs.get(name) for name in results._names]
        self.recipes.note(key, call, arguments, made)
        read = {name: call.inputs[name].array for name in arriving if name in call.inputs}
        tape = self._adding(read)
        tape.forget_overwritten(call.inputs, call.outputs)
        return results(tape, *made)

    def holding(self, arrays: Iterable[Array]) -> "Tape":
        """The same with other arrays, in the order of `kept`."""
        pairs = zip(self.kept.items(), arrays, strict=False)
        kept = {name: _Kept(each.name, array) for (name, each), array in pairs}
        return Tape(self.setting, self.forms, kept, self.habits, self.recipes)

    def forget_overwritten(self, read: Mapping[str, View], outputs: Mapping[str, View]) -> None:
        """`read` has the views of what is kept."""
        if self.habits.is_linear:
            return
        for (own, view), (name, written) in product(read.items(), outputs.items()):
            if view is not written and view.address == written.address and all(view.form.shape):
                self.kept[own].array, self.kept[own].fate = None, f"overwritten by {name}"

    def _adding(self, gradients: Mapping[str, Array]) -> "Tape":
        added = {name: _Kept(name, each) for name, each in gradients.items() if each is not None}
        return Tape(self.setting, self.forms, self.kept | added, self.habits, self.recipes)

    def _plan_and_run(
        self, results: type[Pass], out: Out, arriving: Mapping[str, Array]
    ) -> tuple[Call, dict[str, Array]]:
        call = self.habits.call(results._function, self.setting, out, self.forms)
        for name, kept in self.kept.items():
            if kept.array is None:
                raise ValueError(f"{kept.name}: was {kept.fate}, and this pass needs it")
            call.read(name, kept.array)
        for name, gradient in arriving.items():
            if gradient is not None:
                self._receive(call, name, gradient)

        def make(name: str) -> Array:
            own = name.lstrip("d")
            return call.allocate(self.forms[own], 0 if own in self.habits.partly_written else None)

        names = [name for name in results._names if name.lstrip("d") in self.forms]
        optional = self.habits.on_request if "double" in results._function else ()
        return call, call.run(names, [name for name in names if name not in optional], make)

    def _receive(self, call: Call, name: str, gradient: Array) -> None:
        own = name.removeprefix("extra_").lstrip("d")
        if own not in self.forms:
            raise ValueError(f"{name}: the forward pass had no array {own}")
        dtype = self.forms[own].dtype
        is_number = isinstance(gradient, int | float)
        call.read(name, call.allocate(Form((), dtype), gradient) if is_number else gradient)
        if own not in self.habits.any_float:
            call.convert(name, dtype)


@dataclass(frozen=True, eq=False)
class Results:
    """The outputs of a pass. One that was left out, or does not apply, is None."""

    _function: ClassVar[str]
    _names: ClassVar[list[str]]
    _tape: Tape = field(repr=False)

    def __init_subclass__(cls, function: str = "") -> None:
        outputs = fields(dataclass(frozen=True, eq=False)(cls))[1:]
        cls._function, cls._names = function, [output.name for output in outputs]


@dataclass
class Plan(Generic[Pass]):
    """A forward pass that is ready to run."""

    results: type[Pass]
    call: Call
    returned: tuple[str, ...]  # the outputs of a plain call
    habits: Habits
    absent: Collection[str] = ()  # the outputs that do not apply
    forms: dict[str, Form] = field(default_factory=dict)  # the table gives any that is not here
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # kept in place of these inputs
    unread: Collection[str] = ()  # the later passes have a row for these, but can do without

    def run(self, usual: Collection[str]) -> dict[str, Array]:
        return self.call.run(self._outputs(), usual, lambda n: self.call.allocate(self._form(n)))

    def run_and_record(self) -> Pass:
        call = self.call
        later = operands_of(call.function.replace("forward", "backward"))
        names = [
            n for n in (*call.inputs, *self._outputs(), *self.stand_ins) if n not in self.unread
        ]
        keeps = {name: self.stand_ins.get(name, name) for name in names if name in later}
        forms = {name: call.form(name) for name in call.inputs}
        forms |= {name: self._form(name) for name in self._outputs() if f"d{name}" in later}
        outputs = self.run({*self.returned, *keeps.values()})
        views = call.inputs | call.outputs
        read = {name: views[source] for name, source in keeps.items() if source in views}
        kept = {
            name: _Kept(source, read[name].array if name in read else None)
            for name, source in keeps.items()
        }
        tape = Tape(call.setting, forms, kept, self.habits, Recipes())
        tape.forget_overwritten(read, call.outputs)
        return self.results(tape, *map(outputs.get, self.results._names))

    def _outputs(self) -> list[str]:
        return [name for name in self.results._names if name not in self.absent]

    def _form(self, name: str) -> Form:
        if name not in self.forms:
            self.forms[name] = self.call.outline(name)
        return self.forms[name]


class Operator(Generic[Arguments, Pass]):
    """A function on arrays that has gradients, by way of its `forward`."""

    def __init__(self, plan: Callable[Arguments, Plan[Pass]]) -> None:
        update_wrapper(self, plan)
        self.__signature__ = signature(plan).replace(return_annotation=Signature.empty)
        self.__module__ = "trimtab"
        self._plan = plan
        self._recipes = Recipes()

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        arguments = *args, *kwargs.values()
        recipe = self._recipes.get(key := key_of(arguments, kwargs))
        returned = recipe and recipe.follow(arguments)
        if not returned:
            plan = self._plan(*args, **kwargs)
            returned = list(map(plan.run(plan.returned).get, plan.returned))
            self._recipes.note(key, plan.call, arguments, returned)
        return tuple(returned) if len(returned) > 1 else returned[0]

    def forward(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Pass:
        """The same call. It gives all its outputs by name, and a `backward` method."""
        arguments = *args, *kwargs.values()
        # Only an output that the caller gives can overwrite what the tape keeps.
        key = key_of(arguments, (Tape, *kwargs)) if kwargs.get("out") is None else None
        if (recipe := self._recipes.get(key)) and (made := recipe.follow(arguments)):
            kind, tape = recipe.tape
            results: Pass = kind(tape.holding(made), *made[len(tape.kept) :])
            return results
        plan = self._plan(*args, **kwargs)
        results = plan.run_and_record()
        tape = results._tape
        made = [each.array for each in tape.kept.values()]
        made += [getattr(results, name) for name in results._names]
        empty = plan.results, tape.holding(repeat(None))
        self._recipes.note(key, plan.call, arguments, made, empty)
        return results

    def __repr__(self) -> str:
        return f"trimtab.{self._plan.__name__}"

    def __reduce__(self) -> str:
        return self._plan.__name__


def arguments_in(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Of a method, from its `locals()`."""
    return {name: value for name, value in variables.items() if name != "self"}


def operator_of_kind(
    plan: Callable[Concatenate[int, Arguments], Plan[Pass]], kind: int, name: str, doc: str
) -> Operator[Arguments, Pass]:
    """One of several operators that share a signature, and differ in the library's `kind`."""
    bound = partial(plan, kind)
    vars(bound).update(__name__=name, __doc__=doc)
    return Operator(bound)
