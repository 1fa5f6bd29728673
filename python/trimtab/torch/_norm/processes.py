"""A batch norm whose batch lies in several processes. Each pass gathers their sums once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, distributed

from trimtab import _native
from trimtab.torch._batch import Batch
from trimtab.torch._kernel import bind
from trimtab.torch._norm.options import OPTIONS, Options, compute_dtype
from trimtab.torch._pass import Pass, Tensors
from trimtab.torch._private import process_group_named
from trimtab.torch._register import register


def name_of(group: object) -> str:
    """An operator takes a process group by its name."""
    if not isinstance(group, distributed.ProcessGroup):
        raise TypeError(f"process_group: expected a ProcessGroup with this rank, got {group!r}")
    return group.group_name


class Halves:
    """A pass that stops for the other processes' sums. It takes its outputs among its tensors."""

    def __init__(self, name: str, which: int, tensors: str) -> None:
        self._run, self._which = (
            bind(name, f"{OPTIONS} {tensors} local_sums global_sums").run,
            which,
        )

    def run_whole(self, options: Options, *tensors: Any) -> None:
        self._run(*options, *tensors)

    def run(self, options: Options, x: Tensor, *others: Any) -> None:
        width = _native.norm_sums_width(options.activation, self._which)
        local = x.new_empty(x.shape[1], width, dtype=compute_dtype(x.dtype))
        self._run(*options, x, *others, local, None)
        self._run(*options, x, *others, None, _gathered(local, options.process_group))


def _gathered(own: Tensor, name: str) -> Tensor:
    """Unlike a reduction, this lets us fix the order of the sum, so all ranks get the same bits."""
    group = process_group_named(name)
    stacked = own.new_empty((group.size(), *own.shape))
    distributed.all_gather_into_tensor(stacked.view(-1), own.flatten().contiguous(), group)
    return stacked


class Ranks(NamedTuple):
    process_group: str


@register("sync_sum(Tensor own, str process_group) -> Tensor")
class SumOverProcesses(Pass):
    """For the derivatives that are composed. It is linear, and its own transpose."""

    options_type = Ranks

    @staticmethod
    def allocate(own: Tensor, ranks: Ranks) -> Tensors:
        return (own.new_empty(own.shape),)

    @staticmethod
    def run(own: Tensor, ranks: Ranks) -> Tensors:
        return (_gathered(own, ranks.process_group).sum(0),)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        ctx.ranks = arguments[1]
        return ()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        return None if gradient is None else SumOverProcesses.call(gradient, ctx.ranks)[0], None

    @classmethod
    def tangents(cls, arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Any:
        return cls.call(tangents[0], arguments[1])

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        return cls.dispatch(*arguments)
