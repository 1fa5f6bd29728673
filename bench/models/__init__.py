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
