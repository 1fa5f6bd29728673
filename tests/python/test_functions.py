"""The functions' arguments, results, layouts and errors."""

import inspect

import pytest
import torch
from norm_cases import KINDS, TOLERANCE, Norm, assert_matches
from torch.nn import functional

import trimtab.torch as tt

every_kind = pytest.mark.parametrize("kind", KINDS)
NAMES = ["layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm"]


@pytest.mark.parametrize("name", NAMES)
def test_signature_extends_pytorchs(name):
    def describe(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.default, each.kind) for each in parameters]

    added = {
        "residual": None,
        "activation": None,
        "negative_slope": 0.01,
        "return_sum": False,
        "return_stats": False,
        **({"dim": None} if name in ("layer_norm", "rms_norm") else {}),
        **({"process_group": None} if name == "batch_norm" else {}),
    }
    keywords = [(*each, inspect.Parameter.KEYWORD_ONLY) for each in added.items()]
    block = "around", inspect.Parameter.empty, inspect.Parameter.VAR_KEYWORD
    assert describe(tt) == [*describe(functional), *keywords, block]


@every_kind
@pytest.mark.parametrize("is_recorded", [False, True])
def test_sum_and_statistics(device, kind, is_recorded):
    norm = Norm(kind)
    inputs = norm.inputs(device, residual_shape=(6, 1, 1))
    y, total, mean, rstd = norm.formula(*inputs)
    with torch.set_grad_enabled(is_recorded):
        everything = norm.fused(*inputs, return_sum=True, return_stats=True)
        assert_matches(everything, [y, total, mean, rstd])
        assert_matches(norm.fused(*inputs, return_stats=True), [y, mean, rstd])
        assert_matches(norm.fused(*inputs, return_sum=True), [y, total])
    assert [each.requires_grad for each in everything] == [is_recorded, is_recorded, False, False]


@pytest.mark.parametrize("shape", [(5,), (4, 5), (1, 2, 1, 2, 3, 1, 4, 5)], ids=str)
def test_any_number_of_normalised_axes(device, shape):
    x = torch.randn(shape, dtype=torch.float64, device=device)
    for axis in range(len(shape)):
        arguments = x, shape[axis:], torch.randn_like(x[(0,) * axis])
        y, mean, _ = tt.layer_norm(*arguments, return_stats=True)
        assert mean.shape == shape[:axis]
        assert_matches(y, functional.layer_norm(*arguments))
        assert_matches(tt.rms_norm(*arguments), functional.rms_norm(*arguments))


def test_rms_epsilon_is_the_compute_types(device):
    x = torch.full((2, 4), 1e-4, dtype=torch.bfloat16, device=device)
    expected = x.double() / (x.double().square() + torch.finfo(torch.float32).eps).sqrt()
    assert_matches(tt.rms_norm(x, [4]), expected)
    assert_matches(
        tt.rms_norm(x, [4], residual=0 * x.double()), functional.rms_norm(x.double(), [4])
    )


@pytest.mark.parametrize(
    ("dtype", "residual_dtype", "shape"),
    [
        (torch.bfloat16, torch.float32, (8,)),
        (torch.float32, torch.float16, (8,)),
        (torch.float16, torch.bfloat16, (3, 8)),
        (torch.float32, torch.float64, ()),
    ],
    ids=str,
)
def test_residual_promotes(device, dtype, residual_dtype, shape):
    x = torch.randn(3, 8).to(device, dtype).requires_grad_()
    residual = torch.randn(shape).to(device, residual_dtype).requires_grad_()
    y, expected = tt.rms_norm(x, [8], residual=residual), functional.rms_norm(x + residual, [8])
    assert y.dtype == expected.dtype
    assert_matches(y, expected)
    gradients = [torch.autograd.grad(each[:, 0].sum(), [x, residual]) for each in (y, expected)]
    assert_matches(*gradients, max(TOLERANCE[dtype], TOLERANCE[residual_dtype]))


@every_kind
def test_autocast_keeps_16_bits(device, kind):
    norm = Norm(kind, "silu")
    x, *others = norm.inputs(device, dtype=torch.float32)
    inputs = [x.detach().bfloat16().requires_grad_(), *others]
    with torch.autocast(device, torch.bfloat16):
        y, mean, _ = norm.fused(*inputs, return_stats=True)
        norm.check(inputs)
    assert (y.dtype, mean.dtype) == (torch.bfloat16, torch.float32)


