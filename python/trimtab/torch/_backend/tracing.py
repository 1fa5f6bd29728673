"""Tells a converted module that Dynamo traces it for one of our backends."""

from typing import Any

from trimtab.torch._private import dynamo_output
from trimtab.torch._stock import constant_when_compiled


@constant_when_compiled
def is_for_our_backend() -> bool:
    """Dynamo keeps a graph only for the backend that it was traced for."""

    backend: Any = dynamo_output().compiler_fn
    backend = getattr(backend, "_torchdynamo_orig_backend", backend)
    backend = getattr(getattr(backend, "__self__", None), "backend_compile_fn", backend)  # DDP's
    name = getattr(backend, "compiler_name", getattr(backend, "__name__", ""))
    return name in ("trimtab", "trimtab_inductor")
