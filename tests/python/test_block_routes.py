"""What blocks do beside their formulas: their routes, what they save, their edges and errors."""

import weakref
from contextlib import nullcontext
from functools import partial
from itertools import combinations, product

import pytest
import torch
from block_cases import ACTIVATIONS, KINKS, norm_case, pointwise_case
from norm_cases import assert_matches
from operator_cases import BLOCKS, three_passes
from random_tensors import assert_equal
from torch import func, fx
from torch.autograd import forward_ad, grad
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch as tt
from trimtab._activations import activation_code
from trimtab._native import BATCH_NORM
from trimtab.torch._norm.block import offer_block
from trimtab.torch._norm.options import Options

each_block = pytest.mark.parametrize("name", BLOCKS)
each_draw = pytest.mark.parametrize("draw", [norm_case, pointwise_case], ids=["norm", "pointwise"])


class AsOperators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class AsStock(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@pytest.fixture(params=["native", "python", "operators"])
def route(request, record_in_python):
    if request.param == "python":
        record_in_python()
    with AsOperators() if request.param == "operators" else nullcontext():
        yield


def leaves(device, *shapes, dtype=torch.float64):
    return [torch.randn(each, device=device, dtype=dtype, requires_grad=True) for each in shapes]


def first_order(case, keeps_graph=False):
    """Of all inputs for some cases, and for the others of every second one."""
    inputs = [*case.tensors.values()][:: 1 + len(case.label) % 2]
    for each in inputs:
        each.requires_grad_()
    with torch.no_grad():
        alone = case.fused(**case.tensors)
    outputs = [y for y in case.fused(**case.tensors) if y.grad_fn is not None]
    seeds = [y.detach().cos() for y in outputs]
    return [*alone, *outputs, *grad(outputs, inputs, seeds, create_graph=keeps_graph)]


@each_draw
def test_every_route_gives_the_same_bits(device, draw, record_in_python):
    cases = [draw(seed, device, 5000) for seed in range(300)]
    native = [first_order(case) for case in cases]

    def compare(**options):
        for case, expected in zip(cases, native, strict=True):
            actual = first_order(case, **options)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=case.label)
            assert actual[0].stride() == expected[0].stride()

    compare(keeps_graph=True)
    with AsOperators():
        compare()
    with forward_ad.dual_level():
        compare()
    record_in_python()
    compare()


@each_draw
def test_meta_tensors_have_the_forms_of_real_ones(draw):
    for seed in range(100):
        real, meta = (first_order(draw(seed, device, 5000)) for device in ("cpu", "meta"))
        forms = [[(t.shape, t.dtype) for t in each] for each in (real, meta)]
        assert forms[0] == forms[1]
        assert real[0].stride() == meta[0].stride() or 1 in real[0].shape


@each_block
def test_a_usual_call_and_its_backward_stay_native(device, name, monkeypatch):
    for family in "_norm", "_pointwise":
        monkeypatch.delattr(f"trimtab.torch.{family}.functional.kernels_take")
    monkeypatch.delattr("trimtab.torch._tape._recall_once")
    inputs = BLOCKS[name].inputs(device, requires_grad=True)
    BLOCKS[name].fused(*inputs).sum().backward()
    assert all(each.grad.shape == each.shape for each in inputs)


@each_block
@pytest.mark.usefixtures("route")
def test_partly_frozen_inputs(device, name):
    case = BLOCKS[name]
    inputs = case.inputs(device)
    assert not case.fused(*inputs).requires_grad

    def passes(function, chosen):
        def of_chosen(*varied):
            given = dict(enumerate(inputs)) | dict(zip(chosen, varied, strict=True))
            return function(*given.values())

        return three_passes(of_chosen, [inputs[at].detach().requires_grad_() for at in chosen])

    for count in 1, 2:
        for chosen in combinations(range(len(inputs)), count):
            assert_matches(passes(case.fused, chosen), passes(case.formula, chosen))


@pytest.mark.usefixtures("route")
def test_a_norm_whose_result_is_unread_gives_its_parameters_no_gradient(device):
    x, gate, weight, scale = leaves(device, (3, 4), 4, 4, 4)
    _, total = tt.layer_norm(x, [4], weight, gate=gate, scale=scale, return_sum=True)
    dx, dgate, *others = grad(total.sin().sum(), (x, gate, weight, scale), allow_unused=True)
    assert_matches([dx, dgate], grad((x * gate).sin().sum(), (x, gate)))
    assert others == [None, None]


@each_block
@pytest.mark.usefixtures("route")
def test_empty_input(device, name):
    inputs = BLOCKS[name].inputs(device, 0, requires_grad=True)
    y, *gradients = three_passes(BLOCKS[name].fused, inputs)
    assert y.numel() == 0
    assert_equal(gradients, [torch.zeros_like(each) for each in inputs * 2])


