"""Where `make bench` puts what it builds and fetches."""

import os
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build"))
GRU_STEP_LIBRARY = BUILD / "python/bench/libbench_gru_step.so"
ONEDNN_LIBRARIES = BUILD / "onednn/lib"
