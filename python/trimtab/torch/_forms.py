"""The shapes and dtypes of a block's inputs, which its gradients take even where it saves none.

An operator takes a dtype as the C library's number for it, with -1 for none.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._host import FLOATS, not_a_tensor

DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in _native.DTYPES)
NO_DTYPE = -1


class Form(NamedTuple):
    shape: Any
    code: int  # of the dtype, or NO_DTYPE for an absent input


def forms_of(tensors: Sequence[Tensor | None]) -> list[Form]:
    return [
        Form((), NO_DTYPE) if t is None else Form(t.shape, DTYPES.index(t.dtype)) for t in tensors
    ]


def out_dtype_code(dtype: torch.dtype | None) -> int:
    if dtype is not None and dtype not in FLOATS:
        raise TypeError(f"out_dtype: must be a float type, got {dtype!r}")
    return NO_DTYPE if dtype is None else DTYPES.index(dtype)


def empty_gradient(
    code: int, saved: Tensor | None, full: Tensor, shape: Any = None
) -> Tensor | None:
    """Like its input if that is saved. Otherwise it has `shape`, or with none is like `full`."""
    if code == NO_DTYPE:
        return None
    if saved is None and shape is not None:
        return full.new_empty(shape, dtype=DTYPES[code])
    return torch.empty_like(full if saved is None else saved, dtype=DTYPES[code])


def unless_full(form: Form, full: Tensor) -> Any:
    """The `shape` for that function."""
    return None if form.code == NO_DTYPE or form.shape == full.shape else tuple(form.shape)


def check_operand(name: str, operand: Any, x: Any, is_full: bool = False) -> None:
    """What the C library checks, for the calls that do not reach it."""
    if not (operand is None or is_tensor_like(operand)):
        raise not_a_tensor(name, operand)
    if not (has_shape(operand) and has_shape(x)):
        return
    own, full = operand.shape, x.shape
    if is_full and own != full:
        raise RuntimeError(f"{name}: has shape {list(own)}, and must have {list(full)}")
    pairs = zip(reversed(own), reversed(full), strict=False)
    if len(own) > len(full) or any(a != 1 and a != b for a, b in pairs):
        raise RuntimeError(f"{name}: of shape {list(own)} does not broadcast to {list(full)}")


def is_tensor_like(argument: object) -> bool:
    return isinstance(argument, Tensor) or hasattr(argument, "__torch_function__")


def has_shape(operand: object) -> bool:
    """A tracer's proxy has none that could be compared, and nor has a nested tensor."""
    return isinstance(operand, Tensor) and not operand.is_nested


def summed_to(gradient: Tensor | None, like: Tensor | None) -> Tensor | None:
    return None if gradient is None or like is None else gradient.sum_to_size(like.shape)
