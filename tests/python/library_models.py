"""Tiny models of diffusers, timm and transformers, as modules from one tensor to another."""

import pytest
import torch
from torch import nn

TEXT_SIZES = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "use_cache": False,
}
UNET_SIZES = {
    "in_channels": 3,
    "out_channels": 3,
    "block_out_channels": (8, 16),
    "layers_per_block": 1,
    "norm_num_groups": 2,
}


class Wrapper(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net


class Autoencoder(Wrapper):
    def forward(self, x):
        return self.net(x).sample


class Denoiser(Wrapper):
    def forward(self, x):
        return self.net(x, torch.arange(x.shape[0], device=x.device) * 100).sample


class PromptedDenoiser(Wrapper):
    def forward(self, x):
        steps = torch.arange(x.shape[0], device=x.device) * 100
        return self.net(x, steps, encoder_hidden_states=x[:, 0]).sample


class FromEmbeddings(Wrapper):
    """Token ids have no gradient to penalise."""

    def forward(self, embeddings):
        return self.net(inputs_embeds=embeddings).last_hidden_state


def autoencoder():
    net = pytest.importorskip("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        **UNET_SIZES,
    )
    return Autoencoder(net), torch.randn(2, 3, 8, 8)


def unet(**config):
    net = pytest.importorskip("diffusers").UNet2DModel(
        down_block_types=["ResnetDownsampleBlock2D", "AttnDownBlock2D"],
        up_block_types=["AttnUpBlock2D", "ResnetUpsampleBlock2D"],
        **UNET_SIZES,
        **config,
    )
    return Denoiser(net), torch.randn(2, 3, 8, 8)


def scale_shift_unet():
    return unet(resnet_time_scale_shift="scale_shift")


def prompted_unet():
    net = pytest.importorskip("diffusers").UNet2DConditionModel(
        down_block_types=["DownBlock2D"] * 2,
        up_block_types=["UpBlock2D"] * 2,
        cross_attention_dim=8,
        attention_head_dim=2,
        **UNET_SIZES,
    )
    return PromptedDenoiser(net), torch.randn(2, 3, 8, 8)


def convnext():
    timm = pytest.importorskip("timm")
    sizes = {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "num_classes": 5}
    return timm.models.ConvNeXt(ls_init_value=1.0, **sizes), torch.randn(2, 3, 64, 64)


def text_model(kind):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(kind, **TEXT_SIZES)
    net = transformers.AutoModel.from_config(config, attn_implementation="eager")
    return FromEmbeddings(net), torch.randn(2, 5, 16)


def llama():
    return text_model("llama")


def gemma():
    return text_model("gemma")


def qwen3():
    return text_model("qwen3")


def scrambled(model):
    """Norms start with weights of 1 or 0, which would hide a wrong formula."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model


def library_class(path):
    module, name = path.rsplit(".", 1)
    return getattr(pytest.importorskip(module), name)
