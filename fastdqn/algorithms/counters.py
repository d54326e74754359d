"""The whole numbers and the settings that every rule is given. Both are data on the device."""

import math
import typing
from typing import Annotated

import numpy as np

from fastdqn.config.rules import numbers_of
from fastdqn.config.settings import TYPES, ResolvedConfig
from fastdqn.kernels import tree
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.state import TrainState
from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.symbol import Value

COUNTED = (
    "iteration",
    "episodes",  # second, as `kernels.program` expects
    "updates",
    "successes",
    "first_success",  # the number of that episode, or 0
    "synced",  # the period in which the target network was last copied
)
AS_IN_THE_CONFIG = ("n_step", "target_every", "max_hold")
FIXED = (
    *AS_IN_THE_CONFIG,
    *Sizes._fields,
    "seed",
    *("first_update", "schedule_end"),  # in iterations
    "target_by_episodes",
)
COUNTERS = Layout(*COUNTED, *FIXED)

_FROM_THE_CONFIG = tuple(
    name
    for name, kind in TYPES.items()
    if kind is bool or (typing.get_origin(kind) is Annotated and kind.__origin__ is float)
)
_LOGARITHMS = ("epsilon_decay", "adam_beta1", "square_decay")


def settings_layout(observations: int, rules: int = 0) -> Layout:
    """Every real or true-or-false setting by its name, the input scaling, and a user's numbers."""
    singles = *_FROM_THE_CONFIG, *(f"log_{name}" for name in _LOGARITHMS)
    return Layout(*singles, center=observations, scale=observations, rules=rules)


def settings_of(
    config: ResolvedConfig, center: np.ndarray, scale: np.ndarray, reward_scale: float
) -> np.ndarray:
    """The values of `settings_layout`."""
    values = {name: getattr(config, name) or 0 for name in _FROM_THE_CONFIG}
    values |= {f"log_{name}": math.log(max(values[name], 1e-30)) for name in _LOGARITHMS}
    values |= {"center": center, "scale": scale, "reward_scale": reward_scale}
    values["huber_delta"] = config.huber_delta if config.loss == "huber" else math.inf
    values["rules"] = numbers = list(numbers_of(vars(config)).values())
    return np.array(settings_layout(len(center), len(numbers)).pack(Fields(**values)), np.float32)


def set_counters(state: TrainState, **values: int) -> None:
    """Write these of one seed's counters."""
    now = vars(COUNTERS.unpack(state.read("counters").tolist())) | values
    state.write("counters", np.array(COUNTERS.pack(Fields(**now)), np.int64))


def set_sizes(state: TrainState, sizes: Sizes) -> None:
    """Tell one seed's rules the sizes of its buffers."""
    set_counters(state, **sizes._asdict())
    if "level_starts" in state.memory:
        state.write("level_starts", np.array(tree.level_table(sizes.capacity)))


def counters_of(state: TrainState) -> dict[str, int]:
    """One seed's `COUNTED`, by name."""
    return dict(zip(COUNTED, state.read("counters").tolist(), strict=False))


def target_period(counters: Fields) -> Value:
    """How many times a copy of the target network has fallen due."""
    steps = counters.iteration * counters.num_envs
    count = torch.where(counters.target_by_episodes > 0, counters.episodes, steps)
    period = torch.div(count, counters.target_every.clamp(min=1), rounding_mode="trunc")
    return torch.where(counters.target_every > 0, period, 0)


def count_step(counters: Fields, _settings: Fields, ended: Value, succeeded: Value) -> Fields:
    """The counters after an iteration. Of episodes that end together, successes come first."""
    first = (counters.successes == 0) & (succeeded > 0)
    return changed(
        counters,
        iteration=counters.iteration + 1,
        episodes=counters.episodes + ended,
        successes=counters.successes + succeeded,
        first_success=torch.where(first, counters.episodes + 1, counters.first_success),
    )


def count_update(counters: Fields, _settings: Fields) -> Fields:
    """The counters after an update."""
    return changed(counters, updates=counters.updates + 1, synced=target_period(counters))
