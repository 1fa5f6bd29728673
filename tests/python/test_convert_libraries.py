"""Models and norms of diffusers, timm and transformers: converted, reverted, saved and exported."""

import copy
import itertools
import os
import subprocess
import sys
from collections import Counter

import library_models as models
import pytest
import torch
from convert_cases import assert_exports_to_onnx, classes, decisions, left_to_pytorch
from library_models import library_class, scrambled
from norm_cases import TOLERANCE, assert_matches, assert_same_state, penalty_step
from stock_cases import watching_kernels
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import trimtab.torch as tt

MAIN_MODELS = [models.autoencoder, models.prompted_unet, models.convnext, models.llama]
TEXT_MODELS = [models.llama, models.gemma, models.qwen3]


def tolerance_for(build):
    """transformers' norms compute in float32, whatever they are given."""
    return TOLERANCE[torch.float32 if build in TEXT_MODELS else torch.float64]


@pytest.mark.parametrize(
    ("build", "actions", "left"),
    [
        (models.autoencoder, {"swapped": 24, "fused": 22}, {}),
        # What is left to PyTorch is the activation of each time embedding, and of each MLP.
        (models.unet, {"swapped": 23, "fused": 19}, {"silu": 10}),
        (models.scale_shift_unet, {"swapped": 22, "fused": 10, "not fused": 9}, {"silu": 19}),
        (models.prompted_unet, {"swapped": 21, "fused": 17}, {"silu": 9, "gelu": 1}),
        (models.convnext, {"swapped": 9}, {"gelu": 4}),
        (models.llama, {"swapped": 5}, {"silu": 2}),
        (models.gemma, {"swapped": 5}, {"gelu": 2}),
        (models.qwen3, {"swapped": 9}, {"silu": 2}),
    ],
)
def test_a_model_trains_the_same(device, build, actions, left):
    stock, x = build()
    stock, x = scrambled(stock).to(device, torch.float64), x.to(device, torch.float64)
    ours = copy.deepcopy(stock)
    state = ours.state_dict(keep_vars=True)
    assert Counter(each.action for each in decisions(ours)) == actions
    assert Counter(left_to_pytorch(ours, x)) == left
    after = ours.state_dict(keep_vars=True)
    assert [(key, id(after[key])) for key in after] == [(key, id(state[key])) for key in state]

    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        assert_matches(penalty_step(ours, x), penalty_step(stock, x), tolerance_for(build))
    assert classes(tt.revert(ours)) == classes(stock)
    assert repr(ours) == repr(stock)


@pytest.mark.parametrize("build", MAIN_MODELS)
def test_a_converted_model_exports_to_onnx(build):
    model, x = build()
    assert_exports_to_onnx(tt.convert(scrambled(model)), x)


def timm_norms():
    layers = pytest.importorskip("timm.layers")
    norms = layers.BatchNormAct2d(4), layers.GroupNormAct(4, 2), layers.RmsNorm2d(4), nn.SiLU()
    return nn.Sequential(*norms), torch.randn(2, 4, 3, 5)


@pytest.mark.parametrize("build", [*MAIN_MODELS, timm_norms])
def test_a_converted_model_compiles_as_one_graph(device, build):
    stock, x = build()
    stock, x = scrambled(stock).to(device, torch.float64), x.to(device, torch.float64)
    ours = tt.convert(copy.deepcopy(stock))
    torch.compiler.reset()

    def step(model):
        y = model(x)
        return [y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()], allow_unused=True)]

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_matches(step(compiled), step(stock), tolerance_for(build))
    assert_same_state(ours, stock)


LOAD = """
import sys, torch
for model, x, y, uses_trimtab in torch.load(sys.argv[1], weights_only=False):
    assert torch.equal(model(x), y)
    assert ("trimtab" in sys.modules) == uses_trimtab
"""


@pytest.mark.parametrize("is_reverted", [False, True])
def test_saved_models_load_in_a_fresh_process(tmp_path, is_reverted):
    saved = []
    for build in MAIN_MODELS:
        model, x = build()
        model = copy.deepcopy(tt.convert(scrambled(model)))
        model = tt.revert(model) if is_reverted else model
        saved.append((model, x, model(x).detach(), not is_reverted))
    torch.save(saved, tmp_path / "models.pt")
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", LOAD, tmp_path / "models.pt"]
    subprocess.run(command, env=os.environ | paths, check=True)


@pytest.mark.usefixtures("_no_tf32")
def test_encodec_trains_the_same_through_its_lstms(device):
    transformers = pytest.importorskip("transformers")
    stock = transformers.EncodecModel(transformers.EncodecConfig()).to(device, torch.float64)
    ours, audio = (
        tt.convert(copy.deepcopy(stock)),
        torch.randn(2, 1, 3200).to(device, torch.float64),
    )

    def results(model):
        y = model.decoder(model.encoder(audio))
        weights = [*model.encoder.parameters(), *model.decoder.parameters()]
        return [y, *torch.autograd.grad((y - audio).square().mean(), weights)]

    with watching_kernels() as kernels:
        actual = results(ours)
    assert Counter(kernels) == {"lstm_forward": 4, "lstm_backward": 4}
    assert_matches(actual, results(stock))


