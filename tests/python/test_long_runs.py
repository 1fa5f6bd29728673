"""Many callers at once, and many calls in a row."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from resource import getpagesize

import pytest
import torch
from operator_cases import CASES, rnn_case, three_passes
from random_tensors import assert_equal

CALLERS = 4


@pytest.mark.parametrize(
    "name", [name for name in CASES if not name.startswith(("gru_", "lstm_", "rnn_"))]
)
def test_threads_with_their_own_streams_get_the_bits_of_one_alone(device, name):
    # functional_call changes its module while it runs, so each thread has a layer of its own.
    cases = [
        rnn_case(name.upper()) if name in ("gru", "lstm", "rnn") else CASES[name]
        for _ in range(CALLERS)
    ]
    batches = [case.inputs(device, 5000, requires_grad=True) for case in cases]

    def on_a_stream(case, inputs):
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
            return [each.detach().cpu() for each in three_passes(case.fused, inputs)]

    alone = list(map(on_a_stream, cases, batches))
    with ThreadPoolExecutor(CALLERS) as pool:
        assert_equal(list(pool.map(on_a_stream, cases, batches)), alone)


def memory_in_use(device):
    """Python's objects, the host's bytes and the device's."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    on_device = torch.cuda.memory_allocated() if device == "cuda" else 0
    return len(gc.get_objects()), pages * getpagesize(), on_device


@pytest.mark.parametrize("name", ["layer", "group+embedding", "batch", "div", "var_mean", "gru"])
def test_a_long_loop_leaks_nothing(device, name):
    inputs, turns, readings = CASES[name].inputs(device, requires_grad=True), 1000, []
    for _ in range(4):
        for _ in range(turns):
            three_passes(CASES[name].fused, inputs)
        readings.append(memory_in_use(device))
    # A leak shows in every stretch. CUDA's queues and the allocators' pools grow in only some.
    objects, on_host, on_device = torch.tensor(readings).diff(dim=0).amin(0).tolist()
    assert objects < turns / 10
    assert on_host < 256 * turns  # a tensor for each turn would take more
    assert on_device <= 0
