"""The clock and the settings that every rule sees, and all that follows from them alone."""

import torch

from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.symbol import Value

COUNTED = (
    "iteration",  # first two, as `kernels.program` expects
    "episodes",
    "updates",
    "successes",
    "first_success",  # the number of that episode, or 0
    "synced",  # the target period in which the target was last copied
)
COUNTERS = Layout(
    *COUNTED,
    *("seed", "num_envs", "batch_size", "replay_rows", "window", "n_step"),
    *("learning_starts", "schedule_length"),  # in iterations
    *("target_every", "target_by_episodes", "max_hold"),
)
"""Whole numbers: the counters, then those that a run fixes."""

COPIED_SETTINGS = (
    *("gamma", "reward_scale", "advantage", "temperature", "huber_delta", "cut_returns"),
    *("learning_rate", "final_learning_rate", "adam_beta1", "square_decay", "optimizer_epsilon"),
    *("max_grad_norm", "polyak", "epsilon_start", "epsilon_end", "exploration_fraction"),
    *("priority_exponent", "importance_start"),
)
"""Settings that are fields of the config, by the same name."""


def settings_layout(observations: int) -> Layout:
    """Real numbers that can change without recompiling."""
    logs = ("log_epsilon_decay", "log_beta1", "log_square_decay")
    return Layout(*COPIED_SETTINGS, *logs, center=observations, scale=observations)


def progress(clock: Fields) -> Value:
    """From 0 when learning starts to 1 when the schedules end."""
    elapsed = (clock.iteration - clock.learning_starts).float()
    return (elapsed / (clock.schedule_length - clock.learning_starts).clamp(min=1)).clamp(0, 1)


def epsilon(clock: Fields, settings: Fields) -> Value:
    """The share of exploratory steps: falling in a line, or by a factor with each update."""
    start, end = settings.epsilon_start, settings.epsilon_end
    linear = start + (end - start) * (progress(clock) / settings.exploration_fraction).clamp(max=1)
    decayed = torch.maximum(start * torch.exp(settings.log_epsilon_decay * clock.updates), end)
    return torch.where(settings.log_epsilon_decay < 0, decayed, linear)


def learning_rate(clock: Fields, settings: Fields) -> Value:
    """Falls in a line to `final_learning_rate` times its first value."""
    return settings.learning_rate * (1 + (settings.final_learning_rate - 1) * progress(clock))


def importance_exponent(clock: Fields, settings: Fields) -> Value:
    """Rises in a line to 1, where prioritized sampling is unbiased."""
    return settings.importance_start + (1 - settings.importance_start) * progress(clock)


def stored(clock: Fields) -> Value:
    """How many records the ring holds."""
    return torch.minimum(clock.iteration + 1 - clock.window, clock.replay_rows) * clock.num_envs


def _target_period(clock: Fields) -> Value:
    count = torch.where(
        clock.target_by_episodes > 0, clock.episodes, clock.iteration * clock.num_envs
    )
    period = torch.div(count, clock.target_every.clamp(min=1), rounding_mode="trunc")
    return torch.where(clock.target_every > 0, period, 0)


def target_rate(clock: Fields, settings: Fields) -> Value:
    """How far the target moves toward the weights in this update."""
    due = (_target_period(clock) > clock.synced).float()
    return torch.where(clock.target_every > 0, due, settings.polyak)


def after_step(clock: Fields, _settings: Fields, ended: Value, succeeded: Value) -> Fields:
    """Count one iteration. Of episodes that end together, the successful ones come first."""
    first = (clock.successes == 0) & (succeeded > 0)
    return changed(
        clock,
        iteration=clock.iteration + 1,
        episodes=clock.episodes + ended,
        successes=clock.successes + succeeded,
        first_success=torch.where(first, clock.episodes + 1, clock.first_success),
    )


def after_update(clock: Fields, _settings: Fields) -> Fields:
    """Count one update."""
    return changed(clock, updates=clock.updates + 1, synced=_target_period(clock))
