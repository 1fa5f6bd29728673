"""torch.compile, torch.export and the other tracers."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from norm_cases import assert_matches, assert_same_state
from operator_cases import CASES
from random_tensors import assert_equal
from torch import func, nn
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch as tt

each_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings("error::UserWarning:torch._dynamo")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def with_gradients(function, inputs):
    y = function(*inputs)
    return [y, *grad(y, inputs, y.detach().cos(), allow_unused=True)]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def operators_in(graph):
    names = [str(node.target) for node in graph.nodes]
    return [name.split(".")[1] for name in names if name.startswith("trimtab.")]


@pytest.mark.filterwarnings("ignore::UserWarning:torch._dynamo")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: tt.layer_norm(x, (8,), w),
        lambda x, w: tt.layer_norm(x, (8,), w, residual=x)[0],
        tt.mul,
        lambda x, w: tt.amax(x * w, 1),
        lambda x, w: tt.layer_norm(x, (8,), gate=w, residual=x, shift=w, skip=x, activation="relu"),
        lambda x, w: tt.pointwise(x, w, w, x, activation="gelu"),
    ],
    ids=["norm", "residual", "arithmetic", "reduction", "block", "pointwise"],
)
def test_compiled_autograd_takes_an_eager_graph(device, function):
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((3, 8), (8,))]
    expected = grad(function(*inputs).square().sum(), inputs)
    loss = function(*inputs).square().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    torch.testing.assert_close(tuple(each.grad for each in inputs), expected)


@each_case
def test_one_graph_serves_every_size(device, name):
    case = CASES[name]
    compiled = torch.compile(case.fused, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, stance in (7, "default"), (9, "fail_on_recompile"), (18, "fail_on_recompile"):
        inputs = case.inputs(device, size, requires_grad=True)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, inputs)
        assert_equal(actual, with_gradients(case.fused, inputs))


class Network(nn.Module):
    """Has every family, on channels-last tensors."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.SiLU())
        self.instance = nn.InstanceNorm2d(4, track_running_stats=True)
        self.rms, self.gru, self.cell = nn.RMSNorm(4), nn.GRU(4, 4, 2), nn.GRUCell(4, 6)
        self.layer = nn.LayerNorm(6)

    def forward(self, x):
        x = self.instance(self.stem(x) + x)
        x = tt.mul(x, tt.var_mean(x, 0)[0])
        means = x.mean((2, 3), keepdim=True)
        x = tt.layer_norm(x, [4], dim=1, gate=means, residual=x, shift=means, activation="gelu")
        x = tt.pointwise(x, means, x, activation="sigmoid")
        steps, _ = self.gru(self.rms(tt.amax(x, 2).transpose(1, 2)))
        return self.layer(self.cell(tt.sum(steps, 1)))


def images(device, batch):
    x = torch.randn(batch, 4, 3, 5, dtype=torch.float64, device=device)
    return x.contiguous(memory_format=torch.channels_last)


def training_step(call, model, x):
    y = call(x)
    return [y, *grad(y.sin().sum(), list(model.parameters()))]


@torch._dynamo.config.patch(allow_rnn=True)  # as stock's GRU needs
def test_inductor_trains_and_serves_a_converted_model(device):
    stock = Network().to(device, torch.float64)
    ours = tt.convert(copy.deepcopy(stock))
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for batch in 7, 8:
        x = images(device, batch)
        assert_matches(training_step(compiled, ours, x), training_step(stock, stock, x))
    assert_same_state(ours, stock)
    with torch.no_grad():
        assert_matches(compiled.eval()(x), stock.eval()(x))
    assert_same_state(ours, stock)


@torch._dynamo.config.patch(allow_rnn=True)  # as stock's GRU needs
def test_cuda_graphs_of_the_compiler(gpu):
    stock = Network().to(gpu, torch.float64)
    ours = tt.convert(copy.deepcopy(stock))
    compiled = torch.compile(ours, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):  # it warms up, records and replays
        x = images(gpu, 7)
        assert_matches(training_step(compiled, ours, x), training_step(stock, stock, x))
    assert_same_state(ours, stock)


@pytest.mark.parametrize(
    "name", ["layer", "group+embedding", "mul", "var_mean", "gru", "block_layer", "pointwise"]
)
def test_compiling_a_transform(device, name):
    case = CASES[name]
    x, *others = case.inputs(device)

    def transformed(function):
        def loss(x):
            return function(x, *others).sin().sum()

        return lambda x: (func.vmap(func.grad(loss))(torch.stack((x, -x))), func.hessian(loss)(x))

    compiled = torch.compile(transformed(case.fused), fullgraph=True, backend="aot_eager")
    assert_matches(compiled(x), transformed(case.formula)(x))


def test_compiling_mixed_types_and_extra_outputs(device):
    def function(x, whole, scalar):
        y, total, mean, rstd = tt.rms_norm(
            x, [4], residual=x[0].half(), return_sum=True, return_stats=True
        )
        mixed = tt.add(whole, x), tt.div(whole, 2), tt.mul(x, scalar), tt.sub(x.shape[0], whole)
        q = tt.quantize_blocked(x, 0.02)
        q = tt.group_norm_int8(q, 2, x[0], input_scale=0.02, output_scale=0.03)
        block = tt.layer_norm(
            x.half(),
            [4],
            residual=x,
            gate=x[0],
            out_dtype=torch.half,
            return_sum=True,
            return_stats=True,
        )
        mixed += *block, tt.pointwise(x.half(), scalar.to(x.device))
        mixed += (tt.pointwise(x, out_dtype=torch.half),)
        return y, total, mean, rstd, *mixed, tt.sum(whole), tt.dequantize_blocked(q, 0.03, 4)

    x = torch.randn(3, 4, device=device)
    inputs = x, (4 * x).int(), torch.tensor(0.3, dtype=torch.float64)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_equal(compiled(*inputs), function(*inputs))


