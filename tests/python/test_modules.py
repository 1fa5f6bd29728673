"""The modules against torch.nn's."""

import copy
import pickle

import pytest
import torch
from norm_cases import assert_matches, assert_same_state
from torch import nn

import trimtab.torch as tt

TRACKED = {"affine": True, "track_running_stats": True}
MODULES = [
    ("LayerNorm", ([4, 5],), {}, (3, 4, 5)),
    ("LayerNorm", (5, 0.1), {"bias": False}, (3, 5)),
    ("LayerNorm", (5,), {"elementwise_affine": False}, (5,)),
    ("RMSNorm", (5,), {}, (3, 4, 5)),
    ("RMSNorm", (5, 0.1, False), {}, (3, 5)),
    ("GroupNorm", (2, 6), {}, (3, 6, 5)),
    ("GroupNorm", (2, 6, 0.1, False), {}, (3, 6)),
    ("InstanceNorm1d", (4,), {}, (3, 4, 5)),
    ("InstanceNorm1d", (4,), TRACKED, (4, 5)),
    ("InstanceNorm2d", (4,), TRACKED, (3, 4, 5, 2)),
    ("InstanceNorm2d", (4,), {**TRACKED, "momentum": None}, (4, 5, 2)),
    ("InstanceNorm3d", (4,), {"affine": True}, (3, 4, 5, 2, 2)),
    ("BatchNorm1d", (4,), {}, (7, 4)),
    ("BatchNorm1d", (4,), {"momentum": None}, (3, 4, 5)),
    ("BatchNorm2d", (4, 0.1, 0.3), {}, (3, 4, 5, 2)),
    ("BatchNorm2d", (4,), {"track_running_stats": False}, (3, 4, 5, 2)),
    ("BatchNorm3d", (4,), {"affine": False}, (3, 4, 5, 2, 2)),
]
every_module = pytest.mark.parametrize(("name", "args", "kwargs", "shape"), MODULES)


def build(name, args, kwargs, device="cpu", **fusion):
    ours = getattr(tt, name)(*args, **kwargs, **fusion, device=device, dtype=torch.float64)
    stock = getattr(nn, name)(*args, **kwargs, dtype=torch.float64)
    for parameter in stock.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(stock.state_dict())
    return ours, stock


def assert_same_step(ours, stock, x):
    def step(module, x):
        y = module(x.requires_grad_())
        return [y, *torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])]

    assert_matches(step(ours, x), step(stock, x.detach().cpu()))
    assert_same_state(ours, stock)


@every_module
def test_trains_and_evaluates_like_stock(device, name, args, kwargs, shape):
    ours, stock = build(name, args, kwargs, device)
    assert isinstance(ours, type(stock))
    assert repr(ours) == repr(stock)
    for training in (True, True, False, True):
        x = torch.randn(shape, dtype=torch.float64, device=device)
        assert_same_step(ours.train(training), stock.train(training), x)


@every_module
def test_activation_and_residual(name, args, kwargs, shape):
    ours, stock = build(name, args, kwargs, activation="leaky_relu", negative_slope=0.3)
    assert repr(ours).endswith("activation='leaky_relu', negative_slope=0.3)")
    x, residual = torch.randn(2, *shape, dtype=torch.float64)
    expected = nn.functional.leaky_relu(stock(x + residual), 0.3)
    for module in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), ours):
        assert_matches(module(x, residual=residual), expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "changes", [{"track_running_stats": False}, {"running_mean": None, "running_var": None}]
)
def test_batch_norm_changed_after_construction(changes, training):
    modules = build("BatchNorm1d", (4,), {})
    for module in modules:
        module.train(training)
        for name, value in changes.items():
            setattr(module, name, value)
    assert_same_step(*modules, torch.randn(5, 4, dtype=torch.float64))


def test_an_empty_batch_leaves_running_statistics():
    assert_same_step(*build("BatchNorm1d", (5,), {}), torch.randn(0, 5, 9, dtype=torch.float64))


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_row_modules_give_contiguous_output_unless_channels_last(device, name):
    ours, stock = build(name, (6,), {}, device)
    x = torch.randn(2, 6, 6, 6, dtype=torch.float64, device=device)
    for permuted in (x[0].transpose(1, 2), x.transpose(1, 2), x.permute(0, 2, 3, 1)):
        assert ours(permuted).is_contiguous()
        assert_same_step(ours, stock, permuted)
    last = x.contiguous(memory_format=torch.channels_last)
    for each in (last, last[:, :3, ::2]):
        assert ours(each).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "args"), [("GroupNorm", (2, 6)), ("InstanceNorm2d", (6,)), ("BatchNorm2d", (6,))]
)
def test_channel_modules_give_contiguous_output_unless_channels_last(device, name, args):
    ours, stock = build(name, args, {}, device)
    x = torch.randn(6, 6, 6, 6, dtype=torch.float64, device=device)
    for strided in (x.transpose(0, 1), x.transpose(2, 3), x.transpose(1, 3), x[..., ::2]):
        assert ours(strided).is_contiguous()
        stock(strided.cpu())  # to keep the running statistics in step
        assert_same_step(ours, stock, strided)
    last = x.contiguous(memory_format=torch.channels_last)
    for each in (last, last[:, :, ::2]):
        assert ours(each).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("module", "shape", "word"),
    [
        (tt.BatchNorm1d(4), (1, 4), "more than 1 value"),
        (tt.BatchNorm2d(4), (2, 4, 3), "4D input"),
        (tt.InstanceNorm1d(4, **TRACKED), (2, 5, 3), "num_features"),
        (tt.InstanceNorm3d(4, **TRACKED), (2, 4, 3), "5D input"),
    ],
)
def test_a_refused_batch_changes_nothing(module, shape, word):
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(ValueError, match=word):
        module(torch.randn(shape))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_instance_norm_without_parameters_only_warns_of_other_channels():
    with pytest.warns(UserWarning, match="num_features"):
        assert tt.InstanceNorm1d(4)(torch.randn(2, 5, 3)).shape == (2, 5, 3)


def test_constructor_checks_the_activation():
    with pytest.raises(ValueError, match="activation"):
        tt.GroupNorm(2, 4, activation="mish")


def test_skip_init():
    module = nn.utils.skip_init(tt.LayerNorm, 4, activation="silu")
    assert (module.weight.device.type, module.activation) == ("cpu", "silu")
