"""ResNets that compute as torchvision's do.

As there, no ReLU follows its norm in a Sequential, so `convert` fuses none of them.
"""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

CLASSES = 1000
WIDTHS = (64, 128, 256, 512)
# Trained networks have small weights here. With ones, rounding swamps a deep network's gradients.
LAST_NORM_WEIGHT = 0.2

# Each convolution's output channels, kernel size and stride.
Branch = Sequence[tuple[int, int, int]]


class _Block(nn.Module):
    def __init__(self, channels: int, branch: Branch) -> None:
        super().__init__()
        inputs = channels, *(width for width, _, _ in branch[:-1])
        layers = [_normed_convolution(n, *spec) for n, spec in zip(inputs, branch, strict=True)]
        nn.init.constant_(layers[-1].get_parameter("1.weight"), LAST_NORM_WEIGHT)
        self.branch = nn.ModuleList(layers)
        self.width, stride = branch[-1][0], max(stride for _, _, stride in branch)
        keeps_shape = self.width == channels and stride == 1
        self.shortcut = (
            nn.Identity() if keeps_shape else _normed_convolution(channels, self.width, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        *inner, last = self.branch
        y = x
        for layer in inner:
            y = layer(y).relu_()
        total: Tensor = last(y).add_(self.shortcut(x))
        return total.relu_()


def _normed_convolution(channels: int, width: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width))


def _resnet(depths: Sequence[int], branch: Callable[[int, int], Branch]) -> nn.Module:
    channels = WIDTHS[0]
    layers = [_normed_convolution(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for width, depth in zip(WIDTHS, depths, strict=True):
        for position in range(depth):
            stride = 2 if position == 0 and width != WIDTHS[0] else 1
            block = _Block(channels, branch(width, stride))
            layers.append(block)
            channels = block.width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(*layers, *head)


def resnet18() -> nn.Module:
    return _resnet((2, 2, 2, 2), lambda width, stride: [(width, 3, stride), (width, 3, 1)])


def resnet50() -> nn.Module:
    return _resnet(
        (3, 4, 6, 3), lambda width, stride: [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    )
