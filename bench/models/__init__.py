"""Whole steps of real models, from torchvision, timm, transformers and diffusers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.models import zoo


class Workload(NamedTuple):
    name: str
    build: Callable[[], zoo.Built]


_torchvision, _timm = (
    partial(partial, zoo.vision, "torchvision"),
    partial(partial, zoo.vision, "timm"),
)

WORKLOADS = (
    Workload("resnet50", _torchvision("resnet50", 128)),
    Workload("efficientnet_b0", _timm("efficientnet_b0", 128)),
    Workload("convnext_tiny", _timm("convnext_tiny", 64)),
    Workload("vit_base", _timm("vit_base_patch16_224", 64)),
    Workload("llama", zoo.llama),
    Workload("dit", zoo.dit),
    Workload("unet_train", partial(zoo.unet, is_training=True)),
    Workload("unet_infer", partial(zoo.unet, is_training=False)),
    Workload("vae_decoder", zoo.vae_decoder),
    Workload("segmenter_3d", zoo.segmenter),
    Workload("resnet50_penalty", _torchvision("resnet50", 32, penalty=True)),
    Workload("resnet18_penalty", _torchvision("resnet18", 128, 32, penalty=True)),
    Workload("mobilenet_penalty", _torchvision("mobilenet_v2", 32, 128, penalty=True)),
    Workload("critic_penalty", zoo.critic),
)

# These are not timed. They add to the shapes of `bench.calls`.
OTHER_WORKLOADS = (
    Workload("densenet121", _torchvision("densenet121", 64)),
    Workload("mobilenet_v3", _torchvision("mobilenet_v3_large", 256)),
    Workload("regnet_y", _timm("regnety_032", 128)),
    Workload("inception_v3", _timm("inception_v3", 96, 299)),
    Workload("efficientnet_v2", _timm("efficientnetv2_s", 64, 288)),
    Workload("resnet_v2_gn", _timm("resnetv2_50d_gn", 64)),
    Workload("swin_tiny", _timm("swin_tiny_patch4_window7_224", 128)),
    Workload("poolformer", _timm("poolformer_s24", 128)),
    Workload("eva02_base", _timm("eva02_base_patch14_224", 64)),
    Workload("bert", partial(zoo.text, "Bert", 48, 384)),
    Workload("gpt2", partial(zoo.text, "GPT2", 16, 1024, use_cache=False)),
    Workload("qwen3", partial(zoo.text, "Qwen3", 4, 2048, num_hidden_layers=4, use_cache=False)),
)
