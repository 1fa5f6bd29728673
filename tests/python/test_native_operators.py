"""The extension checks and records usual arithmetic and reductions. Nothing may show that."""

import math
import random
import sys
import weakref
from functools import partial

import pytest
import torch
from random_tensors import FLOATS, assert_equal, random_shape, random_tensor
from torch.autograd import grad
from torch.autograd.graph import saved_tensors_hooks

import trimtab.torch as tt
from trimtab.torch._pass import Pass

BINARY = {
    **{name: getattr(tt, name) for name in ("add", "sub", "mul", "div", "maximum", "minimum")},
    **{mode: partial(tt.div, rounding_mode=mode) for mode in ("trunc", "floor")},
    "less": tt.less,
    "equal": tt.equal,
}
REDUCTIONS = {
    **{name: getattr(tt, name) for name in ("sum", "mean", "amin", "amax", "var_mean")},
    "variance": lambda x, **options: tt.var_mean(x, correction=0.5, **options)[0],
    "its_mean": lambda x, **options: tt.var_mean(x, unbiased=False, **options)[1],
    **{f"norm_{ord}": partial(tt.vector_norm, ord=ord) for ord in (1, 2, math.inf, -math.inf)},
}
USUAL_CALLS = {
    **BINARY,
    **{name: lambda x, _, name=name: REDUCTIONS[name](x, dim=[-1]) for name in REDUCTIONS},
    "number_first": lambda x, _: tt.div(3, x),
    "number_last": lambda x, _: tt.mul(x, 0.5),
}


def outputs_of(result):
    return result if isinstance(result, tuple) else (result,)


