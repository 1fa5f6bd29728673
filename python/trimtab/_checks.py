"""Checks of the options that Python itself must understand. The C library checks the rest."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

Choice = TypeVar("Choice")
Meaning = TypeVar("Meaning")

FLOATS = ("float64", "float32", "float16", "bfloat16")


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an integer, got {value!r}") from None


def choice(name: str, value: Choice, known: Mapping[Choice, Meaning]) -> Meaning:
    try:
        return known[value]
    except (KeyError, TypeError):
        raise ValueError(f"{name}: {value!r} is not one of {(*known,)}") from None


def dtype_name(dtype: object) -> str:
    """Of a name, a NumPy dtype or scalar type, or a dtype that prints as torch's do."""
    return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]


def result_dtype(dtype: object, known: tuple[str, ...]) -> str:
    name = dtype_name(dtype)
    if name not in known:
        raise ValueError(f"dtype: {dtype!r} is not one of {known}")
    return name
