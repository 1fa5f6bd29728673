"""What the backend fuses, however it is spelled, and what it must leave."""

import operator
from functools import partial
from itertools import product

import pytest
import torch
from backend_cases import (  # noqa: F401
    _fresh_compiler,
    check,
    compiled,
    doubles,
    last,
    left_to_pytorch,
    ran,
    randomised,
    spellings,
)
from norm_cases import assert_matches
from torch import nn
from torch.nn import functional as F

from trimtab.torch._backend.arithmetic import FEWEST_ELEMENTS

SHAPE, EPS = (3, 4, 5, 6), 1e-3


NORMS = {
    "layer": lambda x: F.layer_norm(x, x.shape[-2:]),
    "rms": lambda x: F.rms_norm(x, [x.shape[-1]]),
    "group": lambda x: F.group_norm(x, 2, eps=EPS),
    "instance": F.instance_norm,
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "torch.layer_norm": lambda x: torch.layer_norm(x, (6,), None, None, EPS, True),
    "torch.group_norm": lambda x: torch.group_norm(x, 1),
    "torch.batch_norm": lambda x: torch.batch_norm(x, None, None, None, None, True, 0.1, EPS, True),
    "aten": lambda x: torch.ops.aten.layer_norm.default(x, [6]),
}
ACTIVATIONS = {
    "relu": torch.relu,
    "relu_": torch.relu_,
    "method": lambda y: y.relu_(),
    "flag": partial(F.relu, inplace=True),
    "leaky": lambda y: F.leaky_relu(y, 0.3, True),
    "leaky_": lambda y: F.leaky_relu_(y, 0.3),
    "silu": F.silu,
    "swish": lambda y: y.sigmoid() * y,
    "gelu": partial(F.gelu, approximate="tanh"),
}
ADDITIONS = {
    "+": operator.add,
    "torch.add": lambda a, b: torch.add(a, other=b, alpha=1),
    "+=": operator.iadd,
    "add_": lambda a, b: a.add_(b),
}


@spellings("norm", NORMS)
@pytest.mark.parametrize("layout", [torch.clone, last])
def test_every_norm_fuses_with_an_addition_and_an_activation(norm, layout, device):
    inputs = [layout(each) for each in doubles(device, SHAPE, SHAPE)]
    report = check(lambda x, r: F.silu(norm(x + r)), *inputs)
    assert [each.action for each in report] == ["swapped", "fused", "fused"]


@spellings("activation", ACTIVATIONS)
@spellings("add", ADDITIONS)
def test_spellings_leave_nothing_to_pytorch(add, activation, device):
    def block(x, r):
        return activation(F.group_norm(add(x.sin(), r), 2))

    inputs = doubles(device, SHAPE, SHAPE)
    check(block, *inputs)
    names = left_to_pytorch(block, *inputs)
    assert not [n for n in names if n.startswith(("add", "relu", "leaky", "silu", "gelu", "mul"))]


def mean(x, dim=-1):
    return x.mean(dim, keepdim=True)


def by_var_mean(x, w, b):
    variance, centre = torch.var_mean(x, (-1,), correction=0, keepdim=True)
    return (x - centre) * (variance + EPS).rsqrt() * w + b


def in_place(x, w, b):
    return (x * x.square().mean(-1, keepdim=True).add_(EPS).rsqrt_()).mul_(w)


def over_channels(x, w, b):
    x = x.movedim(-1, 1)
    deviation = (mean((x - mean(x, 1)).pow(2), 1) + EPS).sqrt()
    return w[:, None, None] * ((x - mean(x, 1)) / deviation) + b[:, None, None]


