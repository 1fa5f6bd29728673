"""A converted module's result is stock's in dtype, strides and aliasing, and so is its state."""

import itertools
from contextlib import nullcontext

import pytest
import torch
from convert_cases import Operators
from library_models import library_class, scrambled
from norm_cases import TOLERANCE, assert_matches, assert_same_state
from stock_cases import LAYOUTS, assert_like_stock, laid_out, watching_kernels, with_converted
from torch import nn
from torch.autograd import grad
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import trimtab.torch as tt

SHORT = TOLERANCE[torch.bfloat16]


def batch_norm(shape, **options):
    return (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[max(len(shape) - 3, 0)](4, **options)


def instance_norm(shape):
    cls = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)[max(len(shape) - 3, 0)]
    return cls(shape[len(shape) > 2], affine=True)


def from_library(path, *arguments):
    return lambda shape: library_class(path)(
        shape[1 if "2d" in path or "Group" in path else -1], *arguments
    )


NORMS = {
    "layer": lambda shape: nn.LayerNorm(shape[-1]),
    "rms": lambda shape: nn.RMSNorm(shape[-1]),
    "group": lambda _: nn.GroupNorm(2, 4),
    "instance": instance_norm,
    "batch": batch_norm,
    "batch_eval": lambda shape: batch_norm(shape).eval(),
    "batch_bare": lambda shape: batch_norm(shape, affine=False),
    "sync": lambda _: nn.SyncBatchNorm(4),
    "llama": from_library("transformers.models.llama.modeling_llama.LlamaRMSNorm"),
    "gemma": from_library("transformers.models.gemma.modeling_gemma.GemmaRMSNorm"),
    "diffusers_rms": from_library("diffusers.models.normalization.RMSNorm", 1e-5),
    "diffusers_layer": from_library("diffusers.models.normalization.FP32LayerNorm"),
    "timm_layer": from_library("timm.layers.LayerNorm"),
    "timm_rms": from_library("timm.layers.RmsNorm"),
    "timm_group": from_library("timm.layers.GroupNormAct", 2),
    "timm_layer_2d": from_library("timm.layers.LayerNorm2d"),
    "timm_rms_2d": from_library("timm.layers.RmsNorm2d"),
    "timm_batch_2d": from_library("timm.layers.BatchNormAct2d"),
}
SHAPES = (3, 4), (3, 4, 5), (3, 4, 5, 6), (1, 4, 5, 6), (3, 4, 1, 6), (3, 4, 2, 3, 5)
# The input's dtype, the parameters', and whether autocast is on.
PRECISIONS = [
    (torch.float32, torch.float32, False),
    (torch.bfloat16, torch.bfloat16, False),
    (torch.float16, torch.float32, True),
    (torch.bfloat16, torch.float32, True),
    (torch.bfloat16, torch.bfloat16, True),
]
each_norm = pytest.mark.parametrize("name", NORMS)
each_precision = pytest.mark.parametrize(("given", "stored", "is_cast"), PRECISIONS, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:Mismatch dtype")


def shapes_for(name):
    return [shape for shape in SHAPES if len(shape) == 4 or "2d" not in name]


@each_norm
@each_precision
def test_a_norm_has_stocks_dtype_and_strides(device, name, given, stored, is_cast):
    for shape in shapes_for(name):
        stock, ours = with_converted(scrambled(NORMS[name](shape)).to(device, stored))
        with watching_kernels() as kernels, torch.autocast(device, given, enabled=is_cast):
            for layout in LAYOUTS:
                x = laid_out(torch.randn(shape, device=device, dtype=given), layout)
                assert_like_stock(ours(x), stock(x), 2 * TOLERANCE[given])
        assert [each for each in kernels if each != "copy"] == ["norm_forward"] * len(LAYOUTS)


@pytest.mark.parametrize("layout", ["channels_last", "sliced_last", "reversed"])
def test_a_change_of_layout_is_our_copy_and_has_stocks_gradients(device, layout):
    def penalise(norm):
        (slope,) = grad(norm(x).sin().sum(), x, create_graph=True)
        return slope, *grad(slope.square().sum(), [x, *norm.parameters()])

    stock, ours = with_converted(scrambled(nn.InstanceNorm2d(37, affine=True)).to(device).double())
    x = laid_out(torch.randn(3, 37, 9, 11, device=device).double(), layout).requires_grad_()
    with watching_kernels() as kernels:
        y = ours(x)
    assert kernels == ["copy", "norm_forward"]
    assert_matches(grad(y.sin().sum(), x), penalise(stock)[:1], 1e-9)
    assert_matches(penalise(ours), penalise(stock), 1e-9)


@pytest.mark.parametrize("name", ["layer", "group", "batch"])
def test_a_convolution_reads_a_single_pixels_strides_as_in_stock(device, name):
    shape = 3, 4, 1, 1
    stock, ours = with_converted(NORMS[name](shape).to(device))
    for layout in "contiguous", "channels_last":
        x = laid_out(torch.randn(shape, device=device), layout)
        assert ours(x).stride() == stock(x).stride()


def edits_work(model, x, edit):
    """Gives the gradients after a result or an input was changed in place, or None on an error."""
    x = x.detach().requires_grad_(x.requires_grad)
    own = x.clone()
    result = model(own)
    y = result[0] if isinstance(result, tuple) else result
    loss = edit(own, y).float().sin().sum()
    leaves = [each for each in (x, *model.parameters()) if each.requires_grad]
    try:
        return grad(loss, leaves) if leaves else None
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
    return None


def with_data_changed(_, y):
    y.data.sign_()
    return y


EDITS = [lambda x, y: y.add_(x), lambda x, y: x.add_(y), with_data_changed]


def assert_allows_stocks_edits(stock, ours, x, tolerance, edits=EDITS):
    for edit, has_gradient in itertools.product(edits, (True, False)):
        expected = edits_work(stock, x.requires_grad_(has_gradient), edit)
        if expected is not None:
            actual = edits_work(ours, x, edit)
            assert actual is not None
            assert_matches(actual, expected, tolerance)


@each_norm
@each_precision
def test_a_norm_allows_the_edits_that_stock_does(device, name, given, stored, is_cast):
    shape = 3, 4, 5, 6
    stock, ours = with_converted(scrambled(NORMS[name](shape)).to(device, stored))
    # PyTorch 2.11 crashes on a channels-last input that needs no gradient.
    crashes = "group" in name and device == "cpu" and torch.__version__ < "2.12"
    for layout in "contiguous", "transposed", *(() if crashes else ("channels_last",)):
        x = laid_out(torch.randn(shape, device=device, dtype=given), layout)
        with torch.autocast(device, given, enabled=is_cast):
            assert_allows_stocks_edits(stock, ours, x, 8 * TOLERANCE[given], EDITS[:2])


def recurrent_modules(name):
    layer, cell = getattr(nn, name), getattr(nn, f"{name}Cell")
    return {
        f"{name}-layer": (lambda: layer(4, 4, 2), (5, 3, 4)),
        f"{name}-batch_first": (lambda: layer(4, 4, batch_first=True), (5, 3, 4)),
        f"{name}-one_sequence": (lambda: layer(4, 4, batch_first=True), (1, 3, 4)),
        f"{name}-one_step": (lambda: layer(4, 4, 2), (1, 3, 4)),
        f"{name}-one_step_of_one_layer": (lambda: layer(4, 4, bias=False), (1, 3, 4)),
        f"{name}-one_step_batch_first": (lambda: layer(4, 4, batch_first=True), (3, 1, 4)),
        f"{name}-unbatched": (lambda: layer(4, 4), (5, 4)),
        f"{name}-frozen": (lambda: layer(4, 4).requires_grad_(False), (5, 3, 4)),
        f"{name}-cell": (lambda: cell(4, 4), (3, 4)),
        f"{name}-unbatched_cell": (lambda: cell(4, 4), (4,)),
        f"{name}-frozen_cell": (lambda: cell(4, 4).requires_grad_(False), (3, 4)),
    }


RECURRENT = recurrent_modules("GRU") | recurrent_modules("LSTM") | recurrent_modules("RNN")
RECURRENT["LSTM-projected"] = lambda: nn.LSTM(4, 6, 2, proj_size=4), (5, 3, 4)
each_recurrent = pytest.mark.parametrize(("build", "shape"), RECURRENT.values(), ids=RECURRENT)


@each_recurrent
@pytest.mark.parametrize("cast", [None, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("has_cudnn", [True, False])
def test_a_recurrent_module_has_stocks_dtype_and_strides(
    device, set_flag, build, shape, cast, has_cudnn
):
    set_flag(torch.backends.cudnn, "enabled", has_cudnn)
    stock, ours = with_converted(build().to(device))
    for given, mode in itertools.product(
        {torch.float32, cast} - {None}, (nullcontext, torch.no_grad)
    ):
        x = torch.randn(shape, device=device, dtype=given)
        with torch.autocast(device, cast, enabled=bool(cast)), mode():
            if cast and device == "cpu" and type(stock) is nn.LSTM:
                continue  # it runs as stock, which some CPUs refuse
            with watching_kernels() as kernels:
                actual = ours(x)
            assert_like_stock(tree_leaves(actual), tree_leaves(stock(x)), SHORT)
        assert kernels


@each_recurrent
@pytest.mark.usefixtures("_no_tf32")
@pytest.mark.parametrize("has_cudnn", [True, False])
def test_a_recurrent_module_allows_the_edits_that_stock_does(
    device, set_flag, build, shape, has_cudnn
):
    set_flag(torch.backends.cudnn, "enabled", has_cudnn)
    stock, ours = with_converted(build().to(device))
    # cuDNN's backward pass reads its output, and so does that of oneDNN's LSTM.
    edits = EDITS[:2] if (type(stock) is nn.LSTM if device == "cpu" else has_cudnn) else EDITS
    assert_allows_stocks_edits(stock, ours, torch.randn(shape, device=device), 1e-4, edits)


@pytest.mark.parametrize("module", [nn.GRU, nn.LSTM, nn.RNN])
def test_packed_input_has_stocks_result(device, module):
    stock, ours = with_converted(module(4, 5, batch_first=True).to(device, torch.float64))
    x = torch.randn(3, 6, 4, device=device, dtype=torch.float64)
    packed = pack_padded_sequence(x, [2, 6, 3], batch_first=True, enforce_sorted=False)
    (y, h), (expected_y, expected_h) = ours(packed), stock(packed)
    assert_like_stock(tree_leaves([y.data, h]), tree_leaves([expected_y.data, expected_h]))


@pytest.mark.parametrize("build", [lambda: tt.convert(nn.GRUCell(4, 4)), lambda: tt.GRUCell(4, 4)])
def test_a_cells_state_can_be_detached_in_place(device, build):
    h = build().to(device)(torch.randn(3, 4, device=device))
    assert not h.detach_().requires_grad


def test_converted_modules_keep_trimtabs_keywords():
    x, other = torch.randn(2, 5, 3, 4).double()
    stock, ours = with_converted(nn.LayerNorm(4).double())
    assert_matches(ours(x, residual=other), stock(x + other))
    stock, ours = with_converted(nn.GRU(4, 4).double())
    assert_matches(ours(x, lengths=[2, 2, 2])[1], stock(x[:2])[1])


# ---- Where nobody can tell ----


def inputs_of(layer, model, x, monkeypatch):
    """Not by a hook, which would be a second reader."""
    seen, stock = [], layer._conv_forward
    monkeypatch.setattr(layer, "_conv_forward", lambda x, *rest: seen.append(x) or stock(x, *rest))
    return model(x), seen[-1]


@pytest.mark.parametrize("middle", [[], [nn.SiLU()], [nn.SiLU(), nn.Dropout(0.0)]], ids=len)
@pytest.mark.parametrize("is_watched", [False, True])
def test_a_result_stays_short_and_channels_last_for_a_convolution_alone(
    device, monkeypatch, middle, is_watched
):
    norm = nn.InstanceNorm2d(8) if device == "cpu" else nn.GroupNorm(2, 8)
    model = nn.Sequential(nn.Conv2d(8, 8, 1), norm, *middle, nn.Conv2d(8, 8, 3))
    stock, ours = with_converted(model.to(device, memory_format=torch.channels_last))
    if is_watched:
        ours[-1].register_forward_pre_hook(lambda *_: None)
    x = torch.randn(2, 8, 5, 5, device=device)
    with torch.autocast(device, torch.bfloat16):
        (y, read), (expected, stocks) = (inputs_of(m[-1], m, x, monkeypatch) for m in (ours, stock))
    assert_like_stock(y, expected, SHORT)
    if is_watched:
        assert_like_stock(read, stocks, SHORT)
    else:
        assert read.dtype is torch.bfloat16
        assert read.is_contiguous(memory_format=torch.channels_last)


def test_diffusers_blocks_stay_short_and_channels_last(gpu, monkeypatch):
    block = library_class("diffusers.models.resnet.ResnetBlock2D")
    model = block(in_channels=32, temb_channels=None).to(gpu, memory_format=torch.channels_last)
    stock, ours = with_converted(model)
    x = laid_out(torch.randn(2, 32, 5, 5, device=gpu, dtype=torch.bfloat16), "channels_last")
    with torch.autocast(gpu, torch.bfloat16):
        for layer in ours.conv1, ours.conv2:
            y, read = inputs_of(layer, lambda x: ours(x, None), x, monkeypatch)
            assert (read.dtype, read.stride()) == (x.dtype, x.stride())
        assert_like_stock(y, stock(x, None), SHORT)


def test_an_input_that_stays_short_may_still_be_changed(device):
    stock, ours = with_converted(nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4)).to(device))
    with torch.autocast(device, torch.bfloat16):
        x = torch.randn(3, 4, device=device, dtype=torch.bfloat16)
        assert_allows_stocks_edits(stock, ours, x, 4 * SHORT, EDITS[:2])


# ---- Gradients that ReLU masks ----


@pytest.mark.parametrize("name", ["layer", "rms", "group", "instance", "batch", "batch_eval"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_relu_masks_an_infinite_gradient_at_both_orders(device, name, layout):
    shape = 3, 4, 5, 20
    model = scrambled(nn.Sequential(NORMS[name](shape), nn.ReLU())).to(device, torch.float64)
    x = laid_out(torch.randn(shape, device=device, dtype=torch.float64), layout).requires_grad_()

    def derivatives(model):
        leaves = x, model[0].weight
        first = grad(model(x).sqrt().sum(), leaves, create_graph=True)
        return *first, *grad(first[0].square().sum(), leaves)

    expected, actual = map(derivatives, with_converted(model))
    assert all(each.isfinite().all() for each in expected)
    assert_matches(actual, expected, 1e-8)


def test_relu_masks_an_output_that_rounds_to_zero(device):
    x = torch.randn(3, 8, device=device, dtype=torch.float16, requires_grad=True)
    y = tt.layer_norm(x, [8], torch.full((8,), 1e-9, device=device), activation="relu")
    assert not y.any()
    assert not grad(y.sqrt().sum(), x)[0].any()


@pytest.mark.parametrize("name", ["layer", "group", "batch", "batch_eval"])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU, nn.Identity])
def test_nan_spreads_as_in_stock(device, name, activation):
    shape = 3, 4, 6
    model = scrambled(nn.Sequential(NORMS[name](shape), activation())).to(device, torch.float64)
    x = torch.randn(shape, device=device, dtype=torch.float64)
    x[1, 2, 3] = torch.nan

    def results(model):
        y = model(x.requires_grad_())
        return y, *grad(y.sum(), [x, *model.parameters()])

    expected, actual = map(results, with_converted(model))
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_a_grus_relu_masks_an_infinite_gradient(device):
    cell = tt.GRUCell(4, 8, candidate_activation="relu").to(device, torch.float64)
    x = torch.randn(5, 4, device=device, dtype=torch.float64, requires_grad=True)
    h = cell(x)
    assert (h == 0).any()
    (actual,) = grad(h.sqrt().sum(), cell.bias_ih)
    (expected,) = grad(cell(x)[h > 0].sqrt().sum(), cell.bias_ih)
    assert_matches(actual[16:], expected[16:])


# ---- Running statistics ----


@pytest.mark.parametrize("mode", [nullcontext, Operators])
def test_a_loss_may_hold_running_statistics_through_a_training_pass(device, mode):
    def gradient(norm):
        x = torch.arange(12.0, device=device).view(3, 4)
        loss = (norm.running_var * norm.weight).sum()
        with mode():
            loss = loss + norm(x).sin().sum()
        return grad(loss, norm.weight)

    assert_matches(*map(gradient, with_converted(nn.BatchNorm1d(4).to(device))))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("captures_scalars", [False, True])
def test_a_cumulative_average_compiles_as_one_graph(device, backend, captures_scalars):
    stock, ours = with_converted(nn.BatchNorm1d(4, momentum=None).to(device, torch.float64))
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(capture_scalar_outputs=captures_scalars):
        for mean in 0, 3, 6:
            x = torch.randn(5, 4, device=device, dtype=torch.float64) + mean
            assert_matches(compiled(x), stock(x))
    assert_same_state(ours, stock)
