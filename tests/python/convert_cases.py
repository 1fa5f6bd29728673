"""What the tests of convert and revert share."""

import io

import pytest
import torch
from norm_cases import assert_matches
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch as tt

WATCHED = "norm", "relu", "silu", "gelu", "hardtanh", "hardswish"


class Operators(TorchDispatchMode):
    """Records the norms and activations that PyTorch itself runs."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "aten":
            self.seen += [each for each in WATCHED if each in function.__name__]
        return function(*args, **(kwargs or {}))


def left_to_pytorch(model, x=None, rules=()):
    """Converts a model, checks its output, and says what PyTorch still runs."""
    x = torch.randn(5, 4) if x is None else x
    expected = model(x)
    assert tt.convert(model, rules=rules) is model
    with Operators() as operators:
        actual = model(x)
    assert_matches(actual, expected)
    return operators.seen


def decisions(model, rules=()):
    found = []
    tt.convert(model, rules=rules, report=found.append)
    return found


def classes(model):
    return [type(each) for each in model.modules()]


def pair():
    return nn.Sequential(nn.BatchNorm1d(4), nn.ReLU())


class Scaled(nn.LayerNorm):
    def __init__(self):
        super().__init__(4)
        nn.init.constant_(self.weight, 3)


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(Scaled(), nn.SiLU())


def assert_exports_to_onnx(model, x, dynamo=True, is_program=False):
    """ONNX Runtime computes what the model does."""
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    expected, file = model.eval()(x), io.BytesIO()
    if dynamo:
        model = torch.export.export(model, (x,)) if is_program else model
        file.write(torch.onnx.export(model, (x,), verbose=False).model_proto.SerializeToString())
    else:
        torch.onnx.export(model, (x,), file, dynamo=False)
    session = runtime.InferenceSession(file.getvalue())
    actual, *_ = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_matches(torch.from_numpy(actual), expected)
