"""Calls the public C API as a C program would, with its outputs and workspace made beforehand.

The array functions choose a call's passes and allocate for them. Those passes are then repeated
through ctypes, on structs that are read from the header.
"""

import ctypes
import re
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from bench.build import library
from trimtab import _native
from trimtab._arrays.call import Call
from trimtab._arrays.views import View

HEADER = Path(__file__).parents[1] / "include/trimtab.h"
_TYPES: dict[str, Any] = {
    "size_t": ctypes.c_size_t,
    "bool": ctypes.c_bool,
    "double": ctypes.c_double,
    "int64_t": ctypes.c_int64,
    "trimtab_device": ctypes.c_int32 * 2,
    "trimtab_parallel_for": c_void_p,
}


def repeating(run: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """Runs array functions once. Each later call rewrites their results from C, and gives those."""
    passes = []
    run_pass = Call.run_pass

    def record(call: Call, function: str, options: dict[str, Any], views: dict[str, View]) -> None:
        passes.append(_Pass(function, options, views, device).run)
        run_pass(call, function, options, views)

    with patch.object(Call, "run_pass", record):
        results = run()

    def repeat() -> Any:
        for each in passes:
            if each():
                raise RuntimeError(library().trimtab_last_error().decode())
        return results

    return repeat


class _Pass:
    def __init__(
        self, function: str, options: dict[str, Any], views: dict[str, View], device: torch.device
    ) -> None:
        where = int(device.type == "cuda"), device.index or 0
        tensors = {name: _tensor(view, where) for name, view in views.items()}
        args = _struct(f"{function}_args", **{n: ctypes.addressof(t) for n, t in tensors.items()})
        family = function.partition("_")[0]
        description = _struct(family, **options, axis_count=len(options.get("axes", ())))
        context = _struct("context", device=where)
        if device.type == "cuda":
            context.stream = torch.cuda.current_stream().cuda_stream
        else:
            context.parallel_for, context.pool = torch_threads()
        arguments, size = (byref(context), byref(description), byref(args)), ctypes.c_size_t()
        getattr(library(), f"trimtab_{function}_workspace")(*arguments, byref(size))
        workspace = torch.empty(size.value, dtype=torch.uint8, device=device)
        context.workspace, context.workspace_bytes = workspace.data_ptr(), size.value
        self.run = partial(getattr(library(), f"trimtab_{function}"), *arguments)
        vars(self.run)["memory"] = dict(views), tensors, workspace  # known to C only by address


def torch_threads() -> tuple[c_void_p, c_void_p]:
    """A context's parallel_for and pool."""
    pool = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    return ctypes.cast(library().run_on_torch_threads, c_void_p), ctypes.cast(pool, c_void_p)


def _tensor(view: View, device: tuple[int, int]) -> Any:
    shape, dtype, strides = view.form
    layout = {"rank": len(shape), "shape": shape, "strides": strides}
    code = _native.DTYPES.index(dtype)
    return _struct("tensor", data=view.address, device=device, dtype=code, **layout)


def _struct(name: str, **values: Any) -> Any:
    """It passes over the values that it has no field for."""
    made = _struct_type(name)()
    for field, _ in made._fields_:
        if field in values:
            setattr(made, field, values[field])
    made.size = ctypes.sizeof(made)
    return made


@cache
def _struct_type(name: str) -> Any:
    header = re.sub(r"/\*.*?\*/|\bconst\b", "", HEADER.read_text(), flags=re.DOTALL)
    (body,) = re.findall(rf"struct trimtab_{name} {{(.*?)}}", header, re.DOTALL)
    fields = []
    for declaration in body.split(";")[:-1]:
        kind, names = declaration.split(None, 1)
        for star, field, rank in re.findall(r"(\*?)(\w+)(\[\w+\])?", names):
            element = c_void_p if star else _TYPES.get(kind, ctypes.c_int32)  # as an enum is
            fields.append((field, element * 8 if rank else element))
    return type(name, (ctypes.Structure,), {"_fields_": fields})
