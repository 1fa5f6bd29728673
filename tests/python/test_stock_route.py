"""Input that the kernels cannot take runs PyTorch's computation, and other input does not."""

import copy

import pytest
import torch
from convert_cases import assert_exports_to_onnx, decisions
from library_models import scrambled
from norm_cases import KINDS, Norm, assert_matches, assert_same_state
from operator_cases import CASES, three_passes
from stock_cases import assert_like_stock, watching_kernels, with_converted
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import trimtab.torch as tt

aten = torch.ops.aten
DOUBLED = (
    *(functional.layer_norm, functional.rms_norm, functional.group_norm),
    *(functional.instance_norm, functional.batch_norm, functional.relu, torch.gru, torch.gru_cell),
)
MODULES = {
    "layer": lambda: nn.LayerNorm(4),
    "rms": lambda: nn.RMSNorm(4),
    "group": lambda: nn.GroupNorm(2, 4),
    "instance": lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "batch": lambda: nn.BatchNorm1d(4),
}
each_module = pytest.mark.parametrize("build", MODULES.values(), ids=MODULES)


def doubled_if_listed(func, result):
    return tree_map_only(torch.Tensor, lambda each: 2 * each, result) if func in DOUBLED else result


class Doubling(nn.Parameter):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return doubled_if_listed(func, func(*args, **(kwargs or {})))


class DoublingMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return doubled_if_listed(func, func(*args, **(kwargs or {})))


