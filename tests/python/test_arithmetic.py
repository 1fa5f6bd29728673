"""Broadcast arithmetic against NumPy and PyTorch."""

import math
import random
import re
from functools import partial
from itertools import product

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


def rounded(div, mode):
    return partial(div, rounding_mode=mode)


# Ours, PyTorch's and NumPy's.
OPERATORS = {
    "add": (tt.add, torch.add, np.add),
    "sub": (tt.sub, torch.sub, np.subtract),
    "mul": (tt.mul, torch.mul, np.multiply),
    "div": (tt.div, torch.div, np.divide),
    "maximum": (tt.maximum, torch.maximum, np.maximum),
    "minimum": (tt.minimum, torch.minimum, np.minimum),
    "trunc": (rounded(tt.div, "trunc"), rounded(torch.div, "trunc"), lambda x, y: np.trunc(x / y)),
    "floor": (rounded(tt.div, "floor"), rounded(torch.div, "floor"), np.floor_divide),
    "less": (tt.less, torch.lt, np.less),
    "equal": (tt.equal, torch.eq, np.equal),
}
SMOOTH = list(OPERATORS)[:4]
DIFFERENTIABLE = list(OPERATORS)[:8]
every_operator = pytest.mark.parametrize("name", OPERATORS)
every_differentiable = pytest.mark.parametrize("name", DIFFERENTIABLE)


def operand_shape(rng, shape):
    if rng.random() < 0.4:
        return shape
    return [size if rng.random() < 0.6 else 1 for size in shape[rng.randint(0, len(shape)) :]]


def as_tensor(operand, dtype):
    return torch.as_tensor(operand, dtype=dtype, device="cpu")


def check_gradients(name, x, y, order):
    ours, theirs, _ = OPERATORS[name]
    inputs = [each for each in (x, y) if isinstance(each, torch.Tensor)]
    exact = [in_float64(as_tensor(each, torch.float64)) for each in (x, y)]
    actual, expected = [ours(x, y)], [theirs(*exact)]
    assert_matches(actual, expected)
    exact = [each for each, given in zip(exact, (x, y), strict=True) if torch.is_tensor(given)]
    assert_gradients_match(actual, expected, inputs, exact, order)


def significant_strides(tensor):
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


@every_operator
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_random_operands(device, name, dtype):
    ours, theirs, numpys = OPERATORS[name]
    rng = random.Random(f"{name} {dtype}")
    for _ in range(12):
        shape = random_shape(rng)
        x, y = (
            random_tensor(rng, operand_shape(rng, shape), dtype, device, name not in SMOOTH)
            for _ in range(2)
        )
        z, stock = ours(x, y), theirs(x, y)
        assert (z.shape, z.dtype, z.device) == (stock.shape, stock.dtype, stock.device)
        if z.numel() and (name != "div" or dtype in FLOATS):  # a cast may change a layout
            assert significant_strides(z) == significant_strides(stock)
        expected = torch.as_tensor(numpys(as_numpy(x), as_numpy(y)))
        if name in SMOOTH and z.is_floating_point():
            assert_matches([z, z], [expected, stock])
        else:
            assert_equal(z, expected.to(z.dtype))
        if dtype in FLOATS and name in DIFFERENTIABLE:
            wants_x, wants_y = rng.choice(
                [(True, True), (True, True), (True, False), (False, True)]
            )
            order = 3 if dtype == torch.float64 else 2
            check_gradients(name, x.requires_grad_(wants_x), y.requires_grad_(wants_y), order)


@every_differentiable
@pytest.mark.parametrize(
    "shapes",
    [((3, 1, 2), (3, 4, 2)), ((1,), (17, 1)), ((5, 1), (7,)), ((), (4,)), ((), ()), ((0, 3), (3,))],
    ids=str,
)
def test_three_orders_with_the_smaller_operand_first_and_last(device, name, shapes):
    x, y = (random_values(each, torch.float64, True).to(device).requires_grad_() for each in shapes)
    check_gradients(name, x, y, 3)
    check_gradients(name, y, x, 3)


@every_differentiable
@pytest.mark.parametrize("shape", [(), (3, 5)], ids=str)
def test_three_orders_beside_a_number(device, name, shape):
    x = random_values(shape, torch.float64, True).to(device).requires_grad_()
    for number in 2, -0.75, torch.tensor(1.5):
        check_gradients(name, x, number, 3)
        check_gradients(name, number, x, 3)


@pytest.mark.parametrize("name", DIFFERENTIABLE[:6])
def test_finite_differences(device, name):
    x, y = (
        random_values(each, torch.float64).to(device).requires_grad_() for each in [(2, 1), (3,)]
    )
    assert gradcheck(OPERATORS[name][0], (x, y))
    assert gradgradcheck(OPERATORS[name][0], (x, y))


