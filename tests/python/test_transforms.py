"""torch.func, forward mode and batched gradients, each against the same on the formula."""

import pytest
import torch
from norm_cases import assert_matches
from operator_cases import BLOCKS, CASES
from torch import func, nn
from torch.autograd import forward_ad, grad
from torch.profiler import ProfilerActivity, profile

import trimtab.torch as tt

each_case = pytest.mark.parametrize("name", CASES)


def loss(function):
    return lambda *inputs: function(*inputs).sin().sum()


def gradients(function):
    return lambda *inputs: func.grad(loss(function), tuple(range(len(inputs))))(*inputs)


def summed(function):
    """A function of many results as one of a single tensor."""
    return lambda *inputs: torch.cat([each.flatten() for each in function(*inputs)])


def tangent(function):
    """The direction depends on the inputs, so an outer transform sees that too."""
    return lambda *inputs: func.jvp(function, inputs, tuple(each.cos() for each in inputs))[1]


def slope(function):
    return summed(gradients(function))


def stacked(tensor):
    return torch.stack((tensor, 2 * tensor.roll(1), -tensor), -1)


def mapped(which):
    """`which` is a slice of the inputs: those that get a last axis to map over."""

    def transform(function):
        def run(*inputs):
            axes = [None] * len(inputs)
            axes[which] = [-1] * len(axes[which])
            pairs = zip(inputs, axes, strict=True)
            arguments = [each if axis is None else stacked(each) for each, axis in pairs]
            return func.vmap(function, tuple(axes))(*arguments)

        return run

    return transform


every, first, last = mapped(slice(None)), mapped(slice(1)), mapped(slice(-1, None))

TRANSFORMS = {
    "grad": slope,
    "jvp": tangent,
    "vmap": every,
    "vmap_input": first,
    "vmap_parameter": last,
    "vmap_vmap": lambda f: first(last(f)),
    "per_sample_grad": lambda f: first(slope(f)),
    "ensemble_grad_grad": lambda f: every(slope(slope(f))),
    "grad_vmap": lambda f: slope(every(f)),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "hessian": lambda f: func.hessian(loss(f)),
    "hessian_of_last": lambda f: lambda *inputs: func.hessian(loss(f), len(inputs) - 1)(*inputs),
    "jacrev_jacrev": lambda f: func.jacrev(func.jacrev(loss(f))),
    "jvp_grad": lambda f: tangent(slope(f)),
    "grad_jvp": lambda f: slope(tangent(f)),
    "jvp_jvp": lambda f: tangent(tangent(f)),
    "jvp_jvp_jvp": lambda f: tangent(tangent(tangent(f))),
    "jvp_jvp_grad": lambda f: tangent(tangent(slope(f))),
    "jvp_grad_grad": lambda f: tangent(slope(slope(f))),
    "grad_jvp_grad": lambda f: slope(tangent(slope(f))),
    "vmap_grad_grad_grad": lambda f: first(slope(slope(slope(f)))),
}


def compare(name, device, transform, requires_grad=False):
    case = CASES[name]
    inputs = case.inputs(device, requires_grad=requires_grad)
    assert_matches(transform(case.fused)(*inputs), transform(case.formula)(*inputs), 1e-10)


@each_case
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_func(device, name, transform):
    compare(name, device, TRANSFORMS[transform])


@each_case
def test_autograd_through_func(device, name):
    """As a meta-learner does: its outer step is an ordinary backward pass."""

    def transform(function):
        def run(*inputs):
            stepped = map(torch.sub, inputs, [0.1 * each for each in gradients(function)(*inputs)])
            return grad(loss(function)(*stepped), inputs, allow_unused=True)

        return run

    compare(name, device, transform, requires_grad=True)


@each_case
def test_a_pullback_outlives_its_transform(device, name):
    def transform(function):
        def run(*inputs):
            y, pull_back = func.vjp(function, *inputs)
            return [*pull_back(y.cos()), tangent(tangent(lambda dy: pull_back(dy.sin())[0]))(y)]

        return run

    compare(name, device, transform)


@each_case
@pytest.mark.parametrize("duals", [slice(None), slice(1), slice(-1, None)], ids=str)
def test_forward_mode_through_three_passes(device, name, duals):
    def transform(function):
        def run(*inputs):
            with forward_ad.dual_level():
                inputs = list(inputs)
                inputs[duals] = [forward_ad.make_dual(x, x.detach().cos()) for x in inputs[duals]]
                results = [function(*inputs)]
                for _ in range(2):
                    total = results[-1].sin().sum()
                    found = grad(total, inputs, create_graph=True, materialize_grads=True)
                    results.append(torch.cat([each.flatten() for each in found]))
                return [forward_ad.unpack_dual(each).tangent for each in results]

        return run

    compare(name, device, transform, requires_grad=True)


