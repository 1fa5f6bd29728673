"""Makes a copy of a function from its edited syntax tree.

The copy has the original's globals, closure, decorators and line numbers, so tracebacks, debuggers
and torch.compile see ordinary Python.
"""

import ast
import linecache
from collections.abc import Callable, Iterator
from functools import update_wrapper
from inspect import unwrap
from types import CellType, CodeType, FunctionType
from typing import Any, TypeGuard

from trimtab.torch._report import Unfit


def recompile(function: Any, edit: Callable[[ast.FunctionDef], None]) -> tuple[Any, ast.AST]:
    """Gives the copy, and its definition as `edit` left it."""
    inner = unwrap(function)
    if not isinstance(inner, FunctionType):
        raise Unfit("its forward is not a Python function")
    code = inner.__code__
    # The whole file, since imports and enclosing scopes decide how a function compiles.
    source = "".join(linecache.getlines(code.co_filename, inner.__globals__))
    stale = Unfit("the source of its forward is missing, or is not what runs")
    try:
        tree = ast.parse(source)
        if _compile(tree, code) != code:
            raise stale
        (definition,) = (node for node in ast.walk(tree) if _defines(node, code))
    except (SyntaxError, ValueError):
        raise stale from None
    edit(definition)
    return _with_code(function, _compile(ast.fix_missing_locations(tree), code)), definition


def _defines(node: ast.AST, code: CodeType) -> TypeGuard[ast.FunctionDef]:
    return (
        isinstance(node, ast.FunctionDef)
        and node.name == code.co_name
        and (node.decorator_list[0] if node.decorator_list else node).lineno == code.co_firstlineno
    )


def _compile(tree: ast.Module, like: CodeType) -> CodeType | None:
    place = like.co_name, like.co_firstlineno
    codes = _nested(compile(tree, like.co_filename, "exec", dont_inherit=True))
    return next((code for code in codes if (code.co_name, code.co_firstlineno) == place), None)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _with_code(function: Any, code: Any) -> Any:
    """Decorators do not run again: each wrapper is copied, to close over the copy inside it."""
    closure = getattr(function, "__closure__", None) or ()
    attributes = dict(vars(function))
    if "__wrapped__" in attributes:
        holds = [cell.cell_contents is function.__wrapped__ for cell in closure]
        if not any(holds):
            raise Unfit("its forward has a decorator that cannot be copied")
        inner = attributes["__wrapped__"] = _with_code(function.__wrapped__, code)
        closure = tuple(CellType(inner) if h else c for h, c in zip(holds, closure, strict=True))
        code = function.__code__
    copy = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(copy, function).__dict__ = attributes
    return copy