@pytest.mark.parametrize("name", DIFFERENTIABLE[:6])
def test_fourth_derivative_with_both_operands_from_one_leaf(device, name):
    leaf = random_values((3, 4), torch.float64).to(device).requires_grad_()

    def fourth_derivative(operator):
        z = operator(leaf, leaf[0].cos() + 1)
        for _ in range(4):
            (z,) = grad(z.sin().sum() / 8, leaf, create_graph=True)
        return z

    assert_matches(*map(fourth_derivative, OPERATORS[name][:2]))


@pytest.mark.parametrize("name", ["add", "mul", "div", "floor", "maximum", "less", "equal"])
def test_type_promotion(device, name):
    ours, theirs, _ = OPERATORS[name]
    dtypes = [*FLOATS, *INTEGERS, torch.uint8, torch.bool]
    operands = [True, 3, 1.5]
    for dtype in dtypes:
        values = torch.tensor([1, 3, 4]).to(dtype)
        operands += [values.to(device), values[1], *([values[2].to(device)] * (device != "cpu"))]
    for x, y in product(operands, repeat=2):
        dtype = torch.result_type(x, y)
        dtype = torch.float32 if name == "div" and not dtype.is_floating_point else dtype
        if dtype not in FLOATS + INTEGERS:
            with pytest.raises(NotImplementedError, match=f"^x and y: .* promote to {dtype}"):
                ours(x, y)
            continue
        z, expected = ours(x, y), theirs(as_tensor(x, dtype), as_tensor(y, dtype))
        assert z.is_cpu == all(getattr(each, "is_cpu", True) for each in (x, y))
        torch.testing.assert_close(z.cpu(), expected)


def test_integers_divide_into_the_default_type(device):
    x = torch.tensor([1, 2], device=device)
    torch.set_default_dtype(torch.float64)
    try:
        assert_equal(tt.div(x, 4), torch.tensor([0.25, 0.5]))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("shape", [(), (2,)], ids=str)
def test_a_number_keeps_its_bits_except_to_compare(device, shape):
    x = torch.full(shape, 0.1, dtype=torch.float16, device=device)
    assert_equal(tt.mul(x, 1e5), (x.float() * 1e5).half())
    assert_equal(tt.mul(1e5, x), (x.float() * 1e5).half())
    assert tt.equal(x, 0.1).all()
    assert tt.equal(0.1, x).all()
    assert not tt.less(x, 0.1).any()
    assert (tt.add(x.long(), 2**62 + 1) == 2**62 + 1).all()


@pytest.mark.parametrize("name", ["add", "floor", "maximum", "less", "equal"])
def test_a_number_wraps_beside_int32(device, name):
    ours, theirs, _ = OPERATORS[name]
    x = torch.tensor([2, 5, -7], dtype=torch.int32)
    for number in 2**32 + 2, torch.tensor(2**32 + 2):
        assert_equal(ours(x.to(device), number), theirs(x, torch.tensor(2**32 + 2)))


def test_numpy_scalars_are_numbers(device):
    x = torch.tensor([1, 2], dtype=torch.int32, device=device)
    for number in np.bool_(True), np.int64(3), np.float32(1.5), np.float64(1.5):
        assert_equal(tt.mul(x, number), x * number.item())


def test_gradients_have_their_operands_dtypes_and_devices(device):
    x = random_values((3, 4), torch.bfloat16, True).to(device).requires_grad_()
    for y in torch.full((4,), 2.0, device=device), torch.tensor(2.0, dtype=torch.float64):
        y.requires_grad_()
        torch.testing.assert_close(grad(tt.mul(x, y).sum(), (x, y)), grad((x * y).sum(), (x, y)))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_integer_division_never_traps(device, dtype, mode):
    lowest = torch.iinfo(dtype).min
    x, y = (torch.tensor(each, dtype=dtype, device=device) for each in ([7, lowest], [0, -1]))
    assert tt.div(x, y, rounding_mode=mode).tolist() == [0, lowest]
    assert tt.div(x, 0, rounding_mode=mode).tolist() == [0, 0]


@every_operator
def test_infinities_zeros_and_nan(device, name):
    ours, theirs, _ = OPERATORS[name]
    x = torch.tensor([math.nan, math.inf, -math.inf, 0, 1, -2])
    assert_equal(ours(x.to(device)[:, None], x.to(device)), theirs(x[:, None], x))


@pytest.mark.parametrize("size", [1e20, 1e-30])
def test_the_divisor_is_never_squared(device, size):
    x, y = (torch.tensor([size], device=device, requires_grad=True) for _ in range(2))
    assert grad(tt.div(x, y), y)[0].item() == pytest.approx(-1 / size, rel=1e-6, abs=0)


