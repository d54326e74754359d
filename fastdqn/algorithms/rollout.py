"""PQN's rules for a rollout: its Q(lambda) returns, and the order in which epochs visit it."""

import math
from collections.abc import Sequence

from fastdqn.algorithms import n_step, replay
from fastdqn.algorithms.action_values import Actions
from fastdqn.envs.random import Random, Stream, uniform_at
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tracing.vectors import each

LATER = Layout("td_target", "link")
"""Of the step after the one at hand. Zeros stand for the end of the rollout."""

SHUFFLE_ROUNDS = 8


def _value(q: Sequence[Value], mask: Sequence[Value]) -> Value:
    """The largest legal value. Where no action is legal, nothing is backed up."""
    largest = Actions(len(q), mask).max(q)
    return torch.where(largest == -math.inf, 0.0, largest)


def value_at_time_limit(
    _counters: Fields, _settings: Fields, q: Sequence[Value], mask: Sequence[Value], after: Fields
) -> Value:
    """The value of an episode's last observation if it was cut off there, and otherwise 0."""
    return torch.where(after.cut_off > 0, _value(q, mask), 0.0)


def value_after_step(
    _counters: Fields,
    _settings: Fields,
    q: Sequence[Value],
    mask: Sequence[Value],
    env_state: Fields,
    at_end: Value,
) -> Value:
    """The value of the observation that is acted on next, unless that begins a new episode."""
    return torch.where(env_state.elapsed_steps > 0, _value(q, mask), at_end)


def newest_step(counters: Fields) -> Value:
    """The iteration of the rollout's last step so far."""
    return counters.iteration - 1


def places(counters: Fields, _settings: Fields, back: Value = 0) -> tuple[Value, Value]:
    """Of the step that lies `back` before the last: its slot in `window`, its first in `replay`."""
    iteration = (newest_step(counters) - back).clamp(min=0)
    return iteration % counters.window, replay.position_of(counters, iteration)


def lambda_return(
    _counters: Fields, settings: Fields, step: Fields, next_value: Value, later: Fields
) -> tuple[Fields, Fields]:
    """`step` with its `td_target` (Peng and Williams 1996), twice: to store, and as the `LATER`.

    The return runs on only through steps that `n_step.one_step` has linked, so with `cut_returns`
    this is Watkins's Q(lambda).
    """
    mixed = next_value + settings.q_lambda * (later.td_target - next_value)
    following = torch.where(later.link == n_step.GREEDY, mixed, next_value)
    done = changed(step, obs=each(step.obs), td_target=step.reward + step.discount * following)
    return done, done


def _shuffled(seed: Value, key: Value, position: Value, count: Value) -> Value:
    """A keyed permutation of `range(count)`: the swap-or-not shuffle (Hoang et al. 2012)."""
    pivots = Random(seed, Stream.SAMPLE, 2 * key, 0)
    for turn in range(SHUFFLE_ROUNDS):
        partner = pivots.integers(count).int() - position
        partner = torch.where(partner < 0, partner + count.int(), partner)
        pair = Random(seed, Stream.SAMPLE, 2 * key + 1, torch.maximum(position, partner))
        position = torch.where(uniform_at(pair, turn) < 0.5, partner, position)
    return position


def sample_in_epoch(counters: Fields, _settings: Fields, lane: Value) -> tuple[Value, Value]:
    """A slot of the rollout, and whether the lane is in use. An epoch gives each slot once.

    If the batch size does not divide the rollout, all minibatches are short by nearly the same.
    """
    count = counters.window * counters.num_envs
    minibatches = (count + counters.batch_size - 1) // counters.batch_size
    epoch, minibatch = counters.updates // minibatches, counters.updates % minibatches
    position = torch.minimum(lane, counters.batch_size.int()) * minibatches.int() + minibatch.int()
    used = position < count.int()
    return _shuffled(counters.seed, epoch, torch.where(used, position, 0), count), used
