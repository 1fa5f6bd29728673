"""What a norm's forward pass does with or without a block."""

from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, empty_like

from trimtab.torch._checkpoint import is_recomputing, stopping_late
from trimtab.torch._norm import running
from trimtab.torch._norm.options import Options, compute_dtype
from trimtab.torch._norm.processes import Halves
from trimtab.torch._pass import Pass, Tensors

RUNNING = "updated:running_mean updated:running_var=running_variance"


class Forward(Pass):
    """Gives y and, if asked, the sum and the statistics. Its last two tensors are the running ones.

    The operator also gives the new running statistics, stacked. `run` updates them in place.
    """

    options_type = Options
    optional_outputs = 2
    halves: ClassVar[Halves]

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        count = cls.tensor_count
        options = arguments[count]
        if not options.process_group:
            return cls.kernel.run(*cls.flatten(*arguments))
        outputs = cls.allocate(*arguments[: count - 2], None, None, *arguments[count:])
        cls.halves.run(options, *arguments[:count], *outputs[:3])
        return outputs

    @classmethod
    def run_as_operator(cls, *arguments: Any) -> Any:
        count = cls.tensor_count
        mean, var, options = arguments[count - 2 : count + 1]
        if not running.moves(mean, options):
            return cls.run(*arguments)
        updated = running.stacked(mean, var)
        return *cls.run(*arguments[: count - 2], *updated, *arguments[count:])[:3], updated

    @classmethod
    def dispatch(cls, *arguments: Any) -> Any:
        mean, var, options = arguments[cls.tensor_count - 2 : cls.tensor_count + 1]
        if not running.moves(mean, options):
            return cls.operate(*cls.flatten(*arguments))
        with stopping_late() if is_recomputing() else nullcontext():
            outputs = cls.operate(*cls.flatten(*arguments))
            running.store(mean, var, outputs[3])
        return outputs


def allocate_forward(
    x: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    options: Options,
    y_dtype: torch.dtype,
    sum_dtype: torch.dtype | None,
    statistics_shape: tuple[int, ...] | None,
) -> Tensors:
    """None stands for no such output."""
    is_contiguous, real = options.contiguous_output, compute_dtype(x.dtype)
    return (
        x.new_empty(x.shape, dtype=y_dtype) if is_contiguous else empty_like(x, dtype=y_dtype),
        None if sum_dtype is None else empty_like(x, dtype=sum_dtype),
        None if statistics_shape is None else x.new_empty((2, *statistics_shape), dtype=real),
        running.stacked(mean, var) if running.moves(mean, options) else None,
    )
