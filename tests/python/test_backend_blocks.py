"""The whole blocks that the backend finds, to second order, and what it leaves to PyTorch."""

import math
import random
from functools import partial

import pytest
import torch
from architectures import OTHERS, QUICK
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
from torch.nn.attention import SDPBackend, sdpa_kernel

from trimtab.torch._backend import arithmetic, biases, entry, patterns, steps, upsampling

SHAPE, TOKENS = (3, 4, 5, 6), (3, 9, 6)
ARITHMETIC = {"add", "add_", "mul", "mul_", "div", "div_", "sub", "pow", "neg", "rsqrt", "erf"}
ACTIVATIONS = {
    *("relu", "relu_", "relu6", "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "prelu"),
    *("silu", "silu_", "gelu", "hardswish", "hardswish_", "sigmoid", "tanh"),
}
NORMS = {"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"}
LAYOUTS = pytest.mark.parametrize("layout", [torch.clone, last])


def check_whole(function, *inputs, **keywords):
    """No norm, activation or arithmetic is left."""
    report = check(function, *inputs, **keywords)
    assert not left_to_pytorch(function, *inputs) & (ARITHMETIC | ACTIVATIONS | NORMS)
    return report


@pytest.fixture
def _biases_apart(device, monkeypatch):
    monkeypatch.setattr(biases, "APART_ON", (device,))


def batch_norm(x, w=None, b=None):
    return F.batch_norm(x, None, None, w, b, training=True)


def in_place_end(x, r, w, b):
    out = batch_norm(x, w, b)
    out += r
    return out.relu_()


ENDS = {
    "resnet": in_place_end,
    "mobilenet": lambda x, r, w, b: r + batch_norm(x, w, b),
    "two norms": lambda x, r, w, b: F.relu(batch_norm(x, w, b) + batch_norm(r, b, w)),
    "into the shortcut": lambda x, r, w, b: r.sin().add_(batch_norm(x, w, b)).relu(),
    "group": lambda x, r, w, b: F.leaky_relu(F.group_norm(x, 2, w, b) + r, 0.2, True),
    "relu6": lambda x, r, w, b: F.relu6(batch_norm(x, w, b) + r).sin(),
}


@spellings("block", ENDS)
@LAYOUTS
def test_the_end_of_a_residual_block(block, layout, device):
    x, r, w, b = doubles(device, SHAPE, SHAPE, 4, 4)
    assert check_whole(block, layout(x), layout(r), w, b).count_of("fused", "skip") == 1
    check(block, x, last(r), w, b)
    check(block, last(x), r, w, b, dynamic=True)


def test_two_readers_gradients_are_added_in_the_kernel(device):
    def blocks(x, w, b):
        y = batch_norm(x, w, b).relu()
        return (batch_norm(F.avg_pool2d(y, 1), b, w) + y).relu()

    inputs = [each.requires_grad_() for each in doubles(device, SHAPE, 4, 4)]
    assert check(blocks, *inputs).count_of("fused", "readers' gradients") == 1
    call, dy = compiled(blocks)[0], torch.ones_like(inputs[0])
    names = ran(lambda: torch.autograd.grad(call(*inputs), inputs[0], dy))
    assert not {"aten::add", "aten::add_"} & {*names}


AFTER_A_NORM = {
    "gelu": lambda y, w: F.gelu(y),
    "relu6": lambda y, w: F.relu6(y),
    "hardtanh": lambda y, w: F.hardtanh(y, 0.0, 6.0, True),
    "hardswish": lambda y, w: F.hardswish(y, True),
    "prelu": F.prelu,
    "one slope": lambda y, w: F.prelu(y, w[:1]),
}


@spellings("activation", AFTER_A_NORM)
@pytest.mark.usefixtures("_exact_hardswish")
def test_the_activations_after_a_norm(activation, device):
    x, w = doubles(device, SHAPE, 4)
    check_whole(lambda x, w: activation(F.group_norm(x, 2, w), w), x, w)
    check(lambda x, w: activation(F.layer_norm(x, (6,)), w), x, w)


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "weight", "bias", "mean", "variance":
            self.register_buffer(name, torch.rand(4) + 0.5)

    def forward(self, x, r):
        w, b, mean, variance = (each.reshape(1, -1, 1, 1) for each in self.buffers())
        scale = w * (variance + 1e-5).rsqrt()
        shift = b - mean * scale
        out = x * scale + shift
        out += r
        return out.relu_()


@LAYOUTS
def test_a_frozen_batch_norm(layout, device):
    model, inputs = Frozen().to(device, torch.float64), doubles(device, SHAPE, SHAPE)
    inputs = [layout(each) for each in inputs]
    assert check(model, *inputs).count_of("fused", "pointwise block") == 2
    assert check(model, *inputs, context=torch.no_grad).count_of("swapped", "frozen") == 1
    names = ran(compiled(model)[0], *inputs)
    assert [each for each in names if each.startswith("aten::") and "empty" not in each] == []


def adaptive(x, c, w, b):
    shift, scale, gate = torch.cat((c, c.sin(), c.cos()), 1).chunk(3, dim=1)
    x = x + gate.unsqueeze(1) * F.linear(x.cos(), w, b)
    return (F.layer_norm(x, (6,)) * (1 + scale[:, None]) + shift[:, None]).sin(), x.sin()


def film(x, c):
    scale, shift = torch.chunk(c[..., None, None], 2, dim=1)
    return F.silu(F.group_norm(x, 2, c[0, :4], c[1, :4]) * (scale + 1) + shift)


@pytest.mark.parametrize("dynamic", [False, True])
def test_adaptive_norms_and_gated_residuals(dynamic, device):
    report = check_whole(adaptive, *doubles(device, TOKENS, (3, 6), (6, 6), 6), dynamic=dynamic)
    assert [report.count_of("fused", each) for each in ("gate", "shift", "linear")] == [1, 1, 1]
    for layout in torch.clone, last:
        x, c = doubles(device, SHAPE, (3, 8))
        check_whole(film, layout(x), c, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.usefixtures("_no_tf32")
def test_before_inductor_a_group_norm_takes_its_film_and_bias(dynamic, device, monkeypatch):
    def block(x, w, b, c):
        y = film(F.conv2d(x, w, b, padding=1), c)
        y = F.group_norm(c[:, :4, None, None] + F.conv2d(y, w, b, padding=1), 2)
        return (batch_norm(y * y.sigmoid()) + x).relu()

    monkeypatch.setattr(patterns, "FEWEST_BEFORE_INDUCTOR", 1)
    monkeypatch.setattr(entry, "Inductor", lambda *_: torch._dynamo.lookup_backend("aot_eager"))
    # In float64, cuDNN's results are never channels-last.
    dtype, tolerance = (torch.float32, 1e-4) if device == "cuda" else (torch.float64, 1e-9)
    x, w, *others = (each.to(dtype) for each in doubles(device, SHAPE, (4, 4, 3, 3), 4, (3, 8)))
    how = {"order": 1, "tolerance": tolerance, "backend": "trimtab_inductor", "dynamic": dynamic}
    report = check(block, last(x), last(w), *others, **how)
    counts = [report.count_of("fused", each) for each in ("shift", "bias", "silu after", "skip")]
    assert counts == [1, 2, 2, 0]


@pytest.mark.usefixtures("_no_tf32")
def test_a_float32_stream_has_16_bit_branches_and_no_casts(device):
    def block(x, w, b, gamma):
        x = x + gamma * F.linear(F.layer_norm(x, (6,)), w, b)
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (6,)), w, b)), w, b)
        return F.layer_norm(x, (6,))

    inputs = [each.float().requires_grad_() for each in doubles(device, TOKENS, (6, 6), 6, 6)]
    autocast = partial(torch.autocast, device, torch.bfloat16)
    check(block, *inputs, tolerance=2**-4, context=autocast)
    call = autocast()(compiled(block)[0].__call__)
    assert not {*TOKENS} <= {size for shape in copies(call, *inputs) for size in shape}


