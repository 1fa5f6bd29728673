"""ONNX's own backend node tests, and ONNX Runtime on recurrent attributes that they omit."""

import importlib
import pkgutil

import numpy as np
import pytest
import torch
from array_cases import assert_close, normal, on, to_numpy

onnx = pytest.importorskip("onnx")
from onnx_adapter import OPERATORS, run_node  # noqa: E402

DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32")


def load_cases():
    """A module makes its cases when it is imported. Importing them all is slow."""
    package = importlib.import_module("onnx.backend.test.case.node")
    for module in pkgutil.iter_modules(package.__path__):
        if any(name.lower().startswith(module.name.replace("_", "")) for name in OPERATORS):
            with np.errstate(divide="ignore"):
                importlib.import_module(f"{package.__name__}.{module.name}")
    return [
        case
        for case in package._NodeTestCases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in OPERATORS
    ]


CASES = load_cases()


def run(device, node, inputs):
    def empty(shape):
        return on(device, np.full(shape, np.nan, inputs[0].dtype))

    return [to_numpy(y) for y in run_node(node, [on(device, x) for x in inputs], empty)]


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(device, case):
    (node,) = case.model.graph.node
    for inputs, outputs in case.data_sets:
        if inputs[0].dtype.name not in DTYPES:
            with pytest.raises((ValueError, NotImplementedError), match=r"^x: "):
                run(device, node, inputs)
            pytest.skip(f"trimtab has no {node.op_type} on {inputs[0].dtype}")
        for actual, expected in zip(run(device, node, inputs), outputs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", {"direction": "bidirectional", "activations": ["Sigmoid", "Relu", "Tanh", "Tanh"]}),
        ("LSTM", {"direction": "bidirectional"}),
        ("LSTM", {"direction": "forward", "activations": ["Tanh", "Relu", "Sigmoid"]}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
        *((name, {"direction": "reverse", "clip": 0.6}) for name in ("GRU", "LSTM", "RNN")),
    ],
    ids=str,
)
def test_a_recurrent_layer_against_onnx_runtime(device, operator, attributes):
    onnxruntime = pytest.importorskip("onnxruntime")
    ways = 2 if attributes["direction"] == "bidirectional" else 1
    units = 4 * {"GRU": 3, "LSTM": 4, "RNN": 1}[operator]
    shapes = {"X": (5, 3, 2), "W": (ways, units, 2), "R": (ways, units, 4), "B": (ways, 2 * units)}
    inputs = {name: normal(*shape, dtype=np.float32) / 2 for name, shape in shapes.items()}
    inputs["lengths"] = np.array([2, 5, 1], np.int32)
    inputs["h0"] = torch.randn(ways, 3, 4).numpy()
    names = ["Y", "Y_h"]
    if operator == "LSTM":  # c is well past the clip, which must leave it alone
        inputs |= {"c0": 3 * torch.randn(ways, 3, 4).numpy(), "P": torch.randn(ways, 12).numpy()}
        names.append("Y_c")

    helper = onnx.helper
    node = helper.make_node(operator, [*inputs], names, hidden_size=4, **attributes)
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "layer", described, results)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 14)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = zip(run(device, node, [*inputs.values()]), session.run(None, inputs), strict=True)
    for actual, expected in outputs:
        assert_close(actual, expected, 2e-5)
