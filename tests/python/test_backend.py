"""The backends among PyTorch's other features, and their report."""

import copy
import subprocess
import sys
from functools import partial

import pytest
import torch
from backend_cases import _fresh_compiler, check, compiled, doubles, last, ran, randomised  # noqa: F401
from norm_cases import assert_matches, assert_same_state
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import trimtab.torch as tt
from trimtab.torch._backend import entry, patterns

SHAPE = (3, 4, 6, 6)


def network(device, dtype=torch.float64, dropout=0.3):
    model = nn.Sequential(
        *(nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout(dropout)),
        *(nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 4, 1), nn.LeakyReLU()),
    )
    return randomised(model).to(device, dtype, memory_format=torch.channels_last)


def norms_in(names):
    """How many forward passes of a norm ran: trimtab's, and PyTorch's."""
    stock = sum(name in ("aten::batch_norm", "aten::group_norm") for name in names)
    return names.count("trimtab::norm_forward"), stock


def test_both_are_found_with_no_import():
    script = """
import sys, torch
assert {"trimtab", "trimtab_inductor"} <= {*torch.compiler.list_backends()}
assert "trimtab" not in sys.modules
torch.compile(torch.nn.LayerNorm(4), backend="trimtab", options={"report": print})(torch.ones(4))
assert "torch._inductor.compile_fx" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("swapped")


def test_the_report_names_modules_and_lines():
    def function(x):
        return F.mish(F.layer_norm(x, (6,)))

    (x,) = doubles("cpu", SHAPE)
    lines = [str(each) for each in check(network("cpu"), x)]
    assert "fused       1 (BatchNorm2d): the relu after it" in lines
    swapped, unfused = check(function, x)
    assert swapped.name == f"test_backend.py:{function.__code__.co_firstlineno + 1}"
    assert (unfused.action, unfused.reason) == ("not fused", "no kernel has the mish after it")


@pytest.mark.parametrize(
    ("options", "message"), [({"report": 1}, "report:"), ({"max_autotune": True}, "options:")]
)
def test_bad_options_are_named(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="trimtab", options=options)(torch.ones(1))


@pytest.mark.parametrize("prepare", [tt.convert, partial(tt.convert, convolutions=True)])
def test_a_converted_model_gets_the_same_graph(prepare, device):
    model, x = network(device), last(*doubles(device, SHAPE))
    assert check(model, x, prepare=prepare) == check(model, x)


def test_trimtabs_own_modules_and_functions(device):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.gru = tt.BatchNorm1d(5, activation="relu"), tt.GRU(4, 4)

        def forward(self, x):
            return F.layer_norm(tt.mul(self.gru(self.norm(x))[0], x[0]) + x, (4,))

    check(Own().to(device, torch.float64), *doubles(device, (3, 5, 4)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("is_training", [False, True])
def test_modes(mode, is_training, device):
    model, x = network(device).train(is_training), last(*doubles(device, SHAPE))
    check(model, x, context=mode)
    assert norms_in(ran(mode()(compiled(model)[0].__call__), x)) == (2, 0)


def test_one_dynamic_graph_serves_every_size(device):
    stock = network(device, dropout=0)
    ours = copy.deepcopy(stock)
    call, report = compiled(ours, dynamic=True, fullgraph=True)
    for shape in (3, 4, 6, 7), (5, 4, 9, 8), (2, 4, 3, 5):
        x = last(*doubles(device, shape))
        assert_matches(call(x), stock(x))
    assert_same_state(ours, stock)
    assert report.count_of("fused", "relu") == 1


class Calling(nn.Module):
    def __init__(self, device, how, dropout=0.3):
        super().__init__()
        self.first, self.second = (network(device, dropout=dropout) for _ in range(2))
        self.how = how

    def forward(self, x):
        return self.how(self.second, self.how(self.first, x)) + x


def after_a_break(model, x):
    torch._dynamo.graph_break()
    return model(x)


def test_graph_breaks(device):
    report = check(Calling(device, after_a_break), last(*doubles(device, SHAPE)), fullgraph=False)
    assert report.count_of("fused", "relu") >= 1


def test_a_nested_region(device):
    @torch.compiler.nested_compile_region
    def block(x):
        return F.silu(F.layer_norm(x, (6,)))

    report = check(lambda x: block(block(x.sin())), *doubles(device, SHAPE))
    assert report.count_of("fused", "silu") == 1


def test_compiled_autograd(device):
    stock, x = network(device), last(*doubles(device, SHAPE))
    ours = copy.deepcopy(stock.eval())
    loss = compiled(ours)[0](x).square().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    stock(x).square().sum().backward()
    assert_matches(*([each.grad for each in model.parameters()] for model in (ours, stock)))


def recomputing_all():
    return create_selective_checkpoint_contexts(lambda *_, **__: CheckpointPolicy.PREFER_RECOMPUTE)


@pytest.mark.parametrize("order", [1, 2])
def test_a_checkpoint_recomputes_with_the_same_random_numbers(order, device):
    model, x = (
        Calling(device, partial(checkpoint, use_reentrant=False)),
        last(*doubles(device, SHAPE)),
    )
    assert check(model, x, order=order).count_of("fused", "relu") == 2
    call = compiled(model)[0]
    assert norms_in(ran(lambda: call(x).sum().backward())) == (8, 0)


@pytest.mark.parametrize(
    "keywords",
    [{"use_reentrant": True}, {"use_reentrant": False, "context_fn": recomputing_all}],
)
def test_reentrant_and_selective_checkpoints(keywords, device):
    stock = Calling(device, lambda model, x: checkpoint(model, x, **keywords), dropout=0)
    for module in stock.modules():
        module.inplace = False  # a selective checkpoint takes no operator in place
    ours, x = copy.deepcopy(stock), last(*doubles(device, SHAPE)).requires_grad_()
    for call in compiled(ours, fullgraph=True)[0], stock:
        call(x).square().sum().backward()
    assert_matches(*([each.grad for each in model.parameters()] for model in (ours, stock)))
    assert_same_state(ours, stock)


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rate):
        y, ctx.rate = (rate * x).exp(), rate
        ctx.save_for_backward(y)
        signs = x.sign()
        ctx.mark_non_differentiable(signs)
        return y, signs

    @staticmethod
    def backward(ctx, dy, _):
        return dy * ctx.rate * ctx.saved_tensors[0], None


def test_an_autograd_function_keeps_its_second_derivative(device):
    check(lambda x: Exponential.apply(F.layer_norm(x, (6,)), 0.5), *doubles(device, SHAPE))


def test_a_hook_on_a_tensor_sees_its_whole_gradient(device):
    def hooked(x, r):
        total = x + r
        total.register_hook(lambda gradient: gradient * 2)
        return F.layer_norm(total, (6,)) * total

    check(hooked, *doubles(device, SHAPE, SHAPE), order=1, fullgraph=False)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_penalty_inside_the_compiled_function(is_traced, device):
    if is_traced and not hasattr(torch._dynamo.config, "trace_autograd_ops"):
        pytest.skip("this Dynamo cannot trace autograd.grad")

    def loss(model, x):
        score = model(x).square().mean()
        return score + torch.autograd.grad(score, x, create_graph=True)[0].square().sum()

    stock, x = network(device, dropout=0), last(*doubles(device, SHAPE)).requires_grad_()
    ours = copy.deepcopy(stock)
    with torch._dynamo.config.patch({"trace_autograd_ops": True} if is_traced else {}):
        compiled(loss, fullgraph=is_traced)[0](ours, x).backward()
    loss(stock, x).backward()
    assert_matches(*([each.grad for each in model.parameters()] for model in (ours, stock)))


def test_what_the_kernels_cannot_take_is_left_and_reported(device):
    def function(x):
        deep = F.layer_norm(x.view(1, 1, 1, 1, 1, *SHAPE), (6,))
        return deep, torch.vmap(lambda sample: F.layer_norm(sample, (6,)))(x)

    assert len(check(function, *doubles(device, SHAPE)).reasons("left alone")) == 2


def test_a_cuda_graph_replays_a_penalty_step(gpu):
    stock, x = network(gpu, dropout=0), last(*doubles(gpu, SHAPE)).requires_grad_()
    ours, graph, stream = copy.deepcopy(stock), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step(call, model):
        (slope,) = torch.autograd.grad(call(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    call = compiled(ours)[0]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(call, ours)
    with torch.cuda.graph(graph, stream=stream):
        gradients = step(call, ours)
    step(stock, stock)
    x.detach().normal_()
    graph.replay()
    assert_matches(gradients, step(stock, stock), 1e-9)
    assert_same_state(ours, stock)


@pytest.mark.usefixtures("_no_tf32")
@pytest.mark.parametrize("dynamic", [False, True])
def test_before_inductor_only_the_group_norm_is_ours(dynamic, device, monkeypatch):
    monkeypatch.setattr(patterns, "FEWEST_BEFORE_INDUCTOR", 3 * 8 * 6 * 6)
    model, x = network(device, torch.float32, dropout=0), last(torch.randn(SHAPE, device=device))
    report = check(model, x, order=1, tolerance=1e-4, backend="trimtab_inductor", dynamic=dynamic)
    assert [(each.name, each.action) for each in report] == [
        ("1", "left alone"),
        ("5", "swapped"),
        *[("5", "fused")] * 2,
    ]


@pytest.mark.parametrize(
    ("is_trained", "fewest", "action"),
    [(False, 4 * 6 * 6 + 1, "left alone"), (False, 4 * 6 * 6, "swapped"), (True, 2**23, "swapped")],
)
def test_before_inductor_a_norm_must_repay_a_copy(is_trained, fewest, action, device, monkeypatch):
    monkeypatch.setattr(patterns, "FEWEST_BEFORE_INDUCTOR", 1)
    monkeypatch.setitem(patterns.FEWEST_TO_REPAY_A_COPY, device, fewest)
    monkeypatch.setattr(entry, "Inductor", lambda *_: torch._dynamo.lookup_backend("aot_eager"))
    norm = nn.InstanceNorm2d(4)
    x = last(torch.randn(3, 4, 6, 6, device=device)).requires_grad_(is_trained)
    call, report = compiled(norm, "trimtab_inductor")
    assert_matches(call(x), norm(x), 1e-5)
    assert [each.action for each in report] == [action]


@pytest.mark.usefixtures("_no_tf32")
def test_before_inductor_a_traced_penalty_has_its_convolutions_routed(device):
    if not hasattr(torch._dynamo.config, "trace_autograd_ops"):
        pytest.skip("this Dynamo cannot trace autograd.grad")

    def loss(model, x):
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum()

    stock = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Tanh()).to(device)
    ours, x = copy.deepcopy(stock), torch.randn(SHAPE, device=device, requires_grad=True)
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        call = compiled(loss, "trimtab_inductor", fullgraph=True)[0]
        assert ran(lambda: call(ours, x).backward()).count("aten::convolution") == 2
    (2 * loss(stock, x)).backward()
    assert_matches(*([each.grad for each in model.parameters()] for model in (ours, stock)), 1e-4)


@pytest.mark.usefixtures("_no_tf32")
def test_before_inductor_a_traced_penalty_may_shrink_to_one_pixel(device):
    if not hasattr(torch._dynamo.config, "trace_autograd_ops"):
        pytest.skip("this Dynamo cannot trace autograd.grad")

    def loss(model, x):
        return torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0].square().sum()

    layers = nn.Conv2d(8, 8, 2), nn.Tanh(), nn.Conv2d(8, 8, 3, padding=1), nn.Tanh()
    stock = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    ours, x = copy.deepcopy(stock), last(torch.randn(4, 8, 2, 2, device=device)).requires_grad_()
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        call, report = compiled(loss, "trimtab_inductor", fullgraph=True)
        call(ours, x).backward()
    assert len(report.reasons("swapped")) == 1
    loss(stock, x).backward()
    assert_matches(*([each.grad for each in model.parameters()] for model in (ours, stock)), 1e-4)
