"""What a norm's owner knows of its neighbours, and so where a norm may differ from stock unseen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from trimtab.torch._checkpoint import as_in_first_run
from trimtab.torch._convert.convolutions import CONVOLUTIONS
from trimtab.torch._convert.originals import runs_as_stock
from trimtab.torch._habits import autocast_dtype
from trimtab.torch._layouts import strides_of
from trimtab.torch._stock import kernels_take

PRODUCTS = (nn.Linear, *CONVOLUTIONS)
READERS = (*PRODUCTS, nn.Identity, nn.Dropout)  # the last two may hand a result on to a product


class Site(NamedTuple):
    after: Sequence[Any] = ()  # the result goes through these in turn, and nowhere else
    before: Any = None  # the input comes from this module, and goes nowhere else
    keeps_input: bool = False  # a rule vouches that nobody changes the input afterwards

    def reader_casts(self, x: Tensor) -> bool:
        """Whether the only reader would round a float32 result to x's dtype."""
        return autocast_dtype(x) is x.dtype and self._readers_weight() is not None

    def reader_is_channels_last(self) -> bool:
        """Such a convolution gives the same, channels-last, for an input in any layout."""
        weight = self._readers_weight()
        return weight is not None and strides_of(weight).suggests_last

    def input_stays(self) -> bool:
        return self.keeps_input or (
            type(self.before) in PRODUCTS and as_in_first_run(runs_as_stock(self.before))
        )

    def _readers_weight(self) -> Any:
        for module in self.after:
            cls = type(module)
            if cls not in READERS or not as_in_first_run(runs_as_stock(module)):
                break
            if cls in PRODUCTS:
                weight = module._parameters.get("weight")
                return weight if kernels_take(weight) else None
            if cls is nn.Dropout and module.training and module.p > 0:
                break  # its mask depends on the layout, and its rounding on the dtype
        return None


ALONE = Site()
