"""The reductions against NumPy and PyTorch."""

import math
import random
import re
from functools import partial

import numpy as np
import pytest
import torch
from norm_cases import assert_gradients_match, assert_matches, in_float64
from random_tensors import (
    FLOATS,
    INTEGERS,
    as_numpy,
    assert_equal,
    random_shape,
    random_tensor,
    random_values,
)
from torch.autograd import grad, gradcheck, gradgradcheck

import trimtab.torch as tt

pytestmark = pytest.mark.filterwarnings("ignore:var_mean")


def norms(order, numpys):
    stock = torch.linalg.vector_norm
    return (
        partial(tt.vector_norm, ord=order),
        partial(stock, ord=order),
        lambda x, **axes: numpys(abs(x), **axes),
    )


# Ours, PyTorch's and NumPy's. The correction of 0.5 serves a count of 1 too.
REDUCTIONS = {
    "sum": (tt.sum, torch.sum, np.sum),
    "amin": (tt.amin, torch.amin, np.min),
    "amax": (tt.amax, torch.amax, np.max),
    "mean": (tt.mean, torch.mean, np.mean),
    "var_mean": (
        partial(tt.var_mean, correction=0.5),
        partial(torch.var_mean, correction=0.5),
        lambda x, **axes: (np.var(x, ddof=0.5, **axes), np.mean(x, **axes)),
    ),
    "l1": norms(1, np.sum),
    "l2": norms(2, lambda x, **axes: np.sqrt(np.sum(x * x, **axes))),
    "inf": norms(math.inf, np.max),
    "-inf": norms(-math.inf, np.min),
}
every_reduction = pytest.mark.parametrize("name", REDUCTIONS)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def check(name, x, order, dim, keepdim=False):
    ours, theirs, _ = REDUCTIONS[name]
    exact = in_float64(x.requires_grad_())
    actual = as_list(ours(x, dim=dim, keepdim=keepdim))
    # With dim=[], torch.var_mean fails its own gradcheck.
    expected = as_list(theirs(exact, dim=None if dim == [] else dim, keepdim=keepdim))
    assert_matches(actual, expected)
    assert_gradients_match(actual, expected, [x], [exact], order)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in REDUCTIONS for dtype in FLOATS]
    + [(name, dtype) for name in ("sum", "amin", "amax") for dtype in INTEGERS],
    ids=str,
)
def test_random_axes(device, name, dtype):
    ours, theirs, numpys = REDUCTIONS[name]
    rng = random.Random(f"{name} {dtype}")
    for _ in range(12):
        shape = [max(size, 1) for size in random_shape(rng)]
        x = random_tensor(rng, shape, dtype, device, in_quarters=rng.random() < 0.5)
        axes = rng.sample(range(x.dim()), rng.randint(0, x.dim()))
        dim, keepdim = [axis - rng.choice([0, x.dim()]) for axis in axes], rng.random() < 0.5
        actual = as_list(ours(x, dim=dim, keepdim=keepdim))
        stock = as_list(theirs(x.cpu(), dim=dim, keepdim=keepdim))
        expected = as_list(numpys(as_numpy(x), axis=tuple(dim) or None, keepdims=keepdim))
        assert [(y.shape, y.dtype) for y in actual] == [(y.shape, y.dtype) for y in stock]
        assert all(y.device == x.device and y.is_contiguous() for y in actual)
        if dtype in INTEGERS:
            assert_equal(actual, stock)
            assert actual[0].tolist() == expected[0].tolist()
        else:
            assert_matches(actual, [torch.as_tensor(each) for each in expected])
            check(name, x, 3 if dtype == torch.float64 else 2, dim=dim, keepdim=keepdim)


@every_reduction
def test_finite_differences(device, name):
    x = random_values((2, 2, 3), torch.float64).to(device).requires_grad_()
    function = partial(REDUCTIONS[name][0], dim=(0, 2))
    assert gradcheck(function, x)
    assert gradgradcheck(function, x)


@every_reduction
def test_fourth_derivative_whose_gradients_depend_on_the_input(device, name):
    x = random_values((3, 4), torch.float64).to(device).requires_grad_()

    def fourth_derivative(reduce):
        y = torch.stack(as_list(reduce(x, dim=1)))
        for _ in range(4):
            (y,) = grad(y.sin().sum() / 8, x, create_graph=True)
        return y

    assert_matches(*map(fourth_derivative, REDUCTIONS[name][:2]))


@pytest.mark.parametrize("output", [0, 1])
def test_the_variance_or_the_mean_alone(device, output):
    x = torch.randn(3, 5, dtype=torch.float64, device=device, requires_grad=True)
    exact = in_float64(x)
    actual, expected = tt.var_mean(x, 1)[output], torch.var_mean(exact, 1)[output]
    assert_gradients_match([actual], [expected], [x], [exact], 3)


