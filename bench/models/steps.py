"""What is timed on a model. Each step gives the model's output, and then any gradients."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.case import Tensors


@torch.no_grad()
def inference(model: nn.Module, x: Tensor) -> Tensors:
    return (model(x),)


def training(model: nn.Module, x: Tensor) -> Tensors:
    logits = model(x)
    return logits.detach(), *_weight_gradients(_loss(logits), model)


def gradient_penalty(model: nn.Module, x: Tensor) -> Tensors:
    x = x.detach().requires_grad_()
    logits = model(x)
    (dx,) = torch.autograd.grad(_loss(logits), x, create_graph=True)
    return logits.detach(), *_weight_gradients(dx.square().sum(), model)


def _loss(logits: Tensor) -> Tensor:
    samples, classes = logits.shape
    labels = torch.arange(samples, device=logits.device) % classes
    return functional.cross_entropy(logits, labels, reduction="sum")


def _weight_gradients(loss: Tensor, model: nn.Module) -> Tensors:
    with torch.autocast(loss.device.type, enabled=False):  # it is for the forward pass alone
        return torch.autograd.grad(loss, list(model.parameters()))
