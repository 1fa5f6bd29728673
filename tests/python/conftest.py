from contextlib import ExitStack

import pytest
import torch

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
def close_short_routes(monkeypatch):
    """Once called, arithmetic and reductions take the general route for the rest of the test."""

    def close():
        for name in (
            "_arithmetic.functional.plain_binary",
            "_arithmetic.passes.plain_binary_backward",
            "_reduction.functional.plain_reduction",
            "_reduction.passes.plain_reduction_backward",
        ):
            monkeypatch.setattr(f"trimtab.torch.{name}", lambda *_: None)

    return close


@pytest.fixture
def _eager_under_modes(monkeypatch, close_short_routes):
    """Lets a dispatch mode watch an eager call, which would otherwise show as one operator."""
    close_short_routes()  # no mode sees what they allocate
    monkeypatch.setattr("trimtab.torch._modes._len_torch_dispatch_stack", lambda: 0)