def copies(call, *inputs):
    call(*inputs)
    with torch.profiler.profile(record_shapes=True) as profile:
        call(*inputs)
    return [each.input_shapes[0] for each in profile.events() if each.name == "aten::copy_"]


def permuted(x, w, b):
    return F.layer_norm(x.permute(0, 2, 3, 1), (4,), w, b).permute(0, 3, 1, 2)


CHANNEL_NORMS = {
    "permutes": permuted,
    "packed": lambda x, w, b: F.gelu(permuted(x, w, b).contiguous()),
    "transposes": lambda x, w, b: F.layer_norm(x.transpose(1, -1), (4,), w).transpose(1, -1),
    "normalize": lambda x, w, b: F.normalize(x, dim=1) * 2.0 * w[:, None, None] + b[:, None, None],
    "normalize, weight first": lambda x, w, b: F.normalize(x, dim=1) * w.view(4, 1, 1) * 4**0.5,
}


@spellings("norm", CHANNEL_NORMS)
@LAYOUTS
def test_a_norm_over_the_channels(norm, layout, device):
    x, w, b = doubles(device, SHAPE, 4, 4)
    check_whole(norm, layout(x), w, b)


def test_a_norm_over_the_channels_makes_no_transposed_copy(device):
    x, w, b = doubles(device, SHAPE, 4, 4)
    for each in (x, last(x)):
        assert not copies(compiled(CHANNEL_NORMS["packed"])[0], each, w, b)
    assert not left_to_pytorch(permuted, last(x), w, b) & {"permute", "copy_"}


