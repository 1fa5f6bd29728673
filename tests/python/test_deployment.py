"""Exported programs under AOTInductor, and the files that earlier releases wrote."""

import pickle
from pathlib import Path

import pytest
import stored_models
import torch
from convert_cases import Operators, classes
from library_models import scrambled
from norm_cases import assert_matches
from torch import nn
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx

import trimtab.torch as tt

FORMAT_1 = Path(__file__).with_name("format_1")
pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


def stored_results(name):
    x, results = torch.load(FORMAT_1 / "results.pt")
    return x, results[name]


@pytest.mark.parametrize("name", ["converted", "built", "reverted"])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_pickled_model_of_format_1(name, is_saved_again):
    model = torch.load(FORMAT_1 / f"{name}.pt", weights_only=False)
    model = pickle.loads(pickle.dumps(model)) if is_saved_again else model
    x, expected = stored_results(name)
    with Operators() as operators:
        assert_matches(stored_models.outputs_of(model, x), expected, 1e-4)
    assert bool(operators.seen) == (name == "reverted")


def test_a_converted_model_of_format_1_reverts():
    model = tt.revert(torch.load(FORMAT_1 / "converted.pt", weights_only=False))
    assert classes(model) == classes(stored_models.converted())
    assert b"trimtab" not in pickle.dumps(model)
    x, expected = stored_results("converted")
    assert_matches(stored_models.outputs_of(model, x), expected, 1e-4)


def test_an_exported_program_of_format_1():
    program = torch.export.load(FORMAT_1 / "program.pt2")
    x, expected = stored_results("program")
    assert_matches(stored_models.outputs_of(program.module(), x), expected, 1e-4)


def compiled_ahead(program, tmp_path):
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    return torch._inductor.aoti_load_package(path)


def operators_in(program):
    return {
        n.target.__name__.split(".")[0] for n in program.graph.nodes if "trimtab" in str(n.target)
    }


def test_a_program_of_format_1_compiles_ahead_of_time(tmp_path):
    x, expected = stored_results("program")
    compiled = compiled_ahead(torch.export.load(FORMAT_1 / "program.pt2"), tmp_path)
    assert_matches(compiled(x), expected[0], 1e-4)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.Sequential(
            *(nn.LayerNorm(4), nn.SiLU(), nn.RMSNorm(4), nn.GroupNorm(2, 4)),
            *(nn.InstanceNorm1d(4), nn.BatchNorm1d(4), nn.ReLU()),
        )
        self.gru, self.cell = nn.GRU(4, 4, batch_first=True), nn.GRUCell(4, 4)
        self.own, self.functions = tt.GRU(4, 2, bidirectional=True), stored_models.Functions()
        self.lstm, self.rnn = nn.LSTM(4, 6, proj_size=4), nn.RNN(4, 4)

    def forward(self, x):
        y = self.own(self.gru(self.norms(x))[0])[0]
        y = self.rnn(self.lstm(y.transpose(0, 1))[0])[0].transpose(0, 1)
        y = tt.maximum(y, -torch.inf)
        y = tt.pointwise(tt.rms_norm(y, [4], gate=x, skip=x, activation="relu"), x[0], x)
        return self.functions(x) + y + self.cell(x[:, 0])[:, None] + tt.mean(tt.sub(2, x))


@pytest.mark.usefixtures("_no_tf32")
def test_every_forward_operator_compiles_ahead_of_time(device, tmp_path):
    model = tt.convert(scrambled(Everything()).to(device).eval())
    shapes = ({0: torch.export.Dim("batch", min=2, max=64)},)
    program = torch.export.export(
        model, (torch.randn(3, 4, 4, device=device),), dynamic_shapes=shapes
    )
    assert operators_in(program) == {
        *("norm", "block_norm", "pointwise", "gru", "lstm", "rnn", "binary", "reduction"),
        *("quantize_blocked", "group_norm_int8", "dequantize_blocked"),
    }
    x = torch.randn(7, 4, 4, device=device)
    assert_matches(compiled_ahead(program, tmp_path)(x), model(x), 1e-4)


def test_every_gradient_operator_compiles_ahead_of_time(tmp_path):
    gru, lstm, rnn = (each(4, 4).requires_grad_(False) for each in (tt.GRU, tt.LSTM, tt.RNN))

    def derivatives(x):
        x = x.detach().requires_grad_()
        y = gru(tt.layer_norm(x, [4], residual=x[0], activation="silu"))[0]
        y = rnn(lstm(y)[0])[0]
        y = tt.pointwise(tt.rms_norm(y, [4], gate=x, shift=x[0]), x[0], x, activation="gelu")
        loss = tt.vector_norm(tt.div(y, tt.add(tt.mul(x, x), 1)))
        (first,) = grad(loss, x, create_graph=True)
        return first.detach(), grad(first.square().sum(), x)[0]

    x = torch.randn(3, 2, 4)
    program = torch.export.export(make_fx(derivatives)(x), (x,))
    families = "norm", "block_norm", "pointwise", "gru", "lstm", "rnn", "binary", "reduction"
    ends = "", "_backward", "_double_backward"
    assert operators_in(program) == {family + end for family in families for end in ends}
    assert_matches(compiled_ahead(program, tmp_path)(2 * x), derivatives(2 * x))
