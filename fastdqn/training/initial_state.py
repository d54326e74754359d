"""Fills one seed's `TrainState` from a plan."""

import numpy as np

from fastdqn.algorithms import counters
from fastdqn.kernels.state import TrainState
from fastdqn.networks.scaling import Scales
from fastdqn.training.plan import Plan
from fastdqn.training.starting_point import unit_scales

CONFIGURED = ("counters", "settings", "level_starts")
"""The buffers that `configure` writes, and that a checkpoint need not hold."""


def configure(plan: Plan, state: TrainState, seed: int, scales: Scales) -> None:
    """Write the settings and the counters that a run fixes."""
    config, timetable = plan.config, plan.timetable
    counters.set_sizes(state, plan.sizes)
    counters.set_counters(
        state,
        **{name: getattr(config, name) or 0 for name in counters.AS_IN_THE_CONFIG},
        seed=seed,
        first_update=timetable.first_update,
        schedule_end=timetable.schedule_end,
        target_by_episodes=config.target_unit == "episodes",
    )
    state.write("settings", counters.settings_of(config, *scales))


def _set_weights(plan: Plan, state: TrainState, flat: np.ndarray) -> None:
    networks = plan.algorithm.parameters.field("mean").start  # the online and any target one
    state.write("parameters", flat, slice(networks))


def make_valid(plan: Plan, state: TrainState, seed: int) -> None:
    """Make a zeroed state one to compile and test with, without stepping the environment."""
    configure(plan, state, seed, unit_scales(plan.task))
    _set_weights(plan, state, plan.architecture.initial_weights(seed))
    if plan.config.prioritized:
        state.write("priority_tree", 1, 0)


def initialize(plan: Plan, state: TrainState, seed: int) -> None:
    """Make a zeroed state that of a new run, but for starting its episodes."""
    make_valid(plan, state, seed)
    configure(plan, state, seed, plan.start.scales)
    if plan.start.policy:
        _set_weights(plan, state, plan.network.flatten(plan.start.policy.trained))
