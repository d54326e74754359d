"""Which backend runs a job, and on what."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import joblib
import torch

from ..errors import ConfigError, FastDQNError
from .base import Backend

MOST_DEFAULT_THREADS = 16

Outcome = TypeVar("Outcome")


class Choice(NamedTuple):
    """A backend on a device, and why it was chosen."""

    name: str
    device: torch.device
    threads: int
    reason: str

    @property
    def module(self) -> Backend:
        """The backend itself, imported on first use."""
        return cast(Backend, importlib.import_module(f"{__package__}.{self.name}"))


def cores() -> int:
    """The cores that this process may use, under its affinity and its container's quota."""
    return joblib.cpu_count()


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ConfigError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from None
    if device.type == "cpu":
        return torch.device("cpu")
    found = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if found and found.type == device.type else 0
    if (device.index or 0) >= count:
        raise ConfigError(f"device {name} is not available: torch finds {count} of that kind")
    return torch.device(device.type, device.index or 0)


def candidates(
    backend: str, device: str, threads: int | None, *, table: bool = False, hosted: bool = False
) -> list[Choice]:
    """The backends to try, best first. A Q-table or a hosted task is no work for a GPU."""
    needs_cpu = "a Q-table" if table else "a Gymnasium environment" if hosted else ""
    if backend == "triton" and needs_cpu:
        raise ConfigError(f"--backend triton cannot run {needs_cpu}; use numba or torch")
    if device != "auto":
        place, reason = _device(device), f"--device {device}"
    elif backend == "numba" or (needs_cpu and backend == "auto"):
        place, reason = _device("cpu"), f"best for {needs_cpu}"
    elif torch.cuda.is_available():
        place, reason = _device("cuda"), "found a GPU"
    else:
        place, reason = _device("cpu"), "no GPU found"

    nvidia = place.type == "cuda" and torch.version.cuda is not None
    if backend == "numba" and place.type != "cpu":
        raise ConfigError(f"--backend numba runs on the CPU, not on {place}")
    if backend == "triton" and not nvidia and os.environ.get("TRITON_INTERPRET") != "1":
        raise ConfigError("--backend triton needs an NVIDIA GPU (or TRITON_INTERPRET=1 on a CPU)")
    fused = ["numba"] if place.type == "cpu" else ["triton"] if nvidia and not needs_cpu else []
    names, reason = ([*fused, "torch"], reason) if backend == "auto" else ([backend], "as asked")
    # torch's threads gain little on operations this small, and stall badly on a busy machine.
    usual = {"numba": MOST_DEFAULT_THREADS}
    return [Choice(n, place, min(threads or usual.get(n, 1), cores()), reason) for n in names]


def first_that_works(
    choices: Sequence[Choice], attempt: Callable[[Choice], Outcome], say: Callable[[str], None]
) -> Outcome:
    """What `attempt` gives with the first backend that can run here."""
    choice, *others = choices
    try:
        return attempt(choice)
    except FastDQNError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        problem = f"the {choice.name} backend cannot run here ({cause})"
        if not others:
            raise ConfigError(problem) from error
    say(f"{problem}; using {others[0].name} instead, which is slower")
    return first_that_works(others, attempt, say)
