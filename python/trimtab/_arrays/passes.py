"""An operator's three passes, and what each hands to the next."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import partial, update_wrapper
from inspect import Signature, signature
from typing import ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from trimtab._arrays.call import Call, Form, Out, Setting
from trimtab._arrays.hosts import Array
from trimtab._arrays.views import View

Arguments = ParamSpec("Arguments")
Pass = TypeVar("Pass", bound="Results")


@dataclass
class _Kept:
    """An input of the later passes. All the tapes that follow from one share it."""

    name: str  # the caller's name for it
    view: View | None  # None once it is lost
    fate: str = "left out"


class Tape(NamedTuple):
    """What a gradient pass takes over from the passes before it."""

    setting: Setting
    forms: Mapping[str, Form]  # of x, which are also those of dx and ddx, and so on
    numbers: dict[str, float]
    kept: dict[str, _Kept]
    is_linear: bool  # the gradients depend on the shapes of what is kept, not on its values

    def run(self, results: type[Pass], out: Out, **arriving: Array | None) -> Pass:
        call = self._resume()
        for name, gradient in arriving.items():
            if gradient is None:
                continue
            form = self.forms.get(name.lstrip("d"))
            if form is None:
                raise ValueError(f"{name}: the forward pass had no array {name.lstrip('d')}")
            if isinstance(gradient, int | float):
                call.read_scalar(name, gradient, form.dtype)
            else:
                call.read(name, gradient)
            if not form.takes_any_float:
                call.convert(name, form.dtype)
        names = [name for name in results._names() if name.lstrip("d") in self.forms]
        forms = {name: self.forms[name.lstrip("d")] for name in names}
        outputs = call.run(results._function, forms, names, out)
        added = {name: _Kept(name, call.inputs[name]) for name in arriving if name in call.inputs}
        return self._replace(kept=self.kept | added).record(results, call, outputs)

    def record(self, results: type[Pass], call: Call, outputs: dict[str, Array]) -> Pass:
        if not self.is_linear:
            for name, written in call.outputs.items():
                self._forget_overwritten(name, written)
        return results(self, **{name: outputs.get(name) for name in results._names()})

    def _forget_overwritten(self, name: str, written: View) -> None:
        for kept in self.kept.values():
            view = kept.view
            if view and view is not written and view.address == written.address and all(view.shape):
                kept.view, kept.fate = None, f"overwritten by {name}"

    def _resume(self) -> Call:
        call = Call(self.setting)
        call.numbers = self.numbers
        for name, kept in self.kept.items():
            if kept.view is None:
                raise ValueError(f"{kept.name}: was {kept.fate}, and this pass needs it")
            call.read(name, kept.view.array)
        return call


@dataclass(frozen=True, eq=False)
class Results:
    """The outputs of a pass. One that was left out, or does not apply, is None."""

    _function: ClassVar[str]
    _tape: Tape = field(repr=False)

    @classmethod
    def _names(cls) -> list[str]:
        return [output.name for output in fields(cls)[1:]]


@dataclass
class Plan(Generic[Pass]):
    """A forward pass that is ready to run."""

    results: type[Pass]
    call: Call
    out: Out
    outputs: dict[str, Form]
    differentiable: dict[str, Form]  # the inputs that have gradients
    returned: tuple[str, ...]  # the outputs of a plain call
    keeps: Mapping[str, str]  # for each input of the gradient passes, its name in this one
    is_linear: bool = False

    def run(self, usual: Collection[str]) -> dict[str, Array]:
        return self.call.run(self.results._function, self.outputs, usual, self.out)

    def run_and_record(self) -> Pass:
        call = self.call
        outputs = self.run({*self.returned, *self.keeps.values()})
        views = call.inputs | call.outputs
        kept = {
            name: _Kept(source, views.get(source))
            for name, source in self.keeps.items()
            if source in call.inputs or source in self.outputs
        }
        forms = self.outputs | self.differentiable
        tape = Tape(call.setting, forms, call.numbers, kept, self.is_linear)
        return tape.record(self.results, call, outputs)


class Operator(Generic[Arguments, Pass]):
    """A function on arrays that has gradients, by way of its `forward`."""

    def __init__(self, plan: Callable[Arguments, Plan[Pass]]) -> None:
        update_wrapper(self, plan)
        self.__signature__ = signature(plan).replace(return_annotation=Signature.empty)
        self.__module__ = "trimtab"
        self._plan = plan

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        plan = self._plan(*args, **kwargs)
        outputs = plan.run(plan.returned)
        returned = tuple(outputs.get(name) for name in plan.returned)
        return returned if len(returned) > 1 else returned[0]

    def forward(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Pass:
        """The same call. It gives all its outputs by name, and a `backward` method."""
        return self._plan(*args, **kwargs).run_and_record()

    def __repr__(self) -> str:
        return f"trimtab.{self._plan.__name__}"

    def __reduce__(self) -> str:
        return self._plan.__name__


def operator_of_kind(
    plan: Callable[Concatenate[int, Arguments], Plan[Pass]], kind: int, name: str, doc: str
) -> Operator[Arguments, Pass]:
    """One of several operators that share a signature, and differ in the library's `kind`."""
    bound = partial(plan, kind)
    vars(bound).update(__name__=name, __doc__=doc)
    return Operator(bound)
