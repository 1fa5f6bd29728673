"""Which of PyTorch's tracers and transforms are watching a call."""

from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

top_saved_tensor_hooks: Any = torch._C._autograd._top_saved_tensors_default_hooks


def is_traced() -> bool:
    """Says whether something would miss a kernel that was called behind the dispatcher's back.

    Sizes may then be symbols, and tensors may have no values.
    """
    return (
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
        or forward_ad._current_level >= 0
        or (_len_torch_function_stack() > 0 and _is_tracing_before_dispatch())
    )


def is_unwatched() -> bool:
    """No tracer, transform or mode, and no hook for saved tensors, such as a checkpoint's."""
    return not (
        is_dynamo_compiling()
        or _len_torch_function_stack()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or top_saved_tensor_hooks(False)
    )


def _is_tracing_before_dispatch() -> bool:
    return bool(torch._ops._get_dispatch_mode_pre_dispatch(torch._C._TorchDispatchModeKey.PROXY))


def is_transformed() -> bool:
    """Says whether a tensor may be differentiated although it does not require a gradient."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_forward_mode() -> bool:
    """A compiled `torch.func.jvp` shows only in the stack of transforms."""
    return forward_ad._current_level >= 0 or any(
        level.key() == TransformType.Jvp for level in get_interpreter_stack() or ()
    )