class Passive(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class Negated(torch.Tensor):
    """It has memory of its own, which holds the opposites of its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_subclass(cls, -values)
        tensor.values_ = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(Negated, lambda each: each.values_, (args, kwargs or {}))
        return func(*args, **kwargs)


@pytest.fixture(autouse=True)
def _running_statistics_as_stock_wants_them(monkeypatch):
    def running(norm, x, own=Norm.running):
        return [each if each is None else each.double() for each in own(norm, x)]

    monkeypatch.setattr(Norm, "running", running)


def activated(build):
    return with_converted(scrambled(nn.Sequential(build(), nn.ReLU())))


@pytest.mark.parametrize(
    "build", [*MODULES.values(), lambda: nn.GRU(4, 4), lambda: nn.GRUCell(4, 4)]
)
def test_a_weights_override_runs(build):
    stock, ours = with_converted(build())
    x = torch.randn((3, 4) if isinstance(stock, nn.GRUCell) else (3, 4, 4))
    plain = stock(x)
    for module in stock, ours:
        name, weight = next(module.named_parameters())
        setattr(module, name, Doubling(weight.data))
    assert_matches(ours(x), stock(x))
    assert_matches(ours(x)[0], 2 * plain[0])


@each_module
def test_a_function_modes_override_runs(build):
    (stock, ours), x = activated(build), torch.randn(3, 4, 4)
    plain = copy.deepcopy(stock)(x)
    with DoublingMode():
        actual, expected = ours(x), stock(x)
    assert_matches([actual, expected], [4 * plain] * 2)
    assert_same_state(ours, stock)


def test_a_dispatch_modes_override_runs():
    class Zeroing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return (
                (0 * result[0], *result[1:]) if func is aten.native_layer_norm.default else result
            )

    model = tt.convert(nn.LayerNorm(4))
    with Zeroing():
        assert not model(torch.randn(3, 4)).any()


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (nn.GroupNorm, "forward"),
        (functional, "group_norm"),
        (nn.ReLU, "forward"),
        (functional, "relu"),
        (nn.Sequential, "forward"),
    ],
)
def test_a_patch_runs(monkeypatch, owner, name, is_late):
    stock, x = nn.Sequential(nn.GroupNorm(2, 4), nn.ReLU()), torch.randn(3, 4, 4)
    ours, plain, original = copy.deepcopy(stock), stock(x), getattr(owner, name)
    if is_late:
        tt.convert(ours)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: 2 * original(*args, **kwargs))
    assert_matches(ours(x) if is_late else tt.convert(ours)(x), 2 * plain)
    if owner is nn.GroupNorm:
        assert decisions(ours)[0].action == "left alone"


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("_exact_hardswish")
def test_a_subclass_with_other_memory_is_not_read_raw(device, name):
    case = CASES[name]
    first, *others = case.inputs(device)
    with torch.no_grad():
        assert_matches(case.fused(Negated(first), *others), case.formula(first, *others))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("_exact_hardswish")
def test_the_stock_route_has_the_same_derivatives_and_none_of_our_kernels(device, name):
    case = CASES[name]
    inputs = case.inputs(device, requires_grad=True)
    with watching_kernels() as kernels, Passive():
        actual = three_passes(case.fused, inputs)
    assert kernels == []
    assert_matches(actual, three_passes(case.formula, inputs), 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_fused_operands_are_composed_around_it(device, kind):
    norm = Norm(kind, "leaky_relu")
    x, residual, *parameters = norm.inputs(device, residual_shape=(3, 6, 1, 1))
    expected = norm.formula(x, residual, *parameters)
    with Passive():
        actual = norm.fused(x, residual, *parameters, return_sum=True, return_stats=True)
    assert_matches(actual, expected)


def test_int8_shows_a_subclass_its_operator():
    x = torch.randn(2, 4, 3)
    assert torch.equal(tt.quantize_blocked(Negated(x), 0.1), tt.quantize_blocked(x, 0.1))


class Annotated(torch.Tensor):
    """As MONAI's MetaTensor."""

    def new_empty(self, size, dtype=None, device=None):
        return super().new_empty(size, dtype=dtype, device=device)


@each_module
def test_a_subclass_with_its_own_methods_trains(build):
    (stock, ours), x = activated(build), torch.randn(3, 4, 4).as_subclass(Annotated)
    own = object.__new__(getattr(tt, type(stock[0]).__name__))
    vars(own).update(vars(copy.deepcopy(stock[0])), activation="relu", negative_slope=0.0)
    own.eps = stock[0].eps
    results = []
    for model in stock, ours, own:
        y = model(x)
        assert type(y) is Annotated
        results.append([y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()])])
    assert_matches(results[1:], [results[0]] * 2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("is_own", [False, True])
def test_an_encoder_that_nests_its_input(device, is_own):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    stock, ours = with_converted(nn.TransformerEncoder(layer, 2).to(device).eval())
    if is_own:
        ours.layers[0].norm1 = tt.LayerNorm(8, device=device)
    seen, x = [], torch.randn(2, 5, 8, device=device)
    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3]], device=device)
    for model in stock, ours:
        model.layers[0].register_forward_hook(lambda _, args, __: seen.append(args[0].is_nested))
    with torch.no_grad():
        assert_matches(*(each(x, src_key_padding_mask=padding) for each in (ours, stock)))
    assert seen == [True, True]


def test_a_jagged_tensor():
    rows = [torch.randn(2, 4), torch.randn(3, 4)]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged)
    y = tt.layer_norm(x, [4], residual=x, activation="relu")
    assert_matches(y.unbind(), [functional.layer_norm(2 * each, [4]).relu() for each in rows])


def unaligned(values):
    memory = bytearray(1 + values.numel() * values.element_size())
    tensor = torch.frombuffer(memory, dtype=values.dtype, offset=1)
    return tensor.view(values.shape).copy_(values)


@pytest.mark.parametrize("name", CASES)
def test_unaligned_tensors(name):
    case = CASES[name]
    inputs = [unaligned(each).requires_grad_() for each in case.inputs("cpu")]
    assert_matches(three_passes(case.fused, inputs), three_passes(case.formula, inputs))