def test_a_packed_sequence_runs_between_graphs(device):
    module = tt.GRU(3, 8, device=device)
    packed = pack_sequence([torch.randn(length, 3, device=device) for length in (4, 2)])
    assert_equal(torch.compile(module, backend="aot_eager")(packed)[1], module(packed)[1])


def test_a_bad_length_is_found_when_the_graph_runs():
    compiled = torch.compile(tt.GRU(3, 8), fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match=r"^lengths"):
        compiled(torch.randn(4, 2, 3), lengths=torch.tensor([5, 1]))


@each_case
@pytest.mark.parametrize("strict", [False, True])
def test_export(device, name, strict):
    case, size = CASES[name], torch.export.Dim("size", min=3)
    axes = tuple(
        {axis: size for axis, length in enumerate(shape) if length == 7} for shape in case.shapes(7)
    )
    program = torch.export.export(
        Calling(case.fused), case.inputs(device, 7), dynamic_shapes=(axes,), strict=strict
    )
    assert operators_in(program.graph)
    inputs = case.inputs(device, 4, requires_grad=True)
    assert_equal(with_gradients(program.module(), inputs), with_gradients(case.fused, inputs))


def test_an_exported_model_is_saved_lowered_and_trained(device):
    stock = Network().to(device, torch.float64)
    batch = {"x": {0: torch.export.Dim("batch", min=2)}}
    ours = tt.convert(copy.deepcopy(stock))
    file = io.BytesIO()
    torch.export.save(torch.export.export(ours, (images(device, 7),), dynamic_shapes=batch), file)
    loaded, x = torch.export.load(file).run_decompositions().module(), images(device, 5)
    assert_matches(training_step(loaded, loaded, x), training_step(stock, stock, x))
    assert_same_state(loaded, stock)


def test_the_schemas_that_exported_programs_hold():
    """A saved program must load in every later release: only append arguments with defaults."""
    with open(__file__.replace("test_compile.py", "schemas.txt")) as file:
        schemas = [torch._C.parse_schema(line) for line in file]
    defined = {name for name in torch._C._dispatch_get_all_op_names() if "trimtab::" in name}
    assert {schema.name for schema in schemas} == defined
    for schema in schemas:
        assert torch._C._get_schema(schema.name, "").is_backward_compatible_with(schema)


@each_case
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_records_all_three_passes(name, mode):
    case = CASES[name]

    def step(function, *inputs):
        first = grad(function(*inputs).sin().sum(), inputs, create_graph=True, allow_unused=True)
        return grad(first[0].square().sum(), inputs, materialize_grads=True)

    inputs = case.inputs("cpu", requires_grad=True)
    traced = make_fx(
        lambda *each: step(case.fused, *each), tracing_mode=mode, _allow_non_fake_inputs=True
    )(*inputs)
    assert operators_in(traced.graph)
    others = case.inputs("cpu", requires_grad=True)
    assert_matches(traced(*others), step(case.formula, *others))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="PyTorch has dropped it")
@pytest.mark.filterwarnings("ignore")
def test_jit_trace():
    stock = Network().double()
    ours, x = tt.convert(copy.deepcopy(stock)), images("cpu", 3)
    traced = torch.jit.trace(ours, x, check_trace=False)
    stock(x)
    assert_matches(training_step(traced, ours, -x), training_step(stock, stock, -x))
    assert_same_state(ours, stock)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "trimtab":
            self.arguments[function] = args
        return function(*args, **(kwargs or {}))


def test_opcheck(device):
    cells = "gru", "lstm", "rnn"
    with Calls() as calls:
        for name in ("group+embedding", "div", "var_mean", "block_layer", "pointwise", *cells):
            inputs = CASES[name].inputs(device, requires_grad=True)
            results = [CASES[name].fused(*inputs)]
            for _ in range(3):
                total = sum(each.sin().sum() for each in results)
                results = grad(total, inputs, create_graph=True)
        x = torch.randn(3, 4, device=device)
        q = tt.quantize_blocked(x, 0.02)
        q = tt.group_norm_int8(q, 2, x[0], input_scale=0.02, output_scale=0.03)
        tt.dequantize_blocked(q, 0.03, 4)
    with Calls() as more:
        tt.BatchNorm1d(4, device=device)(x)
        tt.less(x, 0.5)
    names = [name for name in torch._C._dispatch_get_all_op_names() if "trimtab::" in name]
    assert len(calls.arguments) == sum("::sync_" not in name for name in names)
    for operator, given in [*calls.arguments.items(), *more.arguments.items()]:
        fields = [field.name for field in operator._schema.arguments]
        constants = "statistics", "running_mean", "running_var", "gates", "dprojected"
        arguments = [
            each.detach().requires_grad_(each.is_floating_point() and field not in constants)
            if torch.is_tensor(each)
            else each
            for field, each in zip(fields, given, strict=True)
        ]
        torch.library.opcheck(operator, arguments)


def test_import_leaves_the_compiler_out():
    script = "import sys, trimtab.torch; assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
