"""Weights that autocast would round one by one are rounded together, and nobody can tell."""

import copy
from functools import partial

import pytest
import torch
from backend_cases import _fresh_compiler, check, compiled, ran  # noqa: F401
from torch import nn

from trimtab.torch._backend import casts


@pytest.fixture(autouse=True)
def _batched(device, monkeypatch):
    monkeypatch.setattr(casts, "BATCHED_ON", (device,))


def stack(depth=5):
    return nn.Sequential(*(each for _ in range(depth) for each in (nn.Linear(8, 8), nn.Mish())))


def gradients(call, model, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = call(x)
    return torch.autograd.grad(y.float().square().sum(), [*model.parameters()])


@pytest.mark.parametrize(("most", "batches"), [(2**23, 1), (2 * 72, 2)])
def test_the_gradients_have_stocks_bits(most, batches, device, monkeypatch):
    monkeypatch.setattr(casts, "MOST_BATCHED", most)
    model, x = stack().to(device), torch.randn(4, 8, device=device)
    call, report = compiled(model)
    for ours, stock in zip(gradients(call, model, x), gradients(model, model, x), strict=True):
        torch.testing.assert_close(ours, stock, rtol=0, atol=0, check_stride=True)
    assert report.count_of("fused", "rounded in one launch") == batches
    assert ran(gradients, call, model, x).count("aten::_foreach_copy_") == 2 * batches


def test_a_penalty_through_convolutions(device):
    layers = (each for _ in range(4) for each in (nn.Conv2d(4, 4, 3, padding=1), nn.Mish()))
    model = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    autocast = partial(torch.autocast, device, torch.bfloat16)
    report = check(model, torch.randn(2, 4, 6, 6, device=device), tolerance=0.05, context=autocast)
    assert report.count_of("fused", "rounded in one launch") == 1


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = stack(), stack()

    def forward(self, x):
        return self.first(x), self.second(x)


def test_each_result_has_a_backward_pass_of_its_own(device):
    model, x = Heads().to(device), torch.randn(4, 8, device=device)
    stock, hooked = copy.deepcopy(model), []
    model.second[0].weight.register_hook(hooked.append)
    with torch.autocast(device, torch.bfloat16):
        results = zip(compiled(model)[0](x), stock(x), strict=True)
    for count, pair in enumerate(results):
        for y in pair:
            y.sum().backward()
        assert len(hooked) == count
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, stock)))


def test_the_last_layers_gradient_runs_no_earlier_layer(device):
    model, x = stack().to(device), torch.randn(4, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        y = compiled(model)[0](x).sum()
    names = ran(lambda: torch.autograd.grad(y, model[-2].weight, retain_graph=True))
    assert names.count("aten::mm") == 1


def test_frozen_and_tied_weights_are_left_to_autocast(device):
    model, x = stack().to(device).requires_grad_(False), torch.randn(4, 8, device=device)
    for layer in model[::2]:
        layer.weight = model[0].weight.requires_grad_()
    call, report = compiled(model)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(call(x), model(x))
    assert not report.count_of("fused", "rounded in one launch")
