"""Fuses norms and activations inside a class's own forward pass.

Only that method knows which of a shared activation's uses follows a norm, and whether anything else
reads the norm's result. So it is compiled again with one change, which cannot alter what it does:

    x = self.norm(y)
    x = self.act(x)      ->      x = self._trimtab.run_pair(self, "norm", "act", y)
"""

import ast
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch import nn

from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.bound import RUNNER
from trimtab.torch._convert.fusion import is_fusable, only_normalises, run_pair
from trimtab.torch._convert.recompile import recompile
from trimtab.torch._convert.site import ALONE, Site
from trimtab.torch._report import Unfit

Names = frozenset[str]


class FusingBlock(Runner):
    def __init__(
        self, cls: type[nn.Module], norms: Names, activations: Names, readers: Any
    ) -> None:
        super().__init__(cls.forward, cls, norms, activations, readers)
        self.readers = dict(readers)
        try:
            vars(self)["run"], _ = _rewrite(cls.forward, norms, activations)
        except Unfit:  # a pickle is loaded where the source is missing, and the pairs run apart
            vars(self)["run"] = cls.forward

    def run_pair(self, block: nn.Module, norm_name: str, activation_name: str, x: Any) -> Any:
        norm, activation = _child(block, norm_name), _child(block, activation_name)
        if not (only_normalises(norm) and is_fusable(activation)):
            return activation(norm(x))
        site = ALONE
        if norm_name in self.readers:
            after = [_child(block, name) for name in self.readers[norm_name]]
            site = Site([each for each in after if each is not None], keeps_input=True)
        return run_pair(norm, activation, x, site)


def _child(block: nn.Module, name: str) -> Any:
    """`getattr` finds a submodule only after a search that fails."""
    return block._modules[name] if name in block._modules else getattr(block, name, None)


def pairs_in(block: nn.Module, norms: Names, activations: Names) -> list[tuple[str, str]]:
    """The names of the submodules that would go through `run_pair`."""
    _, definition = _rewrite(type(block).forward, norms, activations)
    return list(dict.fromkeys(_pairs_in(definition, block)))


@cache
def _rewrite(forward: Any, norms: Names, activations: Names) -> tuple[Any, ast.AST]:
    return recompile(forward, _Pairing(norms, activations).edit)


@dataclass
class _Pairing(ast.NodeTransformer):
    norms: Names
    activations: Names

    def edit(self, forward: ast.FunctionDef) -> None:
        forward.body = self._nest(forward.body)
        self.generic_visit(forward)

    def _nest(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Turns a pair of statements into one, with a call inside a call."""
        nested: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                statement.body = self._nest(statement.body)
            if isinstance(statement, ast.If):
                statement.orelse = self._nest(statement.orelse)
            variable = self._consumed_variable(statement)
            if variable is None:
                nested.append(statement)
            else:
                self._append_activation(nested, statement, variable)
        return nested

    def _consumed_variable(self, statement: ast.stmt) -> str | None:
        """The x of `x = self.act(x)` or `return self.act(x)`, whose old value is then gone."""
        argument = _argument(getattr(statement, "value", None), self.activations)
        if not isinstance(argument, ast.Name):
            return None
        is_gone = isinstance(statement, ast.Return) or _assigns(statement, argument.id)
        return argument.id if is_gone else None

    def _append_activation(self, body: list[Any], activation: Any, variable: str) -> None:
        last = body[-1] if body else None
        if isinstance(last, ast.If):  # either branch may end in a norm
            self._append_activation(last.body, activation, variable)
            self._append_activation(last.orelse, activation, variable)
            return
        activation = deepcopy(activation)
        if _assigns(last, variable) and _argument(body[-1].value, self.norms):
            activation.value.args = [body.pop().value]
        body.append(activation)

    def visit_Call(self, call: Any) -> Any:
        self.generic_visit(call)
        inner = _argument(call, self.activations)
        input = _argument(inner, self.norms)
        if input is not None:
            block = ast.Name("self", ast.Load())
            call.args = [block, ast.Constant(inner.func.attr), ast.Constant(call.func.attr), input]
            runner = ast.Attribute(block, RUNNER, ast.Load())
            call.func = ast.Attribute(runner, "run_pair", ast.Load())
        return call

    def visit(self, node: ast.AST) -> Any:
        # In an inner scope, `self` may be something else.
        is_scope = isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Lambda)
        return node if is_scope else super().visit(node)


def _own_attribute(node: Any) -> str | None:
    match node:
        case ast.Attribute(ast.Name("self"), name):
            return name
    return None


def _argument(node: Any, submodules: Names) -> Any:
    """The x of `self.submodule(x)`, or None."""
    match node:
        case ast.Call(callee, [argument], []) if _own_attribute(callee) in submodules:
            return None if isinstance(argument, ast.Starred) else argument
    return None


def _assigns(statement: Any, variable: str) -> bool:
    match statement:
        case ast.Assign([ast.Name(name)]):
            return name == variable
    return False


def _pairs_in(node: ast.AST, block: nn.Module) -> Iterator[tuple[Any, Any]]:
    """Passes over the branches that a setting of the block rules out."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Call(ast.Attribute(ast.Attribute(_, name)), [_, norm, activation, _]) if (
            name == RUNNER
        ):
            yield ast.literal_eval(norm), ast.literal_eval(activation)
        case ast.If(ast.Compare(left, [ast.Eq()], [ast.Constant(str(mode))]), body, orelse):
            setting = getattr(block, _own_attribute(left) or "", None)
            if isinstance(setting, str):
                children = [*(body if setting == mode else orelse)]
    for child in children:
        yield from _pairs_in(child, block)
