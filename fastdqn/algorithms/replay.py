"""The replay buffer: a ring with a row of `num_envs` transitions for each iteration."""

import torch

from fastdqn.envs.random import Random, Stream
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value


def row_start(counters: Fields, iteration: Value) -> Value:
    """The first slot that `iteration` writes. Until a window is full, row 0 takes unused ones."""
    row = (iteration + 1 - counters.window).clamp(min=0) % counters.replay_rows
    return row * counters.num_envs


def write_position(counters: Fields, _settings: Fields) -> Value:
    """The first slot that this iteration writes."""
    return row_start(counters, counters.iteration)


def stored(counters: Fields) -> Value:
    """How many transitions the ring holds."""
    rows = torch.minimum(counters.iteration + 1 - counters.window, counters.replay_rows)
    return rows * counters.num_envs


def sample_uniformly(counters: Fields, _settings: Fields, lane: Value) -> Value:
    """Any filled slot, with equal chance."""
    return Random(counters.seed, Stream.SAMPLE, counters.updates, lane).integers(stored(counters))