def test_normalize_with_another_factor_or_a_large_eps(device):
    x, w = doubles(device, SHAPE, 6)
    assert check(lambda x, w: F.normalize(x, dim=-1) * w, x, w).count_of("swapped", "RMS") == 1
    assert not check(lambda x, w: F.normalize(x, dim=-1, eps=2.0) * w, x, w).reasons("swapped")
    assert not check(lambda x, w: F.normalize(x, p=1.0, dim=-1) * w, x, w).reasons("swapped")


ROOT = math.sqrt(2 / math.pi)
WRITTEN_OUT = {
    "new gelu": lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * (x + 0.044715 * torch.pow(x, 3.0)))),
    "fast gelu": lambda x: 0.5 * x * (1.0 + torch.tanh(x * ROOT * (1.0 + 0.044715 * x * x))),
    "erf": lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
    "erf, halved last": lambda x: x * (torch.erf(x * 0.5**0.5) + 1) / 2,
    "swish": lambda x: x * torch.sigmoid(x),
    "swish in place": lambda x: x.mul_(x.sigmoid()),
    "hardswish": lambda x: x * F.relu6(x + 3.0) / 6.0,
    "hardswish in place": lambda x: x.mul_(F.relu6(x + 3.0, inplace=True).div_(6.0)),
}
LOOKALIKES = {
    "quick gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "short constant": lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.41421)),
    "no cube": lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * x)),
    "other input": lambda x: x.cos() * x.sigmoid(),
    "read": lambda x: (x * (s := x.sigmoid()), s),
    "sigmoid in place": lambda x: x * x.sigmoid_(),
    "changes its input": lambda x: (x.mul_(x.sigmoid()).sin(), x),
    "hardtanh": lambda x: x * F.hardtanh(x + 3.0, 0.0, 5.0) / 6.0,
}


@spellings("activation", WRITTEN_OUT)
def test_an_activation_that_is_written_out(activation, device):
    (x,) = doubles(device, SHAPE)
    assert check_whole(lambda x: activation(x.sinh()), x).count_of("fused", "written out") == 1
    check_whole(lambda x: activation(batch_norm(x)), x)


@spellings("function", LOOKALIKES)
def test_a_lookalike_is_no_activation(function, device):
    report = check(lambda x: function(x.sinh()), *doubles(device, SHAPE))
    assert report.count_of("fused", "written out") == (function is LOOKALIKES["changes its input"])


def geglu(x, w, b):
    value, gate = F.linear(x, w, b).chunk(2, dim=-1)
    return value * F.gelu(gate)


def layer_scale(x, w, b):
    branch = F.linear(x.permute(0, 2, 3, 1)[..., :1].expand(-1, -1, -1, 6), w[:4], b[:4])
    return x + branch.permute(0, 3, 1, 2).mul(b[2:].reshape(1, -1, 1, 1))


