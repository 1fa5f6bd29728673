"""Fuses norms and activations inside a class's own forward pass.

Only that method knows which of a shared activation's uses follows a norm, and whether anything else
reads the norm's result. So it is compiled again with one change, which cannot alter what it does:

    x = self.norm(y)
    x = self.act(x)      ->      x = self._run_pair(self.norm, self.act, y)
"""

import ast
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch import nn

from trimtab.torch._convert.classes import Parts, change_class, class_of, derive, original_class
from trimtab.torch._convert.fusion import can_fuse, run_fused
from trimtab.torch._convert.recompile import recompile
from trimtab.torch._convert.report import Unfit

Names = frozenset[str]


def fuse_block(block: nn.Module, norms: Names, activations: Names) -> list[tuple[str, str]]:
    """Gives the pairs of submodules that now run through `_run_pair`."""
    if "forward" in vars(block):
        raise Unfit("it has its own forward")
    original = original_class(block)
    _, definition = _rewrite(original.forward, norms, activations)
    pairs = list(dict.fromkeys(_pairs_in(definition, block)))
    if pairs:
        change_class(block, derive(_fusing, original, norms, activations))
    return pairs


def is_fusing_block(module: nn.Module) -> bool:
    return vars(class_of(module)).get("_run_pair") is _run_pair


def _fusing(original: type[nn.Module], norms: Names, activations: Names) -> Parts:
    try:
        forward, _ = _rewrite(original.forward, norms, activations)
    except Unfit:  # a pickle is loaded where the source is missing, and the pairs run apart
        return (original,), {}
    return (original,), {"forward": forward, "_run_pair": _run_pair}


def _run_pair(self: nn.Module, norm: Any, activation: Any, input: Any) -> Any:
    if can_fuse(norm, activation):
        return run_fused(norm, activation, input)
    return activation(norm(input))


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
            call.args = [inner.func, call.func, input]
            call.func = ast.Attribute(ast.Name("self", ast.Load()), "_run_pair", ast.Load())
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
        case ast.Call(callee, [norm, activation, _]) if _own_attribute(callee) == "_run_pair":
            yield _own_attribute(norm), _own_attribute(activation)
        case ast.If(ast.Compare(left, [ast.Eq()], [ast.Constant(str(mode))]), body, orelse):
            setting = getattr(block, _own_attribute(left) or "", None)
            if isinstance(setting, str):
                children = [*(body if setting == mode else orelse)]
    for child in children:
        yield from _pairs_in(child, block)
