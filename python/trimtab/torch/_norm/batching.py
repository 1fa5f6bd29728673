"""A batch of norms as one norm: with more rows, or with more channels and groups."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._batch import Batch, as_samples, with_rank
from trimtab.torch._norm.options import Options


class Role(Enum):
    FULL = auto()  # of x's shape
    BROADCAST = auto()  # against x, whose rank it has
    PARAMETER = auto()
    STATISTICS = auto()
    RUNNING = auto()  # the stacked running statistics


_ELEMENTS = Role.FULL, Role.BROADCAST


def fold_norm(
    call: Callable[..., Sequence[Any]],
    batch: Batch,
    tensors: Sequence[Any],
    roles: Sequence[Role],
    output_roles: Sequence[Role],
    options: Options,
    sums_over_rows: bool,
) -> list[Any] | None:
    """Gives `call(*tensors, options)` for each sample, or None if no one norm does that.

    All tensors have the batch as their first axis, and the first is x.
    """
    x = tensors[0]
    # Every process must make the same calls, even one with no samples.
    if x.numel() == 0 and not (options.process_group and batch.size):
        return None
    fold: _MoreRows | _MoreChannels
    shares_parameters = not sums_over_rows and not any(
        mapped and role is Role.PARAMETER
        for mapped, role in zip(batch.is_mapped, roles, strict=True)
    )
    if options.kind not in (_native.LAYER_NORM, _native.RMS_NORM):
        fold = _MoreChannels(x, options)
    elif shares_parameters and x.dim() <= _native.MAX_RANK:
        fold = _MoreRows(options)
    elif options.kind == _native.LAYER_NORM:
        fold = _RowsAsGroups(x, options)
    else:
        return None
    outputs = call(*_each(fold.merge, tensors, roles), fold.options)
    return _each(fold.split, outputs, output_roles)


def fold_block(
    call: Callable[..., Sequence[Any]],
    batch: Batch,
    tensors: Sequence[Any],
    roles: Sequence[Role],
    outputs: Sequence[tuple[Role, Tensor | None]],
    options: Options,
    only_axis: bool,
) -> list[Any] | None:
    """The same for a block, whose `call` is over the last axes. Its tensors are not yet spread.

    With each output's role goes that output for one sample.
    """
    tensors = batch.spread(tensors)
    x, axis = tensors[0], options.axis
    row = x.shape[2:3] if options.kind > _native.RMS_NORM else x.shape[axis:]
    row = row[:1] if only_axis else row

    def enter(tensor: Tensor, role: Role) -> Tensor:
        if role is Role.PARAMETER:  # a slope may be a single value
            flat = tensor.reshape(batch.size, math.prod(tensor.shape[1:]))
            return flat.expand(-1, math.prod(row)).reshape(batch.size, *row)
        tensor = with_rank(tensor, x.dim()) if role is Role.BROADCAST else tensor
        return tensor.movedim(axis, -1) if only_axis and role in _ELEMENTS else tensor

    def leave(tensor: Tensor, role: Role) -> Tensor:
        return tensor.movedim(-1, axis) if only_axis and role in _ELEMENTS else tensor

    output_roles, likes = zip(*outputs, strict=True)
    found = fold_norm(
        call,
        batch,
        _each(enter, tensors, roles),
        roles,
        output_roles,
        options._replace(axis=-1) if only_axis else options,
        sums_over_rows=any(role is Role.PARAMETER and like is not None for role, like in outputs),
    )
    return found and list(map(as_samples, _each(leave, found, output_roles), likes))


def _each(
    change: Callable[[Tensor, Role], Tensor], tensors: Sequence[Any], roles: Sequence[Role]
) -> list[Any]:
    pairs = zip(tensors, roles, strict=True)
    return [None if tensor is None else change(tensor, role) for tensor, role in pairs]


class _MoreRows:
    def __init__(self, options: Options) -> None:
        self.options = options

    def merge(self, tensor: Tensor, role: Role) -> Tensor:
        return tensor[0] if role is Role.PARAMETER else self.split(tensor, role)

    def split(self, tensor: Tensor, role: Role) -> Tensor:
        return tensor if role in _ELEMENTS else tensor.transpose(0, 1)


class _MoreChannels:
    """[B, N, C, ...] becomes [N, B * C, ...]."""

    def __init__(self, x: Tensor, options: Options) -> None:
        self.size, self.shape = x.shape[0], x.shape
        self.options = options._replace(num_groups=options.num_groups * self.size)

    def merge(self, tensor: Tensor, role: Role) -> Tensor:
        if role is Role.PARAMETER:
            return tensor.flatten()
        if role is Role.BROADCAST:
            tensor = tensor.expand(-1, -1, self.shape[2], *tensor.shape[3:])
        if role in _ELEMENTS:
            return tensor.transpose(0, 1).flatten(1, 2)
        return tensor.movedim(0, -2).flatten(-2)

    def split(self, tensor: Tensor, role: Role) -> Tensor:
        axis = 1 if role in _ELEMENTS else tensor.dim() - 1
        return torch.unflatten(tensor, axis, (self.size, -1)).movedim(axis, 0)


class _RowsAsGroups(_MoreChannels):
    """A layer norm is a group norm with one group, and with a channel for each element of a row."""

    def __init__(self, x: Tensor, options: Options) -> None:
        super().__init__(x, options._replace(kind=_native.GROUP_NORM, axis=-1, num_groups=1))
        rows, row = x.shape[1 : options.axis], x.shape[options.axis :]
        self.rows = math.prod(rows)
        self.shapes = {Role.FULL: (*rows, *row), Role.PARAMETER: row, Role.STATISTICS: (2, *rows)}

    def merge(self, tensor: Tensor, role: Role) -> Tensor:
        if role is Role.BROADCAST:
            tensor, role = tensor.expand(self.shape), Role.FULL
        shapes = {Role.FULL: (self.rows, -1), Role.STATISTICS: (2, self.rows, 1)}
        return super().merge(tensor.reshape(self.size, *shapes.get(role, (-1,))), role)

    def split(self, tensor: Tensor, role: Role) -> Tensor:
        role = Role.FULL if role is Role.BROADCAST else role
        return super().split(tensor, role).reshape(self.size, *self.shapes[role])
