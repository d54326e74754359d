"""The replay buffer: a ring with a row of `num_envs` transitions for each iteration.

A *slot* is one of the `replay_rows * num_envs` transitions that may be sampled, and a *position* is
where it lies. They are the same, unless the ring has `history_rows` more.
"""

from fastdqn.envs.random import Random, Stream
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value


def row_start(counters: Fields, iteration: Value) -> Value:
    """The first slot that `iteration` fills. Until a window is full, row 0 takes unused ones."""
    row = (iteration + 1 - counters.window).clamp(min=0) % counters.replay_rows
    return row * counters.num_envs


def position_of(counters: Fields, iteration: Value) -> Value:
    """The first position of the transitions that began in `iteration`."""
    rows = counters.replay_rows + counters.history_rows
    return iteration.clamp(min=0) % rows * counters.num_envs


def step_position(counters: Fields, _settings: Fields) -> Value:
    """That of the transitions that begin in this iteration."""
    return position_of(counters, counters.iteration)


def folded_position(counters: Fields, _settings: Fields) -> Value:
    """That of the transitions that this iteration completes."""
    return position_of(counters, counters.iteration + 1 - counters.window)


def newest_folded(counters: Fields) -> Value:
    """After a step: the iteration in which the newest complete transitions began."""
    return counters.iteration - counters.window


def _wrapped(counters: Fields, position: Value) -> Value:
    size = ((counters.replay_rows + counters.history_rows) * counters.num_envs).int()
    return position + torch.where(position < 0, size, torch.where(position < size, 0, -size))


def moved(counters: Fields, position: Value, rows: Value) -> Value:
    """The position of the same environment's transition, `rows` iterations later."""
    return _wrapped(counters, position + rows * counters.num_envs.int())


def position_of_slot(counters: Fields, slot: Value, newest: Value) -> Value:
    """Where `slot` lies, if the newest transitions that may be sampled began in `newest`."""
    envs, rows = counters.num_envs.int(), counters.replay_rows
    ahead = slot - (newest % rows).int() * envs
    ahead = torch.where(ahead < envs, ahead, ahead - rows.int() * envs)
    return _wrapped(counters, position_of(counters, newest).int() + ahead)


def stored(counters: Fields) -> Value:
    """How many slots are filled."""
    return torch.minimum(newest_folded(counters) + 1, counters.replay_rows) * counters.num_envs


def sample_uniformly(counters: Fields, _settings: Fields, lane: Value) -> Value:
    """Any filled slot, with equal chance."""
    return Random(counters.seed, Stream.SAMPLE, counters.updates, lane).integers(stored(counters))