WRITTEN_OUT = {
    "llama": lambda x, w, b: w * (x * torch.rsqrt(mean(x.pow(2)) + EPS)),
    "gemma": lambda x, w, b: x * torch.rsqrt(mean(x**2) + EPS) * (1 + w),
    "weight first": lambda x, w, b: w * x / (EPS + mean(x * x)).sqrt() + b,
    "power": lambda x, w, b: (mean(x.square(), (2, 3)) + EPS).pow(-0.5) * x,
    "sum": lambda x, w, b: x * (1 / (x.square().sum(-1, True) / x.shape[-1] + EPS).sqrt()),
    "var": lambda x, w, b: (x - mean(x)) / (x.var(-1, False, True) + EPS) ** 0.5 * w + b,
    "var_mean": by_var_mean,
    "in place": in_place,
    "channels": over_channels,
}
LOOKALIKES = {
    "unbiased": lambda x, w, b: (x - mean(x)) / (x.var(-1, keepdim=True) + EPS).sqrt(),
    "eps outside": lambda x, w, b: x / (mean(x * x).sqrt() + EPS),
    "not centred": lambda x, w, b: x / (x.var(-1, False, True) + EPS).sqrt(),
    "other axes": lambda x, w, b: (x - mean(x, 2)) / (x.var(-1, False, True) + EPS).sqrt(),
    "other input": lambda x, w, b: x * (mean(x.sin().square()) + EPS).rsqrt(),
    "sum": lambda x, w, b: x * (x.square().sum(-1, True) / 5 + EPS).rsqrt(),
    "cube": lambda x, w, b: x * (mean(x**4) + EPS).rsqrt(),
    "inverted": lambda x, w, b: (mean(x * x) + EPS).sqrt() / x.exp(),
    "statistic read": lambda x, w, b: (x * (r := (mean(x * x) + EPS).rsqrt()), r),
}


@spellings("norm", WRITTEN_OUT)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_that_is_written_out(norm, dynamic, device):
    inputs = doubles(device, SHAPE, 6, 6)
    assert check(norm, *inputs, dynamic=dynamic).count_of("swapped", "written out") == 1
    assert not left_to_pytorch(norm, *inputs) & {"mean", "mul", "mul_", "div", "sum", "var"}


@spellings("function", LOOKALIKES)
def test_a_lookalike_stays(function, device):
    assert not check(function, *doubles(device, SHAPE, 6, 6)).reasons("swapped")


@pytest.mark.parametrize(
    "dtypes", product([torch.float64, torch.float32, torch.float16], repeat=3), ids=str
)
def test_mixed_dtypes_promote_as_stocks(dtypes, device):
    inputs = [
        each.to(dtype) for each, dtype in zip(doubles(device, SHAPE, 6, 6), dtypes, strict=True)
    ]
    check(WRITTEN_OUT["var"], *inputs, order=1, tolerance=2**-7)


@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_no_cast_is_left_around_a_norm(weight_dtype, device):
    def llama(x, w):
        wide = x.sin().to(torch.float32)
        return w * (wide * torch.rsqrt(mean(wide.pow(2)) + EPS)).to(x.dtype)

    def group_norm_32(x, w):
        return F.silu(F.group_norm(x.sin().float(), 2).type(x.dtype))

    x, w = torch.randn(SHAPE, device=device).bfloat16(), torch.randn(6).to(device, weight_dtype)
    for function in llama, group_norm_32:
        check(function, x, w, order=1, tolerance=2**-5)
        assert "_to_copy" not in left_to_pytorch(function, x, w)


@pytest.mark.parametrize("norm", [NORMS["layer"], lambda s: WRITTEN_OUT["power"](s, None, None)])
def test_a_sum_that_the_caller_holds_is_fused_and_has_its_whole_gradient(norm, device):
    def block(x, r):
        total = x + r
        return norm(total), total

    inputs = [each.requires_grad_() for each in doubles(device, SHAPE, SHAPE)]
    check(block, *inputs)
    assert "add" not in left_to_pytorch(block, *inputs)
    results = compiled(block)[0](*inputs), block(*inputs)
    assert_matches(*(torch.autograd.grad(y.sin().sum(), total) for y, total in results))


