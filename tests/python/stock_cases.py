"""What the tests that hold trimtab against stock PyTorch share."""

import copy
from contextlib import contextmanager

import torch
from norm_cases import assert_matches

import trimtab.torch as tt

LAYOUTS = ["contiguous", "channels_last", "reversed", "transposed", "sliced", "sliced_last"]


def laid_out(x, layout):
    axes = [*range(x.dim())]
    order = {
        "channels_last": [*axes[:1], *axes[2:], *axes[1:2]],
        "sliced_last": [*axes[:1], *axes[2:], *axes[1:2]],
        "reversed": axes[::-1],
        "transposed": [*axes[:-2], *axes[-2:][::-1]],
    }.get(layout, axes)
    room = [size + layout.startswith("sliced") for size in x.shape]
    memory = torch.empty_permuted(room, order, dtype=x.dtype, device=x.device)
    return memory[tuple(map(slice, x.shape))].copy_(x)


def with_converted(stock, **options):
    return stock, tt.convert(copy.deepcopy(stock), **options)


def form_of(tensor):
    """The strides of axes of size 1 are left out, since PyTorch's own routes differ in them."""
    strides = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides if tensor.numel() else None


def assert_like_stock(actual, expected, tolerance=None):
    if isinstance(expected, list | tuple):
        for each, wanted in zip(actual, expected, strict=True):
            assert_like_stock(each, wanted, tolerance)
        return
    assert form_of(actual) == form_of(expected)
    assert expected._is_view() or not actual._is_view()
    assert_matches(actual, expected, tolerance)


@contextmanager
def watching_kernels():
    """Gives a list, which ends up with the names of trimtab's passes that ran."""
    names = []
    with torch.autograd.profiler.profile() as profile:
        yield names
    names += [e.name[9:] for e in profile.function_events if e.name.startswith("trimtab::")]
