"""FX's symbolic tracing, which would step into a module that is not torch.nn's."""

from typing import Any

from torch import nn
from torch.fx import Proxy


def as_leaf(module: nn.Module, input: Any, **keywords: Any) -> Any:
    """Records one call of `module`, as FX does for torch.nn's. Without a proxy, gives None."""
    if not isinstance(input, Proxy):
        return None
    tracer: Any = input.tracer
    path = tracer.path_of_module(module)
    given = {name: value for name, value in keywords.items() if value is not None}
    return tracer.create_proxy("call_module", path, (input,), given) if path else None
