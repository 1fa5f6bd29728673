"""Batch norm across processes. two_ranks.py has the tests that need more than one."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from norm_cases import assert_matches, assert_same_state, penalty_step
from torch import distributed, nn

import trimtab.torch as tt


def test_two_ranks_under_torchrun(device):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launcher += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    tests = Path(__file__).with_name("two_ranks.py")
    command = [sys.executable, *launcher.split(), "-m", "pytest", "-qx", tests, "-k", device]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, check=True, timeout=900, env=environment)


@pytest.fixture
def lone_group(tmp_path):
    def start(backend):
        store = distributed.FileStore(str(tmp_path / "store"))
        distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        return distributed.group.WORLD

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("NCCL_SOCKET_IFNAME", "lo")
        yield start
        distributed.destroy_process_group()


def three_passes(x, weight, group):
    running = x.new_zeros(len(weight)), x.new_ones(len(weight))
    y = tt.batch_norm(x, *running, weight, training=True, activation="silu", process_group=group)
    first = torch.autograd.grad(y.sin().sum(), (x, weight), create_graph=True)
    return [y, *running, *first, *torch.autograd.grad(first[0].square().sum(), (x, weight))]


@pytest.mark.parametrize("batch", [0, 16])
def test_nccl_never_stalls_the_host(gpu, lone_group, batch):
    group = lone_group("nccl")
    x = torch.randn(batch, 8, 5, 5, dtype=torch.float64, device=gpu, requires_grad=True)
    weight = torch.randn(8, dtype=torch.float64, device=gpu, requires_grad=True)
    expected = three_passes(x, weight, None)
    three_passes(x, weight, group)  # connects, and loads the kernels
    torch.cuda._sleep(2 * 10**9)
    woken = torch.cuda.current_stream().record_event()
    actual = three_passes(x, weight, group)
    assert not woken.query()
    assert_matches(actual, expected)


def test_its_operators_have_an_order_and_pass_opcheck(device, lone_group):
    name = lone_group("gloo").group_name
    x, weight = torch.randn(5, 4, device=device), torch.randn(4, device=device)
    options = 4, 3, 0.0, 1e-5, -1, 1, False, 0.1, False, name
    operator = torch.ops.trimtab.sync_norm.default
    tensors = x.requires_grad_(), None, weight.requires_grad_(), None, None, None
    torch.library.opcheck(operator, (*tensors, *options, False, True))
    assert torch.fx.Graph().call_function(operator).is_impure()


@pytest.mark.parametrize("shape", [(6, 4), (3, 4, 5), (2, 4, 3, 2, 2)])
def test_alone_it_is_a_batch_norm(device, shape):
    stock = nn.SyncBatchNorm(4, momentum=None, device=device, dtype=torch.float64)
    ours = tt.SyncBatchNorm(4, momentum=None, device=device, dtype=torch.float64)
    for is_training in True, True, False:
        x = torch.randn(shape, dtype=torch.float64, device=device)
        results = [penalty_step(each.train(is_training), x) for each in (ours, stock)]
        assert_matches(*results)
    assert_same_state(ours, stock)


def test_convert_and_revert_keep_the_group():
    class Subclass(nn.SyncBatchNorm):
        pass

    group = object()
    model = nn.Sequential(nn.SyncBatchNorm(4, process_group=group), nn.ReLU(), Subclass(4))
    stock, x = copy.deepcopy(model), torch.randn(5, 4)
    tt.convert(model)
    assert [type(each) for each in model] == [nn.SyncBatchNorm, nn.ReLU, Subclass]
    assert "fused: 0+1" in repr(model)
    assert_matches(model(x), stock(x))
    tt.revert(model)
    assert [type(each) for each in model] == [nn.SyncBatchNorm, nn.ReLU, Subclass]
    assert model[0].process_group is group


def test_convert_sync_batchnorm_keeps_activations_and_parameters():
    model = nn.Sequential(nn.BatchNorm1d(4), tt.BatchNorm1d(4, activation="silu"), nn.LayerNorm(4))
    before, parameters, x = copy.deepcopy(model), list(model.parameters()), torch.randn(5, 4)
    group = object()
    assert tt.SyncBatchNorm.convert_sync_batchnorm(model, group) is model
    assert [type(each) for each in model] == [tt.SyncBatchNorm, tt.SyncBatchNorm, nn.LayerNorm]
    assert model[0].process_group is model[1].process_group is group
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_matches(model(x), before(x))


def test_convert_sync_batchnorm_refuses_what_it_would_change():
    class Doubling(nn.BatchNorm1d):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(nn.BatchNorm1d(4), Doubling(4), nn.LazyBatchNorm1d())
    with pytest.raises(ValueError, match=r"^module.*\['1', '2'\]"):
        tt.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0]) is nn.BatchNorm1d
