"""The recurrent layers' memory, repeatability, precision settings and CUDA graphs."""

import itertools
import subprocess
import sys
import threading

import pytest
import torch
from norm_cases import assert_matches
from random_tensors import assert_equal
from rnn_cases import (
    derivatives,
    each_form,
    expected_derivatives,
    inputs_for,
    layer,
    leaves_of,
    run,
)
from torch import backends
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch as tt


def three_passes(module, x, hx, **keywords):
    outputs = run(module, x, hx, **keywords)
    return [each.detach() for each in derivatives(outputs, leaves_of(module, x, hx))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [1, 24])
@each_form
def test_runs_repeat_bit_for_bit(device, form, dtype, batch):
    module = layer(form, 16, 96, bidirectional=True, device=device, dtype=dtype)
    x, hx = inputs_for(module, 12, batch)
    keywords = {"lengths": torch.randint(6, 13, [batch]), "resets": torch.rand(12, batch) < 0.1}
    expected = three_passes(module, x, hx, **keywords)
    assert_equal(three_passes(module, x, hx, **keywords), expected)
    with torch.inference_mode():
        assert_equal(list(run(module, x, hx, **keywords)), expected[:2])


@pytest.mark.parametrize(("form", "values"), [("gru", 5), ("lstm", 6), ("rnn", 1)])
def test_training_saves_few_values_for_each_unit_and_step(device, form, values):
    module = layer(form, 3, 8, num_layers=2, bidirectional=True, device=device)
    x, hx = inputs_for(module, 6, 4)[0], None
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with saved_tensors_hooks(note, lambda tensor: tensor):
        y, _ = module(x, hx)
    for given in leaves_of(module, x, hx):
        del saved[given.untyped_storage().data_ptr()]
    assert sum(saved.values()) == values * module.num_layers * y.nbytes


class Operators(TorchDispatchMode):
    """Records PyTorch's operators, other than views, and the float tensors that they allocate."""

    def __init__(self):
        super().__init__()
        self.computed, self.allocated = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if "empty" in function.__name__:
            self.allocated += [result.shape] if result.is_floating_point() else []
        elif not function.is_view:
            self.computed.append(function.overloadpacket.__name__)
        return result


@pytest.mark.usefixtures("_eager_under_modes")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pytorch_only_adds_the_two_directions_gradients(device, dtype):
    module = tt.GRU(3, 8, bidirectional=True, device=device, dtype=dtype)
    x, hx = inputs_for(module, 6, 4)
    with torch.no_grad(), Operators() as inference:
        module(x, hx)
    assert inference.computed == []
    assert inference.allocated == [(2, 4, 8), (6, 4, 16)]  # and no gates

    with Operators() as training:
        y, _ = module(x, hx)
        (dx,) = torch.autograd.grad(y, x, y.detach(), create_graph=True)
        torch.autograd.grad(dx, leaves_of(module), x.detach())
    assert set(training.computed) == {"add_"}