@each_case
def test_batched_gradients(device, name):
    """`vectorize` uses an older vmap than that of torch.func."""

    def transform(function):
        def run(x, *others):
            return [
                torch.autograd.functional.jacobian(function, (x, *others), vectorize=True),
                torch.autograd.functional.hessian(
                    lambda x: loss(function)(x, *others), x, vectorize=True
                ),
            ]

        return run

    compare(name, device, transform)


@each_case
def test_vmap_over_nothing(device, name):
    case = CASES[name]
    inputs = case.inputs(device)
    y = func.vmap(case.fused)(*[each.expand(0, *each.shape) for each in inputs])
    assert y.shape == (0, *case.formula(*inputs).shape)


def operators_run(function, *inputs):
    with profile(activities=[ProfilerActivity.CPU]) as recorded:
        function(*inputs)
    return [event.name for event in recorded.events()]


@pytest.mark.parametrize("name", ["layer", "group", "batch", "mul", "vector_norm", "gru", *BLOCKS])
@pytest.mark.parametrize("transform", ["jacrev", "jacfwd", "hessian"])
def test_the_first_two_orders_stay_fused_and_batched(name, transform):
    case = CASES[name]
    small, large = (
        operators_run(TRANSFORMS[transform](case.fused), *case.inputs("cpu", size))
        for size in (2, 4)
    )
    ours = [each for each in large if each.startswith("trimtab::")]
    assert 0 < len(ours) == sum(each.startswith("trimtab::") for each in small)
    assert not {"aten::rsqrt", "aten::sqrt", "aten::sigmoid", "trimtab::product"} & set(large)


@pytest.mark.parametrize("kind", ["batch_norm", "instance_norm"])
def test_running_statistics(device, kind):
    x = torch.randn(3, 2, 4, 5, dtype=torch.float64, device=device)
    results = []
    for function in getattr(tt, kind), getattr(nn.functional, kind):

        def norm(x, mean, var, function=function):
            return function(x, mean, var, None, None, True)

        own = x.new_zeros(3, 4), x.new_ones(3, 4)
        shared = x.new_zeros(4), x.new_ones(4)
        func.vmap(norm)(x, *own)
        if function is not nn.functional.instance_norm:  # which refuses this
            func.grad(lambda x: norm(x, *shared).sum())(x[0])  # noqa: B023
        else:
            norm(x[0], *shared)
        results.append([*own, *shared])
        with pytest.raises(RuntimeError, match=r"running_mean|inplace"):
            func.vmap(norm, (0, None, None))(x, x.new_zeros(4), x.new_ones(4))
    assert_matches(*results)


def test_an_ensemble_of_converted_models(device):
    def make():
        layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.SiLU(), nn.LayerNorm(6)
        return nn.Sequential(*layers).to(device, torch.float64)

    models, x = [make() for _ in range(3)], torch.randn(5, 4, dtype=torch.float64, device=device)
    results = []
    for base in tt.convert(make()), make():
        state = func.stack_module_state(models)
        y = func.vmap(lambda *state: func.functional_call(base, state, x))(*state)  # noqa: B023
        results.append([y, *grad(y.sin().sum(), list(state[0].values())), *state[1].values()])
    assert_matches([each.double() for each in results[0]], results[1])


def test_a_gradient_for_a_scalar_of_another_type(device):
    x, scale = torch.randn(3, 4, device=device), torch.tensor(2.0, dtype=torch.float64)
    expected = x.sum().double()
    assert_matches(func.grad(lambda s: tt.mul(x, s).sum())(scale), expected, 1e-6)
    assert_matches(func.vmap(tt.mul, (None, 0))(x, scale.expand(2)), 2 * x.expand(2, 3, 4))


def test_vmap_over_int8(device):
    def round_trip(x, weight):
        q = tt.group_norm_int8(
            tt.quantize_blocked(x, 0.02), 4, weight, input_scale=0.02, output_scale=0.03
        )
        return tt.dequantize_blocked(q, 0.03, 40)

    x, weight = torch.randn(3, 2, 40, 5, device=device), torch.randn(3, 40, device=device)
    assert torch.equal(func.vmap(round_trip)(x, weight), torch.stack([*map(round_trip, x, weight)]))
    shared = torch.stack([round_trip(each, weight[0]) for each in x])
    assert torch.equal(func.vmap(round_trip, (0, None))(x, weight[0]), shared)
