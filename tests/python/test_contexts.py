"""Autocast, checkpointing, inference mode, tensors with no values, copies and a second GPU."""

import copy
import pickle
from functools import partial

import pytest
import torch
from norm_cases import KINDS, Norm, assert_matches
from operator_cases import CASES, three_passes
from random_tensors import assert_equal
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import grad
from torch.utils import checkpoint as checkpointing
from torch.utils.checkpoint import CheckpointPolicy, checkpoint

import trimtab.torch as tt

each_case = pytest.mark.parametrize("name", CASES)

MODULES = {
    "LayerNorm": lambda: tt.LayerNorm(5, activation="silu"),
    "RMSNorm": lambda: tt.RMSNorm(5),
    "GroupNorm": lambda: tt.GroupNorm(2, 4, activation="leaky_relu", negative_slope=0.3),
    "InstanceNorm1d": lambda: tt.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "BatchNorm1d": lambda: tt.BatchNorm1d(4, activation="relu"),
    "GRU": lambda: tt.GRU(5, 6, 2, bidirectional=True, reset_after=False, clip=0.5),
    "LSTM": lambda: tt.LSTM(5, 6, 2, bidirectional=True, proj_size=4),
    "RNN": lambda: tt.RNN(5, 6, nonlinearity="relu"),
}


def output_of(module, x):
    y = module(x)
    return y[0] if isinstance(y, tuple) else y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast_keeps_16_bits_beside_float32_parameters(device, kind, dtype, is_compiled):
    norm = Norm(kind, "silu")
    x, _, weight, bias = norm.inputs(device, dtype=torch.float32)
    inputs = x.detach().to(dtype).requires_grad_(), weight

    def function(x, weight):
        return norm.fused(x, None, weight, bias)

    expected = three_passes(function, inputs)
    torch.compiler.reset()
    with torch.autocast(device, dtype):
        if is_compiled:
            y = torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs)
            actual = [y, *grad(y.sin().sum(), inputs)]
        else:
            actual = three_passes(function, inputs)
    assert [each.dtype for each in actual[:3]] == [dtype, dtype, torch.float32]
    assert_equal(actual[:3], expected[:3])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_the_dtypes_of_pytorch(device, dtype):
    x, scale = torch.randn(3, 4, device=device, dtype=dtype), torch.randn(4, device=device)

    def dtypes(m):
        return [each.dtype for each in (m.mul(x, scale), m.add(x, 2), m.mean(x), m.amax(x, 0))]

    with torch.autocast(device, torch.bfloat16):
        assert dtypes(tt) == dtypes(torch)


def keep_ours(ctx, operator, *args, **kwargs):
    is_ours = operator.namespace == "trimtab"
    return CheckpointPolicy.MUST_SAVE if is_ours else CheckpointPolicy.PREFER_RECOMPUTE


@each_case
def test_activation_checkpointing(device, name):
    case = CASES[name]
    inputs = case.inputs(device, requires_grad=True)
    expected = three_passes(case.fused, inputs)
    recomputing = partial(checkpoint, case.fused, use_reentrant=False)
    assert_equal(three_passes(recomputing, inputs), expected)

    selecting = partial(checkpointing.create_selective_checkpoint_contexts, keep_ours)
    for y in (
        checkpoint(case.fused, *inputs, use_reentrant=True),
        recomputing(*inputs, context_fn=selecting),
    ):
        y.sin().sum().backward()
        assert_matches([each.grad for each in inputs], expected[1 : 1 + len(inputs)])
        for each in inputs:
            each.grad = None


@each_case
def test_inference_mode(device, name):
    case = CASES[name]
    with torch.inference_mode():
        inputs = case.inputs(device)
        assert_matches(case.fused(*inputs), case.formula(*inputs))
        batch = [torch.stack((each, -each)) for each in inputs]
        assert_matches(torch.vmap(case.fused)(*batch), torch.vmap(case.formula)(*batch))


def layouts(tensors):
    return [(each.shape, each.stride(), each.dtype) for each in tensors]


@each_case
def test_meta_tensors(name):
    case = CASES[name]
    results = three_passes(case.fused, case.inputs("meta", requires_grad=True))
    assert all(each.is_meta for each in results)
    expected = three_passes(case.fused, case.inputs("cpu", requires_grad=True))
    assert layouts(results) == layouts(expected)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("offset", [0, 1])
def test_fake_tensors_in_their_mode_and_outside_it(offset):
    with FakeTensorMode():
        x = torch.empty(4, 4)[offset:]
        inside = tt.layer_norm(x, [4])
    for y in inside, tt.layer_norm(x, [4]):
        assert (type(y), y.shape) == (type(x), x.shape)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_made_on_the_meta_device(device, name):
    real, x = MODULES[name]().to(device), torch.randn(3, 4, 5, device=device)
    with torch.device("meta"):
        module = MODULES[name]()
    assert output_of(module, x.to("meta")).shape == output_of(real, x).shape
    module.to_empty(device=device).load_state_dict(real.state_dict())
    assert_equal(output_of(module, x), output_of(real, x))


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies(device, name, duplicate):
    module, x = MODULES[name]().to(device), torch.randn(3, 4, 5, device=device)
    output_of(module, x).sum().backward()
    twin = duplicate(module)
    assert (type(twin), repr(twin)) == (type(module), repr(module))
    assert_equal(output_of(twin, x), output_of(module, x))
    for parameter in twin.parameters():
        nn.init.zeros_(parameter)
    assert not output_of(twin, x).any()
    assert output_of(module, x).any()


@each_case
def test_a_side_stream_and_a_cuda_graph(gpu, name):
    case = CASES[name]
    if name in ("gru_options", "lstm_options"):
        pytest.skip("its lengths are on the host")
    inputs, sources = (case.inputs(gpu, requires_grad=True) for _ in range(2))
    expected = [each.detach() for each in three_passes(case.fused, sources)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # on a stream of its own
        actual = three_passes(case.fused, inputs)
    for tensor, source in zip(inputs, sources, strict=True):
        tensor.detach().copy_(source.detach())
    graph.replay()
    assert_equal(actual, expected)


@each_case
def test_a_gpu_that_is_not_the_current_one(gpu, name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a second GPU")
    case = CASES[name]
    inputs = case.inputs("cuda:1", requires_grad=True)
    with torch.cuda.device(0):
        actual = three_passes(case.fused, inputs)
        assert torch.cuda.current_device() == 0
    assert {each.device.index for each in actual} == {1}
    assert_matches(actual, three_passes(case.formula, inputs))