def test_layouts_follow_the_operands_and_not_the_gradient(device):
    x = torch.randn(2, 5, 3, 4, device=device).to(memory_format=torch.channels_last)
    x, y = x.requires_grad_(), torch.randn(5, 1, 1, device=device)
    upstream = torch.randn(x.shape, device=device)
    before = upstream.clone()
    for z in tt.mul(x, y), tt.mul(y, x):
        (dx,) = grad(z, x, upstream)
        assert z.stride() == dx.stride() == x.stride()
        assert_matches(dx, upstream * y)
    assert_equal(upstream, before)


@pytest.mark.parametrize("shape", [(70, 100), (3, 50, 333), (130, 4100)])
def test_the_halves_of_one_tensor(device, shape):
    x, y = torch.randn(*shape[:-1], 2 * shape[-1], device=device).requires_grad_().chunk(2, -1)
    z, dz = tt.mul(x, y), torch.randn(shape, device=device)
    for made, expected in zip((z, *grad(z, (x, y), dz)), (x * y, dz * y, dz * x), strict=True):
        assert_equal(made, expected)
    assert_equal(tt.sub(2, x), 2 - x)


def test_add_passes_its_gradient_on(device):
    x, y, dz = (torch.randn(3, 4, device=device, requires_grad=True) for _ in range(3))
    assert [each.data_ptr() for each in grad(tt.add(x, y), (x, y), dz)] == [dz.data_ptr()] * 2
    tt.add(x, y).backward(dz.detach())
    assert x.grad.data_ptr() != y.grad.data_ptr()


@pytest.mark.parametrize(
    ("name", "wanted", "expected"),
    [
        ("add", "xy", ""),
        ("sub", "xy", ""),
        ("floor", "xy", ""),
        ("mul", "x", "y"),
        ("mul", "y", "x"),
        ("div", "x", "y"),
        ("div", "y", "xy"),
        ("maximum", "x", "xy"),
    ],
)
def test_saves_only_what_the_wanted_gradients_need(name, wanted, expected):
    operands = {key: torch.randn(3, requires_grad=key in wanted) for key in "xy"}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        OPERATORS[name][0](**operands)
    assert [each.data_ptr() for each in saved] == [operands[key].data_ptr() for key in expected]


@pytest.mark.parametrize(
    ("shape", "axis", "acts_as"),
    [
        ((3, 4), 1, (3, 4, 1)),
        ((5, 1), 3, (5,)),
        ((1,), 2, ()),
        ((), 0, ()),
        ((2,), 0, (2, 1, 1, 1)),
        ((4, 1), -1, (4, 1)),
        ((3, 1, 5), np.int64(1), (3, 1, 5)),
    ],
    ids=str,
)
def test_the_axis_rule(device, shape, axis, acts_as):
    x, y = (
        random_values(each, torch.float64).to(device).requires_grad_()
        for each in [(2, 3, 4, 5), shape]
    )
    for name, (ours, theirs, _) in OPERATORS.items():
        exact = in_float64(x), in_float64(y)
        actual, expected = ours(x, y, axis=axis), theirs(exact[0], exact[1].reshape(acts_as))
        torch.testing.assert_close(actual.cpu(), expected)
        assert actual.requires_grad == (name in DIFFERENTIABLE)
        assert_gradients_match([actual], [expected], (x, y), exact, 2)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 4), None), ((3, 4), 0), ((3, 4), 3), ((4, 5), -2)], ids=str
)
def test_a_mismatch_shows_both_shapes(shape, axis):
    with pytest.raises(RuntimeError, match=re.escape(str(shape))) as raised:
        tt.add(torch.ones(2, 3, 4, 5), torch.ones(shape), axis=axis)
    assert "x of shape (2, 3, 4, 5)" in str(raised.value)


@pytest.mark.parametrize(
    ("keyword", "value", "error"),
    [
        ("x", [1.0], TypeError),
        ("y", None, TypeError),
        ("y", 1j, TypeError),
        ("y", 2**70, OverflowError),
        ("y", torch.ones(3, device="meta"), RuntimeError),
        ("x", torch.ones(3).to_sparse(), NotImplementedError),
        ("y", torch.ones([1] * 9), NotImplementedError),
        ("axis", 0.5, TypeError),
        ("axis", 2**32, RuntimeError),
        ("rounding_mode", "up", RuntimeError),
    ],
)
def test_a_bad_argument_is_named(keyword, value, error):
    with pytest.raises(error, match=f"^{keyword}:"):
        tt.div(**{"x": torch.ones(3), "y": torch.ones(3), keyword: value})


def test_complex_tensors_are_refused():
    with pytest.raises(NotImplementedError, match=r"promote to torch\.complex64"):
        tt.div(torch.ones(3), torch.ones(3, dtype=torch.complex64))


def test_operands_on_two_devices(gpu):
    with pytest.raises(RuntimeError, match=r"^y: is on device"):
        tt.add(torch.ones(3, device=gpu), torch.ones(3))
