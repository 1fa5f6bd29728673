"""Arrays for the array API, and a check of its three passes against PyTorch's autograd."""

import numpy as np
import torch
from torch.autograd import grad


def on(device, array):
    """A copy: a NumPy array on the CPU, and a tensor on a GPU."""
    return np.array(array) if device == "cpu" else torch.tensor(array, device=device)


def to_numpy(array):
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else array


def normal(*shape, dtype=np.float64):
    return torch.randn(shape, dtype=torch.float64).numpy().astype(dtype)


def assert_close(actual, expected, tolerance=1e-10, name=""):
    actual, expected = to_numpy(actual), np.asarray(to_numpy(expected))
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


def assert_passes_match(device, forward, formula, first_order_only=(), unused=(), **inputs):
    """`formula` takes the inputs as tensors, and gives the differentiable outputs by name."""

    def arrays(tensors):
        return {name: on(device, tensor.detach().numpy()) for name, tensor in tensors.items()}

    def seeds(tensors):
        return {f"d{name}": torch.randn_like(t).requires_grad_() for name, t in tensors.items()}

    def gradients(outputs, arriving, leaves):
        total = sum((a * b).sum() for a, b in zip(outputs.values(), arriving.values(), strict=True))
        found = grad(total, [*leaves.values()], create_graph=True, materialize_grads=True)
        return {f"d{name}": each for name, each in zip(leaves, found, strict=True)}

    def compare(results, expected):
        for name, tensor in expected.items():
            assert_close(getattr(results, name), tensor, name=name)
        return results

    def without(tensors, names):
        return {name: tensor for name, tensor in tensors.items() if name.lstrip("d") not in names}

    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in inputs.items()}
    outputs = formula(**leaves)
    results = compare(forward(**arrays(leaves)), outputs)

    upstream = seeds(outputs)
    first = gradients(outputs, upstream, leaves)
    results = compare(results.backward(**arrays(upstream)), first)

    first = without(first, first_order_only)
    directions = seeds(first)
    second = gradients(first, directions, without(leaves | upstream, (*first_order_only, *unused)))
    compare(results.double_backward(**arrays(directions)), second)
