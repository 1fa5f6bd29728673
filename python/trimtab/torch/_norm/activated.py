"""Keeps a norm's `activation=` from the tools that would pass it by."""

import re
import sys
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from trimtab._activations import Activation

_REBUILDS_NORMS = re.compile("^_*(fuse|fold|freeze|convert|revert|from_float)(_|$)")


class WithActivation(nn.Module):
    """A base for the subclasses of torch.nn's norms that apply an activation."""

    activation: Activation
    negative_slope: float

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "activation":
            self._insist_on_calls()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.eps = state["eps"]
        self._insist_on_calls()

    def _insist_on_calls(self) -> None:
        """A TransformerEncoderLayer computes its layer norms itself, unless one has a hook."""
        hooks = self._forward_pre_hooks
        for key in [key for key, hook in hooks.items() if hook is _be_called]:
            del hooks[key]
        if self.activation is not None and isinstance(self, nn.LayerNorm):
            self.register_forward_pre_hook(_be_called)

    @property
    def eps(self) -> Any:
        """Whatever folds or replaces a norm reads this, and there is no other way to object."""
        if not is_dynamo_compiling() and vars(self).get("activation") is not None:
            reader = sys._getframe(1).f_code
            if _REBUILDS_NORMS.search(reader.co_name) and "activation" not in reader.co_names:
                raise ValueError(
                    f"activation: {reader.co_name} would drop this {type(self).__name__}'s "
                    f"{self.activation!r}. Make it a module of its own, which convert fuses."
                )
        return self._eps

    @eps.setter
    def eps(self, value: Any) -> None:
        # The base classes print the first, and Dynamo can read only the second.
        vars(self).update(eps=value, _eps=value)

    def extra_repr(self) -> str:
        text = super().extra_repr()
        if self.activation is not None:
            text += f", activation={self.activation!r}"
        if self.activation == "leaky_relu":
            text += f", negative_slope={self.negative_slope}"
        return text


def _be_called(module: nn.Module, args: Any) -> None:
    pass
