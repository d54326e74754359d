"""Which backend runs a job, and on what."""

import gc
import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import joblib

from fastdqn.backends.base import Backend
from fastdqn.errors import ConfigError, FastDQNError
from fastdqn.kernels.devices import CPU, Device, may_have_gpu
from fastdqn.kernels.lazy_torch import torch
from fastdqn.terminal.interrupts import Interrupted

MOST_DEFAULT_THREADS = 16

T = TypeVar("T")


class BackendChoice(NamedTuple):
    """A backend on a device, and why it was chosen, with all that failed before it."""

    name: str
    device: Device
    threads: int
    reason: str
    uncompiled: bool = False  # `torch` on a GPU, with eager phases in its graphs

    def with_torch(self) -> "BackendChoice":
        """The `torch` backend on the same device. No other runs a module that is not fused."""
        return self if self.name == "torch" else self._replace(name="torch", threads=1)

    @property
    def module(self) -> Backend:
        """The backend itself, imported on first use."""
        name = "uncompiled" if self.uncompiled else self.name
        return cast(Backend, importlib.import_module(f"{__package__}.{name}"))

    @property
    def label(self) -> str:
        """The name, as messages give it."""
        return f"uncompiled {self.name}" if self.uncompiled else self.name


def cause_of(error: BaseException) -> str:
    """One line on what went wrong, from under the wrappings that compilers add."""
    while inner := getattr(error, "inner_exception", None) or error.__cause__:
        error = inner
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def cores() -> int:
    """The cores that this process may use, under its affinity and its container's quota."""
    return joblib.cpu_count()


def _device(name: str) -> Device:
    if name == "cpu":
        return CPU
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ConfigError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from None
    if device.type == "cpu":
        return CPU
    found = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if found and found.type == device.type else 0
    if (device.index or 0) >= count:
        raise ConfigError(f"device {name} is not available: torch finds {count} of that kind")
    return Device(device.type, device.index or 0)


def _found() -> tuple[Device, str]:
    """The first GPU; or the CPU, and what torch warned of, which is how a broken driver shows."""
    if not may_have_gpu():
        return CPU, ""
    cuda = torch.cuda  # imported here, so that its warning filters last
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        if cuda.is_available():
            return Device("cuda", 0), ""
    return CPU, "".join(f"; {cause_of(cast(Warning, warning.message))}" for warning in said)


def candidates(
    backend: str,
    device: str,
    threads: int | None,
    *,
    table: bool = False,
    cpu_only: str = "",
    convolutions: bool = False,
    unfused: str = "",
) -> list[BackendChoice]:
    """The backends to try, best first. A Q-table or a `cpu_only` task is no work for a GPU.

    `convolutions` are, whatever the task, and only `torch` runs them there. Those on a GPU are
    followed by those on the CPU, unless `device` names the GPU. `unfused` says why a user's
    module needs autograd, and so `torch`, if it does.
    """
    if unfused and backend not in ("auto", "torch"):
        raise ConfigError(
            f"--backend {backend} cannot run this --network, because {unfused}; use torch or auto"
        )
    needs_cpu = "" if convolutions else "a Q-table" if table else cpu_only
    not_for_triton = "convolutions" if convolutions else needs_cpu
    if backend == "triton" and not_for_triton:
        raise ConfigError(f"--backend triton cannot run {not_for_triton}; use numba or torch")
    trouble = ""
    if device != "auto":
        place, reason = _device(device), f"--device {device}"
    elif backend == "numba" or (needs_cpu and backend == "auto"):
        place, reason = CPU, f"best for {needs_cpu}"
    else:
        place, trouble = _found()
        reason = "no GPU found" if place == CPU else "found a GPU"

    nvidia = place.type == "cuda" and torch.version.cuda is not None
    if backend == "numba" and place != CPU:
        raise ConfigError(f"--backend numba runs on the CPU, not on {place}")
    if backend == "triton" and not nvidia and os.environ.get("TRITON_INTERPRET") != "1":
        raise ConfigError("--backend triton needs an NVIDIA GPU (or TRITON_INTERPRET=1 on a CPU)")
    spare = [CPU] if device == "auto" and place != CPU and backend != "triton" else []
    if convolutions and nvidia:
        reason += ", and convolutions go through cuDNN"
    reason, choices = (reason if backend == "auto" else "as asked") + trouble, []
    plain = "torch" if backend == "auto" else backend
    for where in (place, *spare):
        fused = ["numba"] if where == CPU else ["triton"] if nvidia and not not_for_triton else []
        for name in [*fused, "torch"] if backend == "auto" and not unfused else [plain]:
            # torch's threads gain little on operations this small, and stall on a busy machine.
            usual = MOST_DEFAULT_THREADS if name == "numba" else 1
            choices.append(BackendChoice(name, where, min(threads or usual, cores()), reason))
            if name == "torch" and where.type == "cuda":
                choices.append(choices[-1]._replace(uncompiled=True))
    return choices


def _probe(device: Device) -> None:
    """Raise unless the driver answers and torch has kernels for this GPU."""
    torch.cuda.mem_get_info(device.index)
    torch.ones(1, device=device.in_torch).sum().item()


def _after(problem: str, choices: Sequence[BackendChoice]) -> list[BackendChoice]:
    return [choice._replace(reason=f"{choice.reason}; {problem}") for choice in choices]


def usable(choices: Sequence[BackendChoice]) -> list[BackendChoice]:
    """`choices` without those on a GPU that does not work at all, if that leaves any."""
    device, spare = choices[0].device, [choice for choice in choices if choice.device == CPU]
    try:
        if spare and device != CPU:
            _probe(device)
    except Exception as error:
        return _after(f"{device} cannot be used ({cause_of(error)})", spare)
    return list(choices)


def first_that_works(
    choices: Sequence[BackendChoice],
    attempt: Callable[[BackendChoice], T],
    say: Callable[[str], None],
) -> T:
    """What `attempt` gives with the first backend that can run here, its device being current.

    `say` is told of each failure, and the choice that `attempt` gets has them in its `reason`.
    """
    problems: list[str] = []
    while True:
        choice, *others = choices
        try:
            with choice.device.current():
                return attempt(choice)
        except (FastDQNError, Interrupted):
            raise
        except Exception as error:
            where = "here" if choice.device == CPU else f"on {choice.device}"
            problems.append(f"the {choice.label} backend cannot run {where} ({cause_of(error)})")
            if not others:
                raise ConfigError("; ".join(problems)) from error
        gc.collect()  # frees what the attempt had allocated
        choices = _after(problems[-1], others)
        move = "" if others[0].device == choice.device else " on the CPU"
        say(f"{problems[-1]}; using {others[0].label}{move} instead, which is slower")
