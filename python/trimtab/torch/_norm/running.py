"""The running statistics, which an operator gives anew because it may not change them."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from trimtab.torch._modes import is_tracing
from trimtab.torch._norm.options import Options
from trimtab.torch._private import functorch, without_transforms


def moves(running_mean: Tensor | None, options: Options) -> bool:
    return running_mean is not None and not options.use_running_statistics


def stacked(mean: Any, var: Any) -> Tensor:
    return torch.stack((mean.flatten(), var.flatten()))


def store(mean: Any, var: Any, updated: Tensor) -> None:
    overwrite(mean, updated[0])
    overwrite(var, updated[1])


def overwrite(target: Tensor, values: Tensor) -> None:
    values = values.view_as(target)
    if is_compiling() or functorch.is_functorch_wrapped_tensor(target):
        target.copy_(values)
        return
    # torch.func lets PyTorch's batch norm change a tensor from outside a transform, but not copy_.
    while functorch.is_gradtrackingtensor(values):
        values = functorch.get_unwrapped(values)
    if functorch.is_batchedtensor(values):
        raise RuntimeError(
            "running_mean and running_var: vmap can update them only if it maps over them too"
        )
    with without_transforms():
        # Nor does it bump the version, so a loss may hold on to them. A trace would miss `data`.
        (target if is_tracing() else target.data).copy_(values)