@every_reduction
@pytest.mark.parametrize("dim", [None, (), 0, -1, [0]], ids=str)
def test_a_scalar(device, name, dim):
    for keepdim in False, True:
        check(
            name,
            torch.tensor(-2.0, dtype=torch.float64, device=device),
            3,
            dim=dim,
            keepdim=keepdim,
        )


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("sum", (), {}),
        ("sum", (None, True), {}),
        ("sum", (np.int64(1),), {}),
        ("sum", (torch.tensor(1),), {}),
        ("mean", (torch.Size([0, 2]), True), {}),
        ("amin", (), {}),
        ("amax", (-1, True), {}),
        ("var_mean", (), {}),
        ("var_mean", (False,), {}),
        ("var_mean", (), {"unbiased": False}),
        ("var_mean", (1,), {}),
        ("var_mean", (1, False, True), {}),
        ("var_mean", ([1], True), {}),
        ("var_mean", (1,), {"correction": 2, "keepdim": True}),
        ("var_mean", (1,), {"correction": 3}),
        ("var_mean", (1,), {"correction": 4}),
        ("vector_norm", (), {}),
        ("vector_norm", (1.0, 2, True), {}),
    ],
    ids=str,
)
def test_takes_pytorchs_arguments(name, arguments, keywords):
    x = torch.randn(2, 3, 4)
    stock = getattr(torch.linalg if name == "vector_norm" else torch, name)
    torch.testing.assert_close(
        getattr(tt, name)(x, *arguments, **keywords), stock(x, *arguments, **keywords)
    )


