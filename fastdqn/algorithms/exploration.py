"""From action values to actions."""

from collections.abc import Sequence

import torch

from fastdqn.algorithms import schedules
from fastdqn.algorithms.action_values import Actions
from fastdqn.envs.random import Random, Stream, uniform_at
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

ACTION = Layout("action", "hold", "explored")
"""The action, the further steps to repeat it for, and whether it differs from the greedy one."""


def shuffle_ties(
    counters: Fields, lane: Value, actions: Actions, q: Sequence[Value]
) -> list[Value]:
    """Values whose largest is, with equal chance, any of those that tie for it in `q`."""
    rng, largest = Random(counters.seed, Stream.TIES, counters.iteration, lane), actions.max(q)
    pairs = zip(actions.numbers, vectors.each(q), strict=True)
    return [torch.where(value == largest, uniform_at(rng, a), -1.0) for a, value in pairs]


def random_action(rng: Random, actions: Actions, seed: Value, step: Value, lane: Value) -> Value:
    """Any legal action, with equal chance. It draws once from `rng`."""
    any_action = torch.floor(rng.uniform() * actions.count)
    if not actions.legal:
        return any_action
    keys = Random(seed, Stream.LEGAL, step, lane)
    return actions.argmax([uniform_at(keys, action) for action in actions.numbers])


def epsilon_greedy(
    counters: Fields,
    settings: Fields,
    lane: Value,
    actions: Actions,
    q: Sequence[Value],
    env: Fields,
    last: Fields,
) -> Fields:
    """The next `ACTION` after the `last`.

    Each random action is held for 1 to `max_hold` steps (Dabney et al. 2021), or until it is
    illegal. A hold starts with the chance that makes epsilon the share of exploratory steps.
    """
    rng = Random(counters.seed, Stream.EXPLORE, counters.iteration, lane)
    epsilon, mean_hold = schedules.epsilon(counters, settings), (counters.max_hold + 1) / 2
    holding = (last.hold > 0) & (env.elapsed_steps > 0) & actions.allow(last.action)
    starting = rng.uniform() < epsilon / (mean_hold * (1 - epsilon) + epsilon)
    greedy = actions.argmax(q)
    random = random_action(rng, actions, counters.seed, counters.iteration, lane)
    action = torch.where(holding, last.action, torch.where(starting, random, greedy))
    hold = torch.where(starting, torch.floor(rng.uniform() * counters.max_hold), 0.0)
    return Fields(
        action=action, hold=torch.where(holding, last.hold - 1, hold), explored=action != greedy
    )
