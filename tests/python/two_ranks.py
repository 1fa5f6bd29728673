"""What test_processes.py runs under torchrun. Each rank checks its share of the whole batch."""

import copy
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from backend_cases import compiled
from library_models import library_class, scrambled
from norm_cases import EPS, SLOPE, Norm, assert_matches, assert_same_state
from operator_cases import block_case
from stock_cases import watching_kernels
from torch import distributed, func, nn
from torch.autograd import grad
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import trimtab.torch as tt

each_split = pytest.mark.parametrize("sizes", [(3, 3), (1, 5), (0, 6), (6, 0)], ids=str)


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    distributed.init_process_group("gloo")
    yield
    distributed.destroy_process_group()


def own(whole, sizes):
    return whole.split(sizes)[distributed.get_rank()]


def summed(tensor):
    total = tensor.detach().clone()
    distributed.all_reduce(total)
    return total


def shared_norm(x, residual, weight, bias, activation=None):
    options = {"activation": activation, "negative_slope": SLOPE, "residual": residual}
    group = distributed.group.WORLD
    return tt.batch_norm(x, None, None, weight, bias, True, eps=EPS, process_group=group, **options)


def linear_in_parameters(results):
    """A parameter's gradient is in parts, so only a linear function of it is shared out too."""
    return sum(each.sin().sum() if each.dim() > 1 else each.sum() for each in results)


@contextmanager
def counting_collectives():
    real = distributed.all_gather_into_tensor
    with mock.patch.object(distributed, "all_gather_into_tensor", side_effect=real) as spy:
        yield spy


@each_split
@pytest.mark.parametrize("activation", [None, "leaky_relu", "silu"])
def test_three_orders_match_the_whole_batch(device, sizes, activation):
    norm = Norm("batch", activation)
    whole = norm.inputs(device, (6, 4, 3, 5), residual_shape=(6, 4, 1, 1))
    local = [own(each, sizes).detach().requires_grad_() for each in whole[:2]] + whole[2:]
    actual, expected = [shared_norm(*local, activation)], [norm.formula(*whole)[0]]
    assert_matches(actual[0], own(expected[0], sizes))
    for _ in range(3):
        actual = grad(linear_in_parameters(actual), local, create_graph=True)
        expected = grad(linear_in_parameters(expected), whole, create_graph=True)
        assert_matches(actual[:2], [own(each, sizes) for each in expected[:2]], 1e-9)
        assert_matches([summed(each) for each in actual[2:]], expected[2:], 1e-9)


@each_split
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "prelu"])
def test_a_block_matches_the_whole_batch(device, sizes, activation):
    full, by_sample = ("n", 4, 5), ("n", 4, 1)
    shapes = {"skip": full} if activation == "relu" else {"scale": by_sample, "shift": by_sample}
    shapes |= {"gelu": {"gate": by_sample}, "prelu": {"skip": full}}.get(activation, {})
    shared = {"weight": (4,), "bias": (4,)} | ({"slope": (4,)} if activation == "prelu" else {})
    count, case = 1 + len(shapes), block_case("batch", activation, **shapes, **shared)
    whole = case.inputs(device, 6, requires_grad=True)
    local = [own(each, sizes).detach().requires_grad_() for each in whole[:count]]
    local += whole[count:]
    keywords = dict(zip(shapes | shared, local[1:], strict=True))
    keywords |= {"activation": activation, "process_group": distributed.group.WORLD}
    actual = [tt.batch_norm(local[0], None, None, training=True, eps=EPS, **keywords)]
    expected = [case.formula(*whole)]
    assert_matches(actual[0], own(expected[0], sizes))
    for _ in range(3):
        actual, expected = (
            grad(linear_in_parameters(results), inputs, create_graph=True, materialize_grads=True)
            for results, inputs in ((actual, local), (expected, whole))
        )
        assert_matches(actual[:count], [own(each, sizes) for each in expected[:count]], 1e-9)
        assert_matches([summed(each) for each in actual[count:]], expected[count:], 1e-9)


def test_each_rank_may_weigh_its_own_parameter_gradients(device):
    sizes, norm = (2, 4), Norm("batch", "silu")
    x, _, weight, bias = norm.inputs(device, (6, 4, 3))
    seeds = torch.randn(2, 4).to(x)
    # In the reference each rank has a copy of the weight, which it applies to its own samples.
    weights = weight.expand(2, 4).clone()
    spread = weights.repeat_interleave(torch.tensor(sizes, device=device), 0)[..., None]
    y = nn.functional.silu(Norm("batch").formula(x, None, None, None)[0] * spread + bias[:, None])
    (dweights,) = grad(y.sin().sum(), weights, create_graph=True)
    expected = grad((dweights * seeds).sum(), x)[0]

    local = own(x, sizes).detach().requires_grad_()
    y = shared_norm(local, None, weight, bias, "silu")
    (dweight,) = grad(y.sin().sum(), weight, create_graph=True)
    actual = grad((dweight * seeds[distributed.get_rank()]).sum(), local)[0]
    assert_matches(actual, own(expected, sizes))