def test_trimtab_imports_none_of_the_libraries():
    code = (
        "import sys, torch, trimtab.torch as tt\n"
        "tt.revert(tt.convert(torch.nn.LayerNorm(4)))\n"
        "assert not {'diffusers', 'timm', 'transformers', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("build", [models.autoencoder, models.prompted_unet, models.llama])
def test_save_pretrained_writes_a_stock_model(tmp_path, build):
    model, x = build()
    stock_class, expected = type(model.net), scrambled(model).eval()(x)
    tt.convert(model).net.save_pretrained(tmp_path)
    assert stock_class.__name__ in (tmp_path / "config.json").read_text()
    model.net = stock_class.from_pretrained(tmp_path)
    assert_matches(model(x), expected)


def test_gradient_checkpointing():
    stock, x = models.autoencoder()
    ours = tt.convert(copy.deepcopy(stock.double()))
    ours.net.enable_gradient_checkpointing()
    gradients = [torch.autograd.grad(m(x.double()).sum(), [*m.parameters()]) for m in (ours, stock)]
    assert_matches(*gradients)


TIMM_NAMES = "LayerNorm", "RmsNorm", "GroupNorm", "GroupNorm1"
NORMS = {
    **{f"timm.layers.{name}{end}": {} for name in TIMM_NAMES for end in ("", "Act")},
    **{f"timm.layers.{name}{end}2d": {} for name in TIMM_NAMES[:2] for end in ("", "Act")},
    "timm.layers.BatchNormAct2d": {"act_layer": "leaky_relu", "momentum": None},
    "diffusers.models.normalization.RMSNorm": {"eps": 1e-5},
    "diffusers.models.normalization.FP32LayerNorm": {},
    "transformers.models.llama.modeling_llama.LlamaRMSNorm": {},
    "transformers.models.gemma.modeling_gemma.GemmaRMSNorm": {},
    "transformers.models.olmo2.modeling_olmo2.Olmo2RMSNorm": {},
    "transformers.models.t5.modeling_t5.T5LayerNorm": {},
}
each_norm = pytest.mark.parametrize("path", NORMS, ids=lambda path: path.rsplit(".", 1)[1])


def norm_and_converted(path):
    stock = scrambled(library_class(path)(32, **NORMS[path]))
    ours = copy.deepcopy(stock)
    expected = ["swapped", "fused"] if "Act" in path else ["swapped"]
    assert [each.action for each in decisions(ours)] == expected
    return stock, ours


@each_norm
def test_a_norm_trains_the_same(device, path):
    stock, ours = (each.double() for each in norm_and_converted(path))
    x = torch.randn(2, 32, 3, 32, dtype=torch.float64)
    tolerance = TOLERANCE[torch.float64 if path.startswith("timm") else torch.float32]
    for training in True, False:
        actual = penalty_step(ours.to(device).train(training), x.to(device))
        assert_matches(actual, penalty_step(stock.train(training), x), tolerance)
    assert_same_state(ours, stock)
    assert left_to_pytorch(ours, x.to(device)) == []


@each_norm
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_a_norm_gives_the_stock_dtype(device, path):
    stock, ours = norm_and_converted(path)
    floats = torch.float32, torch.bfloat16, torch.float16
    compared = 0
    for weight, given in itertools.product(floats, floats):
        x = torch.randn(2, 32, 3, 32).to(given)
        try:
            expected = stock.to(weight)(x)
        except RuntimeError:  # PyTorch's kernels take few mixtures
            continue
        actual = ours.to(device, weight)(x.to(device))
        assert actual.dtype == expected.dtype
        assert_matches(actual, expected, max(TOLERANCE[weight], TOLERANCE[given]))
        compared += 1
    assert compared >= len(floats)


@pytest.mark.parametrize("name", ["LayerNorm", "LayerNorm2d", "RmsNorm2d"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_norm_gives_the_stock_layout(name, layout):
    stock, ours = norm_and_converted(f"timm.layers.{name}")
    x = torch.randn(2, 32, 3, 32).to(memory_format=layout)
    assert ours(x).stride() == stock(x).stride()


@pytest.mark.parametrize("watched", ["drop", "act"])
def test_a_hook_inside_a_timm_norm_sees_the_stock_values(watched):
    seen, x = [], torch.randn(2, 32, 3, 3)
    for norm in norm_and_converted("timm.layers.BatchNormAct2d"):
        hook = getattr(norm, watched).register_forward_pre_hook
        hook(lambda _, inputs: seen.append(inputs[0].clone()))
        norm(x)
    assert_matches(*seen)


@pytest.mark.parametrize(
    ("options", "left"), [({"drop_layer": nn.Tanh}, ["relu"]), ({"act_layer": nn.Mish}, [])]
)
def test_a_timm_norm_runs_the_steps_that_cannot_be_fused(options, left):
    norm = library_class("timm.layers.GroupNormAct")(32, 4, **options)
    assert left_to_pytorch(norm, 9 * torch.randn(2, 32, 3)) == left


def test_timms_fast_norm_is_left_alone(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("timm.layers.fast_norm"), "_USE_FAST_NORM", True)
    (decision,) = decisions(library_class("timm.layers.LayerNorm")(8))
    assert decision.reason == "it chooses its own dtype under autocast"


def test_a_library_that_has_changed_is_left_alone(monkeypatch):
    llama_norm = library_class("transformers.models.llama.modeling_llama.LlamaRMSNorm")
    forward = llama_norm.forward
    monkeypatch.setattr(llama_norm, "forward", lambda self, x: 1.001 * forward(self, x))
    (decision,) = decisions(llama_norm(8))
    assert decision.reason == "its results differ from those of trimtab's rms norm"
