"""Arithmetic, reductions and int8 under graph capture, and the memory they take."""

import pytest
import torch
from random_tensors import assert_equal, random_values
from torch.autograd import grad
from torch.utils._python_dispatch import TorchDispatchMode

import trimtab.torch as tt

SHAPE = (16, 40, 32, 32)  # enough for threads, and for a workspace
HALF = torch.tensor(0.5)


def int8_round_trip(x, y):
    q = tt.group_norm_int8(
        tt.quantize_blocked(x, 0.02), 8, y.flatten(), input_scale=0.02, output_scale=0.03
    )
    return tt.dequantize_blocked(q, 0.03, 40)


FUNCTIONS = {
    "add": tt.add,
    "mul": tt.mul,
    "div": tt.div,
    "maximum": tt.maximum,
    "less": tt.less,
    "numbers": lambda x, _: tt.div(3, tt.mul(x, HALF)),
    "sum": lambda x, _: tt.sum(x, (0, 2, 3)),
    "mean": lambda x, _: tt.mean(x),
    "amax": lambda x, _: tt.amax(x, 1),
    "var_mean": lambda x, _: tt.var_mean(x, (0, 2, 3))[0],
    "vector_norm": lambda x, _: tt.vector_norm(x, 2, (2, 3)),
    "int8": int8_round_trip,
}


def operands(device):
    return [
        random_values(shape, torch.float32).to(device).requires_grad_()
        for shape in (SHAPE, (40, 1, 1))
    ]


def all_passes(function, x, y):
    z = function(x, y)
    if not z.requires_grad:
        return [z]
    dz = z.detach().requires_grad_()
    first = [
        each
        for each in grad(z, (x, y), dz, create_graph=True, allow_unused=True)
        if each is not None
    ]
    second = grad(first, (x, y, dz), [x.detach(), y.detach()][: len(first)], allow_unused=True)
    return [each.detach() for each in (z, *first, *second) if each is not None]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_graph_replays_on_new_data(gpu, name):
    """A capture would also fail if a number were copied to the device."""
    inputs, sources = operands(gpu), operands(gpu)
    expected = all_passes(FUNCTIONS[name], *sources)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = all_passes(FUNCTIONS[name], *inputs)
    for tensor, source in zip(inputs, sources, strict=True):
        tensor.detach().copy_(source.detach())
    graph.replay()
    assert_equal(actual, expected)


def test_more_elements_than_32_bits_count(gpu):
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    x = torch.randint(-1, 2, (4194305, 512), dtype=torch.float16, device=gpu)
    y = torch.randn(512, dtype=torch.float16, device=gpu)
    assert torch.equal(tt.mul(x, y), x * y)
    for dim in 0, 1:  # both are exact in float32
        assert torch.equal(tt.sum(x, dim, dtype=torch.float32), x.sum(dim, dtype=torch.float32))


class Allocations(TorchDispatchMode):
    """Keeps every tensor that is made, so that no address is used twice."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.tensors += [result] if torch.is_tensor(result) else []
        return result


@pytest.mark.usefixtures("_eager_under_modes")
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("numbers", "int8")])
def test_no_temporary_has_the_size_of_the_input(device, name):
    x, y = operands(device)

    def large(tensors):
        storages = [tensor.untyped_storage() for tensor in tensors]
        return {each.data_ptr() for each in storages if each.nbytes() >= x.nbytes}

    with Allocations() as allocations:
        results = all_passes(FUNCTIONS[name], x, y)
    assert allocations.tensors
    assert large(allocations.tensors) <= large([x, *results])
