"""Lets a convolution module run its class's forward pass, and routes its higher derivatives."""

from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from trimtab.torch._convert.binding import Runner
from trimtab.torch._convert.originals import FORWARDS
from trimtab.torch._convolution import route_convolution, route_convolutions_since
from trimtab.torch._private import next_sequence_number

CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


class RoutedConvolution(Runner):
    def __init__(self, cls: type[nn.Module]) -> None:
        super().__init__(cls.forward, cls)
        self.ends_in_convolution = FORWARDS.get(cls) is cls.forward

    def run(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self.replaces(module, *args, **kwargs)
        first = next_sequence_number()
        y = self.replaces(module, *args, **kwargs)
        if type(y) is Tensor and y.requires_grad:
            if self.ends_in_convolution:
                route_convolution(y)
            else:
                route_convolutions_since(y, first)
        return y
