"""Lengths, resets and packed sequences, checked and brought to the input's device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from trimtab.torch._host import check_strided
from trimtab.torch._modes import is_traced
from trimtab.torch._rnn.checks import check_shape

Lengths = Tensor | Sequence[int] | int


def checked_lengths(lengths: Lengths, steps: int, batch: int, device: torch.device) -> Tensor:
    """Lengths on a GPU are not read here, since that would wait for it. The kernels clamp them."""
    if not isinstance(lengths, Tensor):
        lengths = _from_numbers(lengths)
    check_strided("lengths", lengths)
    dtype = lengths.dtype
    if dtype is not torch.int64 and dtype is not torch.int32:
        if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
            raise TypeError(f"lengths: expected integers, got {dtype}")
        lengths = lengths.long()
    if batch == 1 and lengths.dim() == 0:
        lengths = lengths[None]
    check_shape("lengths", lengths, (batch,))
    if lengths.is_cpu and is_traced():  # a CPU kernel checks them when it runs
        return move(lengths, device)
    if not lengths.is_cpu:
        return lengths.cpu().clamp(0, steps) if device.type == "cpu" else lengths.to(device)
    values = lengths.tolist()
    if values and not 0 <= min(values) <= max(values) <= steps:
        wrong = next(value for value in values if not 0 <= value <= steps)
        raise RuntimeError(f"lengths: {wrong} is outside 0 to {steps}, the number of steps")
    return move(lengths, device)


def _from_numbers(lengths: object) -> Tensor:
    try:
        tensor = torch.tensor(lengths, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"lengths: expected a Tensor or integers, got {lengths!r}") from None
    return tensor if tensor.numel() else tensor.long()


def checked_resets(resets: Tensor, input: Tensor) -> Tensor:
    """One flag for each row of `input`."""
    check_strided("resets", resets)
    check_shape("resets", resets, input.shape[:-1])
    return move(resets.bool(), input.device)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU does not wait for it, and a CUDA graph can capture it."""
    if not (tensor.is_cpu and device.type == "cuda") or is_traced():
        return tensor.to(device)
    # Always a fresh buffer: the caller may change a pinned tensor before the copy has run.
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return staged.copy_(tensor).to(device, non_blocking=True)


def live_steps(lengths: Tensor, steps: int) -> Tensor:
    """Says which time-major rows belong to a sequence, with a last axis of size 1."""
    step = torch.arange(steps, device=lengths.device, dtype=lengths.dtype)
    return (step[:, None] < lengths)[..., None]


def end_to_end(packed: PackedSequence) -> Sequence[Tensor]:
    """Lays the sequences out one after another, longest first.

    Gives their offsets, where each of those rows is in the PackedSequence, and the inverse of that.
    """
    sizes, count = packed.batch_sizes, packed.data.shape[0]
    listed = sizes.tolist()
    if sum(listed) != count or sorted(listed, reverse=True) != listed or min(listed, default=0) < 0:
        raise RuntimeError(f"input: batch_sizes must never rise, and must add up to {count} rows")
    rows = torch.arange(count, device="cpu")
    step = torch.repeat_interleave(sizes, output_size=count)
    sequence = rows - (sizes.cumsum(0) - sizes)[step]
    offsets = torch.bincount(sequence + 1, minlength=1).cumsum(0)
    own_rows = offsets[sequence] + step
    packed_rows = torch.empty_like(rows).scatter_(0, own_rows, rows)
    together = move(torch.cat((offsets, packed_rows, own_rows)), packed.data.device)
    return together.split_with_sizes((len(offsets), count, count))
