"""Which of PyTorch's tracers and transforms are watching a call."""

from collections.abc import Callable

import torch
from torch.compiler import is_dynamo_compiling

from trimtab.torch._private import (
    are_transforms_active,
    count_dispatch_modes,
    count_function_modes,
    count_modes_before_dispatch,
    functorch,
    is_in_dual_level,
    top_saved_tensor_hooks,
)

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_traced() -> bool:
    """Says whether something would miss a kernel that was called behind the dispatcher's back.

    Sizes may then be symbols, and tensors may have no values.
    """
    return (
        is_dynamo_compiling()
        or are_transforms_active()
        or count_dispatch_modes() > 0
        or is_tracing()
        or is_in_dual_level()
        or (count_function_modes() > 0 and count_modes_before_dispatch() > 0)
    )


def is_unwatched() -> bool:
    """No tracer, transform or mode, and no hook for saved tensors, such as a checkpoint's."""
    return not (
        is_dynamo_compiling()
        or count_function_modes()
        or count_dispatch_modes()
        or are_transforms_active()
        or is_tracing()
        or is_in_dual_level()
        or top_saved_tensor_hooks(False)
    )


def is_transformed() -> bool:
    """Says whether a tensor may be differentiated although it does not require a gradient."""
    return are_transforms_active() or is_in_dual_level()


def is_forward_mode() -> bool:
    """A compiled `torch.func.jvp` shows only in the stack of transforms."""
    return is_in_dual_level() or any(
        level.key() == functorch.TransformType.Jvp
        for level in functorch.get_interpreter_stack() or ()
    )
