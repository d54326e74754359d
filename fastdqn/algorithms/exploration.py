"""From action values to actions."""

from collections.abc import Sequence

import torch

from fastdqn.algorithms import schedules
from fastdqn.envs.random import Random, Stream
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

ACTION = Layout("action", "hold", "explored")
"""The action, the further steps to repeat it for, and whether it differs from the greedy one."""


def max_and_argmax(values: Sequence[Value]) -> tuple[Value, Value]:
    """The first largest of `values`, and its position as a float."""
    largest, position = values[0], torch.zeros_like(values[0])
    for candidate, value in enumerate(values[1:], 1):
        better = value > largest
        largest = torch.where(better, value, largest)
        position = torch.where(better, float(candidate), position)
    return largest, position


def take(values: Sequence[Value], position: Value) -> Value:
    """`values[position]`."""
    result = values[0]
    for candidate, value in enumerate(values[1:], 1):
        result = torch.where(position == candidate, value, result)
    return result


def shuffle_ties(counters: Fields, lane: Value, q: Sequence[Value]) -> list[Value]:
    """Values whose largest is, with equal chance, any of those that tie for it in `q`."""
    rng = Random(counters.seed, Stream.TIES, counters.iteration, lane)
    largest = max_and_argmax(q)[0]
    return [torch.where(value == largest, rng.uniform(), -1.0) for value in q]


def epsilon_greedy(
    counters: Fields, settings: Fields, lane: Value, q: Sequence[Value], env: Fields, last: Fields
) -> Fields:
    """The next `ACTION` after the `last`.

    Each random action is held for 1 to `max_hold` steps (Dabney et al. 2021). A hold starts with
    the chance that makes epsilon the share of exploratory steps.
    """
    rng = Random(counters.seed, Stream.EXPLORE, counters.iteration, lane)
    epsilon, mean_hold = schedules.epsilon(counters, settings), (counters.max_hold + 1) / 2
    holding = (last.hold > 0) & (env.elapsed_steps > 0)
    starting = rng.uniform() < epsilon / (mean_hold * (1 - epsilon) + epsilon)
    greedy = max_and_argmax(q)[1]
    action = torch.where(starting, torch.floor(rng.uniform() * len(q)), greedy)
    action = torch.where(holding, last.action, action)
    hold = torch.where(starting, torch.floor(rng.uniform() * counters.max_hold), 0.0)
    return Fields(
        action=action, hold=torch.where(holding, last.hold - 1, hold), explored=action != greedy
    )
