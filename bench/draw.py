"""Seeded random operands, so that every contender and the reference see the same values."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Draw:
    """With `widen`, the same seed gives the same rounded values as contiguous float64."""

    def __init__(self, device: torch.device, seed: int, *, widen: bool = False) -> None:
        self._generator = torch.Generator(device).manual_seed(seed)
        self._device = device
        self._widen = widen

    def normal(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        *,
        deviation: float = 1,
        centre: float = 0,
        layout: str = "",
    ) -> Tensor:
        """About `centre`, or as likely about its negative."""
        values = torch.empty(shape, dtype=dtype, device=self._device)
        values.normal_(std=deviation, generator=self._generator)
        if centre:
            values += values.new_tensor(centre).copysign(values)
        if self._widen:
            return values.double()
        if layout == "sliced":
            return torch.nn.functional.pad(values, (1, 2))[..., 1:-2]
        if layout == "swapped":
            return values.transpose(1, 2).contiguous().transpose(1, 2)
        fastest = {"last": 1, "transposed": -2}.get(layout, -1)
        return values.movedim(fastest, -1).contiguous().movedim(-1, fastest)

    def gradient_for(self, output: Tensor, dtype: torch.dtype) -> Tensor:
        """It takes the output's layout, so that no contender pays to transpose it."""
        return torch.empty_like(output).copy_(self.normal(output.shape, dtype))
