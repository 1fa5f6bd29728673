"""Calls cuDNN's C API."""

import ctypes
from ctypes import byref, c_void_p
from functools import cache

import torch
from torch import Tensor

# From cudnn_graph.h.
DATA_TYPES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 9}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcudnn.so.9")  # the copy that PyTorch has loaded
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


@cache
def handle() -> c_void_p:
    return create("")


def use_current_stream() -> None:
    call("cudnnSetStream", handle(), c_void_p(torch.cuda.current_stream().cuda_stream))


def create(kind: str) -> c_void_p:
    created = c_void_p()
    call(f"cudnnCreate{kind}", byref(created))
    return created


def call(name: str, *arguments: object) -> None:
    """A tensor goes as its address, and a bare integer as a C int."""
    converted = (c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments)
    if status := getattr(_library(), name)(*converted):
        raise RuntimeError(f"{name}: {_library().cudnnGetErrorString(status).decode()}")