def steps_of(tensor):
    """The expanded gradient of a sum may have any stride on an axis of size 1."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [step for size, step in pairs if size > 1 or not tensor._is_view()]


def observe(function, arguments, seed):
    """All that a caller can see of three passes: the tensors, and what is known of each."""
    rng, seen = random.Random(seed), []
    torch.manual_seed(seed)

    def note(tensor):
        seen.append(tensor)
        return tensor

    def pull_back(outputs, **options):
        roots = [each for each in outputs if each is not None and each.requires_grad]
        seeds = [random_tensor(rng, each.shape, each.dtype, each.device) for each in roots]
        return grad(roots, leaves, seeds, allow_unused=True, **options) if roots else ()

    leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
    try:
        with torch.no_grad():
            seen += outputs_of(function(*arguments))
        with saved_tensors_hooks(note, lambda tensor: tensor):
            outputs = outputs_of(function(*arguments))
        seen += (*outputs, *pull_back(outputs, retain_graph=True))
        first = pull_back(outputs, create_graph=True)
        seen += (*first, *pull_back(first))
    except (RuntimeError, TypeError, IndexError, OverflowError) as error:
        return [], (type(error), str(error))
    return seen, [
        each if each is None else (type(each), each.device, steps_of(each), each.requires_grad)
        for each in seen
    ]


@pytest.fixture
def compare_routes(record_in_python):
    def compare(calls):
        native = [observe(*call, seed) for seed, call in enumerate(calls)]
        record_in_python()
        for seed, (call, (tensors, facts)) in enumerate(zip(calls, native, strict=True)):
            general_tensors, general_facts = observe(*call, seed)
            assert facts == general_facts, call
            assert_equal(tensors, general_tensors)

    return compare


def random_operand(rng, shape, dtype, device):
    if rng.random() < 0.15:
        return rng.choice([0.1, -3, 2**40 + 1, 1e300, math.nan])
    own = [size if rng.random() < 0.8 else 1 for size in shape]
    own = own[rng.randint(0, len(own)) :] if rng.random() < 0.3 else own
    return random_tensor(rng, own, dtype, device, True).requires_grad_(rng.random() < 0.7)


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_agrees_with_the_python_route(device, name, compare_routes):
    rng, calls = random.Random(name), []
    for _ in range(100):
        shape, dtype = random_shape(rng), rng.choice(FLOATS)
        calls.append((BINARY[name], [random_operand(rng, shape, dtype, device) for _ in "xy"]))
    compare_routes(calls)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_agrees_with_the_python_route(device, name, compare_routes):
    rng, calls = random.Random(name), []
    for _ in range(60):
        x = random_tensor(rng, random_shape(rng), rng.choice(FLOATS), device, True)
        axes = rng.sample(range(x.dim()), rng.randint(0, x.dim()))
        dim = rng.choice([None, -1, axes, tuple(axis - x.dim() for axis in axes)])
        function = partial(REDUCTIONS[name], dim=dim, keepdim=rng.random() < 0.5)
        calls.append((function, [x.requires_grad_()]))
    compare_routes(calls)


class Marked(torch.Tensor):
    pass


def unusual_tensors(device):
    x = torch.randn(3, 4, device=device)
    scalar = torch.tensor(0.1)
    return [
        *(x, x.double(), x.int(), x[:0], x[:, :3], x.cpu(), x.to_sparse(), torch._neg_view(x)),
        *(scalar, scalar.double(), scalar.half().to(device), x[:1, :1].expand((1,) * 9)),
        *(torch.nn.Parameter(x), x.as_subclass(Marked), x.as_strided((3, 1, 4), (4, 7, 1))),
    ]


@pytest.mark.parametrize("name", ["add", "mul", "less", "equal"])
def test_unusual_and_wrong_operands(device, name, compare_routes):
    operands = [*unusual_tensors(device), 0.1, 2, True, 2**63, 1j, None]
    compare_routes([(BINARY[name], [x, y]) for x in operands for y in operands])


@pytest.mark.parametrize("name", ["sum", "amax", "var_mean", "norm_2"])
def test_unusual_and_wrong_reductions(device, name, compare_routes):
    """The usual calls come first, since a cache could take True or 1.0 for their 1."""
    function, x = REDUCTIONS[name], torch.randn(3, 4, device=device, requires_grad=True)
    dims = [1, (1,), [1], True, 1.0, (True,), [1.0], 2, (1, -1), 2**70, "1", range(2), [[1]]]
    options = [{"dim": dim, "keepdim": keepdim} for keepdim in (True, 1, None) for dim in dims]
    options += [{"correction": each} for each in (1, True, 1 + 0j, -1, math.nan, 10**400, "1")]
    compare_routes(
        [(partial(function, **each), [x]) for each in options]
        + [(function, [each]) for each in (*unusual_tensors(device), 1.0, None)]
    )


def operands(device):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in ((3, 4), 4)]


@pytest.mark.parametrize("name", USUAL_CALLS)
def test_a_usual_call_and_its_backward_stay_native(device, name, monkeypatch):
    monkeypatch.delattr(Pass, "call")
    monkeypatch.delattr("trimtab.torch._tape._recall_once")
    monkeypatch.delattr("trimtab.torch._reduction.functional._reduce")
    inputs = operands(device)
    with torch.no_grad():
        USUAL_CALLS[name](*inputs)
    z = outputs_of(USUAL_CALLS[name](*inputs))[0]
    if z.is_floating_point():
        z.sum().backward()


@pytest.mark.parametrize("name", ["sub", "mul", "amax", "var_mean"])
def test_a_gradient_that_is_not_plain(device, name):
    x, y = operands(device)
    z = outputs_of(USUAL_CALLS[name](x, y))[0]
    seed = torch.randn_like(z)
    pull_back = partial(grad, z, x, retain_graph=True)
    (expected,) = pull_back(seed)
    assert_equal(pull_back(torch._neg_view(-seed))[0], expected)
    assert_equal(pull_back(seed[None], is_grads_batched=True)[0], expected[None])


@pytest.mark.parametrize("name", ["mul", "amax"])
def test_it_sees_a_saved_tensor_change(device, name):
    x, y = (each.clone() for each in operands(device))
    z = USUAL_CALLS[name](x, y)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


@pytest.mark.parametrize("name", ["add", "mul", "less", "sum", "amax", "var_mean", "number_last"])
def test_it_keeps_no_reference(device, name):
    inputs = operands(device)
    before = [*map(sys.getrefcount, inputs)]
    results = outputs_of(USUAL_CALLS[name](*inputs))
    if results[0].requires_grad:
        results += (torch.ones_like(results[0]),)
        # A GPU's autograd thread would hold the gradients for a moment after `grad` has returned.
        with torch.autograd.set_multithreading_enabled(False):
            results += grad(results[0], inputs, results[-1], allow_unused=True)
    results = [weakref.ref(each) for each in results if each is not None]
    assert all(each() is None for each in results)
    assert [*map(sys.getrefcount, inputs)] == before
