"""What PyTorch's norms and GRUs do beside computing: the layouts and dtypes of their results, and
whether they save their input itself. PyTorch is asked about those that differ between versions."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trimtab.torch._layouts import Strides, strides_of
from trimtab.torch._private import FakeTensorMode, are_transforms_active
from trimtab.torch._stock import constant_when_compiled

Layout = Literal["contiguous", "channels_last", "kept"]  # the last is the input's order of axes

SHORT_FLOATS = (torch.float16, torch.bfloat16)
# The most samples that PyTorch gives to cuDNN's batch norm, in eval mode and in training.
_CUDNN_BATCH = (65535, 880801)


def is_cast_by_cuda_autocast(operator: Any) -> bool:
    return bool(operator.has_kernel_for_dispatch_key(torch.DispatchKey.AutocastCUDA))


_RUN_IN_FLOAT32 = {
    kind: is_cast_by_cuda_autocast(getattr(torch.ops.aten, f"{kind}_norm").default)
    for kind in ("layer", "rms", "group", "instance", "batch")
}


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def is_under_cuda_autocast(x: Tensor) -> bool:
    return x.is_cuda and torch.is_autocast_enabled("cuda")


def norm_dtype(kind: str, x: Tensor) -> torch.dtype:
    is_cast = _RUN_IN_FLOAT32[kind] and x.dtype in SHORT_FLOATS and is_under_cuda_autocast(x)
    return torch.float32 if is_cast else x.dtype


def may_be_promoted(kind: str, module: Any, x: Any) -> bool:
    """Some of `vmap`'s rules apply the weight as a step of its own, which promotes the result."""
    if kind == "rms" or not are_transforms_active():
        return False
    weight = module._parameters.get("weight")
    return weight is not None and weight.dtype is not norm_dtype(kind, x)


def norm_layout(kind: str, x: Tensor, strides: Strides, uses_cudnn: Callable[[], bool]) -> Layout:
    """`uses_cudnn` is asked only about a batch norm on a GPU, in an unusual layout."""
    if kind in ("layer", "instance"):
        return "contiguous"
    if kind == "batch":
        is_fresh = strides.is_fresh_last if strides.suggests_last else strides.is_fresh_first
        if is_fresh and strides.suggests_last != strides.is_contiguous:
            return "kept"  # every back end agrees
        if x.is_cuda and not uses_cudnn():
            return "kept"
        if not (x.is_cuda or strides.is_contiguous) and shared_layout(x) == "kept":
            return "channels_last"  # whatever the strides of its axes of size 1
    if not strides.suggests_last:
        return "contiguous"
    if kind == "rms":
        return "kept"
    if kind == "group":
        return "channels_last" if not x.is_cuda or _cuda_groups_keep_layout() else "contiguous"
    return "contiguous" if not x.is_cuda and strides.is_contiguous else "channels_last"


def has_layout(strides: Strides, layout: Layout) -> bool:
    is_fresh = strides.is_fresh_last if layout == "channels_last" else strides.is_fresh_first
    return is_fresh or layout == "kept"


def keeps_layout(kind: str, x: Tensor) -> bool:
    """Whichever back end PyTorch would use."""
    strides = strides_of(x)
    return has_layout(strides, norm_layout(kind, x, strides, uses_cudnn=lambda: True))


def shared_layout(x: Tensor) -> Layout:
    """Of a batch norm across processes."""
    return "kept" if x.dim() in (4, 5) and x.movedim(1, -1).is_contiguous() else "contiguous"


def is_recorded(x: Tensor, weight: Tensor | None) -> bool:
    return x.requires_grad or (weight is not None and weight.requires_grad)


def rms_norm_saves_input(x: Tensor, weight: Tensor | None, strides: Strides) -> bool:
    """All but CUDA's fused kernel go by steps, which start with a cast to float32."""
    is_fused = x.is_cuda and (weight is None or weight.dtype is x.dtype)
    if is_fused and not strides.suggests_last:
        return True
    return x.requires_grad and x.dtype not in SHORT_FLOATS


def recurrent_dtype(x: Tensor, states: Sequence[Tensor], is_cell: bool) -> torch.dtype:
    """`states` are those that reach the result by more than a product."""
    short = autocast_dtype(x)
    if x.dtype is torch.float64 or short is None:
        return x.dtype
    if not x.is_cuda:  # only the products are cast
        return torch.promote_types(short, states[0].dtype) if states else short
    if is_cell or short is torch.float16 or not recurrence_uses_cudnn(x):
        return short
    return _cudnn_dtype_for_bfloat16(x.get_device())


def recurrence_uses_cudnn(x: Tensor) -> bool:
    return x.is_cuda and bool(torch.backends.cudnn.enabled)


def batch_norm_uses_cudnn(x: Tensor, weight: Any, bias: Any, uses_running: bool) -> bool:
    return bool(
        weight is not None
        and bias is not None
        and x.dim() > 2
        and x.dtype is not torch.bfloat16
        and weight.dtype not in SHORT_FLOATS
        and torch.backends.cudnn.enabled
        and x.shape[0] <= _CUDNN_BATCH[not uses_running]
    )


@constant_when_compiled
def _cuda_groups_keep_layout() -> bool:
    return bool(_ask(_keeps_channels_last))


@constant_when_compiled
def _cudnn_dtype_for_bfloat16(device: int) -> torch.dtype:
    dtype: torch.dtype = _ask(_autocast_gru_dtype, device)
    return dtype


@cache
def _ask(question: Callable[..., Any], *arguments: Any) -> Any:
    """A new thread has none of this one's modes, tracers and transforms."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(question, *arguments).result()


def _keeps_channels_last() -> bool:
    with FakeTensorMode():
        x = torch.empty(2, 2, 2, 2, device="cuda", memory_format=torch.channels_last)
        return not torch.group_norm(x, 1).is_contiguous()


def _autocast_gru_dtype(device: int) -> torch.dtype:
    gru = nn.GRU(1, 1, device="meta").to_empty(device=torch.device("cuda", device))
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        y: Tensor = gru(torch.zeros(1, 1, device=device))[0]
    return y.dtype
