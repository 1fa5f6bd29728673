"""Values and derivatives of the five functions."""

from itertools import product

import pytest
import torch
from norm_cases import ACTIVATIONS, KINDS, TOLERANCE, Norm, assert_matches
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import trimtab.torch as tt

every_kind = pytest.mark.parametrize("kind", KINDS)
SHAPE = (3, 6, 4, 5)


@every_kind
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_three_orders(device, kind, activation):
    norm = Norm(kind, activation)
    norm.check(norm.inputs(device), order=3)


@every_kind
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_dtypes(device, kind, dtype):
    norm = Norm(kind, "silu")
    norm.check(norm.inputs(device, (2, 6, 9, 37), dtype, (2, 6, 9, 37)), return_sum=True)


@every_kind
@pytest.mark.parametrize("parameter_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_parameters_of_another_dtype(device, kind, parameter_dtype):
    norm = Norm(kind, "relu")
    x = norm.inputs(device, dtype=torch.float16)[0]
    norm.check([x, *norm.inputs(device, dtype=parameter_dtype)[1:]])


@every_kind
@pytest.mark.parametrize(
    "shape", [SHAPE, (1, 6, 1, 1), (3, 6, 1, 1), (5,), (3, 1, 4, 1), ()], ids=str
)
@pytest.mark.parametrize("return_sum", [False, True])
def test_residual_broadcasts(device, kind, shape, return_sum):
    norm = Norm(kind, "silu")
    norm.check(norm.inputs(device, residual_shape=shape), order=3, return_sum=return_sum)


@every_kind
@pytest.mark.parametrize("residual_shape", [SHAPE, (6, 1, 1)], ids=str)
def test_every_subset_of_inputs_and_gradients(kind, residual_shape):
    norm = Norm(kind, "silu")
    absent, constant, variable = None, False, True
    for roles in product([constant, variable], *3 * [[absent, constant, variable]]):
        inputs = [
            None if role is absent or each is None else each.requires_grad_(role)
            for each, role in zip(
                norm.inputs("cpu", residual_shape=residual_shape), roles, strict=True
            )
        ]
        has_gradients = any(each is not None and each.requires_grad for each in inputs)
        norm.check(inputs, order=2 * has_gradients, return_sum=True)


@every_kind
@pytest.mark.parametrize(("activation", "residual_shape"), [(None, None), ("silu", (4, 1))])
def test_finite_differences(kind, activation, residual_shape):
    """Also sends in each gradient alone, with the others absent."""
    norm = Norm(kind, activation)
    inputs = norm.inputs("cpu", (2, 4, 3), residual_shape=residual_shape)

    def function(*inputs):
        return norm.fused(*inputs, return_sum=True)

    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


@every_kind
def test_penalty_whose_gradients_depend_on_the_input(device, kind):
    """Here dy and ddx are functions of x, which a partial derivative must not count twice."""
    norm = Norm(kind, "silu")
    x, _, weight, bias = norm.inputs(device, (2, 4, 3))

    def fourth_derivative(y):
        for _ in range(4):
            (y,) = grad(y.sin().sum() / 8, x, create_graph=True)
        return y

    expected = fourth_derivative(norm.formula(x, None, weight, bias)[0])
    assert_matches(fourth_derivative(norm.fused(x, None, weight, bias)), expected)


def test_a_known_second_derivative(device):
    t = torch.tensor(0.7, dtype=torch.float64, device=device, requires_grad=True)
    y = tt.layer_norm(torch.stack([t, 0 * t]), [2], t.new_tensor([1, 2]), eps=0.25)
    (first,) = grad(y.sum(), t, create_graph=True)
    assert grad(first, t)[0].item() == pytest.approx(0.774914207959, abs=1e-12)


@every_kind
@pytest.mark.parametrize("residual_shape", [None, SHAPE], ids=str)
def test_saves_only_the_input_parameters_and_statistics(kind, residual_shape):
    norm = Norm(kind, "relu")
    x, residual, *parameters = norm.inputs("cpu", residual_shape=residual_shape)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        _, total, mean, _ = norm.fused(x, residual, *parameters, return_sum=True, return_stats=True)
    expected = [each.data_ptr() for each in (total, *parameters, mean) if each is not None]
    assert [each.data_ptr() for each in saved] == expected


@every_kind
def test_output_may_be_changed_in_place(device, kind):
    norm = Norm(kind, "silu")
    inputs = norm.inputs(device, residual_shape=SHAPE)
    y = norm.fused(*inputs)
    y += 1
    expected = (norm.formula(*inputs)[0] + 1).relu()
    assert_matches(grad(y.relu_().sum(), inputs[:3]), grad(expected.sum(), inputs[:3]))


def test_incoming_gradients_are_left_unchanged(device):
    norm = Norm("layer", "relu")
    inputs = norm.inputs(device, residual_shape=SHAPE)
    upstream = torch.randn_like(inputs[0])
    before = upstream.clone()
    torch.autograd.backward(norm.fused(*inputs, return_sum=True), [upstream, upstream])
    assert torch.equal(upstream, before)
    assert torch.equal(inputs[0].grad, inputs[1].grad)
    assert inputs[0].grad.data_ptr() != inputs[1].grad.data_ptr()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    norm = Norm("group", "silu")
    inputs = norm.inputs("cpu", residual_shape=SHAPE)
    expected = grad(norm.formula(*inputs)[0].sum(), inputs)
    checkpoint(norm.fused, *inputs, use_reentrant=reentrant).sum().backward()
    assert_matches([each.grad for each in inputs], expected)


@pytest.mark.parametrize("has_residual", [False, True])
def test_a_penaltys_first_pass_finds_no_gradient_for_the_weights(device, has_residual):
    x, weight = (torch.randn(each, device=device, requires_grad=True) for each in ((3, 4), (4,)))
    y, found = tt.layer_norm(x, (4,), weight, residual=x.sin() if has_residual else None), []
    # Only one of the hosts has places for the gradients of absent inputs.
    y.grad_fn.register_hook(
        lambda given, _: found.append((4,) in [getattr(g, "shape", ()) for g in given])
    )
    for wanted in (x,), (x, weight):
        torch.autograd.grad(y.sin().sum(), wanted, create_graph=True)
    assert found == [False, True]