@every_kind
@pytest.mark.parametrize("order", [(0, 2, 1), (0, 3, 1, 2), (0, 4, 1, 2, 3), (3, 1, 0, 2)], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_layout_is_kept(device, kind, order, step):
    memory = torch.randn((3, 8, 6, 4, 10)[: len(order)], dtype=torch.float64, device=device)
    x = memory[:, ::step].permute(order).requires_grad_()
    strides = memory[:, ::step].contiguous().permute(order).stride()
    norm = Norm(kind, "silu")
    inputs = [x, *norm.inputs(device, x.shape)[1:]]
    y = norm.fused(*inputs)
    (dx,) = torch.autograd.grad(y, x, x.new_ones(x.shape), create_graph=True)
    (second,) = torch.autograd.grad(dx, x, x.new_ones(x.shape))
    assert y.stride() == dx.stride() == second.stride() == strides
    norm.check(inputs)


def test_parameters_at_odd_offsets(device):
    flat = torch.randn(80, device=device)
    weight, bias = flat[1:38].requires_grad_(), flat[39:76].requires_grad_()
    Norm("layer").check([torch.randn(3, 37, device=device).requires_grad_(), None, weight, bias])


@every_kind
def test_empty_batch(device, kind):
    norm = Norm(kind, "relu")
    x, _, weight, bias = norm.inputs(device, (0, 6, 5))
    y = norm.fused(x, None, weight, bias)
    dx, dweight = torch.autograd.grad(y.square().sum(), [x, weight], create_graph=True)
    (second,) = torch.autograd.grad(dx.sum() + dweight.sum(), weight)
    assert y.shape == dx.shape == x.shape
    assert_matches([dweight, second], [torch.zeros_like(weight)] * 2)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics_move_with_no_new_version(device, name):
    x = torch.randn(3, 4, 5, device=device)
    ours, theirs = ([x.new_zeros(4), x.new_ones(4)] for _ in range(2))
    getattr(tt, name)(x, *ours, None, None, False)
    getattr(tt, name)(x, *ours, None, None, True, 0.3)
    getattr(functional, name)(x, *theirs, None, None, True, 0.3)
    assert [each._version for each in ours] == [0, 0]
    assert_matches(ours, theirs)


X, FOUR, FIVE = torch.ones(2, 4, 3), torch.ones(4), torch.ones(5)


@pytest.mark.parametrize(
    ("name", "arguments", "word"),
    [
        ("layer_norm", (X, [4]), "normalized_shape"),
        ("layer_norm", (X, []), "normalized_shape"),
        ("layer_norm", (X, 3), "normalized_shape"),
        ("layer_norm", (X, [3], FIVE), "weight"),
        ("layer_norm", (X, [3], None, FIVE), "bias"),
        ("layer_norm", (X, [3], [1, 1, 1]), "weight"),
        ("layer_norm", (X, [3], None, None, None), "eps"),
        ("layer_norm", (X.long(), [3]), "input"),
        ("layer_norm", (X.tolist(), [3]), "input"),
        ("layer_norm", (X, [4, 3], torch.ones(12)), "weight"),
        ("layer_norm", (X, [3], None, torch.ones(1, 3)), "bias"),
        ("rms_norm", (X, [4]), "normalized_shape"),
        ("rms_norm", (X, [4, 3], torch.ones(12)), "weight"),
        ("group_norm", (X, None), "num_groups"),
        ("group_norm", (X, 2, FOUR[:, None]), "weight"),
        ("group_norm", (X, 3), "num_groups"),
        ("group_norm", (FOUR, 2), "input"),
        ("group_norm", (FOUR[None], 4), "more than 1 value per channel"),
        ("instance_norm", (X[..., :1],), "more than 1 spatial element"),
        ("instance_norm", (X, None, None, None, None, False), "running_mean"),
        ("batch_norm", (FOUR[None], None, None, None, None, True), "more than 1 value per channel"),
        ("batch_norm", (X, None, None), "running_mean"),
        ("batch_norm", (X, FOUR, None, None, None, True), "running_var"),
        ("batch_norm", (X, FOUR, FIVE), "^running_var:"),
        ("batch_norm", (X, torch.ones(4, requires_grad=True), FOUR), "running_mean"),
        ("batch_norm", (X, None, None, None, None, True, 0.1, 0.0), "eps"),
        ("batch_norm", (X, FOUR, FOUR, None, None, False, 0.1, None), "eps"),
        ("batch_norm", (X.numpy(), None, None, None, None, True), "input"),
    ],
)
def test_raises_what_pytorch_raises(name, arguments, word):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as stock:
        getattr(functional, name)(*arguments)
    with pytest.raises(stock.type, match=word):
        getattr(tt, name)(*arguments)


@pytest.mark.parametrize(
    ("keyword", "value", "error"),
    [
        ("activation", "mish", ValueError),
        ("activation", torch.nn.ReLU(), ValueError),
        ("negative_slope", "steep", TypeError),
        ("momentum", None, TypeError),
        ("residual", 1.0, TypeError),
        ("residual", FIVE, RuntimeError),
        ("residual", torch.ones(2, 2, 4, 3), RuntimeError),
        ("weight", FOUR.to("meta"), RuntimeError),
        ("weight", FOUR.to_sparse(), NotImplementedError),
        ("weight", FOUR.reshape(4, *[1] * 8), NotImplementedError),
        ("bias", FIVE, RuntimeError),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(keyword, value, error):
    mean, var = torch.zeros(4), torch.ones(4)
    with pytest.raises(error, match=f"^{keyword}:"):
        tt.batch_norm(X, mean, var, training=True, **{keyword: value})
    assert (mean.tolist(), var.tolist(), mean._version) == ([0] * 4, [1] * 4, 0)
