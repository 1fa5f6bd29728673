"""What trimtab refuses, a converted module leaves to its class: it works or raises as it did."""

import warnings
from typing import Any

from torch import Tensor

from trimtab import _native
from trimtab.torch._host import FLOATS
from trimtab.torch._norm.checks import REFUSALS


def is_within_limits(x: Any) -> bool:
    """A compiler meets the library's own checks too late for the class to take over."""
    return isinstance(x, Tensor) and x.dtype in FLOATS and x.dim() <= _native.MAX_RANK


def is_refusal(error: Exception) -> bool:
    """False for a fault, such as a lack of memory. Warns of a device that has no kernels."""
    if not str(error).startswith("device:"):
        return type(error) in REFUSALS
    if type(error) is NotImplementedError:
        warnings.warn(f"trimtab leaves this call to PyTorch: {error}", stacklevel=3)
    return type(error) is NotImplementedError
