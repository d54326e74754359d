"""Values that change as a run goes on. Each follows from the counters and the settings alone."""

from fastdqn.algorithms.counters import target_period
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value


def progress(counters: Fields) -> Value:
    """From 0 when learning starts to 1 when the schedules end."""
    elapsed = (counters.iteration - counters.first_update).float()
    return (elapsed / (counters.schedule_end - counters.first_update).clamp(min=1)).clamp(0, 1)


def epsilon(counters: Fields, settings: Fields) -> Value:
    """The share of exploratory steps: falling in a line, or by a factor with each update."""
    start, end = settings.epsilon_start, settings.epsilon_end
    share = (progress(counters) / settings.exploration_fraction).clamp(max=1)
    decayed = torch.maximum(start * torch.exp(settings.log_epsilon_decay * counters.updates), end)
    return torch.where(settings.log_epsilon_decay < 0, decayed, start + (end - start) * share)


def learning_rate(counters: Fields, settings: Fields) -> Value:
    """Falls in a line to `final_learning_rate` times its first value."""
    return settings.learning_rate * (1 + (settings.final_learning_rate - 1) * progress(counters))


def importance_exponent(counters: Fields, settings: Fields) -> Value:
    """Rises in a line to 1, where prioritized sampling is unbiased."""
    return settings.importance_start + (1 - settings.importance_start) * progress(counters)


def target_rate(counters: Fields, settings: Fields) -> Value:
    """How far the target network moves toward the online one in this update."""
    due = (target_period(counters) > counters.synced).float()
    return torch.where(counters.target_every > 0, due, settings.polyak)