def test_empty_input_with_a_sum_and_a_skip(device):
    x, residual, skip = leaves(device, *[(0, 4)] * 3)
    assert layer_norm(x, residual=residual, skip=skip).shape == x.shape


SHAPES = {
    "scalars": (lambda x, s: tt.pointwise(x, s, s, activation="tanh"), (), ()),
    "8 axes": (lambda x, s: tt.pointwise(x, gate=s, skip=s), (2, *[1] * 6, 3), (3,)),
    "8 axes, normalised": (lambda x, s: layer_norm(x, shift=s), (2, *[1] * 6, 3), (3,)),
    "a scalar gate": (lambda x, s: tt.instance_norm(x, gate=s, shift=s, residual=s), (2, 3, 4), ()),
    "planes": (
        lambda x, s: tt.layer_norm(x, (3, 4), activation="prelu", slope=s),
        (2, 3, 4),
        (3, 4),
    ),
    "one slope": (lambda x, s: layer_norm(x, activation="prelu", slope=s), (2, 4), (1, 1, 1)),
    "first axis": (lambda x, s: tt.rms_norm(x, [3], s, dim=0, scale=s), (3, 2, 3), (3,)),
    "statistics": (
        lambda x, s: tt.layer_norm(x, [3], dim=-2, input_bias=s, return_stats=True)[2] * s,
        (2, 3, 4),
        (4,),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_unusual_shapes_agree_with_the_stock_route(device, name):
    function, *shapes = SHAPES[name]
    inputs = [torch.randn((3, *each), device=device, dtype=torch.float64) for each in shapes]

    def results():
        def loss(*sample):
            return function(*sample).sin().sum()

        first = [each[0] for each in inputs]
        mapped = func.vmap(func.grad(loss, (0, 1)))(*inputs)
        return function(*first), mapped, func.hessian(loss, (0, 1))(*first)

    with AsStock():
        expected = results()
    assert_matches(results(), expected, 1e-9)


def test_vmap_moves_each_samples_running_statistics(device):
    x = torch.randn(3, 2, 4, 5, dtype=torch.float64, device=device)
    ours, stock = ((x.new_zeros(3, 4), x.new_ones(3, 4)) for _ in range(2))
    func.vmap(lambda x, *own: tt.batch_norm(x, *own, training=True, gate=x, skip=x))(x, *ours)
    func.vmap(lambda x, *own: F.batch_norm(x * x, *own, training=True))(x, *stock)
    assert_matches(ours, stock)


@each_block
def test_autocast_changes_nothing(device, name):
    x, *others = (each.float() for each in BLOCKS[name].inputs(device))
    inputs = [each.requires_grad_() for each in (x.bfloat16(), *others)]
    expected = three_passes(BLOCKS[name].fused, inputs)
    with torch.autocast(device, torch.bfloat16):
        assert_equal(three_passes(BLOCKS[name].fused, inputs), expected)


@each_block
def test_each_input_alone_under_transforms(device, name):
    """What a pass saves depends on which inputs vary, at its own level."""
    case = BLOCKS[name]
    inputs = case.inputs(device, 2)

    def mixed(function, inner, outer):
        slope = func.grad(lambda *each: function(*each).sin().sum(), inner)
        return [jacobian(slope, outer)(*inputs) for jacobian in (func.jacfwd, func.jacrev)]

    for pair in product(range(len(inputs)), repeat=2):
        assert_matches(mixed(case.fused, *pair), mixed(case.formula, *pair), 1e-10)


@each_draw
def test_random_blocks_under_vmap(device, draw):
    for seed in range(120):
        case = draw(seed, device, 1000)
        names = [*case.tensors][seed % 2 :: 2] or ["input"]
        samples = [{name: case.tensors[name] * each for name in names} for each in (1, 0.5)]

        def passes(varied, case=case):
            outputs, pull_back = func.vjp(lambda given: case.fused(**given), case.tensors | varied)
            return [*outputs, *pull_back(outputs)[0].values()]

        actual = func.vmap(passes)({n: torch.stack([s[n] for s in samples]) for n in names})
        expected = [*map(torch.stack, zip(*map(passes, samples), strict=True))]
        assert [each.dtype for each in actual] == [each.dtype for each in expected], case.label
        if case.tensors["input"].dtype is torch.float64:
            assert_matches(actual, expected, 1e-9)


@each_block
def test_a_gradient_with_a_tangent_arrives_at_an_eager_graph(device, name):
    case = BLOCKS[name]
    inputs = case.inputs(device, requires_grad=True)

    def tangents(y):
        with forward_ad.dual_level():
            dy = forward_ad.make_dual(y.detach(), y.detach().cos())
            return [forward_ad.unpack_dual(each).tangent for each in grad(y, inputs, dy)]

    assert_matches(tangents(case.fused(*inputs)), tangents(case.formula(*inputs)))


def test_symbolic_tracing_records_the_stock_computation():
    def function(x, gate, slope):
        prelu = {"activation": "prelu", "slope": slope}
        x = tt.layer_norm(x, [4], dim=1, gate=gate, residual=x, scale=gate, **prelu)
        x = tt.group_norm(x, 2, skip=x, out_dtype=torch.float64, **prelu)
        return tt.pointwise(x, gate, x, activation="gelu")

    inputs = leaves("cpu", (3, 4, 5), 5, 4)
    assert_matches(fx.symbolic_trace(function)(*inputs), function(*inputs))


# ---- A twin of y ----


def with_twin(activation, gives_sum, x, weight, skip):
    options = Options(BATCH_NORM, activation_code(activation), 0.0, 1e-5)
    tensors = x, skip if gives_sum else None, weight, *[None] * 5, skip, *[None] * 3
    return offer_block(*tensors, *options, 0, -1, gives_sum, False, None, True)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("gives_sum", [False, True])
@pytest.mark.parametrize("read", [(0, -1), (0,), (-1,), (0, 1, -1)], ids=str)
def test_a_twin_has_a_gradient_of_its_own(device, activation, gives_sum, read):
    def formula(x, weight, skip):
        total = x + skip if gives_sum else x
        y = ACTIVATIONS[activation](F.batch_norm(total, None, None, weight, None, True) + skip)
        return (y, total, y) if gives_sum else (y, y)

    def once(function):
        def run(*inputs):
            outputs = function(*inputs)
            return sum((2 + at) * outputs[at].cos() for at in read)

        return run

    inputs = leaves(device, (3, 4, 5), 4, (3, 4, 5))
    fused, expected = once(partial(with_twin, activation, gives_sum)), once(formula)
    assert_matches(three_passes(fused, inputs), three_passes(expected, inputs))
    for dtype in torch.bfloat16, torch.float32:
        short = [each.detach().to(dtype).requires_grad_() for each in inputs]
        assert_equal(*(grad(fused(*short).sum(), short, create_graph=g) for g in (False, True)))


def test_compiled_autograd_takes_a_twin(device):
    inputs = leaves(device, (3, 4, 5), 4, (3, 4, 5))
    losses = [
        y.sin().sum() + twin.cos().sum()
        for y, twin in (with_twin("relu", False, *inputs) for _ in range(2))
    ]
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        losses[0].backward()
    assert_matches([each.grad for each in inputs], grad(losses[1], inputs))


def test_a_twin_shares_the_memory_and_the_version_of_y(device):
    inputs = leaves(device, (3, 4, 5), 4, (3, 4, 5))
    with torch.no_grad():
        assert_equal(*with_twin("relu", False, *inputs))
    y, twin = with_twin("relu", False, *inputs)
    assert twin.data_ptr() == y.data_ptr()
    twin += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


# ---- What is saved ----


def layer_norm(x, **keywords):
    return tt.layer_norm(x, x.shape[-1:], **keywords)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("function", "activation", "given", "kept"),
    [
        (layer_norm, None, "shift skip", "x"),
        (layer_norm, "relu", "shift skip", "x"),
        (layer_norm, "silu", "shift skip", "x shift skip"),
        (layer_norm, None, "residual input_bias", "input_bias"),
        (layer_norm, None, "residual gate", "x gate"),
        (tt.pointwise, None, "bias skip", ""),
        (tt.pointwise, None, "gate skip", "x gate"),
        (tt.pointwise, "relu", "bias", ""),
        (tt.pointwise, "gelu", "bias skip", "x bias"),
    ],
)
def test_only_what_the_gradients_need_is_kept(device, function, activation, given, kept):
    (leaf,) = leaves(device, (3, 4))
    tensors = {name: leaf.clone() for name in ("x", *given.split())}
    memory = {name: weakref.ref(each.untyped_storage()) for name, each in tensors.items()}
    y = function(tensors.pop("x"), **tensors, activation=activation)
    tensors.clear()
    assert [name for name, each in memory.items() if each() is not None] == kept.split()
    y.sum().backward()


# ---- Kinks ----


def activations_of(t, activation):
    """Ways to give an activation exactly t. A norm of zeros gives zeros."""
    own = {"activation": activation, "negative_slope": 0.2}
    own |= {"slope": t.new_full([1], 0.2)} if activation == "prelu" else {}
    zeros = torch.zeros_like(t)
    return [
        tt.pointwise(t, **own),
        tt.pointwise(t, gate=zeros + 1, **own),
        tt.layer_norm(zeros, t.shape, None, t, **own),
        layer_norm(zeros, shift=t, **own),
        layer_norm(zeros, skip=t, **own),
    ]


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("activation", KINKS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_kinks_are_pytorchs(device, activation, dtype):
    t = torch.tensor([-3, -0.0, 0, 3, 6], device=device, dtype=dtype, requires_grad=True)
    # At 0, F.prelu has the leaky ReLU's gradient, but its double backward takes the other side.
    stock = ACTIVATIONS[activation] or ACTIVATIONS["leaky_relu"]

    def slopes(y):
        (first,) = grad(y.square().sum() + y.sum(), t, create_graph=True)
        return y, first, *grad(first.sum(), t)

    for y in activations_of(t, activation):
        assert_matches(slopes(y), slopes(stock(t)))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("activation", "at"), [("relu", 0), ("relu6", 7), ("hardswish", -4)])
def test_a_masked_gradient_may_be_infinite(device, activation, at):
    t = torch.tensor([-5.0, at, 1], device=device, requires_grad=True)
    dy = torch.tensor([torch.inf, -torch.inf, 0], device=device)
    for y in activations_of(t, activation):
        assert grad(y, t, dy)[0].tolist() == [0, 0, 0]


# ---- Errors ----

X, FOUR, FIVE = torch.randn(2, 4, 3), torch.ones(4), torch.ones(5)
CONTEXTS = {
    "eager": nullcontext,
    "operators": AsOperators,
    "stock": AsStock,
    "transform": forward_ad.dual_level,
}


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
@pytest.mark.parametrize(
    ("name", "keywords", "error"),
    [
        *((name, {name: FIVE}, RuntimeError) for name in ("gate", "input_bias", "scale", "shift")),
        *((name, {name: 1.0}, TypeError) for name in ("gate", "scale", "skip", "slope")),
        ("gate", {"gate": X[None]}, RuntimeError),
        ("skip", {"skip": X[0]}, RuntimeError),
        ("slope", {"slope": FOUR}, RuntimeError),
        ("slope", {"activation": "prelu"}, RuntimeError),
        ("slope", {"activation": "prelu", "slope": FIVE}, RuntimeError),
        ("activation", {"activation": "tanh"}, ValueError),
        ("out_dtype", {"out_dtype": torch.int32}, TypeError),
    ],
)
def test_a_bad_operand_is_named_and_nothing_is_written(context, name, keywords, error):
    mean, var = torch.zeros(4), torch.ones(4)
    with context(), pytest.raises(error, match=f"^{name}:"):
        tt.batch_norm(X, mean, var, training=True, **keywords)
    assert (mean.tolist(), var.tolist()) == ([0] * 4, [1] * 4)


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
@pytest.mark.parametrize(
    ("name", "keywords", "error"),
    [
        *((name, {name: FIVE}, RuntimeError) for name in ("bias", "gate", "skip")),
        ("input", {"input": None}, TypeError),
        ("gate", {"gate": 2.0}, TypeError),
        ("slope", {"activation": "prelu"}, RuntimeError),
        ("slope", {"slope": X}, RuntimeError),
        ("activation", {"activation": "mish"}, ValueError),
        ("out_dtype", {"out_dtype": "float32"}, TypeError),
    ],
)
def test_a_pointwise_block_names_a_bad_argument(context, name, keywords, error):
    with context(), pytest.raises(error, match=f"^{name}:"):
        tt.pointwise(**{"input": X} | keywords)


@pytest.mark.parametrize(
    ("name", "call", "error"),
    [
        ("dim", lambda: tt.layer_norm(X, [4], dim=3), IndexError),
        ("dim", lambda: tt.rms_norm(X, [4], dim=1.0), TypeError),
        ("normalized_shape", lambda: tt.layer_norm(X, [3], dim=1), RuntimeError),
        ("weight", lambda: tt.layer_norm(X, [4], FIVE, dim=1), RuntimeError),
        ("out_dtype", lambda: layer_norm(X, out_dtype=torch.float64), RuntimeError),
        ("skip", lambda: layer_norm(X, skip=X.double()), RuntimeError),
        ("scale", lambda: layer_norm(X, scale=X.long()), NotImplementedError),
        ("shift", lambda: layer_norm(X.to("meta"), shift=FIVE.to("meta")), RuntimeError),
        ("gate", lambda: tt.pointwise(X.to("meta"), gate=FIVE.to("meta")), RuntimeError),
        ("input", lambda: tt.pointwise(X.long()), NotImplementedError),
        ("activation", lambda: tt.LayerNorm(4, activation="prelu"), ValueError),
    ],
)
def test_other_refusals(name, call, error):
    with pytest.raises(error, match=f"^{name}:"):
        call()
