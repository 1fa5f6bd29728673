"""Each array library's own rules, and other frameworks' forms of an argument."""

import itertools
import operator

import numpy as np
import pytest
import torch
from norm_cases import assert_matches

import trimtab
import trimtab.torch as tt

DTYPES = "int32", "int64", "float16", "float32", "float64"
OPERATORS = {trimtab.mul: operator.mul, trimtab.div: operator.truediv, trimtab.less: operator.lt}


@pytest.mark.parametrize(("array", "scalar"), list(itertools.product(DTYPES, repeat=2)))
def test_a_numpy_scalar_promotes_as_an_array_does(array, scalar):
    x, y = np.array([3, 100], array), np.dtype(scalar).type(4)
    for (ours, numpys), operands in itertools.product(OPERATORS.items(), [(x, y), (y, x)]):
        actual, expected = ours(*operands), numpys(*operands)
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_a_wider_scalar_keeps_a_product_from_wrapping():
    assert trimtab.mul(np.array([2**30], np.int32), np.int64(4)).tolist() == [2**32]


@pytest.mark.parametrize("first", ["int32", "float16", "float32"])
@pytest.mark.parametrize("second", ["int32", "float16", "float32", 2, 1.5])
def test_jax_promotes_by_its_own_rule(first, second):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        x = jax.numpy.array([3, 100], first)
        y = jax.numpy.array([4, 2], second) if isinstance(second, str) else second
        for ours, jaxs in OPERATORS.items():
            actual, expected = ours(x, y), jaxs(x, y)
            assert actual.dtype == expected.dtype
            np.testing.assert_allclose(actual, expected, rtol=1e-3)


class WithUnits(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize("odd", [np.ma.array([1.0, 9], mask=[0, 1]), np.ones(2).view(WithUnits)])
def test_an_array_that_means_more_than_its_memory_is_refused(odd):
    plain = np.ones(2)
    calls = {
        "x": lambda: trimtab.mean(odd),
        "y": lambda: trimtab.add(plain, odd),
        "weight": lambda: trimtab.layer_norm(plain, odd),
        "z": lambda: trimtab.add(plain, plain, out=odd),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"^{name}: is a {type(odd).__name__}"):
            call()


def test_keras_two_biases_are_not_read_as_two_directions():
    x, weights = np.ones((5, 2, 4)), [np.ones(shape) for shape in ((4, 9), (3, 9), (2, 9))]
    with pytest.raises(ValueError, match=r"^input_bias: .*pass them as biases"):
        trimtab.gru(x, *weights, layout="keras")
    together = trimtab.gru(x, *weights[:2], biases=weights[2], layout="keras")
    np.testing.assert_array_equal(
        together[0], trimtab.gru(x, *weights[:2], *weights[2], layout="keras")[0]
    )


@pytest.mark.parametrize(
    ("shape", "axis", "acts_as"),
    [((5,), -1, (5,)), ((3, 4), 1, (3, 4, 1)), ((2, 1), 0, (2, 1, 1, 1))],
)
def test_either_operand_may_have_the_lower_rank(device, shape, axis, acts_as):
    x = torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)
    y = torch.randn(2, 3, 4, 5, device=device, dtype=torch.float64, requires_grad=True)
    z = x.view(acts_as) / y
    expected = z, *torch.autograd.grad(z, (x, y), y)
    z = tt.div(x, y, axis=axis)
    assert_matches([z, *torch.autograd.grad(z, (x, y), y)], expected)
    forward = trimtab.div.forward(x.detach(), y.detach(), axis=axis)
    first = forward.backward(y.detach())
    assert_matches([forward.z, first.dx, first.dy], expected)
