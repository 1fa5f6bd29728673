"""An image decoder in the manner of a latent diffusion model's."""

from torch import nn

WIDTHS = (512, 512, 256, 128)
LAYERS_OF_EACH_WIDTH = 6
GROUPS = 32


def decoder() -> nn.Module:
    """Doubles the height and the width of its input before each stage but the first."""
    layers: list[nn.Module] = []
    channels = WIDTHS[0]
    for width in WIDTHS:
        if layers:
            layers.append(nn.Upsample(scale_factor=2))
        for _ in range(LAYERS_OF_EACH_WIDTH):
            layers += nn.GroupNorm(GROUPS, channels), nn.SiLU(), nn.Conv2d(channels, width, 3, 1, 1)
            channels = width
    return nn.Sequential(*layers)
