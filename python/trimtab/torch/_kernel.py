"""Binds a pass of the C library to the arguments of a function or an operator."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from trimtab import _native
from trimtab.torch import _host  # noqa: F401, which lends PyTorch to the extension

_ROLES = (
    "read",  # a tensor, or None
    "updated",  # one that may be written
    "operand",  # a tensor or a number
    "option",
    "dim",  # the axes to reduce, of which none stands for all
    "dtype",  # of a reduction's result
    "rows",  # normalized_shape, or False
    "asks",  # whether to give an output, or a list of that for several
    "shape",  # of an output, or None for no output
    "strides",
    "counter",  # a tensor that counts the calls, or None
    "twin",  # whether to give y again, last, for a second reader whose gradient the kernel adds
    "apart",  # whether autograd is to see a norm's sum and the norm as two nodes
    "unset",  # a string, which only `run` takes unless it is empty
)


class Kernel(NamedTuple):
    """Each way allocates the outputs, and gives them as a tuple with None for an absent one.

    The first three take only usual calls on plain tensors, and record them for autograd. For any
    other call, right or wrong, they give None and have done nothing.
    """

    # Needs no checks beforehand. It gives only the outputs that are asked for; a single one bare.
    offer: Callable[..., Any]
    try_call: Callable[..., Any]  # once it is known that nothing traces the call
    try_operator: Callable[..., Any]  # the same, and it changes no argument
    run: Callable[..., Any]  # takes any tensors with memory, records nothing, and raises errors
    capsule: object


def bind(pass_name: str, parameters: str, outputs: str = "", label: str | None = None) -> Kernel:
    """A parameter is `role:name=target`, with a row of the pass's table or an option as its target.

    The role may be left out for a tensor that is read, and for an option, which has a dot in it.
    The name, which errors use, may be left out if it is the target's. An output `_` is always None.
    A profile shows the label, or else the name of the pass.
    """
    described = tuple(map(_parameter, parameters.split()))
    return Kernel(*_native.bind(pass_name, label, described, tuple(outputs.split())))


def _parameter(word: str) -> tuple[int, str, str | None, tuple[str, ...]]:
    found: Any = re.fullmatch(r"(?:(\w+):)?(?:(\w+)=)?(.*)", word)
    role, name, target = found.groups()
    name = name or target.rpartition(".")[2] or role
    if "." in target:
        return _ROLES.index(role or "option"), name, target.lstrip("."), ()
    return _ROLES.index(role or "read"), name, None, tuple(re.findall(r"\w+", target))