@each_split
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_large_mean_costs_no_accuracy(device, sizes, dtype):
    whole = (1000 + torch.randn(6, 8, 9, 9) * (0.1 if dtype is torch.float32 else 8)).to(dtype)
    whole = whole.to(device, memory_format=torch.channels_last)
    y = shared_norm(own(whole, sizes), None, None, None)
    assert y.dtype is dtype
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_matches(y, own(Norm("batch").formula(whole.double(), None, None, None)[0], sizes))


def test_one_collective_for_each_round_of_sums(device):
    x, _, weight, bias = Norm("batch").inputs(device)
    with counting_collectives() as spy:
        y = shared_norm(x, None, weight, bias, "silu")
        assert spy.call_count == 1
        (dx,) = grad(y, x, torch.randn_like(y), create_graph=True)
        assert spy.call_count == 2
        grad(dx, x, torch.randn_like(y))
        assert spy.call_count == 3
        tt.SyncBatchNorm(6, device=device).eval()(x)
        assert spy.call_count == 3
        shared_norm(x.detach(), None, weight, bias).sum().backward()  # only forward needs sums
        assert spy.call_count == 4


class Branches(nn.Module):
    """Its two norms do not depend on each other, and their sums have one shape."""

    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.SiLU())
        self.right = nn.Sequential(nn.Conv1d(3, 4, 3, padding=1), nn.BatchNorm1d(4, momentum=0.5))

    def forward(self, x):
        return self.left(x) * self.right(x)


def stock_and_ours(device):
    stock = Branches().to(device, torch.float64)
    return stock, tt.convert(tt.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(stock)))


def train(call, model, x, scale, with_penalty):
    x = x.detach().requires_grad_()
    y = call(x)
    loss = y.sin().sum()
    if with_penalty:
        loss = loss + grad(y.sum(), x, create_graph=True)[0].square().sum()
    model.zero_grad()
    (loss * scale).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 1e-3 * parameter.grad


@each_split
def test_data_parallel_trains_as_one_process_does(device, sizes):
    stock, ours = stock_and_ours(device)
    parallel = DistributedDataParallel(ours)
    for _ in range(3):
        x = torch.randn(6, 3, 5).to(device, torch.float64)
        train(stock, stock, x, 1, with_penalty=True)
        train(parallel, ours, own(x, sizes), 2, with_penalty=True)  # it averages over the ranks
    assert_same_state(ours, stock)
    assert all(torch.equal(summed(buffer), 2 * buffer) for buffer in ours.buffers())


class Chain(nn.Sequential):
    """Dynamo starts no graph in torch.nn's own code."""

    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


class Stage(nn.Sequential):
    """Dynamo gives up on the code of a loop that meets FSDP2's hooks, and so on `Chain`."""

    def forward(self, x):
        return self[2](self[1](self[0](x)))


@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize("wrapper", ["DDP", "FSDP2"])
def test_the_backend_trains_as_one_process_does(device, wrapper, is_converted):
    if wrapper == "FSDP2" and device != "cpu":
        pytest.skip("gloo cannot scatter a sum from a GPU")
    torch.compiler.reset()
    blocks = [Stage(nn.Conv1d(400, 400, 1), nn.GroupNorm(2, 400), nn.ReLU()) for _ in range(3)]
    stock = Chain(*blocks, nn.Conv1d(400, 400, 1), nn.ReLU()).to(device, torch.float64)
    parallel = ours = tt.convert(copy.deepcopy(stock)) if is_converted else copy.deepcopy(stock)
    if wrapper == "DDP":  # each weight fills a bucket, at which Dynamo splits the graph
        parallel = DistributedDataParallel(ours, bucket_cap_mb=1)
    else:
        for each in *list(ours)[:3], ours:
            fully_shard(each, mesh=init_device_mesh(device, (2,)))
    call, report = compiled(parallel)
    for _ in range(3):
        x = torch.randn(6, 400, 5).to(device, torch.float64)
        ours.zero_grad()  # after the forward pass, FSDP2's module has other parameters
        train(stock, stock, x, 1, with_penalty=wrapper == "DDP")
        train(call, ours, own(x, (3, 3)), 2, with_penalty=wrapper == "DDP")
    whole = [each.full_tensor() if wrapper == "FSDP2" else each for each in ours.parameters()]
    assert_matches(whole, list(stock.parameters()))
    assert report.count_of("fused", "relu") > 0


@pytest.mark.parametrize("backend", ["inductor", "trimtab"])
def test_a_compiled_model_keeps_its_collectives_in_order(device, backend):
    stock, ours = stock_and_ours(device)
    call = torch.compile(ours, fullgraph=True, dynamic=True, backend=backend)
    for sizes in (2, 40), (0, 5):
        x = torch.randn(sum(sizes), 3, 6).to(device, torch.float64)
        y, expected = call(own(x, sizes)), stock(x)
        assert_matches(y, own(expected, sizes))
        actual = [summed(each) for each in grad(y.sin().sum(), list(ours.parameters()))]
        assert_matches(actual, grad(expected.sin().sum(), list(stock.parameters())))
    assert_same_state(ours, stock)


