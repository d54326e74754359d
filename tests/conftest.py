import atexit
import gc
import os
from pathlib import Path

import pytest

# Each full collection walks all of torch's objects. The commands set the same threshold.
gc.set_threshold(50_000)

import torch  # noqa: E402

# Compiled code stays out of the user's own caches. Workers and subprocesses inherit these, and
# `pytest --cache-clear` empties them.
CACHES = Path(__file__).resolve().parents[1] / ".pytest_cache" / "d" / "compiled"
for _name in ("FASTDQN", "NUMBA", "TRITON", "TORCHINDUCTOR"):
    os.environ.setdefault(f"{_name}_CACHE_DIR", str(CACHES / _name.lower()))

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_collection_modifyitems(items):
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
