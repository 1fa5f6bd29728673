"""What `make bench` builds and fetches."""

import ctypes
import os
from functools import cache
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build"))
ONEDNN_LIBRARIES = BUILD / "onednn/lib"


@cache
def library() -> ctypes.CDLL:
    """The benchmark's C code, and through it libtrimtab."""
    path = BUILD / "python/bench/libbench_c.so"
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}, which `make bench` builds")
    loaded = ctypes.CDLL(str(path))
    for function in loaded.trimtab_last_error, loaded.open_stream, loaded.repeat_step:
        function.restype = ctypes.c_char_p
    return loaded
