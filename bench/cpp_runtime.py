"""Loads oneDNN's C++ runtime, when imported.

A process uses the first libstdc++ that it loads. PyTorch would load the system's, which may be too
old for oneDNN, while the newer one serves both.
"""

import ctypes

from bench.build import ONEDNN_LIBRARIES

if ONEDNN_LIBRARIES.exists():
    ctypes.CDLL(str(ONEDNN_LIBRARIES / "libstdc++.so.6"))
