"""PyTorch's matrix product, at the precision of the scan beside it.

On CUDA only global settings choose that precision. They are changed for one launch, and put back.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any, Literal

import torch
from torch import Tensor

# The untyped calls behind torch.backends. Unlike `allow_tf32`, they work whichever of PyTorch's two
# APIs has set the precision.
_settings: Any = torch._C
_get_precision: Callable[[str, str], str] = _settings._get_fp32_precision_getter
_set_precision: Callable[[str, str, str], None] = _settings._set_fp32_precision_setter

# A level that is "none" takes its value from the next.
_MATMUL_LEVELS = (("cuda", "matmul"), ("cuda", "all"), ("generic", "all"))

# Or one thread would take another's passing change for the user's setting.
_lock = Lock()


def allows_tf32(operator: Literal["rnn", "matmul"]) -> bool:
    with _lock:
        return _get_precision("cuda", operator) == "tf32"


# torch.compiler.assume_constant_result, without the second that it takes to import the compiler.
vars(allows_tf32)["_dynamo_marked_constant"] = True


def multiply(a: Tensor, b: Tensor, out: Tensor, allow_tf32: bool, adds: bool = False) -> None:
    """Writes `a @ b` to `out`, or adds it. Autocast leaves both forms alone."""
    if not out.is_cuda:
        _multiply(a, b, out, adds)
        return
    with _lock:
        restore = set_cublas_precision(out.dtype, allow_tf32)
        try:
            _multiply(a, b, out, adds)
        finally:
            restore()


def _multiply(a: Tensor, b: Tensor, out: Tensor, adds: bool) -> None:
    if adds:
        out.addmm_(a, b)
    else:
        (torch.mm if out.dim() == 2 else torch.matmul)(a, b, out=out)


def set_cublas_precision(dtype: torch.dtype, allow_tf32: bool) -> Callable[[], None]:
    """Sets TF32 for float32, or sums in float32 for 16 bits. Returns a function that undoes it."""
    if dtype is torch.bfloat16:
        return _forbid_short_reduction(
            _settings._get_cublas_allow_bf16_reduced_precision_reduction,
            _settings._set_cublas_allow_bf16_reduced_precision_reduction,
        )
    if dtype is torch.float16:
        return _forbid_float16_sums()
    if dtype is torch.float64 or (_get_precision("cuda", "matmul") == "tf32") == allow_tf32:
        return lambda: None
    before = _own_precision(0)
    _set_precision("cuda", "matmul", "tf32" if allow_tf32 else "ieee")
    return lambda: _set_precision("cuda", "matmul", before)


def _forbid_short_reduction(
    get: Callable[[], tuple[bool, bool]], put: Callable[[bool, bool], None]
) -> Callable[[], None]:
    was_allowed, may_split = get()
    put(False, may_split)
    return lambda: put(was_allowed, may_split)


def _forbid_float16_sums() -> Callable[[], None]:
    restore_reduction = _forbid_short_reduction(
        _settings._get_cublas_allow_fp16_reduced_precision_reduction,
        _settings._set_cublas_allow_fp16_reduced_precision_reduction,
    )
    was_allowed = _settings._get_cublas_allow_fp16_accumulation()
    _settings._set_cublas_allow_fp16_accumulation(False)

    def restore() -> None:
        _settings._set_cublas_allow_fp16_accumulation(was_allowed)
        restore_reduction()

    return restore


def _own_precision(level: int) -> str:
    """What was set at this level. PyTorch shows only the result, which may be inherited."""
    shown = _get_precision(*_MATMUL_LEVELS[level])
    if shown == "none" or level + 1 == len(_MATMUL_LEVELS):
        return shown
    above = _MATMUL_LEVELS[level + 1]
    if _get_precision(*above) != shown:
        return shown
    before = _own_precision(level + 1)
    _set_precision(*above, "ieee" if shown == "tf32" else "tf32")
    is_inherited = _get_precision(*_MATMUL_LEVELS[level]) != shown
    _set_precision(*above, before)
    return "none" if is_inherited else shown
