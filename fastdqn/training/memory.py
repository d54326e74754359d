"""Refuses a run that will not fit, before anything is allocated."""

import contextlib
from pathlib import Path

import psutil

from fastdqn.backends.base import Footprint
from fastdqn.backends.choice import candidates, cause_of
from fastdqn.backends.frame_pool import usual_frames
from fastdqn.errors import ConfigError
from fastdqn.kernels import TILE
from fastdqn.kernels.devices import Device
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.network import Network
from fastdqn.kernels.state import allocated_bytes
from fastdqn.training.plan import Plan

MOST_TRANSITIONS = 2**31 - 1
USABLE_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def size_text(size: float) -> str:
    """A number of bytes, in kB, MB or GB."""
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name}"


def _frame_bytes(plan: Plan, count: int) -> int:
    return 4 * count * plan.algorithm.frames.size if plan.algorithm.frames else 0


def _picture_bytes(network: Network) -> int:
    """About what a thread takes for tiles of pictures and of their layers, to act and to learn."""
    return 4 * TILE * (2 * network.hidden_rows + 5 * network.inputs) if network.picture else 0


def _footprint(plan: Plan, device: Device | None) -> Footprint:
    """That of the first backend which can state one on `device`, with the state counted in."""
    c, state = plan.config, allocated_bytes(plan.program, plan.sizes)
    place = plan.device if device is None else str(device)
    for choice in candidates(c.backend, place, c.threads, **plan.backend_needs):
        with contextlib.suppress(Exception):  # building it will fail too, and say why
            each, shared = choice.module.footprint(plan.program, plan.sizes, choice.device)
            if choice.name == "numba":  # it leaves memory alone until it is needed
                each -= _frame_bytes(plan, plan.sizes.frames - usual_frames(plan.sizes))
                each += choice.threads * _picture_bytes(plan.network)
            return Footprint(state + each, shared)
    return Footprint(state)


def needed(plan: Plan, device: Device | None = None, seeds: int = 1) -> int:
    """The bytes for `seeds` in one loop on `device`, or else where the config puts them."""
    each, shared = _footprint(plan, device)
    return seeds * each + shared


def available(device: Device) -> int:
    """The bytes that are free on `device`, or that torch holds there for reuse."""
    if device.type == "cuda":
        try:
            gpu = device.index
            cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
            return torch.cuda.mem_get_info(gpu)[0] + cached
        except RuntimeError as error:
            raise ConfigError(f"{device} cannot be used ({cause_of(error)})") from error
    free = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return free


def room_for(plan: Plan, device: Device) -> int:
    """How many seeds fit on `device` together, with some left for compiling and evaluating."""
    each, shared = _footprint(plan, device)
    return max(0, int(USABLE_SHARE * available(device)) - shared) // each


def check(plan: Plan, device: Device, free: int | None = None) -> None:
    """Raise unless one seed fits in `free` bytes, or else in all that `device` has free."""
    size, free = needed(plan, device), available(device) if free is None else free
    length = "--rollout-steps" if plan.config.algorithm == "pqn" else "--buffer-size"
    if size > free:
        replay = plan.sizes.records * plan.algorithm.replay.size * 4
        replay += _frame_bytes(plan, usual_frames(plan.sizes))
        layers = (
            "the sizes of the layers" if plan.network.picture or plan.config.network else "--hidden"
        )
        raise ConfigError(
            f"this run needs {size_text(size)} on {device} ({size_text(replay)} for the replay), "
            f"but {size_text(free)} is free; lower {length}, --num-envs, --batch-size or "
            f"{layers}{'' if device.type == 'cpu' else ', or use --device cpu'}"
        )
    if plan.sizes.records > MOST_TRANSITIONS:
        raise ConfigError(f"{length} may give at most {MOST_TRANSITIONS:,} transitions")