POINTWISE = {
    "swiglu": lambda x, w, b: F.silu(F.linear(x, w)) * F.linear(x, w.t()),
    "geglu": geglu,
    "glu": lambda x, w, b: x * torch.sigmoid(F.linear(x, w, b)),
    "bias": lambda x, w, b: F.gelu(F.linear(x, w, b)),
    "bias by hand": lambda x, w, b: F.relu(x @ w + b),
    "excite": lambda x, w, b: x * x.amax((2, 3), True).cos(),
    "layer scale": layer_scale,
    "sum": lambda x, w, b: x.sin().add_(x).relu_(),
    "prelu": lambda x, w, b: F.prelu(F.linear(x, w, b), b[:4]),
}


@spellings("block", POINTWISE)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pointwise_block(block, dynamic, device):
    x, w, b = doubles(device, SHAPE, (6, 6), 6)
    is_scale = block is layer_scale
    report = check_whole(block, last(x) if is_scale else x, w, b, dynamic=dynamic)
    assert report.count_of("fused", "pointwise block") == 1
    check(block, x if is_scale else last(x), w, b, dynamic=dynamic)


@pytest.mark.parametrize(
    "squeeze", [lambda x: x.mean((2, 3), keepdim=True), lambda x: F.adaptive_avg_pool2d(x, 1)]
)
def test_a_squeeze_has_a_view_as_its_gradient(squeeze, device, monkeypatch):
    def block(x, w):
        return F.conv2d(F.conv2d(squeeze(x), w, padding=1).sigmoid() * x, w)

    monkeypatch.setitem(arithmetic.FEWEST_SQUEEZED, device, 1)
    report = check(block, *map(last, doubles(device, SHAPE, (4, 4, 3, 3))))
    assert report.count_of("swapped", "need not be written out") == 1


def test_stochastic_depth_joins_the_layer_scale(device):
    def block(x, gamma):
        mask = x.new_empty(3, 1, 1, 1).bernoulli_(0.7).div_(0.7)
        return (gamma * x.sin() * mask).add_(x)

    report = check(block, *doubles(device, SHAPE, (4, 1, 1)))
    assert [report.count_of("fused", each) for each in ("small factors", "gate, skip")] == [1, 1]


def convolve(x, w, b):
    return F.conv2d(x, w, b)


BIASED = {
    "activation": lambda x, w, b: convolve(x, w, b).relu_(),
    "skip": lambda x, w, b: x + convolve(x, w, b),
    "shortcut": lambda x, w, b: convolve(x, w, b) + convolve(x.sin(), w, b.cos()),
    "stream": lambda x, w, b: F.silu(F.group_norm(x + convolve(x, w, b), 2)),
    "block end": lambda x, w, b: (batch_norm(convolve(x, w, b)) + x).relu(),
}


@spellings("block", BIASED)
@pytest.mark.usefixtures("_biases_apart")
def test_a_convolutions_bias_needs_no_pass(block, device):
    x, w, b = doubles(device, SHAPE, (4, 4, 1, 1), 4)
    inputs = [each.requires_grad_() for each in (last(x), w, b)]
    check(block, *inputs)
    call = compiled(block)[0]
    call(*inputs)
    with torch.profiler.profile(record_shapes=True) as profile:
        call(*inputs)
    shapes = [each.input_shapes for each in profile.events() if each.name == "aten::convolution"]
    assert shapes
    assert not any(each[2] == [4] for each in shapes)


CHANGED_LATER = {
    "bias": lambda x, w, b: F.gelu(F.linear(x.sin(), w.sin(), b)),
    "bias before a norm": lambda x, w, b: F.layer_norm(F.linear(x.sin(), w.sin(), b), (6,)),
    "gated bias": lambda x, w, b: F.layer_norm(x + w[0].sin() * F.linear(x.sin(), w.sin(), b), [6]),
    "weight": lambda x, w, b: F.silu(F.layer_norm(x + x.sin(), (6,)) * (1 + b[None]) + b[None]),
    "modulation": lambda x, w, b: F.silu(
        F.group_norm(x.mT.sin(), 2) * (1 + b[:, None]) + b[:, None]
    ),
    "addend": lambda x, w, b: F.gelu(x.sin() + b),
}