@pytest.mark.parametrize("shape", [SHAPE, (4, 1, 6)])
@pytest.mark.parametrize("trained", ["x", "r", "w", "xrw"])
def test_a_sum_that_the_caller_holds_passes_on_what_a_hook_gives(shape, trained, device):
    def block(x, r, w):
        total = x + r
        return F.layer_norm(total, (6,), w), total

    def gradients(function):
        y, total = function(*inputs)
        if total.requires_grad:
            total.register_hook(torch.tanh)
        loss = y.sin().sum() + total.square().sum()
        return torch.autograd.grad(loss, [each for each in inputs if each.requires_grad])

    tensors = doubles(device, SHAPE, shape, 6)
    inputs = [x.requires_grad_(name in trained) for name, x in zip("xrw", tensors, strict=True)]
    assert_matches(gradients(compiled(block)[0]), gradients(block))


def changed_by_the_addition(x, r):
    x += r
    return F.layer_norm(x, (6,))


def seen_through_a_view(x, r):
    x = x.sin()
    row = x[0]
    x += r
    return F.layer_norm(x, (6,)), row.cos()


def changed_between(x, r):
    r = r.sin()
    total = x + r
    r.mul_(2)
    return F.layer_norm(total, (6,)), r


def read_before_the_activation(x, r):
    y = F.layer_norm(x, (6,))
    return y + r, y.relu()


def read_after_an_activation_in_place(x, r):
    y = F.layer_norm(x, (6,))
    y.relu_()
    return y + r


def changed_after_the_norm(x, r):
    x = (x + r).movedim(1, -1).contiguous().movedim(-1, 1)
    x += F.instance_norm(x)
    return x


def under_another_mode(x, r):
    with torch.no_grad():
        total = x + r
    y = F.layer_norm(total * x, (6,))
    with torch.no_grad():
        return y.relu(), F.layer_norm(x, (6,))


def reshaped_in_place(x, r):
    y = F.layer_norm(x + r, (6,)).relu().clone()
    return F.layer_norm(y.transpose_(2, 3), (5,))


def copied_by_one(x, r):
    y = x.exp() * 1
    y += r
    return x / 1, y, r[..., ::2] * 1.0


@pytest.mark.parametrize(
    "function",
    [
        changed_by_the_addition,
        seen_through_a_view,
        changed_between,
        read_before_the_activation,
        read_after_an_activation_in_place,
        changed_after_the_norm,
        under_another_mode,
        reshaped_in_place,
        copied_by_one,
        lambda x, r: F.layer_norm(x + x, (6,)),
        lambda x, r: F.layer_norm(torch.add(x, r, alpha=2), (6,)),
        lambda x, r: F.layer_norm(x[:1] + r[:, :1], (6,)),
        lambda x, r: F.group_norm(last(x) + r, 2),
        lambda x, r: F.group_norm(r[..., :1, :1] + last(x), 2),
        lambda x, r: F.gelu(F.layer_norm(x, (6,))),
    ],
)
def test_what_could_be_seen_is_stocks(function, device):
    check(function, *doubles(device, SHAPE, SHAPE))


def test_a_factor_of_one_is_dropped(device):
    def block(x, r):
        return (x + r) / 1.0, (1 * x.exp()).sin()

    inputs = doubles(device, SHAPE, SHAPE)
    assert check(block, *inputs).count_of("swapped", "by 1") == 2
    assert not left_to_pytorch(block, *inputs) & {"mul", "div"}


class Stage(nn.Module):
    def __init__(self, norm, dropout=0.0):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 8, 3, padding=1), nn.Conv2d(8, 4, 1)
        self.norm, self.dropout, self.time = norm, nn.Dropout(dropout), nn.Linear(6, 8)

    def forward(self, x, time):
        h = self.first(x) + self.time(time)[:, :, None, None]
        h = self.dropout(F.silu(self.norm(h))).contiguous()
        return self.second(h.view(*h.shape[:2], -1).view(h.shape)) + x


STAGE_NORMS = {
    "group": partial(nn.GroupNorm, 2, 8),
    "instance": partial(nn.InstanceNorm2d, 8, affine=True, track_running_stats=True),
    "batch": partial(nn.BatchNorm2d, 8),
}


def stage(device, norm, dtype=torch.float64, dropout=0.0, samples=3):
    model = randomised(Stage(norm(), dropout)).to(device, dtype, memory_format=torch.channels_last)
    x, time = doubles(device, (samples, *SHAPE[1:]), (samples, 6))
    return model, last(x.to(dtype)), time.to(dtype)