@pytest.mark.parametrize("name", ["sum", "mean", "l1", "l2", "inf"])
@pytest.mark.parametrize(
    ("own", "dtype"),
    [
        (torch.float16, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_a_wider_dtype(device, name, own, dtype):
    x = random_values((3, 300), own).to(device)
    ours, theirs, _ = REDUCTIONS[name]
    exact = in_float64(x.requires_grad_())
    actual, expected = ours(x, dim=1, dtype=dtype), theirs(exact, dim=1)
    assert_matches(actual, expected)
    assert actual.dtype == dtype
    assert_gradients_match([actual], [expected], [x], [exact], 1)


def test_integer_inputs_and_results(device):
    x = torch.tensor([2**31 - 1, 2**31 - 1, 5], dtype=torch.int32, device=device)
    assert_equal(tt.sum(x), torch.tensor(2**32 + 3))
    assert_equal(tt.sum(x, dtype=torch.int32), torch.tensor(3, dtype=torch.int32))
    assert_equal(tt.sum(x > 5), torch.tensor(2))
    assert_equal(tt.sum(torch.full((4,), 1.75, device=device), dtype=torch.int64), torch.tensor(4))
    assert_equal(tt.mean(x % 2, dtype=torch.float64), torch.tensor(1.0, dtype=torch.float64))
    assert_equal(tt.amax(torch.tensor([2**62, 2**62 + 1], device=device)), torch.tensor(2**62 + 1))


@every_reduction
def test_empty_input(device, name):
    ours, theirs, _ = REDUCTIONS[name]
    x = torch.ones(0, 3, device=device, requires_grad=True)
    check(name, x, 3, dim=1)
    for dim in 0, ():
        if name in ("amin", "amax", "inf", "-inf"):
            with pytest.raises((IndexError, RuntimeError)) as stock:
                theirs(x.cpu(), dim=dim)
            with pytest.raises(stock.type, match=r"^dim: .* of shape \(0, 3\)"):
                ours(x, dim=dim)
        else:
            assert_equal(ours(x, dim=dim), theirs(x.cpu(), dim=dim))
            assert grad(as_list(ours(x, dim=dim))[0].sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("name", ["amin", "amax", "inf", "-inf"])
def test_nan_wins_wherever_it_sits(device, name):
    one_number = torch.full((4, 4), math.nan).fill_diagonal_(42)
    one_nan = torch.full((70, 70), 42.0).fill_diagonal_(math.nan)
    for x in one_number, one_nan:
        for dim in 0, 1:
            assert REDUCTIONS[name][0](x.to(device), dim=dim).isnan().all()


def test_ties_of_either_sign_share_the_gradient_of_the_infinity_norm(device):
    x = torch.tensor([-3.0, 3, 3, 3, 1], device=device, requires_grad=True)
    assert_matches(grad(tt.vector_norm(x, math.inf), x)[0], torch.tensor([-1, 1, 1, 1, 0]) / 4)


def test_l2_outside_the_range_of_its_squares(device):
    x = torch.tensor([1e20, 1, 1], device=device, requires_grad=True)
    y = tt.vector_norm(x)
    assert [y.item(), *grad(y, x)[0].tolist()] == pytest.approx(
        [1e20, 1, 1e-20, 1e-20], rel=1e-6, abs=0
    )
    tiny = torch.tensor([3e-30, 4e-30], device=device)
    assert tt.vector_norm(tiny).item() == pytest.approx(5e-30, rel=1e-6, abs=0)


def test_every_derivative_of_l2_is_zero_at_zero(device):
    x = torch.zeros(2, 3, device=device, requires_grad=True)
    y = tt.vector_norm(x, dim=1)
    for _ in range(3):
        (y,) = grad(y.sum(), x, create_graph=True)
        assert_equal(y, torch.zeros(2, 3))


@pytest.mark.parametrize("dim", [0, 1])
def test_variance_beside_a_large_mean(device, dim):
    x = (100 + 0.01 * torch.randn(4, 32768, device=device)).movedim(1, dim).contiguous()
    expected = [each.float() for each in torch.var_mean(x.double(), dim)]
    torch.testing.assert_close(list(tt.var_mean(x, dim)), expected, rtol=2e-5, atol=0)
    assert [each.item() for each in tt.var_mean(torch.full((256,), 1234.0, device=device))] == [
        0,
        1234,
    ]


def test_long_sums(device):
    block = torch.rand(10_000, device=device)
    x, exact = block.expand(3800, -1).contiguous(), block.double()
    assert tt.sum(x).item() == pytest.approx(3800 * exact.sum().item(), rel=1e-6)
    assert tt.var_mean(x, False)[0].item() == pytest.approx(exact.var(False).item(), rel=1e-6)
    small = 0.001 * torch.randn(10_000, device=device)
    expected = 100 * small.double().norm().item()
    assert tt.vector_norm(small.expand(10_000, -1)).item() == pytest.approx(expected, rel=1e-6)


@every_reduction
def test_more_rows_than_a_grid_has(device, name):
    check(name, random_values((65537, 2), torch.float32).to(device), 1, dim=1)


@pytest.mark.parametrize("name", ["sum", "mean"])
def test_a_linear_reduction_saves_nothing_and_expands_its_gradient(name):
    x, saved = torch.randn(3, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        y = REDUCTIONS[name][0](x, 1)
    assert not saved
    assert grad(y, x, torch.ones(3))[0].stride() == (1, 0)


@pytest.mark.parametrize("name", ["amax", "var_mean", "l1", "l2"])
def test_the_gradient_keeps_the_layout_and_outputs_may_change(device, name):
    x = (
        torch.randn(2, 5, 3, 4, device=device)
        .to(memory_format=torch.channels_last)
        .requires_grad_()
    )
    y, expected = (as_list(reduce(x, dim=(2, 3)))[0] for reduce in REDUCTIONS[name][:2])
    (dx,) = grad(y.mul_(2).sum(), x)
    assert dx.stride() == x.stride()
    assert_matches(dx, 2 * grad(expected.sum(), x)[0])


@every_reduction
@pytest.mark.parametrize(
    ("dim", "error"), [((0, 3), IndexError), ((-4,), IndexError), ((2, -1), RuntimeError)], ids=str
)
def test_bad_axes_are_shown_with_the_shape(name, dim, error):
    with pytest.raises(error, match=f"^dim: in {re.escape(str(dim))}.* shape \\(2, 3, 4\\)"):
        REDUCTIONS[name][0](torch.ones(2, 3, 4), dim=dim)


X = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("name", "x", "keywords", "error", "word"),
    [
        ("sum", [1.0], {}, TypeError, "input"),
        ("sum", X.cfloat(), {}, NotImplementedError, "input"),
        ("sum", X.cfloat(), {"dtype": torch.float32}, NotImplementedError, "input"),
        ("sum", X.to_sparse(), {}, NotImplementedError, "input"),
        ("sum", torch.ones([1] * 9), {}, NotImplementedError, "input"),
        ("sum", X, {"dim": 1.0}, TypeError, "dim"),
        ("sum", X, {"dim": True}, TypeError, "dim"),
        ("sum", X, {"keepdim": "yes"}, TypeError, "keepdim"),
        ("sum", X, {"dtype": torch.int16}, NotImplementedError, "dtype"),
        ("sum", X, {"dtype": "float32"}, TypeError, "dtype"),
        ("mean", X.long(), {}, RuntimeError, "input"),
        ("amax", X.byte(), {}, NotImplementedError, "input"),
        ("var_mean", X.int(), {}, RuntimeError, "input"),
        ("var_mean", X, {"unbiased": True, "correction": 1}, TypeError, "unbiased and correction"),
        ("var_mean", X, {"unbiased": 2}, TypeError, "unbiased"),
        ("var_mean", X, {"correction": "one"}, TypeError, "correction"),
        ("var_mean", X, {"correction": math.nan}, RuntimeError, "correction"),
        ("vector_norm", X.long(), {}, RuntimeError, "x"),
        ("vector_norm", X, {"ord": "fro"}, TypeError, "ord"),
        ("vector_norm", X, {"dtype": torch.float16}, RuntimeError, "dtype"),
    ],
)
def test_a_bad_argument_is_named(name, x, keywords, error, word):
    with pytest.raises(error, match=f"^{word}:"):
        getattr(tt, name)(x, **keywords)
