"""Calls with little to spare: a small stack, an expanded input, a part of a GPU."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from norm_cases import assert_matches
from operator_cases import three_passes
from torch.nn import functional

import trimtab.torch as tt

# In a process of its own, which an overflow would end.
SMALL_STACK = """
import sys, threading, numpy, torch, trimtab, trimtab.torch as tt

def work():
    x = torch.randn(64, 32, 64, requires_grad=True)
    gru = tt.GRU(64, 64)
    for run in (
        lambda: tt.layer_norm(x, [64], activation="silu"),
        lambda: tt.batch_norm(x, None, None, training=True),
        lambda: tt.vector_norm(tt.div(x, x[0]), dim=1),
        lambda: gru(x)[0],
    ):
        (dx,) = torch.autograd.grad(run().sin().sum(), x, create_graph=True)
        found.extend(torch.autograd.grad(dx.square().sum(), x))
    rows = x.detach().numpy()
    found.append(torch.from_numpy(trimtab.layer_norm.forward(rows).backward(rows**2).dx))

found = []
for size in 0, int(sys.argv[1]):
    threading.stack_size(size)
    torch.manual_seed(0)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
assert len(found) == 10 and all(map(torch.equal, found[:5], found[5:]))
"""


@pytest.mark.parametrize("kilobytes", [128, 256])
def test_threads_with_small_stacks(monkeypatch, kilobytes):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("OMP_STACKSIZE", f"{kilobytes}K")
    subprocess.run([sys.executable, "-c", SMALL_STACK, str(kilobytes << 10)], check=True)


REDUCTIONS = {
    "sum": (tt.sum, lambda x, n: n * x.sum()),
    "mean": (tt.mean, lambda x, _: x.mean()),
    "amax": (tt.amax, lambda x, _: x.amax()),
    "norm": (tt.vector_norm, lambda x, n: (n * x.square().sum()).sqrt()),
    "variance": (lambda x: tt.var_mean(x, correction=0)[0], lambda x, _: x.var(correction=0)),
}


@pytest.mark.parametrize(("ours", "formula"), REDUCTIONS.values(), ids=REDUCTIONS)
@pytest.mark.parametrize("part", [(0, 0), (slice(None), slice(1)), (0, slice(None, None, 2))])
def test_a_reduction_does_not_copy_out_an_expanded_input(device, ours, formula, part):
    """At its full size, the input would take terabytes."""
    values = torch.randn(6, 8, device=device, dtype=torch.float64)[part]
    x = values.expand(2**20, 2**20, *values.shape)
    assert_matches(ours(x), formula(values, 2**40))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize(
    "given", [(1, 5, 40), (3, 1, 40), (3, 5, 1), (1, 1, 40), (1, 1, 1)], ids=str
)
def test_an_expanded_input_gives_what_a_tidy_one_does(device, given, axes):
    x = torch.randn(*given[:2], 2 * given[2], device=device, dtype=torch.float64)[..., ::2]
    x = x.expand(3, 5, 40)
    for name in "sum", "mean", "amin", "var_mean":
        assert_matches(getattr(tt, name)(x, axes), getattr(torch, name)(x, axes))
    for order in 1, 2:
        assert_matches(tt.vector_norm(x, order, axes), torch.linalg.vector_norm(x, order, axes))
    whole = (9 * x[: given[0], : given[1], : given[2]]).long().expand(3, 5, 40)
    assert torch.equal(tt.sum(whole, axes), whole.sum(axes))


def test_an_expanded_gradient_is_summed_to_an_operands_shape(device):
    x, y = torch.zeros(7, 5, device=device), torch.zeros(5, device=device, requires_grad=True)
    (dy,) = torch.autograd.grad(tt.sub(x, y), y, torch.full((), 3.0, device=device).expand(7, 5))
    assert dy.tolist() == [-21] * 5


@pytest.mark.usefixtures("_no_tf32")
@pytest.mark.parametrize("multiprocessors", [8, 16, 64])
@pytest.mark.parametrize("is_current", [False, True])
def test_a_green_context(gpu, multiprocessors, is_current):
    contexts = pytest.importorskip("torch.cuda.green_contexts")
    green = contexts.GreenContext.create(num_sms=multiprocessors, device_id=0)
    grus = [tt.GRU(16, hidden, device=gpu) for hidden in (256, 512, 768)]
    runs = [
        (lambda x: tt.layer_norm(x, x.shape[-1:]), (64, 32768)),
        (lambda x: tt.group_norm(x, 2, activation="silu"), (2, 64, 64, 64)),
        (lambda x: tt.vector_norm(x, dim=1), (4, 2**18)),
        *((lambda x, gru=gru: gru(x)[0], (5, 16, 16)) for gru in grus),
    ]
    inputs = [torch.randn(shape, device=gpu, requires_grad=True) for _, shape in runs]
    expected = [three_passes(run, [x]) for (run, _), x in zip(runs, inputs, strict=True)]
    expected[0][0] = functional.layer_norm(inputs[0], [32768])
    torch.cuda.synchronize()
    with ExitStack() as stack:
        if is_current:
            # Autograd's own thread would be in the primary context, on another default stream.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            green.set_context()
            stack.callback(green.pop_context)
        else:
            stack.enter_context(torch.cuda.stream(green.Stream()))
        actual = [three_passes(run, [x]) for (run, _), x in zip(runs, inputs, strict=True)]
        torch.cuda.current_stream().synchronize()
    assert_matches(actual, expected, 1e-4)