def captured(work):
    """A CUDA graph of `work`, and its results. cuBLAS must first have run outside one."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = work()
    return graph, results


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("hidden", "batch"), [(32, 1), (256, 8), (1024, 4)])
@pytest.mark.parametrize("form", ["gru", "lstm", "lstm_projected", "rnn"])
def test_a_graph_replays_on_new_data(gpu, form, dtype, hidden, batch):
    module = layer(form, 16, hidden, num_layers=2, bidirectional=True, device=gpu, dtype=dtype)
    x, hx = inputs_for(module, 9, batch)
    lengths = torch.full([batch], 9, device=gpu)
    resets = torch.zeros(9, batch, dtype=torch.bool, device=gpu)

    def work():
        return three_passes(module, x, hx, lengths=lengths, resets=resets)

    graph, actual = captured(work)
    with torch.no_grad():
        for tensor in leaves_of(module, x, hx):
            tensor.mul_(-0.5)
    lengths.random_(1, 9)
    resets.bernoulli_(0.2)
    graph.replay()
    assert_equal(actual, work())


@pytest.mark.parametrize("name", ["GRUCell", "LSTMCell", "RNNCell"])
def test_a_graph_of_steps_sees_new_weights(gpu, name):
    cell, x = getattr(tt, name)(16, 48, device=gpu), torch.randn(5, 16, device=gpu)

    def two_steps():
        state = run(cell, x, run(cell, x))
        return [state.detach(), *torch.autograd.grad(state.square().sum(), leaves_of(cell))]

    graph, actual = captured(two_steps)
    cell.reset_parameters()
    graph.replay()
    assert_equal(actual, two_steps())


@pytest.mark.skipif(torch.__version__ < "2.11", reason="its graphs do not hold on to pinned memory")
def test_a_wide_scan_outlasts_its_16_bit_stamps(gpu):
    module = tt.GRU(4, 520, device=gpu, dtype=torch.float16)
    x = torch.randn(100, 1, 4, device=gpu, dtype=torch.float16)
    resets = (torch.arange(700 * len(x), device=gpu) % len(x) == 0).unsqueeze(1)
    with torch.no_grad():
        episodes = module(x.repeat(700, 1, 1), resets=resets)[0].unflatten(0, (700, -1))
        expected = module(x)[0]
    torch.testing.assert_close(episodes, expected.expand_as(episodes))


def test_a_graph_keeps_lengths_from_the_host(gpu):
    module = tt.GRU(4, 32, bidirectional=True, device=gpu)
    x, hx = inputs_for(module, 4, 3)

    @torch.no_grad()
    def work():
        y, h_final = module(PackedSequence(x.flatten(0, 1)[:8], torch.tensor([3, 3, 2])), hx)
        return [y.data, h_final, *module(x, hx, lengths=[2, 4, 0])]

    graph, actual = captured(work)
    x.detach().neg_()
    module(x, hx, lengths=[1, 1, 1])
    graph.replay()
    assert_equal(actual, work())


def test_no_call_waits_for_the_gpu(gpu):
    module = tt.GRU(4, 32, device=gpu)
    x, hx = inputs_for(module, 4, 3)
    on_gpu = torch.tensor([2, 4, 0], device=gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [three_passes(module, x, hx, lengths=each) for each in (on_gpu, [2, 4, 0])]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_equal(*results)


@pytest.mark.parametrize("is_recurrent", [True, False])
def test_tf32_follows_cudnns_setting_and_not_matmuls(gpu, set_flag, is_recurrent):
    module = tt.GRU(128, 128, device=gpu)
    x, hx = inputs_for(module, 3, 32)
    if not is_recurrent:  # y then shows the rounding of the projection alone
        module.weight_hh_l0.detach().zero_()
    results = {}
    for cudnn, matmul in itertools.product([False, True], repeat=2):
        set_flag(backends.cudnn, "allow_tf32", cudnn)
        set_flag(backends.cuda.matmul, "allow_tf32", matmul)
        results[cudnn, matmul] = derivatives(module(x, hx), leaves_of(module, x, hx), 3)
        assert backends.cuda.matmul.allow_tf32 == matmul
    for cudnn in False, True:
        assert_equal(results[cudnn, False], results[cudnn, True])
    expected = expected_derivatives(module, x, hx, 3)
    assert_matches(results[False, False], expected)
    assert_matches(results[True, False], expected, 2**-7)  # TF32 has the 11 bits of float16
    assert not torch.equal(results[True, False][0], results[False, False][0])


def test_the_cell_follows_matmuls_setting(gpu, set_flag):
    cell, x = tt.GRUCell(128, 128, device=gpu), torch.randn(64, 128, device=gpu)
    set_flag(backends.cudnn, "allow_tf32", True)
    set_flag(backends.cuda.matmul, "allow_tf32", False)
    exact = cell(x, x)
    set_flag(backends.cuda.matmul, "allow_tf32", True)
    assert not torch.equal(cell(x, x), exact)
    assert_matches(exact, cell.double()(x.double(), x.double()))


@pytest.mark.parametrize("allows_tf32", [False, True])
def test_without_cudnn_it_follows_matmuls_setting(gpu, set_flag, allows_tf32):
    set_flag(backends.cudnn, "enabled", False)
    set_flag(backends.cudnn, "allow_tf32", not allows_tf32)
    set_flag(backends.cuda.matmul, "allow_tf32", allows_tf32)
    module, x = tt.GRU(128, 128, device=gpu), torch.randn(3, 32, 128, device=gpu)
    error = (module(x)[0] - module.double()(x.double())[0]).abs().max()
    assert (error > 1e-5) == allows_tf32


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_no_setting_allows_short_sums(gpu, set_flag, dtype):
    names = [f"allow_{name}_reduced_precision_reduction" for name in ("fp16", "bf16")]
    module, results = tt.GRU(8192, 8, device=gpu, dtype=dtype), []
    x, hx = inputs_for(module, 4, 4)
    for is_allowed in False, True:
        for name in (*names, "allow_fp16_accumulation"):
            set_flag(backends.cuda.matmul, name, is_allowed)
        results.append(three_passes(module, x, hx))
    assert_equal(*results)


def test_another_threads_products_keep_their_precision(gpu):
    module, a = tt.GRU(256, 256, device=gpu), torch.randn(256, 256, device=gpu)
    exact, is_done = a @ a, threading.Event()

    def loop():
        while not is_done.is_set():
            module(a[None])[0].sum().backward()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        for _ in range(3000):
            assert torch.get_float32_matmul_precision() == "highest"
            assert torch.equal(a @ a, exact)
    finally:
        is_done.set()
        thread.join()
    module(a[None])
    assert torch.equal(a @ a, exact)  # nor does the handle keep a trace


# In a process of its own, because PyTorch has no way back to its first settings.
SETTINGS_SCRIPT = """
from torch import backends
from trimtab.torch._rnn.products import allows_tf32

for allowed in False, True:
    backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32 = allowed, not allowed
    assert (allows_tf32(is_cell=False), allows_tf32(is_cell=True)) == (allowed, not allowed)
backends.cudnn.rnn.fp32_precision = "ieee"
assert not allows_tf32(is_cell=False)
"""


def test_tf32_settings_of_both_kinds_are_read():
    subprocess.run([sys.executable, "-c", SETTINGS_SCRIPT], check=True)
