"""Refuses a run that will not fit, before anything is allocated."""

import contextlib
import math
from pathlib import Path

import psutil
import torch

from .errors import ConfigError
from .kernels.cpu.job import split_batch
from .kernels.state import shapes
from .plan import Plan

MOST_RECORDS = 2**31 - 1
USABLE_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def size_text(size: float) -> str:
    """A number of bytes, in kB, MB or GB."""
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name}"


def needed(plan: Plan) -> int:
    """The bytes for one agent: its state, and the CPU loop's scratch memory that grows with it."""
    state = sum(map(math.prod, shapes(plan.program, plan.sizes).values()))
    _, shards = split_batch(plan.sizes.batch_size, plan.model)
    return 4 * (state + (shards + 1) * plan.model.size + 3 * plan.sizes.batch_size)


def available(device: torch.device) -> int:
    """The bytes that are free on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return free


def room_for(plan: Plan, device: torch.device) -> int:
    """How many agents fit on `device` together, with some left for compiling and evaluating."""
    return int(USABLE_SHARE * available(device)) // needed(plan)


def check(plan: Plan, device: torch.device, free: int | None = None) -> None:
    """Raise unless one agent fits in `free` bytes, or else in all that `device` has free."""
    size, free = needed(plan), available(device) if free is None else free
    if size > free:
        replay = plan.sizes.capacity * plan.program.record_size * 4
        raise ConfigError(
            f"this run needs {size_text(size)} on {device} ({size_text(replay)} for the replay), "
            f"but {size_text(free)} is free; lower --buffer-size, --num-envs or --hidden"
        )
    if plan.sizes.capacity > MOST_RECORDS:
        raise ConfigError(f"--buffer-size may be at most {MOST_RECORDS:,}")