@spellings("block", CHANGED_LATER)
def test_what_stock_does_not_save_may_change_before_the_backward_pass(block, device):
    inputs, results = doubles(device, TOKENS, (6, 6), 6), []
    for call in compiled(block)[0], block:
        leaves = [each.clone().requires_grad_() for each in inputs]
        y = call(*leaves)
        leaves[2].detach().mul_(3)
        results.append(torch.autograd.grad(y.sin().sum(), leaves, allow_unused=True))
    assert_matches(*results)


def test_a_lone_activation_is_ours_only_where_it_gains(device):
    model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.GELU()).to(device, torch.float64)
    (x,) = doubles(device, SHAPE)
    assert "aten::gelu" in ran(compiled(model)[0], x)
    assert "aten::gelu" not in ran(compiled(model)[0], x.requires_grad_())


def attend(mask_of, q, k, w):
    y = F.scaled_dot_product_attention(q, k, k, mask_of(torch.arange(5, device=q.device), q))
    return F.linear(y.transpose(1, 2).reshape(3, 5, -1), w)


@pytest.mark.parametrize(
    ("mask_of", "is_causal"),
    [
        (lambda at, q: (at <= at[:, None]).expand(3, 1, 5, 5), True),
        (lambda at, q: torch.where(at <= at[:, None], 0, -math.inf).double(), True),
        (lambda at, q: at <= at[:, None] + 1, False),
        (lambda at, q: (at <= at[:, None]).double(), False),
        (lambda at, q: (at <= at[:, None]) & (q[..., :1] < 100), False),
        (lambda at, q: (at <= at[:, None]) | (torch.rand(5, device=q.device) > 2), False),
    ],
)
def test_a_constant_causal_mask_is_dropped(mask_of, is_causal, device):
    inputs, context = doubles(device, SHAPE, SHAPE, (2, 24)), partial(sdpa_kernel, SDPBackend.MATH)
    report = check(lambda *each: attend(mask_of, *each), *inputs, context=context)
    assert report.count_of("swapped", "causal") == is_causal


def test_a_rotary_embedding(device):
    def rotate(x, angles):
        q, cos, sin = x.sin().transpose(1, 2), angles.cos(), angles.sin()
        return q * cos + torch.cat((-q[..., 3:], q[..., :3]), dim=-1) * sin

    report = check(rotate, *doubles(device, SHAPE, (4, 6)))
    assert report.count_of("swapped", "rotary") == report.count_of("fused", "gate, skip") == 1


def test_a_sum_that_the_caller_holds_keeps_its_gradient_beside_a_block(device):
    def block(x, c):
        total = x + c[:, None] * x.sin()
        return F.layer_norm(total, (6,)) * (1 + c[:, None].cos()), total

    inputs = [each.requires_grad_() for each in doubles(device, TOKENS, (3, 6))]
    check(block, *inputs)
    results = compiled(block)[0](*inputs), block(*inputs)
    assert_matches(*(torch.autograd.grad(y.sin().sum(), total) for y, total in results))
    assert check(block, *inputs, context=torch.no_grad).count_of("fused", "gate of") == 1


@spellings(
    "name",
    {
        name: name
        for name in ("torchvision resnet", "timm efficientnet", "timm vit", "diffusers dit")
    },
)
def test_no_more_is_saved_than_stock_saves(name, device):
    def saved_bytes(call):
        sizes = {}

        def note(tensor):
            if tensor.dim() > 2:  # and so no bias and no statistics
                sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            y = call(x)
        return sum(sizes.values()), y

    model, shape = QUICK[name]()
    model, x = model.to(device), torch.randn(8, *shape[1:], device=device)
    assert saved_bytes(compiled(model)[0])[0] <= saved_bytes(model)[0]


def test_a_small_tensor_is_made_once(device):
    def function(x, t):
        for _ in range(3):
            x = x.sin() + (t[:, None].float() * 2).cos()
        return x, t.exp(), t.exp()

    inputs = doubles(device, (3, 4), 3)
    check(function, *inputs, tolerance=1e-6)
    names = ran(compiled(function)[0], *inputs)
    assert (names.count("aten::cos"), names.count("aten::exp")) == (1, 2)


