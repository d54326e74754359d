"""The full training state on disk, from which a run resumes."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from fastdqn.algorithms import counters
from fastdqn.backends.frame_pool import referred_to
from fastdqn.errors import ConfigError
from fastdqn.files import migration, storage
from fastdqn.kernels.state import TrainState
from fastdqn.networks.scaling import Scales
from fastdqn.runs.run_folder import STATE
from fastdqn.training import frame_migration, identity, initial_state
from fastdqn.training.plan import Plan

VALUES_AT_ONCE = 2**22
_SIMULATOR = "simulator."

_FILLED_IN_TIME = ("replay", "frames")
"""Only their first rows are stored, and they are too large to hold twice."""


@dataclasses.dataclass
class RunHistory:
    """What the trainer remembers about a run, beside the state that backends work on."""

    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    eval_seconds: float = 0.0
    evaluations: list[dict[str, float]] = dataclasses.field(default_factory=list)
    attended_iteration: int = 0
    logged_iteration: int = 0
    logged_seconds: float = 0.0
    peaks: dict[str, float] = dataclasses.field(default_factory=dict)
    rewarded: bool = False  # whether any episode of training has had a return other than 0
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    best_steps: int = 0
    best_weights: np.ndarray | None = None  # of the best of `evaluations`


def save(
    path: Path,
    plan: Plan,
    state: TrainState,
    scales: Scales,
    history: RunHistory,
    trained_on: identity.Identity,
    simulator: dict[str, np.ndarray],
) -> None:
    """Write one seed's state, but for what follows from the config."""
    counted = counters.counters_of(state)
    filled = {"replay": counted["iteration"] * plan.sizes.num_envs}
    if plan.algorithm.frames:
        filled["frames"] = referred_to(plan.algorithm, state).nonzero()[0][-1] + 1
    names = [name for name in state.memory if name not in initial_state.CONFIGURED]
    arrays = {name: state.read(name, slice(filled.get(name))) for name in names}
    arrays |= {"center": scales.center, "scale": scales.scale}
    arrays |= {_SIMULATOR + name: array for name, array in simulator.items()}
    noted = dict(vars(history))
    if (weights := noted.pop("best_weights")) is not None:
        arrays["best_weights"] = weights
    info = {"counters": counted, "reward_scale": scales.reward_scale, "books": noted}
    storage.save(path, "state", arrays, info | {"identity": trained_on})


def simulator_state(path: Path) -> dict[str, np.ndarray]:
    """What `save` was given as `simulator`."""
    with storage.opened(path, "state", verify=False) as (file, _, _):
        names = filter(lambda name: name.startswith(_SIMULATOR), file.keys())
        return {name.removeprefix(_SIMULATOR): file.get_tensor(name) for name in names}


def check_identity(run: Path, plan: Plan, seed: int) -> None:
    """Refuse a run folder that was trained with other settings or dynamics than these."""
    saved = None
    if (run / STATE).exists():
        with storage.opened(run / STATE, "state", verify=False) as (_, info, _):
            saved = info.get("identity")
    identity.check(saved or identity.from_other_files(run), plan, seed)


def iteration_in(path: Path, plan: Plan, seed: int) -> int:
    """The iteration at which a state was saved, or 0.

    Refuses a state that is damaged, or that this seed of `plan` cannot go on from.
    """
    if not path.exists():
        return 0
    with storage.opened(path, "state") as (_, info, _):
        iteration = int(info["counters"]["iteration"])
    check_identity(path.parents[1], plan, seed)
    if iteration > plan.timetable.iterations:
        steps = iteration * plan.sizes.num_envs
        raise ConfigError(f"this run has taken {steps:,} steps already; raise --total-steps")
    return iteration


def _read_into(state: TrainState, file: Any, name: str, version: int, plan: Plan) -> None:
    if name in _FILLED_IN_TIME:
        stored = file.get_slice(name)
        shape = tuple(stored.get_shape())
    else:
        stored = migration.state_array(file, version, name)
        if version == 1 and name == "env_state" and plan.task.residuals:
            end = plan.algorithm.env_state.field("state").start + plan.task.state_size
            stored = migration.with_residuals(stored, end, plan.task.residuals)
        shape = stored.shape
    needed = tuple(state.memory[name][: shape[0] if name in _FILLED_IN_TIME else None].shape)
    if shape != needed:
        raise ValueError(f"{name} has shape {shape}, but this config needs {needed}")
    step = 1 + VALUES_AT_ONCE // max(1, math.prod(shape[1:]))
    for first in range(0, shape[0] if all(shape) else 0, step):
        rows = slice(first, min(first + step, shape[0]))
        state.write(name, stored[rows], rows)


def load(path: Path, plan: Plan, state: TrainState, seed: int) -> tuple[Scales, RunHistory]:
    """Read a state into one seed's buffers. `iteration_in` has checked it."""
    with storage.opened(path, "state", verify=False) as (file, info, version):
        changed = frame_migration.CHANGED if version == 1 and plan.algorithm.frames else ()
        for name in state.memory:
            if name not in (*initial_state.CONFIGURED, *changed):
                _read_into(state, file, name, version, plan)
        counters.set_counters(state, **info["counters"])
        scales = Scales(file.get_tensor("center"), file.get_tensor("scale"), info["reward_scale"])
        history = RunHistory(**info["books"])
        if history.evaluations:
            history.best_weights = file.get_tensor("best_weights")
        if changed:
            frame_migration.read_transitions(file, plan, state, scales)
            scales = frame_migration.fold_scales(plan, state, scales, history.best_weights)
        initial_state.configure(plan, state, seed, scales)
        return scales, history
