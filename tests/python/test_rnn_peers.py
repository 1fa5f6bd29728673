"""The recurrent modules against torch.nn's and ONNX Runtime's."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from norm_cases import assert_matches
from random_tensors import assert_equal
from rnn_cases import (
    FEATURES,
    HIDDEN,
    TOLERANCE,
    derivatives,
    each_cell,
    inputs_for,
    leaves_of,
    run,
    widths_of,
)
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import trimtab.torch as tt

pytestmark = pytest.mark.usefixtures("_no_tf32")
ROOT = Path(__file__).parents[2]

SHARED = [
    {},
    {"bias": False, "batch_first": True},
    {"num_layers": 3, "dropout": 0.0},
    {"num_layers": 2, "bidirectional": True, "batch_first": True},
]
CONFIGURATIONS = [
    *((name, keywords) for name in ("GRU", "LSTM", "RNN") for keywords in SHARED),
    *(("LSTM", {**keywords, "proj_size": 3}) for keywords in SHARED),
    ("RNN", {"nonlinearity": "relu", "num_layers": 2}),
]
CELLS = [(f"{name}Cell", {"bias": b}) for name in ("GRU", "LSTM", "RNN") for b in (True, False)]
CELLS += [("RNNCell", {"nonlinearity": "relu"})]


def twins(name, device, dtype=torch.float64, **keywords):
    """trimtab's module and PyTorch's, from the same seed."""
    modules = []
    for package in tt, nn:
        torch.manual_seed(1)
        modules.append(getattr(package, name)(FEATURES, HIDDEN, dtype=dtype, **keywords).to(device))
    return modules


def assert_alike(modules, results, *tensors):
    """Also compares the gradients. cuDNN has no second order, so that is for the CPU only."""
    orders = 1 if tensors[0].is_cuda else 2
    assert_matches(*(derivatives(results(m), leaves_of(m, *tensors), orders) for m in modules))


@pytest.mark.parametrize(
    ("name", "keywords"),
    CONFIGURATIONS + CELLS,
)
def test_same_parameters_and_repr(name, keywords):
    ours, stock = twins(name, "cpu", **keywords)
    assert repr(ours) == repr(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_equal(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize(("name", "keywords"), CONFIGURATIONS, ids=str)
@pytest.mark.parametrize("has_state", [False, True])
def test_padded_and_unbatched_input(device, name, keywords, has_state):
    modules = twins(name, device, **keywords)
    x, hx = inputs_for(modules[0])
    hx = hx if has_state else None
    assert_alike(modules, lambda module: run(module, x, hx), x, hx)
    assert_alike(
        modules, lambda m: run(m, x[0], hx[:, 0].contiguous() if has_state else None), x, hx
    )


@pytest.mark.parametrize(("name", "keywords"), CONFIGURATIONS, ids=str)
@pytest.mark.parametrize("lengths", [[4, 2, 2], [1, 4, 3]])
def test_packed_input(device, name, keywords, lengths):
    modules = twins(name, device, **keywords)
    x, hx = inputs_for(modules[0])

    def results(module):
        packed = pack_padded_sequence(x, lengths, module.batch_first, lengths[0] == 4)
        y, h_final = run(module, packed, hx)
        assert type(y) is type(packed)
        assert all(given is kept for given, kept in zip(packed[1:3], y[1:3], strict=True))
        return y.data, h_final

    assert_alike(modules, results, x, hx)


@pytest.mark.parametrize(("name", "keywords"), CELLS, ids=str)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_the_cell(device, name, keywords, batch):
    modules = twins(name, device, **keywords)
    sizes = FEATURES, sum(widths_of(modules[0]))
    x, hx = (torch.randn(*batch, n).double().to(device).requires_grad_() for n in sizes)
    assert_alike(modules, lambda cell: [run(cell, x, run(cell, x, hx))], x, hx)
    if name != "RNNCell":  # which saves its result
        assert_alike(modules, lambda cell: [tree_leaves(cell(x))[0].mul_(2)], x)


@each_cell
def test_dropout_draws_as_pytorch_does_on_the_host(name):
    modules = twins(name, "cpu", num_layers=3, dropout=0.4, bidirectional=True)
    x, hx = inputs_for(modules[0])

    def results(module):
        torch.manual_seed(2)
        return run(module, x, hx)

    assert_alike(modules, results, x, hx)


def test_dropout_is_between_layers_and_only_in_training(device):
    ours, stock = twins("GRU", device, num_layers=2, dropout=0.5)
    x, hx = inputs_for(ours)
    (y, h_final), expected = ours(x, hx), stock.eval()(x, hx)
    assert y.all()
    assert_matches(h_final[0], expected[1][0])
    assert not torch.allclose(h_final[1], expected[1][1])
    assert_matches(ours.eval()(x, hx), expected)


@pytest.mark.parametrize("name", ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNCell"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_input_cast", [False, True])
def test_autocast(device, name, dtype, is_input_cast):
    ours, stock = twins(name, device, torch.float32)
    x = torch.randn(4, FEATURES).to(device, dtype if is_input_cast else None).requires_grad_()

    def results(module, x):
        return derivatives(tree_leaves(module(x)), leaves_of(module, x), 1)

    with torch.autocast(device, dtype):
        actual = results(ours, x)
    is_short = device == "cuda" or is_input_cast
    assert actual[0].dtype == (dtype if is_short else torch.float32)
    assert actual[-1].dtype == torch.float32
    expected = results(stock.double(), x.detach().double().requires_grad_())
    assert_matches(actual, expected, TOLERANCE[actual[0].dtype])


@pytest.mark.parametrize("input_dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16])
def test_autocast_on_the_host_gives_pytorchs_dtypes(input_dtype, state_dtype):
    ours, stock = twins("GRU", "cpu", torch.float32)
    x, hx = inputs_for(ours)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = [module(x.to(input_dtype), hx.to(state_dtype))[0] for module in (ours, stock)]
    assert outputs[0].dtype == (state_dtype if input_dtype == state_dtype else torch.float32)
    assert_matches(*outputs, TOLERANCE[torch.bfloat16])


def onnx_runtime(module, x, hx, lengths):
    """The outputs of a float32 GRU of one layer, in PyTorch's shapes."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    weights = [
        [torch.cat([each.chunk(3)[gate] for gate in (1, 0, 2)]) for each in direction]
        for direction in copy.deepcopy(module).cpu().all_weights
    ]
    feed = {
        "X": x,
        "W": torch.stack([each[0] for each in weights]),
        "R": torch.stack([each[1] for each in weights]),
        "B": torch.stack([torch.cat(each[2:]) for each in weights]),
        "sequence_lens": torch.tensor(lengths, dtype=torch.int32),
        "initial_h": hx,
    }
    feed = {name: tensor.detach().cpu().numpy() for name, tensor in feed.items()}
    activations = [module.gate_activation.title(), module.candidate_activation.title()]
    helper = onnx.helper
    node = helper.make_node(
        "GRU",
        list(feed),
        ["Y", "Y_h"],
        hidden_size=module.hidden_size,
        direction="bidirectional" if module.bidirectional else "forward",
        linear_before_reset=int(module.reset_after),
        activations=activations * len(weights),
        clip=module.clip,
    )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    outputs = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in node.output]
    graph = helper.make_graph([node], "gru", inputs, outputs)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    y, h_final = map(torch.from_numpy, session.run(None, feed))
    return y.transpose(1, 2).flatten(2), h_final


@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(
    "keywords", [{}, {"clip": 0.5}, {"gate_activation": "tanh", "candidate_activation": "relu"}]
)
def test_onnx_runtime(device, reset_after, bidirectional, keywords):
    module = tt.GRU(6, 11, bidirectional=bidirectional, reset_after=reset_after, **keywords)
    x, hx = inputs_for(module.to(device), 7, 4)
    for lengths in [7] * 4, [2, 7, 1, 5]:
        assert_matches(module(x, hx, lengths=lengths), onnx_runtime(module, x, hx, lengths))


@each_cell
def test_the_character_model_follows_pytorch(device, name, capsys):
    main = runpy.run_path(str(ROOT / "examples/char_model.py"))["main"]
    arguments = ["--steps", "20", "--hidden", "32", "--context", "16", "--batch", "8", "--device"]
    assert main([str(ROOT / "README.md"), *arguments, device, "--cell", name.lower()]) == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    losses = [float(row[2]) for row in table if len(row) == 3 and row[0].isdigit()]
    assert losses[-1] < losses[0] - 0.3
