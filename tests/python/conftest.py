import warnings
from contextlib import ExitStack

import pytest
import torch

from trimtab.torch import _host

pytest.register_assert_rewrite("backend_cases")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


# `-k cuda` selects the GPU tests by these two fixtures, so keep that word out of all other names.
@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=needs_gpu)])
def gpu(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def set_flag():
    """Sets a flag of torch.backends for one test. monkeypatch cannot put them all back."""
    with ExitStack() as stack:

        def put(owner, name, value):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        yield put


@pytest.fixture
def _no_tf32(set_flag):
    set_flag(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def _exact_hardswish():
    """PyTorch's CUDA kernel multiplies by a float32 sixth, even in float64. The CPU's serves."""

    def hardswish(x):
        return torch.empty_like(x).copy_(torch.nn.functional.hardswish(x.detach().cpu()))

    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl("hardswish", hardswish, "CUDA")
        library.impl("hardswish_", lambda x: x.copy_(hardswish(x)), "CUDA")
        yield


@pytest.fixture
def record_in_python(monkeypatch):
    """Once called, Python checks and records each call for the rest of the test."""

    def switch():
        for family in "_norm", "_arithmetic", "_reduction":
            monkeypatch.setattr(f"trimtab.torch.{family}.functional._offer", lambda *_: None)
        for offer in "_norm.functional.offer_block", "_pointwise.functional.offer_pointwise":
            monkeypatch.setattr(f"trimtab.torch.{offer}", lambda *_: None)
        for chosen in (
            "_norm.block.BlockNorm",
            "_pointwise.passes.Pointwise",
            "_norm.passes.Norm",
            "_arithmetic.passes.Binary",
            "_reduction.passes.Reduction",
        ):
            monkeypatch.setattr(f"trimtab.torch.{chosen}.taped_inputs", 0)

    return switch


@pytest.fixture
def _eager_under_modes(monkeypatch):
    """Lets a dispatch mode watch an eager call, which would otherwise show as one operator."""
    monkeypatch.setattr("trimtab.torch._modes.count_dispatch_modes", lambda: 0)
    for allocator in "empty_on_cpu", "empty_on_gpu":  # which no mode sees
        monkeypatch.setattr(_host.Lent, allocator, None)
    _host.attach()
    yield
    monkeypatch.undo()
    _host.attach()