def test_the_layout_of_a_result_is_foretold():
    rng = random.Random(0)

    def tensor(shape):
        order, step = rng.sample(range(len(shape)), len(shape)), rng.choice((1, 1, 2))
        whole = torch.empty([shape[axis] * step for axis in order])
        whole = whole[(slice(None, None, step),) * len(shape)]
        return whole.permute([order.index(axis) for axis in range(len(shape))])

    for _ in range(2000):
        shape = [rng.choice((1, 2, 3)) for _ in range(rng.randint(1, 5))]
        small = [rng.choice((1, size, size)) for size in shape[rng.randrange(len(shape)) :]]
        pair = rng.sample([x := tensor(shape), tensor(rng.choice((shape, small)))], 2)
        foretold = steps.result_strides(x.shape, [(each.shape, each.stride()) for each in pair])
        assert tuple(foretold) == (pair[0] * pair[1]).stride()


def elements_passed(call, x):
    """Through PyTorch's own norms, activations and arithmetic outside attention, in both passes."""
    names = {f"aten::{each}" for each in ARITHMETIC | ACTIVATIONS | NORMS | {"sum", "mean"}}

    def is_counted(event):
        is_gradient = event.name.startswith("aten::") and event.name.endswith("_backward")
        return event.name in names or (is_gradient and any(n in event.name for n in gradients))

    def is_outermost(event):
        parent = event.cpu_parent
        if parent is None:
            return True
        return not (is_counted(parent) or "attention" in parent.name) and is_outermost(parent)

    gradients = "norm", "threshold", "hardtanh", "silu", "gelu", "sigmoid", "hardswish"
    call(x)
    with torch.profiler.profile(record_shapes=True) as profile:
        y = call(x)
        y.backward(y.detach())
    events = (each for each in profile.events() if is_counted(each) and is_outermost(each))
    return sum(max(math.prod(shape) for shape in each.input_shapes) for each in events)


def packed_attention(parts):
    def attend(x):
        q, k, v = parts(x.sin().reshape(3, 9, 3, 2, 2).permute(2, 0, 3, 1, 4))
        return (q @ k.mT).softmax(-1) @ v

    return attend


@spellings("parts", {"unbound": torch.unbind, "indexed": lambda x: (x[0], x[1], x[-1])})
def test_packed_projections_are_unbound_first(parts, device):
    report = check(packed_attention(parts), *doubles(device, (3, 9, 12)))
    assert report.count_of("swapped", "permuted one by one") == 1


@pytest.mark.parametrize("shape", [SHAPE, (1, 4, 5, 6), (2, 4, 3, 2, 5)])
def test_doubling_an_image(shape, device, monkeypatch):
    monkeypatch.setitem(upsampling.FEWEST_UPSAMPLED, device, 1)
    convolve = F.conv2d if len(shape) == 4 else F.conv3d
    x, w = map(last, doubles(device, shape, (3, 4, *[2] * len(shape[2:]))))

    def count(**how):
        torch.compiler.reset()
        report = check(lambda x, w: convolve(F.interpolate(x.sin(), **how), w).sin(), x, w)
        return report.count_of("swapped", "repeats each pixel")

    assert count(scale_factor=2.0) == count(size=[2 * n for n in shape[2:]]) == 1
    assert count(scale_factor=2.1) == count(scale_factor=3) == count(size=7, mode="area") == 0


def diffusion_transformer():
    diffusers = pytest.importorskip("diffusers")

    class Denoiser(diffusers.DiTTransformer2DModel):
        def forward(self, x):
            labels = torch.ones(len(x), dtype=torch.long, device=x.device)
            return super().forward(x, labels, labels).sample

    return Denoiser(2, 16, num_layers=4, sample_size=32), (2, 4, 32, 32)


@spellings(
    "build",
    {
        "resnet": QUICK["torchvision resnet"],
        "mobilenet": OTHERS["torchvision mobilenet v2"],
        "diffusion transformer": diffusion_transformer,
    },
)
def test_little_is_left_to_pytorch(build, device):
    model, shape = build()
    model, x = randomised(model).to(device), torch.randn(shape, device=device)
    ours, stock = elements_passed(compiled(model)[0], x), elements_passed(model, x)
    print(f"{ours / stock:.1%} of {stock}")
    assert ours <= 0.15 * stock
