"""What trimtab refuses, a converted module leaves to its class: it works or raises as it did."""

import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor

from trimtab import _native
from trimtab.torch._host import FLOATS
from trimtab.torch._norm.checks import REFUSALS


def unless_refused(run: Callable[..., Any], x: Any, *arguments: Any) -> Any:
    """Gives `run(*arguments)`, or None. A compiler meets the library's own checks too late, so the
    usual ones are made on `x` here."""
    if not (isinstance(x, Tensor) and x.dtype in FLOATS and x.dim() <= _native.MAX_RANK):
        return None
    try:
        return run(*arguments)
    except REFUSALS as error:
        if type(error) not in REFUSALS:  # such as a lack of memory
            raise
        if str(error).startswith("device:"):
            if type(error) is not NotImplementedError:
                raise
            warnings.warn(f"trimtab leaves this call to PyTorch: {error}", stacklevel=2)
    return None
