"""A norm's usual eager call takes a short route through the extension. Nothing may show that."""

import sys
import weakref

import pytest
import torch
from norm_cases import KINDS, Norm
from random_tensors import assert_equal
from torch.autograd import grad

import trimtab.torch as tt


def took_the_short_route(y):
    return y.grad_fn.name() == "PlainNormBackward"


def with_two_orders(y, inputs):
    inputs = [each for each in inputs if each is not None and each.requires_grad]
    seed = y.detach().cos()
    once = grad(y, inputs, seed, retain_graph=True)
    first = grad(y, inputs, seed, create_graph=True)
    return [y, *once, *grad(first[0].square().sum(), inputs, materialize_grads=True)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_it_gives_the_bits_and_strides_of_the_general_route(device, kind, dtype, layout):
    norm = Norm(kind, "silu")
    x, _, weight, bias = norm.inputs(device, dtype=dtype)
    inputs = x.detach().contiguous(memory_format=layout).requires_grad_(), None, weight, bias
    short, general = norm.fused(*inputs), norm.fused(*inputs, return_stats=True)[0]
    assert took_the_short_route(short) == (layout == torch.contiguous_format or not norm.is_rows)
    assert not took_the_short_route(general)
    actual, expected = with_two_orders(short, inputs), with_two_orders(general, inputs)
    assert_equal(actual, expected)
    assert [each.stride() for each in actual] == [each.stride() for each in expected]
    with torch.no_grad():
        assert_equal([norm.fused(*inputs)], [general])


def test_it_takes_any_gradient_and_parameter(device):
    x = torch.randn(4, 2, 3, device=device, requires_grad=True)
    weight = torch.randn(3, 4, device=device, requires_grad=True)
    for parameter in weight.t()[::2], weight[0, 0].expand(2, 3):
        short = tt.layer_norm(x, [2, 3], parameter)
        general = tt.layer_norm(x, [2, 3], parameter, return_sum=True)[0]
        assert took_the_short_route(short)
        for seed in x[0].detach().expand_as(x), torch._neg_view(x.detach()):
            found = [grad(y, (x, weight), seed, retain_graph=True) for y in (short, general)]
            assert_equal(*found)


def test_it_sees_a_saved_tensor_change(device):
    x = torch.randn(3, 4, device=device, requires_grad=True).clone()
    y = tt.layer_norm(x, [4])
    assert took_the_short_route(y)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_it_moves_the_running_statistics_with_no_new_version(device):
    running = torch.zeros(4, device=device), torch.ones(4, device=device)
    x = torch.randn(3, 4, device=device, requires_grad=True)
    assert took_the_short_route(tt.batch_norm(x, *running, training=True))
    assert running[0].all()
    assert [each._version for each in running] == [0, 0]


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