@spellings("norm", STAGE_NORMS)
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_bias_and_a_time_embedding_are_fused(norm, dropout, device):
    report = check(*stage(device, norm, dropout=dropout))
    counts = [report.count_of("fused", each) for each in ("bias of the", "addition", "silu")]
    assert counts == [1, 1, 1]


@spellings("norm", STAGE_NORMS)
@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.usefixtures("_no_tf32")
def test_a_stream_stays_channels_last_and_16_bit(norm, samples, device):
    model, x, time = stage(device, norm, torch.float32, samples=samples)
    autocast = partial(torch.autocast, device, torch.bfloat16)
    # With one sample, the gradient of PyTorch's own instance norm is wrong on the CPU.
    check(model, x, time, order=int(samples > 1), tolerance=2**-4, context=autocast)
    call, inner = autocast()(compiled(model)[0].__call__), [samples, 8, *SHAPE[2:]]
    call(x, time)
    with torch.profiler.profile(record_shapes=True) as profile:
        call(x, time)
    assert not [e for e in profile.events() if e.name == "aten::copy_" and inner in e.input_shapes]


@pytest.mark.parametrize(
    ("norm", "is_fused"),
    [
        (lambda y, w, b: F.layer_norm(y.permute(0, 2, 3, 1), (6,), w, b), True),
        (lambda y, w, b: over_channels(y.movedim(1, -1), w, b), True),
        (lambda y, w, b: F.layer_norm(y, y.shape[1:]), False),
    ],
)
def test_a_bias_is_fused_into_a_layer_norm_over_the_channels(norm, is_fused, device):
    def block(x, weight, bias, w, b):
        return norm(F.conv2d(x, weight, bias), w, b)

    x, *parameters = doubles(device, SHAPE, (6, 4, 1, 1), 6, 6, 6)
    assert check(block, last(x), *parameters).count_of("fused", "convolution") == is_fused


def test_the_batch_norms_are_counted_in_one_call(device):
    shared = nn.BatchNorm2d(4)
    model = nn.Sequential(nn.BatchNorm2d(4), shared, nn.BatchNorm2d(4), shared)
    check(model.to(device, torch.float64), *doubles(device, SHAPE))
    assert ran(compiled(model)[0], *doubles(device, SHAPE)).count("aten::_foreach_add_") == 1


ROUTED = {
    "add": lambda x, c: x + c,
    "sub": lambda x, c: torch.sub(c, x),
    "mul": lambda x, c: x.mul(c),
    "div": lambda x, c: x / (c.abs() + 1),
    "sum": lambda x, c: x.sum((0, 2)),
    "mean": lambda x, c: x.mean((2, 3), keepdim=True),
    "amax": lambda x, c: torch.amax(x, 1),
    "amin": lambda x, c: x.amin(dim=-1, keepdim=True),
    "var_mean": lambda x, c: torch.var_mean(x, 0, correction=0),
    "vector_norm": lambda x, c: torch.linalg.vector_norm(x, 2, (2, 3)),
}


@pytest.mark.parametrize("name", ROUTED)
@pytest.mark.parametrize("layout", [torch.clone, last])
def test_arithmetic_and_reductions_are_routed_from_a_size_on(name, layout, device, monkeypatch):
    x, column = doubles(device, SHAPE, (4, 1, 1))
    for fewest in x.numel(), x.numel() + 1:
        torch.compiler.reset()
        monkeypatch.setitem(FEWEST_ELEMENTS, device, {name: (fewest, fewest)})
        report = check(ROUTED[name], layout(x), column)
        assert len(report.reasons("swapped")) == (fewest == x.numel())


def test_a_large_convolutions_bias_is_routed(device, monkeypatch):
    monkeypatch.setitem(FEWEST_ELEMENTS, device, {"add": (1, 1)})
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Mish(True), nn.ConvTranspose2d(4, 2, 2, 2))
    report = check(model.to(device, torch.float64), last(*doubles(device, SHAPE)))
    assert report.count_of("swapped", "its bias") == (2 if device == "cuda" else 0)
