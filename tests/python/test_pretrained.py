"""Real networks, converted, against themselves: outputs, gradients and penalty gradients."""

import copy

import pytest
import torch
from norm_cases import assert_matches, assert_same_state, penalty_step
from stock_cases import watching_kernels
from torch import nn

import trimtab.torch as tt

pytestmark = pytest.mark.pretrained


def assert_converts(stock, x, count, loss):
    """In float64, where rounding can neither flip a ReLU nor hide a fault."""
    ours = tt.convert(copy.deepcopy(stock))
    with watching_kernels() as kernels:
        actual = penalty_step(ours, x, loss)
    assert kernels.count("norm_forward") == count
    assert_matches(actual, penalty_step(stock, x, loss))
    assert_same_state(ours, stock)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resnet18(training, layout):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).train(training)
    x = torch.randn(4, 3, 64, 64).to(torch.float64, memory_format=layout)

    def loss(logits):
        return nn.functional.cross_entropy(logits, torch.arange(4))

    assert_converts(model.to(torch.float64, memory_format=layout), x, 20, loss)


class FromEmbeddings(nn.Module):
    """Token ids have no gradient to penalise."""

    def __init__(self, transformer):
        super().__init__()
        self.transformer = transformer

    def forward(self, embeddings):
        return self.transformer(inputs_embeds=embeddings).last_hidden_state


def test_distilgpt2():
    from transformers import AutoModel

    # PyTorch's fused attention has no second derivative.
    gpt2 = AutoModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager").double()
    x = gpt2.wte(torch.randint(50000, (2, 8)))
    assert_converts(FromEmbeddings(gpt2), x, 13, lambda y: y.tanh().mean())
