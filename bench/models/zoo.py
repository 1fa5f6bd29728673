"""Builds each model with its step, on the default device. On the CPU the inputs shrink."""

from importlib import import_module
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, bfloat16, float16, float32, nn

from bench.models.steps import Step

Built = tuple[nn.Module, Step]


def _size(on_gpu: int, on_cpu: int = 2) -> int:
    return on_cpu if torch.get_default_device().type == "cpu" else on_gpu


def _last(operand: Any, dtype: torch.dtype = float32) -> Any:
    return operand.to(dtype, memory_format=torch.channels_last)


def _images(batch: int, *shape: int) -> Tensor:
    return torch.randn(_size(batch), *shape)


def vision(library: str, name: str, batch: int, side: int = 224, penalty: bool = False) -> Built:
    if library == "timm":
        model = import_module("timm").create_model(name)
    else:
        model = import_module("torchvision").models.get_model(name)
    inputs = (_last(_images(batch, 3, side, side)),)
    return _last(model), Step("penalty", inputs) if penalty else Step("training", inputs, {}, True)


def llama() -> Built:
    transformers = import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=1000,
        num_hidden_layers=4,
        hidden_size=2048,
        intermediate_size=5632,
        num_attention_heads=16,
        use_cache=False,
    )
    tokens = torch.randint(1000, (_size(8), _size(2048)))
    return transformers.LlamaModel(config).to(bfloat16), Step("training", (tokens,))


def text(family: str, batch: int, length: int, **sizes: Any) -> Built:
    transformers = import_module("transformers")
    model = getattr(transformers, f"{family}Model")(
        getattr(transformers, f"{family}Config")(**sizes)
    )
    return model, Step("training", (torch.randint(1000, (_size(batch), _size(length))),), {}, True)


def dit() -> Built:
    model = import_module("diffusers").DiTTransformer2DModel(num_layers=4).to(bfloat16)
    labels, latents = torch.ones(_size(64), dtype=torch.long), _images(64, 4, 32, 32).bfloat16()
    return model, Step("training", (latents,), {"timestep": labels, "class_labels": labels})


def unet(is_training: bool) -> Built:
    model = import_module("diffusers").UNet2DModel(
        in_channels=4,
        out_channels=4,
        block_out_channels=(320, 640, 1280),
        layers_per_block=1,
        attention_head_dim=64,
        down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
    )
    batch, dtype, side = *((16, float32) if is_training else (2, float16)), _size(64, 8)
    inputs = _last(_images(batch, 4, side, side), dtype), torch.ones(_size(batch))
    step = Step("training", inputs, autocast=True) if is_training else Step("inference", inputs)
    return _last(model, dtype), step


def vae_decoder() -> Built:
    autoencoder = import_module("diffusers").AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
    latents = _last(_images(1, 4, _size(128, 4), _size(128, 4)), float16)
    return _last(autoencoder.decoder, float16), Step("inference", (latents,))


def segmenter() -> Built:
    """The full-resolution stages of a medical segmenter."""
    model: Any = nn.Sequential()
    for a, b in pairwise((1, 32, 32, 64, 64)):
        convolution = nn.Conv3d(a, b, 3, 1 + (b == 2 * a), 1)
        model.extend((convolution, nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU(inplace=True)))
    volumes = _images(2, 1, *[_size(128, 8)] * 3)
    return model.to(memory_format=torch.channels_last_3d), Step("training", (volumes,), {}, True)


def critic() -> Built:
    """A Wasserstein critic, with layer norms over channels and pixels."""
    model = nn.Sequential()
    for at, (a, b) in enumerate(pairwise((3, 64, 128, 256, 512))):
        norm = nn.LayerNorm([b, 32 >> at, 32 >> at])
        model.extend((nn.Conv2d(a, b, 4, 2, 1), norm, nn.LeakyReLU(0.2)))
    return model.append(nn.Conv2d(512, 1, 4)), Step("penalty", (_images(64, 3, 64, 64),))
