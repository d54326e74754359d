"""The full training state on disk, from which a run resumes."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import envs, rules, storage
from .errors import ConfigError
from .kernels import cache, tracing
from .kernels.state import State
from .plan import Plan
from .rules.schedules import CLOCK, COUNTERS
from .scaling import Scales

ROWS_AT_ONCE = 2**18

_TRACER = cache.digest(*(Path(*package.__path__) for package in (tracing, rules, envs)))
"""Another release may trace the same simulator differently, so its digests are not compared."""


@dataclasses.dataclass
class Books:
    """What the trainer remembers about a run, beside the state that backends work on."""

    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    eval_seconds: float = 0.0
    evaluations: list[dict[str, float]] = dataclasses.field(default_factory=list)
    attended_iteration: int = 0
    logged_iteration: int = 0
    logged_seconds: float = 0.0
    peaks: dict[str, float] = dataclasses.field(default_factory=dict)
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    best_steps: int = 0
    best_weights: np.ndarray | None = None  # of the best of `evaluations`


def counters(state: State) -> dict[str, int]:
    """One agent's counters, by name."""
    return dict(zip(COUNTERS, state.clock.tolist(), strict=False))


def _dynamics(plan: Plan) -> dict[str, str]:
    """A digest of the traced simulator and shaping, under that of the code that traced them."""
    return {_TRACER: cache.digest(plan.program.rules.advance)}


def save(path: Path, plan: Plan, state: State, scales: Scales, books: Books) -> None:
    """Write one agent's state. The clock's fixed part and the settings follow from the config."""
    counted = counters(state)
    tensors = {k: v for k, v in state.tensors().items() if k not in ("clock", "settings")}
    tensors["replay"] = state.replay[: counted["iteration"] * plan.sizes.num_envs]
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    arrays |= {"center": scales.center, "scale": scales.scale}
    noted = dict(vars(books))
    if (weights := noted.pop("best_weights")) is not None:
        arrays["best_weights"] = weights
    info = {"counters": counted, "reward_scale": scales.reward_scale, "books": noted}
    storage.save(path, "state", arrays, info | {"dynamics": _dynamics(plan)})


def iteration_in(path: Path, plan: Plan) -> int:
    """The iteration at which a state was saved, or 0. Refuses one that `plan` cannot go on from."""
    if not path.exists():
        return 0
    with storage.opened(path, "state") as (_, info):
        iteration = int(info["counters"]["iteration"])
        before = dict(info.get("dynamics", {}))
    if any(before.get(tracer, now) != now for tracer, now in _dynamics(plan).items()):
        raise ConfigError(
            "the simulator or the shaping has changed since this run was saved, so its replay and "
            "scores no longer hold; undo the change, or begin a new run with --start-from"
        )
    if iteration > plan.iterations:
        steps = iteration * plan.sizes.num_envs
        raise ConfigError(f"this run has taken {steps:,} steps already; raise --total-steps")
    return iteration


def _read_into(tensor: torch.Tensor, file: Any, name: str) -> None:
    stored = file.get_slice(name)
    shape = tuple(stored.get_shape())
    tensor = tensor[: shape[0]] if name == "replay" else tensor
    if shape != tuple(tensor.shape):
        raise ValueError(f"{name} has shape {shape}, but this config needs {tuple(tensor.shape)}")
    for first in range(0, len(tensor) if tensor.numel() else 0, ROWS_AT_ONCE):
        rows = slice(first, min(first + ROWS_AT_ONCE, len(tensor)))
        tensor[rows] = torch.from_numpy(stored[rows])


def load(path: Path, plan: Plan, state: State, seed: int) -> tuple[Scales, Books]:
    """Read a state into one agent's tensors."""
    with storage.opened(path, "state") as (file, info):
        for name, tensor in state.tensors().items():
            if name not in ("clock", "settings"):
                _read_into(tensor, file, name)
        for name in COUNTERS:
            state.clock[CLOCK.places[name]] = info["counters"][name]
        scales = Scales(file.get_tensor("center"), file.get_tensor("scale"), info["reward_scale"])
        plan.configure(state, seed, scales)
        books = Books(**info["books"])
        if books.evaluations:
            books.best_weights = file.get_tensor("best_weights")
        return scales, books
