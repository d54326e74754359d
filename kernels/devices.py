"""Where memory lives and work runs. Naming the CPU, or finding no GPU, needs no import of torch."""

import contextlib
import ctypes
import dataclasses
import importlib.util
import runpy
import sys
from pathlib import Path

from .lazy_torch import is_loaded, torch


@dataclasses.dataclass(frozen=True)
class Device:
    """A `torch.device`'s type and index, which need no import of torch."""

    type: str
    index: int | None = None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    @property
    def in_torch(self) -> "torch.device":
        """The same device as torch's own object."""
        return torch.device(str(self))

    def current(self) -> contextlib.AbstractContextManager[object]:
        """A block in which a GPU is torch's current one."""
        if self.index is None:
            return contextlib.nullcontext()
        return torch.accelerator.device_index(self.index)


CPU = Device("cpu")


def may_have_gpu() -> bool:
    """False only if torch cannot find one: it is built for none, or NVIDIA's driver is absent."""
    if is_loaded():  # so asking it costs nothing
        return True
    if not (spec := importlib.util.find_spec("torch")):
        return False
    try:
        build = runpy.run_path(str(Path(str(spec.origin)).with_name("version.py")))
        cuda, hip = build["cuda"], build["hip"]
    except Exception:  # an unusual installation, so torch must say
        return True
    if cuda:
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    return bool(hip)
