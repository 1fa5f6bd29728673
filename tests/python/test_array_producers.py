"""Arrays of other libraries, and streams: with mock producers, and on a GPU with real ones."""

import sys
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from array_cases import assert_close, normal

import trimtab
from trimtab import _native

CUDA, ROCM = 2, 10  # DLPack's device types


class Bare:
    """Has DLPack's two methods, and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Bare):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda other: Standard(np.from_dlpack(other)))


class Old(Bare):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("producer", [Bare, Old])
def test_a_bare_producer_gets_numpy_arrays(producer):
    x, y = normal(3), normal(3, dtype=np.float32)
    assert_close(trimtab.mul(producer(x), producer(y)), x * y)


def test_a_library_of_the_array_api_standard_gets_its_own_arrays():
    x = normal(3)
    forward = trimtab.mul.forward(Standard(x), 2)
    assert_close(forward.z.array, 2 * x)
    assert_close(forward.backward(forward.z).dx.array, 4 * x)


def test_an_array_that_cannot_say_it_is_writable_is_not_written():
    x, z = normal(3), np.zeros(3)
    with pytest.raises(ValueError, match=r"^z: is read-only"):
        trimtab.add(x, 1, out=Old(z))
    assert not z.any()
    trimtab.add(x, 1, out=Bare(z))
    assert_close(z, x + 1)


def test_arrays_are_given_back():
    x = normal(64, 64)
    references = sys.getrefcount(x)
    trimtab.layer_norm.forward(x).backward(x).double_backward(x)
    with pytest.raises(ValueError, match="weight"):
        trimtab.layer_norm(x, x)
    assert sys.getrefcount(x) == references


class OnGpu(Bare):
    """Says that it is on GPU 1, and notes the stream of each export."""

    device = CUDA, 1

    def __init__(self, array):
        super().__init__(array)
        self.streams = []

    def __dlpack__(self, *, stream, **keywords):
        self.streams.append(stream)
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device


class MockCuPy:
    """What trimtab uses of CuPy. Its log also has the launches, which do not take place."""

    def __init__(self):
        layout = {n: property(attrgetter(f"array.{n}")) for n in ("shape", "strides", "dtype")}
        others = {"__module__": "cupy", "data": SimpleNamespace(device_id=1)}
        self.ndarray = type("ndarray", (OnGpu,), layout | others)
        self.log, self.current_device = [], 0
        self.stream = SimpleNamespace(ptr=0, synchronize=lambda: self.log.append("wait"))
        self.cuda = SimpleNamespace(Device=self.use, get_current_stream=self.current_stream)

    @contextmanager
    def use(self, device):
        before, self.current_device = self.current_device, device
        yield
        self.current_device = before

    def current_stream(self):
        assert self.current_device == 1
        return self.stream

    def empty(self, shape, dtype):
        array = np.empty(shape, dtype)
        self.log.append(("allocate", self.current_device, *array.shape, array.dtype))
        return self.ndarray(array)

    def launch(self, name, options, tensors, device, stream, threads, allocate):
        allocate(100)
        self.log.append(("launch", device, stream))


@pytest.fixture
def cupy(monkeypatch):
    mock = MockCuPy()
    monkeypatch.setitem(sys.modules, "cupy", mock)
    monkeypatch.setattr(_native, "run", mock.launch)
    return mock


def test_a_call_uses_the_stream_and_the_allocator_of_its_arrays(cupy):
    for stream in 0xABC0, 0xDEF0:  # the second follows a recipe
        cupy.stream.ptr, cupy.log, x = stream, [], cupy.ndarray(normal(3))
        assert isinstance(trimtab.layer_norm(x), cupy.ndarray)
        assert cupy.log == [
            ("allocate", 1, 3, "float64"),
            ("allocate", 1, 100, "int8"),
            ("launch", (_native.CUDA, 1), stream),
        ]
        assert x.streams == [-1]
        assert cupy.current_device == 0


@pytest.mark.parametrize(("stream", "in_dlpack"), [(0, 1), (0xABC0, 0xABC0)])
@pytest.mark.parametrize("is_first", [False, True])
def test_another_library_is_ordered_before_and_after_the_call(cupy, stream, in_dlpack, is_first):
    cupy.stream.ptr = stream
    own, other = cupy.ndarray(normal(3)), OnGpu(normal(3))
    trimtab.add(*((other, own) if is_first else (own, other)))
    assert other.streams == [in_dlpack]
    assert cupy.log[-2:] == [("launch", (_native.CUDA, 1), stream), "wait"]


def test_each_pass_uses_the_stream_of_its_own_time(cupy):
    x = OnGpu(normal(3))
    forward = trimtab.layer_norm.forward(x)
    cupy.stream.ptr = 0xABC0
    forward.backward(forward.y)
    assert x.streams == [1, 0xABC0]
    assert ("launch", (_native.CUDA, 1), 0xABC0) in cupy.log


def test_an_array_on_another_device_is_named():
    y = OnGpu(normal(3))
    with pytest.raises(ValueError, match=r"^y: is on cuda:1, and the call on cpu"):
        trimtab.add(normal(3), y)
    y.device = ROCM, 0
    with pytest.raises(NotImplementedError, match=r"^y: is on DLPack device type 10"):
        trimtab.add(normal(3), y)


def late_ones(device):
    """Zeros, until the current stream has been busy for a while."""
    x = torch.zeros(256, 4096, device=device)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    return x.fill_(1)


def test_a_side_stream(gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (trimtab.sum(late_ones(gpu), 0) == 256).all()


def test_an_array_of_another_library_on_a_side_stream(gpu):
    zeros = torch.zeros(4096, device=gpu)

    class FromSideStream(Bare):
        def __dlpack__(self, **keywords):
            with torch.cuda.stream(side):
                return super().__dlpack__(**keywords)

    with torch.cuda.stream(side := torch.cuda.Stream()):
        ones = FromSideStream(late_ones(gpu))
    assert (trimtab.add(zeros, ones) == 1).all()


def test_capture_in_a_graph(gpu):
    x = torch.zeros(4096, 64, device=gpu)
    trimtab.mean(x, 0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = trimtab.mean(x, 0)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x.mean(0))


def test_real_cupy_on_a_side_stream(gpu):
    cupy = pytest.importorskip("cupy")
    x = normal(512, 300)
    with cupy.cuda.Stream(non_blocking=True):
        forward = trimtab.l2_norm.forward(cupy.asarray(x).T, 1)
        y, dx = forward.y.get(), forward.backward(forward.y).dx.get()
    assert_close(y, np.linalg.norm(x, axis=0))
    assert_close(dx, x.T)
