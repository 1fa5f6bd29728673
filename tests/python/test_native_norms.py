"""The extension checks and records a norm's usual eager call. Nothing may show that."""

import copy
import sys
import weakref

import pytest
import torch
from norm_cases import KINDS, Norm
from random_tensors import assert_equal
from torch.autograd import grad

import trimtab.torch as tt


@pytest.fixture
def _natively(monkeypatch):
    """Fails a call that reaches Python's checks, or a backward pass that runs in Python."""
    monkeypatch.delattr("trimtab.torch._norm.functional.kernels_take")
    monkeypatch.delattr("trimtab.torch._tape._recall_once")


def with_two_orders(outputs, inputs):
    inputs = [each for each in inputs if each is not None and each.requires_grad]
    outputs = [each for each in outputs if each.requires_grad]
    seeds = [each.detach().cos() for each in outputs]
    once = grad(outputs, inputs, seeds, retain_graph=True)
    first = grad(outputs, inputs, seeds, create_graph=True)
    return [*outputs, *once, *grad(first[0].square().sum(), inputs, materialize_grads=True)]


def operands_of(norm, device, dtype, layout, residual):
    x, _, weight, bias = norm.inputs(device, dtype=dtype)
    x = x.detach().contiguous(memory_format=layout)
    added = {None: None, "whole": x.sin(), "broadcast": x[:, :, :1, :1].sin().contiguous()}[
        residual
    ]
    return x.requires_grad_(), None if added is None else added.requires_grad_(), weight, bias


each_residual = pytest.mark.parametrize("residual", [None, "whole", "broadcast"])


@each_residual
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_it_gives_the_bits_and_strides_of_the_python_route(
    device, kind, dtype, layout, residual, record_in_python
):
    norm = Norm(kind, "silu")
    inputs = operands_of(norm, device, dtype, layout, residual)

    def observe():
        with torch.no_grad():
            alone = norm.fused(*inputs)
        both = norm.fused(*inputs, return_sum=True)
        return [
            alone,
            *with_two_orders([norm.fused(*inputs)], inputs),
            *with_two_orders(both, inputs),
        ]

    actual = observe()
    record_in_python()
    expected = observe()
    assert_equal(actual, expected)
    assert [each.stride() for each in actual] == [each.stride() for each in expected]


@each_residual
@pytest.mark.usefixtures("_natively")
@pytest.mark.parametrize("kind", KINDS)
def test_a_usual_call_and_its_backward_stay_native(device, kind, residual):
    norm = Norm(kind, "silu")
    inputs = operands_of(norm, device, torch.float32, torch.channels_last, residual)
    norm.fused(*inputs).sum().backward()
    assert all(each is None or each.grad.shape == each.shape for each in inputs)


@pytest.mark.usefixtures("_natively")
def test_it_counts_the_batches(device):
    stock = torch.nn.BatchNorm1d(4, device=device)
    modules = stock, tt.BatchNorm1d(4, device=device), tt.convert(copy.deepcopy(stock))
    x = torch.randn(3, 4, device=device)
    for module in modules:
        module(x).sum().backward()
        module(x)
    assert [each.num_batches_tracked.item() for each in modules] == [2, 2, 2]


def test_the_dispatcher_runs_a_plain_call_with_no_python_of_ours(device, monkeypatch):
    monkeypatch.delattr("trimtab.torch._register._arguments")
    monkeypatch.delattr("trimtab.torch._tape._recall_once")
    x = torch.randn(3, 4, device=device, requires_grad=True)
    options = 0, 0, 0.0, 1e-5, -1, 1, False, 0.0, False, ""
    y = torch.ops.trimtab.norm(x, *[None] * 5, *options, False, False)[0]
    z = torch.ops.trimtab.binary(y, x, None, None, 2)
    expected = torch.layer_norm(x, (4,)) * x
    torch.testing.assert_close((z, grad(z.sum(), x)), (expected, grad(expected.sum(), x)))


def test_it_takes_any_gradient_and_parameter(device, record_in_python):
    x = torch.randn(4, 2, 3, device=device, requires_grad=True)
    weight = torch.randn(3, 4, device=device, requires_grad=True)

    def observe():
        return [
            each
            for parameter in (weight.t()[::2], weight[0, 0].expand(2, 3))
            for seed in (x[0].detach().expand_as(x), torch._neg_view(x.detach()))
            for each in grad(tt.layer_norm(x, [2, 3], parameter), (x, weight), seed)
        ]

    actual = observe()
    record_in_python()
    assert_equal(actual, observe())


def test_it_sees_a_saved_tensor_change(device):
    x = torch.randn(3, 4, device=device, requires_grad=True).clone()
    y = tt.layer_norm(x, [4])
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_it_moves_the_running_statistics_with_no_new_version(device):
    running = torch.zeros(4, device=device), torch.ones(4, device=device)
    x = torch.randn(3, 4, device=device, requires_grad=True)
    tt.batch_norm(x, *running, training=True)
    assert running[0].all()
    assert [each._version for each in running] == [0, 0]


def test_an_error_of_a_backward_pass_in_python_reaches_the_caller(device, monkeypatch):
    def fail(*_):
        raise KeyError("ours")

    monkeypatch.setattr("trimtab.torch._norm.passes.Norm.backward", fail)
    x = torch.randn(3, 4, device=device, requires_grad=True)
    with pytest.raises(KeyError, match="ours"):
        grad(tt.layer_norm(x, (4,)).sum(), x, create_graph=True)


def test_a_subclass_keeps_its_class(device):
    class Marked(torch.Tensor):
        pass

    assert type(tt.rms_norm(torch.randn(3, 4, device=device).as_subclass(Marked), [4])) is Marked


def test_it_keeps_no_reference(device):
    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in ((3, 4), 4))
    before = [sys.getrefcount(each) for each in (x, weight)]
    y = tt.layer_norm(x, (4,), weight)
    # A GPU's autograd thread would hold the gradients for a moment after `grad` has returned.
    with torch.autograd.set_multithreading_enabled(False):
        results = [weakref.ref(each) for each in (y, *grad(y, (x, weight), torch.ones_like(y)))]
    del y
    with pytest.raises(RuntimeError, match=r"^eps"):
        tt.layer_norm(x, (4,), weight, eps=-1.0)
    assert [each() for each in results] == [None] * 3
    assert [sys.getrefcount(each) for each in (x, weight)] == before
