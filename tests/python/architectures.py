"""Real architectures, built small. Each gives a module and the shape of its one input."""

from functools import partial

import library_models as small
import pytest
import torch
from library_models import TEXT_SIZES, FromEmbeddings, Wrapper

IMAGES, TEXT = (3, 3, 32, 32), (2, 5, 16)


def torchvision(name, side=32, **sizes):
    models = pytest.importorskip("torchvision").models
    return getattr(models, name)(num_classes=5, **sizes), (3, 3, side, side)


def torchvision_resnet(block, **sizes):
    resnet = pytest.importorskip("torchvision").models.resnet
    return resnet.ResNet(getattr(resnet, block), [1] * 4, 5, **sizes), (3, 3, 40, 40)


def torchvision_densenet():
    return pytest.importorskip("torchvision").models.DenseNet(4, (2, 2), 8, num_classes=5), IMAGES


def torchvision_convnext():
    convnext = pytest.importorskip("torchvision").models.convnext
    stages = [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 2)]
    return convnext.ConvNeXt(stages, 0.2, num_classes=5), IMAGES


def torchvision_vit():
    models = pytest.importorskip("torchvision").models
    return models.VisionTransformer(32, 8, 2, 2, 16, 24, dropout=0.1, num_classes=5), IMAGES


def torchvision_swin():
    models = pytest.importorskip("torchvision").models
    return models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=5), IMAGES


def timm(name, side=32, **sizes):
    model = pytest.importorskip("timm").create_model(name, num_classes=5, **sizes)
    return model, (3, 3, side, side)


def text(family, **sizes):
    library = pytest.importorskip("transformers")
    config = getattr(library, f"{family}Config")(**TEXT_SIZES | {"pad_token_id": 0} | sizes)
    name = {"T5": "T5EncoderModel"}.get(family, f"{family}Model")
    return FromEmbeddings(getattr(library, name)(config)), TEXT


class FromFirstArgument(Wrapper):
    def forward(self, x):
        return self.net(x).last_hidden_state


def signal(family, shape, **sizes):
    library = pytest.importorskip("transformers")
    config = getattr(library, f"{family}Config")(**sizes)
    return FromFirstArgument(getattr(library, f"{family}Model")(config)), shape


class Labelled(Wrapper):
    def forward(self, x):
        labels = torch.arange(x.shape[0], device=x.device)
        return self.net(x, timestep=labels * 100, class_labels=labels).sample


def diffusers(name, wrapper, shape, **sizes):
    return wrapper(getattr(pytest.importorskip("diffusers"), name)(**sizes)), shape


def unet(shape=(2, 3, 8, 8), **sizes):
    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    return diffusers("UNet2DModel", small.Denoiser, shape, **small.UNET_SIZES | blocks | sizes)


_TRANSFORMER = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
_ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
_PATCHES = _ENCODER | {"image_size": 32, "patch_size": 8}
_STAGES = {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16)}

QUICK = {
    "torchvision resnet": partial(torchvision_resnet, "BasicBlock"),
    "torchvision densenet": torchvision_densenet,
    "torchvision convnext": torchvision_convnext,
    "timm efficientnet": partial(timm, "test_efficientnet", 64),
    "timm pre-activation resnet": partial(timm, "resnetv2_18", 64, layers=(1, 1), channels=(8, 16)),
    "timm vit": partial(timm, "vit_tiny_patch16_224", **_TRANSFORMER),
    "transformers llama": partial(text, "Llama"),
    "transformers bert": partial(text, "Bert"),
    "transformers t5": partial(text, "T5", d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=2),
    "diffusers unet": unet,
    "diffusers autoencoder": partial(
        diffusers,
        "AutoencoderKL",
        small.Autoencoder,
        (1, 3, 8, 8),
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        **small.UNET_SIZES,
    ),
    "diffusers dit": partial(
        diffusers,
        "DiTTransformer2DModel",
        Labelled,
        (2, 4, 8, 8),
        num_attention_heads=2,
        attention_head_dim=8,
        num_layers=2,
        sample_size=8,
    ),
}
OTHERS = {
    "torchvision resnext": partial(torchvision_resnet, "Bottleneck", groups=4, width_per_group=2),
    "torchvision mobilenet v2": partial(torchvision, "mobilenet_v2", 64, width_mult=0.25),
    "torchvision mobilenet v3": partial(torchvision, "mobilenet_v3_small", 64, width_mult=0.5),
    "torchvision shufflenet": partial(torchvision, "shufflenet_v2_x0_5", 64),
    "torchvision squeezenet": partial(torchvision, "squeezenet1_1"),
    "torchvision mnasnet": partial(torchvision, "mnasnet0_5", 64),
    "torchvision regnet": partial(torchvision, "regnet_y_400mf", 64),
    "torchvision googlenet": partial(torchvision, "googlenet", 64, init_weights=False),
    "torchvision vit": torchvision_vit,
    "torchvision swin": torchvision_swin,
    "timm convnext": partial(timm, "convnext_tiny", **_STAGES),
    "timm convnext v2": partial(timm, "convnextv2_atto", **_STAGES),
    "timm group norm efficientnet": partial(timm, "test_efficientnet_gn", 64),
    "timm evonorm efficientnet": partial(timm, "test_efficientnet_evos", 64),
    "timm byobnet": partial(timm, "test_byobnet", 64),
    "timm nfnet": partial(timm, "test_nfnet", 64),
    "timm mambaout": partial(timm, "test_mambaout"),
    "timm poolformer": partial(timm, "poolformer_s12", 64),
    "timm mixer": partial(timm, "mixer_s32_224", 64, img_size=64),
    "timm eva": partial(timm, "eva02_tiny_patch14_224", **_TRANSFORMER),
    "timm ghostnet": partial(timm, "ghostnet_050", 64),
    "timm edgenext": partial(timm, "edgenext_xx_small", 64),
    "transformers gpt2": partial(text, "GPT2", n_embd=16, n_layer=2, n_head=2),
    "transformers gemma2": partial(text, "Gemma2"),
    "transformers qwen3": partial(text, "Qwen3"),
    "transformers olmo2": partial(text, "Olmo2"),
    "transformers cohere": partial(text, "Cohere"),
    "transformers neox": partial(text, "GPTNeoX"),
    "transformers deberta": partial(text, "Deberta"),
    "transformers dinov2": partial(signal, "Dinov2", IMAGES, **_PATCHES),
    "transformers convnext": partial(
        signal, "ConvNext", IMAGES, num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]
    ),
    "transformers resnet": partial(
        signal, "ResNet", IMAGES, embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]
    ),
    "transformers segformer": partial(
        signal,
        "Segformer",
        IMAGES,
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[2] * 4,
    ),
    "diffusers scale-shift unet": partial(unet, resnet_time_scale_shift="scale_shift", dropout=0.2),
    "diffusers prompted unet": partial(
        diffusers,
        "UNet2DConditionModel",
        small.PromptedDenoiser,
        (2, 3, 8, 8),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        **small.UNET_SIZES,
    ),
}