def test_unaligned_running_statistics():
    models, x = with_converted(nn.BatchNorm1d(4).double()), torch.randn(3, 4).double()
    models[1].running_mean = unaligned(models[1].running_mean)
    assert_matches(*(model(x) for model in models))
    assert_same_state(*models)


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda: nn.LayerNorm(2), torch.randn((2,) * 9)),
        (lambda: nn.LayerNorm(4, eps=-1e-9), torch.randn(3, 4)),
        (lambda: nn.RMSNorm(4, elementwise_affine=False), torch.randn(3, 4, dtype=torch.cfloat)),
    ],
)
def test_a_converted_module_takes_what_the_functions_refuse(build, x):
    stock, ours = with_converted(build())
    assert torch.equal(ours(x), stock(x))


def blocks(x, other):
    prelu = {"activation": "prelu", "slope": other[0, 0]}
    x = tt.layer_norm(x, [4], dim=1, gate=other[0], residual=other, scale=other, **prelu)
    x = tt.group_norm(x, 2, skip=other, activation="hardswish")
    return tt.pointwise(x, other[0], other, x, activation="gelu")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export(dynamo):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.Sequential(
                nn.BatchNorm1d(4), nn.ReLU(), tt.LayerNorm(4, activation="silu")
            )
            self.stock, self.own = nn.GRU(4, 4), tt.GRU(4, 4, reset_after=False)

        def forward(self, x):
            y = self.own(self.stock(self.norms(x))[0])[0]
            return tt.mul(blocks(y, x), tt.amax(x, 0))

    assert_exports_to_onnx(tt.convert(scrambled(Mixed())), torch.randn(5, 4, 4), dynamo)


def test_an_exported_program_goes_on_to_onnx():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.Sequential(*(build() for build in MODULES.values()), nn.SiLU())
            self.gru = nn.GRU(4, 4, batch_first=True)

        def forward(self, x):
            return blocks(self.gru(self.norms(x))[0], x)

    assert_exports_to_onnx(tt.convert(scrambled(Network())), torch.randn(5, 4, 4), is_program=True)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("name", ["layer", "rms", "group", "instance"])
def test_vmap_over_any_axis(device, name, axis):
    build = {"instance": lambda: nn.InstanceNorm2d(4)}.get(name, MODULES[name])
    (stock, ours), x = activated(build), torch.randn(4, 4, 4, 4, 4, device=device)
    with watching_kernels() as kernels:
        actual = torch.vmap(lambda x: ours.to(device)(x).view(-1), axis)(x)
    assert "norm_forward" in kernels
    assert_matches(actual, torch.vmap(stock.to(device), axis)(x).flatten(1))
    own = torch.vmap(tt.GroupNorm(2, 4, device=device), axis)(x)
    assert_matches(own, torch.vmap(nn.GroupNorm(2, 4, device=device), axis)(x))


def test_a_default_device_reaches_our_kernels(device):
    stock, ours = with_converted(nn.Sequential(nn.LayerNorm(4), nn.ReLU()).to(device))
    with torch.device(device), watching_kernels() as kernels:
        x = torch.randn(3, 4)
        actual = tt.mul(ours(x), 2)
    assert kernels == ["norm_forward", "binary_forward"]
    assert_like_stock(actual, 2 * stock(x))


def under_fake_mode(model, x):
    with FakeTensorMode(allow_non_fake_inputs=True), watching_kernels() as kernels:
        model(torch.empty(x.shape))
    return [f"trimtab.{name}.default" for name in kernels[:1]]


def targets_of(graph):
    return [str(node.target) for node in graph.nodes]


def compiled(model, x):
    graphs = []
    torch.compiler.reset()
    with torch.device("cpu"):
        torch.compile(model, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)(x)
    return targets_of(graphs[0].graph)


@pytest.mark.parametrize(
    "trace",
    [
        under_fake_mode,
        compiled,
        lambda model, x: targets_of(torch.export.export(model, (x,)).graph),
        lambda model, x: targets_of(torch.export.export(model, (x,), strict=True).graph),
        lambda model, x: targets_of(make_fx(model)(x).graph),
    ],
)
@each_module
def test_tracers_reach_our_kernels(build, trace):
    targets = trace(activated(build)[1], torch.randn(3, 4, 4))
    assert "trimtab.norm.default" in targets
    assert not any("relu" in each for each in targets)
