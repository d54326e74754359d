"""From action values to actions."""

import copy
import dataclasses
from collections.abc import Sequence

from fastdqn.algorithms import schedules
from fastdqn.algorithms.action_values import Actions
from fastdqn.algorithms.td import TD
from fastdqn.algorithms.user_rules.rules import Rule
from fastdqn.envs.random import Random, Stream, uniform_at
from fastdqn.kernels.lazy_torch import torch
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
    q: Sequence[Value], epsilon: Value, rng: Random, actions: Actions, place: Sequence[Value]
) -> Value:
    """The built-in `explore`. `place` is the seed, the step and the lane."""
    at_random = rng.uniform() < epsilon
    return torch.where(at_random, random_action(rng, actions, *place), actions.argmax(q))


@dataclasses.dataclass(frozen=True)
class Exploration:
    """Chooses actions in training, by the user's `rule` or else by `epsilon_greedy`."""

    td: TD
    is_table: bool
    rule: Rule | None

    def choose(
        self,
        counters: Fields,
        settings: Fields,
        lane: Value,
        q: Sequence[Value],
        mask: Sequence[Value],
        env: Fields,
        last: Fields,
    ) -> tuple[Fields, Value]:
        """The next `ACTION` after the `last`, and any fault of the user's rule.

        A table starts with all values equal, so its ties go at random. Each random action is held
        for 1 to `max_hold` steps (Dabney et al. 2021), or until it is illegal. A hold starts with
        the chance that makes epsilon the share of exploratory steps.
        """
        actions, epsilon = Actions(self.td.actions, mask), schedules.epsilon(counters, settings)
        rng = Random(counters.seed, Stream.EXPLORE, counters.iteration, lane)
        place = counters.seed, counters.iteration, lane
        if self.rule:
            plain = self.td.without_bonus(settings, q, mask)
            found = self.rule.explore(counters, settings, lane, epsilon, plain, mask)
            # Drawing again makes a choice among all actions a uniform one among the legal ones.
            legal = actions.take(actions.only_legal([1.0] * len(actions.numbers), 0.0), found.value)
            action = torch.where(legal > 0, found.value, random_action(rng, actions, *place))
            explored = actions.take(q, action) < actions.max(q)
            return Fields(action=action, hold=0.0, explored=explored), found.fault
        q = shuffle_ties(counters, lane, actions, q) if self.is_table else q
        chance = epsilon / ((counters.max_hold + 1) / 2 * (1 - epsilon) + epsilon)
        starting = copy.copy(rng).uniform() < chance  # the rule's own first draw
        holding = (last.hold > 0) & (env.elapsed_steps > 0) & actions.allow(last.action)
        action = torch.where(holding, last.action, epsilon_greedy(q, chance, rng, actions, place))
        hold = torch.where(starting, torch.floor(rng.uniform() * counters.max_hold), 0.0)
        hold = torch.where(holding, last.hold - 1, hold)
        return Fields(action=action, hold=hold, explored=action != actions.argmax(q)), 0.0