@each_split
def test_transforms(device, sizes):
    norm = Norm("batch", "silu")
    x, _, weight, bias = (
        each if each is None else each.detach() for each in norm.inputs(device, (6, 4, 3))
    )

    def results(function, x):
        def loss(weight):
            return function(x, None, weight, bias).sin().sum()

        mapped = func.vmap(func.grad(loss))(torch.stack((weight, -weight)))
        return mapped, func.hessian(loss)(weight), func.jacfwd(func.hessian(loss))(weight)

    actual = results(lambda *each: shared_norm(*each, "silu"), own(x, sizes))
    expected = results(lambda *each: norm.formula(*each)[0], x)
    assert_matches([summed(each) for each in actual], expected, 1e-9)


@each_split
def test_transforms_of_a_block(device, sizes):
    case = block_case("batch", "prelu", skip=("n", 4, 5), scale=("n", 4, 1), slope=(4,))
    *whole, slope = case.inputs(device, 6)

    def shared(x, skip, scale, slope):
        block = {"skip": skip, "scale": scale, "activation": "prelu", "slope": slope}
        group = distributed.group.WORLD
        return tt.batch_norm(x, None, None, training=True, eps=EPS, process_group=group, **block)

    def results(function, *others):
        def loss(slope):
            return function(*others, slope).sin().sum()

        return func.vmap(func.grad(loss))(torch.stack((slope, -slope))), func.hessian(loss)(slope)

    actual = results(shared, *(own(each, sizes) for each in whole))
    assert_matches([summed(each) for each in actual], results(case.formula, *whole), 1e-9)


def test_an_empty_batch_leaves_the_running_statistics(device):
    module = tt.SyncBatchNorm(4, device=device)
    module(torch.empty(0, 4, 3, device=device, requires_grad=True)).sum().backward()
    assert not module.running_mean.any()
    assert module.running_var.eq(1).all()
    assert not module.weight.grad.any()


def test_a_group_keeps_to_its_own_ranks(device):
    groups = [distributed.new_group([rank]) for rank in range(2)]
    rank = distributed.get_rank()
    x = torch.randn(2, 5, 4).to(device, torch.float64)[rank]
    expected = nn.functional.batch_norm(x, None, None, training=True)
    assert_matches(
        tt.batch_norm(x, None, None, training=True, process_group=groups[rank]), expected
    )
    with pytest.raises(TypeError, match=r"^process_group"):
        tt.SyncBatchNorm(4, process_group=groups[1 - rank], device=device)(x)


class Marked(torch.Tensor):
    pass


@each_split
def test_a_subclass_shares_its_batch_through_pytorchs_operators(device, sizes):
    stock, ours = nn.BatchNorm1d(4).to(device).double(), tt.SyncBatchNorm(4).to(device).double()
    x = torch.randn(6, 4, 3).to(device, torch.float64).requires_grad_()
    local = own(x, sizes).detach().requires_grad_()
    y, expected = ours(local.as_subclass(Marked)), stock(x)
    assert type(y) is Marked
    assert_matches(y, own(expected, sizes))
    assert_matches(grad(y.sin().sum(), local)[0], own(grad(expected.sin().sum(), x)[0], sizes))
    assert_same_state(ours, stock)


def test_a_converted_sync_batch_norm_shares_its_batch(device):
    stock = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU()).to(device).double()
    ours = tt.convert(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(stock)))
    x = torch.randn(6, 4, 3).to(device, torch.float64)
    assert_matches(ours(own(x, (1, 5))), own(stock(x), (1, 5)))
    assert_same_state(ours, stock)


def llama_norm(width):
    return library_class("transformers.models.llama.modeling_llama.LlamaRMSNorm")(width)


@pytest.mark.parametrize("build", [nn.LayerNorm, nn.RMSNorm, llama_norm, tt.LayerNorm])
@pytest.mark.parametrize(("axis", "reaches_kernels"), [(1, True), (0, True), (2, False)])
@pytest.mark.parametrize("is_converted_first", [False, True])
def test_sequence_parallel_cpu_norms(build, axis, reaches_kernels, is_converted_first):
    if build is nn.RMSNorm and not reaches_kernels:
        pytest.skip("PyTorch's own cannot have its rows split")
    stock, x = scrambled(build(4)), torch.randn(2, 5, 4, requires_grad=True)
    mesh, ours = init_device_mesh("cpu", (2,)), copy.deepcopy(stock)
    steps = (
        tt.convert,
        lambda norm: parallelize_module(norm, mesh, SequenceParallel(sequence_dim=axis)),
    )
    for step in steps if is_converted_first else steps[::-1]:
        step(ours)
    sharded = distribute_tensor(x.detach(), mesh, [Shard(axis)]).requires_grad_()
    with watching_kernels() as kernels:
        y = ours(sharded).full_tensor()
        actual = grad(y.sin().sum(), [sharded, *ours.parameters()])
    assert kernels == ["norm_forward", "norm_backward"] * reaches_kernels
    assert_matches(y, stock(x))
    expected = grad(stock(x).sin().sum(), [x, *stock.parameters()])
    assert_matches([each.full_tensor() for each in actual], expected)
