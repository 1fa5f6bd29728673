"""Where `make bench` puts what it builds and fetches."""

import os
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build"))
STREAMING_LIBRARY = BUILD / "python/bench/libbench_streaming.so"
ONEDNN_LIBRARIES = BUILD / "onednn/lib"
