"""A layer or RMS norm of a DTensor whose rows are whole on each rank, as under SequenceParallel."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from trimtab.torch._private import is_result_of_collective


def has_local_rows(x: Any, row_rank: int) -> bool:
    return _is_dtensor(x) and all(
        each.is_replicate() or (each.is_shard() and each.dim < x.dim() - row_rank)
        for each in x.placements
    )


def are_replicated_beside(x: Any, *parameters: Any) -> bool:
    return all(
        each is None
        or (
            _is_dtensor(each)
            and each.device_mesh == x.device_mesh
            and all(place.is_replicate() for place in each.placements)
        )
        for each in parameters
    )


def on_local_rows(norm: Callable[..., Tensor], x: Any, *parameters: Any) -> Tensor:
    """Gives `norm(x, *parameters)`, contiguous and sharded as x is."""
    from torch.distributed.tensor import DTensor, Partial

    # Each rank's rows give a part of a parameter's gradient.
    parts = [each if each.is_replicate() else Partial() for each in x.placements]
    own = [None if each is None else each.to_local(grad_placements=parts) for each in parameters]
    x = x.contiguous()
    y = norm(_arrived(x.to_local()), *map(_arrived, own))
    return DTensor.from_local(y, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())


def _is_dtensor(x: object) -> bool:
    tensors: Any = sys.modules.get("torch.distributed.tensor")
    return tensors is not None and type(x) is tensors.DTensor


def _arrived(shard: Any) -> Any:
    """The result of a collective is a wrapper, which any operator but a view waits for."""
    return shard.clone() if is_result_of_collective(shard) else shard
