"""Tools that copy, wrap, trace, count or pick modules treat a converted model as the stock one."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from convert_cases import classes, decisions, left_to_pytorch, pair
from library_models import library_class, scrambled
from norm_cases import assert_matches
from stock_cases import watching_kernels, with_converted
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
from torch.utils.flop_counter import FlopCounterMode

import trimtab.torch as tt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class States(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.cell = nn.GRU(4, 4), nn.GRUCell(4, 4)

    def forward(self, x):
        return x + self.cell(self.gru(x)[0][0])


def network():
    norms = nn.LayerNorm(4), nn.SiLU(), nn.GroupNorm(2, 4), nn.RMSNorm(4), nn.InstanceNorm1d(4)
    return scrambled(nn.Sequential(nn.Conv1d(4, 4, 1), *pair(), *norms, States()))


def sample():
    return torch.randn(3, 4, 4)


def test_every_class_stays_and_no_class_is_changed():
    before = [dict(vars(cls)) for cls in classes(network())]
    stock, ours = with_converted(network())
    assert classes(ours) == classes(stock)
    assert [dict(vars(cls)) for cls in classes(ours)] == before
    for each, original in zip(ours.modules(), stock.modules(), strict=True):
        assert inspect.signature(each.forward) == inspect.signature(original.forward)


# ---- Copies ----


def cloned(module):
    """As meta-learning libraries do it."""
    clone = module.__new__(type(module))
    clone.__dict__ = module.__dict__.copy()
    clone._parameters = {n: p if p is None else p.clone() for n, p in module._parameters.items()}
    clone._modules = {name: cloned(child) for name, child in module._modules.items()}
    return clone


def replicated(module):
    replica = module._replicate_for_data_parallel()
    for name, parameter in module._parameters.items():
        replica._parameters[name] = parameter if parameter is None else parameter.clone()
    replica._modules = {name: replicated(child) for name, child in module._modules.items()}
    return replica


COPIES = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), cloned, replicated]


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_runs_our_kernels_on_its_own_weights(duplicate):
    stock, ours, x = *map(duplicate, with_converted(network())), sample()
    gc.collect()
    with torch.no_grad():
        for parameter in (*stock.parameters(), *ours.parameters()):
            parameter.mul_(0.5)
    with watching_kernels() as kernels:
        actual = ours(x)
    assert_matches(actual, stock(x), 1e-4)
    assert kernels == ["norm_forward"] * 5 + ["gru_forward", "cell_forward"]


def test_a_compiled_function_runs_a_clone_on_its_own_weights():
    torch.compiler.reset()
    (stock, ours), x = with_converted(network()[:-1].eval()), sample()
    run = torch.compile(lambda model: model(x), backend="eager", fullgraph=True)
    assert_matches(run(ours), stock(x), 1e-4)
    for scale in 0.5, 2:
        clones = cloned(ours), cloned(stock)
        with torch.no_grad():
            for parameter in (each for clone in clones for each in clone.parameters()):
                parameter.mul_(scale)
        assert_matches(run(clones[0]), clones[1](x), 1e-4)


def test_converted_models_share_their_compiled_code():
    torch.compiler.reset()
    graphs, x = [], sample()

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for _ in range(3):
        stock, ours = with_converted(network()[:-1])
        ours.compile(backend=backend, fullgraph=True)
        assert_matches(ours(x), stock(x), 1e-4)
    assert len(graphs) == 1


def test_a_shallow_copy_has_its_own_mode():
    stock, ours, x = *with_converted(nn.BatchNorm1d(4)), sample()
    assert_matches(copy.copy(ours).eval()(x), copy.copy(stock).eval()(x))
    assert_matches(ours(x), stock(x))


@pytest.mark.usefixtures("_no_tf32")
def test_data_parallel(gpu):
    def results(model):
        y = nn.DataParallel(model, [0, 0])(x)
        return y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()])

    x = torch.randn(6, 4, 4, device=gpu, dtype=torch.float64)
    assert_matches(*map(results, with_converted(network().to(gpu, torch.float64))), 1e-9)


def test_a_model_is_freed_at_once_and_its_forward_outlives_it():
    (stock, ours), x = with_converted(network().eval()), sample()
    weight, forward = weakref.ref(ours[0].weight), ours.forward
    gc.disable()
    try:
        del ours
        assert_matches(forward(x), stock(x), 1e-4)
        del forward
        assert weight() is None
    finally:
        gc.enable()


# ---- Wrappers ----


def prepared(model):
    accelerate = pytest.importorskip("accelerate")
    return accelerate.Accelerator(cpu=True, mixed_precision="bf16").prepare(model)


def hooked(model):
    hooks = pytest.importorskip("accelerate.hooks")
    for module in model.modules():
        hooks.add_hook_to_module(module, hooks.ModelHook())
    return model


def unhooked(model):
    pytest.importorskip("accelerate.hooks").remove_hook_from_module(hooked(model), recurse=True)
    return model


def offloaded(model):
    return pytest.importorskip("accelerate").cpu_offload(model, torch.device("cpu"))


@pytest.mark.parametrize("wrap", [prepared, hooked, unhooked, offloaded])
@pytest.mark.parametrize("is_converted_first", [False, True])
@pytest.mark.parametrize("build", [pair, lambda: nn.LayerNorm(4)])
def test_accelerate_before_and_after(wrap, is_converted_first, build):
    stock, x = scrambled(build()), sample()
    ours = copy.deepcopy(stock)
    ours = wrap(tt.convert(ours)) if is_converted_first else tt.convert(wrap(ours))
    stock = wrap(stock)
    for expected in ["norm_forward"], []:
        with watching_kernels() as kernels:
            assert_matches(ours(x), stock(x))
        assert kernels == expected
        tt.revert(ours)
    assert "norm" not in left_to_pytorch(ours, x)


@pytest.mark.parametrize("wrap", [prepared, unhooked])
def test_a_wrapped_model_is_fused(wrap):
    assert left_to_pytorch(wrap(pair())) == []


@pytest.mark.parametrize("wrap", [hooked, unhooked])
def test_a_wrapped_module_of_ours_reverts(wrap):
    model, x = wrap(tt.LayerNorm(4, activation="relu")), sample()
    expected = model(x)
    with watching_kernels() as kernels:
        assert_matches(tt.revert(model)(x), expected)
    assert kernels == []


@pytest.mark.parametrize(
    "path", ["llama.modeling_llama.LlamaRMSNorm", "gemma.modeling_gemma.GemmaRMSNorm"]
)
def test_weights_that_are_empty_between_passes(path):
    stock = scrambled(library_class(f"transformers.models.{path}")(6))
    ours, x = copy.deepcopy(stock), torch.randn(3, 6)
    ours.weight.data = torch.empty(0)
    assert [each.action for each in decisions(ours)] == ["swapped"]
    ours.weight.data = stock.weight.data
    assert_matches(ours(x), stock(x))


# ---- Tools that pick modules by class ----


def test_opacus_refuses_a_batch_norm_and_clips_the_others():
    opacus = pytest.importorskip("opacus")
    stock, ours = with_converted(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, affine=True)))
    errors = [opacus.validators.ModuleValidator.validate(each) for each in (ours, stock)]
    assert errors[0]
    assert repr(errors[0]) == repr(errors[1])

    x, samples = sample(), []
    for model in with_converted(scrambled(nn.Sequential(nn.GroupNorm(2, 4), nn.ReLU()))):
        opacus.GradSampleModule(model)(x).sin().sum().backward()
        samples.append(model[0].weight.grad_sample)
    assert_matches(*samples)


def test_dynamic_quantisation_finds_a_gru():
    quantization = pytest.importorskip("torch.ao.quantization")
    stock, ours = map(quantization.quantize_dynamic, with_converted(States()))
    assert classes(ours) == classes(stock) != classes(States())


def test_fuse_modules_folds_a_batch_norm():
    quantization, x = pytest.importorskip("torch.ao.quantization"), sample()
    models = with_converted(network().eval())
    stock, ours = (quantization.fuse_modules(each, ["0", "1", "2"]) for each in models)
    assert classes(ours) == classes(stock)
    assert_matches(ours(x), stock(x), 1e-4)


def test_timm_freezes_a_synchronised_batch_norm():
    freeze = library_class("timm.layers.freeze_batch_norm_2d")
    stock, ours = map(freeze, with_converted(nn.Sequential(nn.SyncBatchNorm(4), nn.ReLU())))
    assert classes(ours) == classes(stock)
    x = torch.randn(2, 4, 3, 3)
    assert_matches(ours(x), stock(x))


@pytest.mark.parametrize("is_reverted", [False, True])
@pytest.mark.parametrize(
    "rebuild",
    [
        nn.SyncBatchNorm.convert_sync_batchnorm,
        lambda norm: fuse_conv_bn_eval(nn.Conv2d(4, 4, 1).eval(), norm),
        lambda norm: fuse_linear_bn_eval(nn.Linear(4, 4).eval(), norm),
        lambda norm: library_class("timm.layers.freeze_batch_norm_2d")(norm),
    ],
)
def test_a_tool_that_would_drop_an_activation_raises(rebuild, is_reverted):
    norm = tt.BatchNorm2d(4, activation="relu").eval()
    with pytest.raises(ValueError, match=r"^activation: .*'relu'"):
        rebuild(tt.revert(norm) if is_reverted else norm)
    assert norm.eps == 1e-5
    rebuild(tt.BatchNorm2d(4).eval())


@pytest.mark.parametrize("change", [lambda m: m, tt.revert, copy.deepcopy])
def test_a_transformers_fast_path_applies_an_activation(device, change):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    layer.norm2 = tt.LayerNorm(4, activation="relu")
    layer, x = change(layer).to(device).eval(), sample().to(device)
    with torch.no_grad():
        actual = layer(x)
    assert_matches(actual, layer(x))
    assert actual.min() == 0


# ---- Tracers and counters ----


def library_norms():
    layers = pytest.importorskip("timm.layers")
    return scrambled(nn.Sequential(layers.LayerNorm(4), nn.ReLU(), layers.GroupNormAct(4, 2)))


def own_modules():
    states = States()
    states.gru, states.cell = tt.GRU(4, 4, reset_after=False), tt.GRUCell(4, 4)
    norms = tt.BatchNorm1d(4, activation="silu"), tt.InstanceNorm1d(4), nn.ReLU(), tt.RMSNorm(4)
    return scrambled(nn.Sequential(*norms, states))


@pytest.mark.parametrize("build", [network, library_norms, own_modules])
def test_symbolic_tracing(build):
    stock, ours, x = *with_converted(nn.Sequential(build())), sample()
    traced = torch.fx.symbolic_trace(ours)
    assert str(traced.graph) == str(torch.fx.symbolic_trace(stock).graph)
    for training in True, False:
        assert_matches(traced.train(training)(x), stock.train(training)(x), 1e-4)


def test_torchvision_extracts_features():
    vision = pytest.importorskip("torchvision.models")
    extractor = library_class("torchvision.models.feature_extraction.create_feature_extractor")
    models, x = with_converted(vision.mobilenet_v3_small().eval()), torch.randn(2, 3, 32, 32)
    stock, ours = (extractor(each, ["features.1.block.0", "features.2"])(x) for each in models)
    assert_matches([*ours.values()], [*stock.values()])


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_torchscript():
    stock, ours, x = *with_converted(network().eval()), sample()
    for each in torch.jit.trace(ours, x), torch.jit.script(ours):
        assert_matches(each(2 * x), stock(2 * x), 1e-4)


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda: nn.GRU(4, 6, 2, bidirectional=True), [(5, 3, 4), (4, 3, 6)]),
        (lambda: nn.GRU(4, 6, batch_first=True).requires_grad_(False), [(5, 3, 4), (1, 5, 6)]),
        (lambda: nn.GRUCell(4, 6), [(3, 4), (3, 6)]),
        (lambda: nn.RNN(4, 6, 2), [(5, 3, 4), (2, 3, 6)]),
        (lambda: nn.LSTM(4, 6, 2, proj_size=3), [(5, 3, 4)]),
    ],
)
def test_flops_are_counted_as_stocks(build, shapes, has_state):
    def count(model):
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes[: 1 + has_state]]
        with FlopCounterMode(display=False) as counter:
            y = model(*inputs)[0]
            forward = counter.get_total_flops()
            y.sum().backward()
        return forward, counter.get_total_flops()

    expected, actual = map(count, with_converted(build()))
    assert actual == expected > (0, 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_profiler_shows_every_pass(device, mode):
    model, x = tt.convert(network().to(device)), sample().to(device)
    with mode(), watching_kernels() as kernels:
        tt.sum(tt.mul(model(x), 2))
    shown = [name for name in kernels if name != "product"]
    assert shown == ["norm_forward"] * 5 + [
        "gru_forward",
        "cell_forward",
        "binary_forward",
        "reduction_forward",
    ]


def test_the_report_misses_no_norm_and_gives_no_idle_advice():
    wan = library_class("diffusers.models.autoencoders.autoencoder_kl_wan.WanRMS_norm")(4)
    adaptive = library_class("diffusers.models.normalization.AdaLayerNormZero")(4)
    computed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    model = nn.ModuleList([wan, adaptive, computed, nn.Sequential(nn.LayerNorm(4), nn.Mish())])
    assert [(each.name, each.action) for each in decisions(model)] == [
        ("0", "left alone"),
        ("1.norm", "swapped"),
        ("3.0", "swapped"),
        ("3.0", "not fused"),
    ]
    assert "Mish()" in decisions(model)[-1].reason
