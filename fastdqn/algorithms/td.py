"""From a transition and the networks' outputs to the gradient of the TD loss by the outputs.

The network predicts `atoms` values for each action: one for DQN, or that many quantiles of the
return (Dabney et al. 2018). The built-in targets and loss take the arguments that a user's do, but
in scaled rewards. A target is computed for each atom, from that atom's `next_target_q`.
A list with a value for each action is one of `tracing.vectors`.
"""

import dataclasses
from collections.abc import Callable, Sequence

from fastdqn.algorithms import priorities
from fastdqn.algorithms.action_values import Actions
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.user_rules.rules import Rules
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.derivative import derivative
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tracing.vectors import each, total
from fastdqn.policy import heads

Values = Sequence[Value]

TARGETS = Layout("td_target", "q_taken", "counts")
"""For one atom: its target, and its prediction for the action taken; 0 unless the sample counts."""

SUMS = Layout("td_error", "loss", "q_taken")
"""For one sample, over all pairs of atoms. The error is absolute."""

LOSS_TOTALS = Layout("loss", "q_taken")
"""Over all updates since the last log."""


def soft_value(actions: Actions, q: Values, temperature: Value) -> tuple[Value, list[Value]]:
    """`temperature * logsumexp(q / temperature)` and that softmax, over the legal actions."""
    largest = actions.max(q)
    odds = [torch.exp((value - largest) * (1 / temperature)) for value in each(q)]
    all_odds = total(actions.only_legal(odds, 0.0))
    return largest + temperature * torch.log(all_odds), [odd * (1 / all_odds) for odd in odds]


def greedy_target(
    reward: Value, discount: Value, next_q: Values, next_target_q: Values, actions: Actions
) -> Value:
    """Q-learning's target, for the action that `next_q` picks."""
    return reward + discount * actions.take(
        actions.only_legal(next_target_q, 0.0), actions.argmax(next_q)
    )


def soft_target(
    reward: Value,
    discount: Value,
    next_q: Values,
    next_target_q: Values,
    actions: Actions,
    temperature: Value,
) -> Value:
    """The target for the softmax policy of `next_q`, with its entropy."""
    soft, policy = soft_value(actions, next_q, temperature)
    rows = zip(policy, each(next_q), each(next_target_q), strict=True)
    terms = [chance * (value - (own - soft)) for chance, own, value in rows]
    return reward + discount * total(actions.only_legal(terms, 0.0))


def huber(q: Value, target: Value, delta: Value) -> Value:
    """The Huber loss. An infinite `delta` gives half the squared error."""
    error = q - target
    return torch.where(abs(error) < delta, error * error * 0.5, delta * (abs(error) - delta * 0.5))


def _counted(counts: Value, target: Value, q_taken: Value) -> Fields:
    target, q_taken = (torch.where(counts, value, 0.0) for value in (target, q_taken))
    return Fields(td_target=target, q_taken=q_taken, counts=counts)


@dataclasses.dataclass(frozen=True)
class TD:
    """The rules for one combination of switches and of the user's own rules."""

    actions: int
    switches: Switches
    rules: Rules

    def _values(self, outputs: Sequence[Value]) -> list[Value]:
        """One atom's value of each action."""
        if not self.switches.dueling:
            return each(outputs)
        baseline = heads.dueling_baseline(outputs[-1], total(outputs[:-1]), self.actions)
        return [baseline + advantage for advantage in each(outputs[:-1])]

    def q_values(
        self, _counters: Fields, _settings: Fields, outputs: Sequence[Value], *so_far: list[Value]
    ) -> list[Value]:
        """The action values in one atom's `outputs`; or `so_far` plus that atom's share."""
        values = self._values(outputs)
        if not so_far:
            return values
        share = 1 / self.switches.atoms
        return [sum_ + value * share for sum_, value in zip(each(so_far[0]), values, strict=True)]

    def _bonus(self, settings: Fields, actions: Actions, q: Values) -> Callable[[Value], Value]:
        """A function from an action's value in `q` to the bonus that is added to its reward.

        Munchausen (Vieillard et al. 2020) adds the scaled logarithm of a softmax policy, and
        advantage learning (Baird 1995) is its cold limit.
        """
        if not self.switches.munchausen:
            largest = actions.max(q)
            return lambda value: settings.advantage * (value - largest)
        soft = soft_value(actions, q, settings.temperature)[0]
        return lambda value: settings.advantage * (value - soft).clamp(min=heads.LOWEST_LOG_POLICY)

    def without_bonus(self, settings: Fields, q: Values, mask: Values) -> Values:
        """The returns that the learned `q` stand for, with an entry for each action."""
        if not self.switches.advantage:
            return q
        bonus = self._bonus(settings, Actions(self.actions, mask), q)
        return [value - bonus(value) for value in q]

    def targets(
        self,
        _counters: Fields,
        settings: Fields,
        transition: Fields,
        next_q: Values,
        next_target_q: Values,
        target_q: Values,
        mask: Values,
        next_mask: Values,
        next_target_outputs: Values,
        outputs: Values,
    ) -> tuple[Fields, Value]:
        """One atom's `TARGETS`, and any fault of the user's rule. An idle step does not count.

        Double DQN (van Hasselt et al. 2016) lets the online network pick the next action.
        Only legal actions count. Where there is none, nothing is backed up.
        """
        on, reward, discount = self.switches, transition.reward, transition.discount
        actions, next_actions = Actions(self.actions, mask), Actions(self.actions, next_mask)
        selector, fault = next_q if on.double else next_target_q, 0.0
        values = self._values(next_target_outputs)
        q_taken = actions.take(self._values(outputs), transition.action)
        if on.advantage:
            bonus_of = self._bonus(settings, actions, target_q)
            bonus = bonus_of(actions.take(target_q, transition.action))
            if self.rules.loss:  # the same error, between values that are returns
                q_taken -= bonus
            else:
                reward += bonus
        if rule := self.rules.td_target:
            found = rule.td_target(settings, transition, [next_q, next_target_q], next_mask)
            target, fault = found.value, found.fault
        elif on.munchausen:
            target = soft_target(
                reward, discount, selector, values, next_actions, settings.temperature
            )
        else:
            if on.sarsa:  # no action follows a time limit, so the greedy one stands in
                taken = zip(
                    actions.one_hot(transition.next_action, 1.0), each(selector), strict=True
                )
                selector = [torch.where(transition.next_action >= 0, *pair) for pair in taken]
            target = greedy_target(reward, discount, selector, values, next_actions)
        counts = transition.action >= 0
        return _counted(counts, target, q_taken), torch.where(counts, fault, 0.0)

    def stored_targets(
        self,
        _counters: Fields,
        _settings: Fields,
        transition: Fields,
        used: Value,
        outputs: Sequence[Value],
    ) -> Fields:
        """The `TARGETS` of a transition that has its `td_target`; 0 if it is idle or not `used`."""
        counts = (used > 0) & (transition.action >= 0)
        q_taken = Actions(self.actions).take(self._values(outputs), transition.action)
        return _counted(counts, transition.td_target, q_taken)

    def loss(
        self,
        _counters: Fields,
        settings: Fields,
        own: Fields,
        other: Fields,
        gradient_so_far: Value,
        sums: Fields,
        atom: Value = 0,
    ) -> tuple[Value, Fields, Value]:
        """Add the loss of `atom`'s `own` prediction against the `other` target.

        Returns the gradient so far, the `SUMS`, and any fault of the user's rule.
        """
        error, atoms = own.q_taken - other.td_target, self.switches.atoms
        fault: Value = 0.0
        gradient: Value
        if rule := self.rules.loss:
            found = rule.loss(settings, own.q_taken, other.td_target)
            loss, gradient, fault = (
                torch.where(own.counts > 0, v, 0.0) for v in vars(found).values()
            )
        else:
            loss = huber(own.q_taken, other.td_target, settings.huber_delta)
            gradient = derivative(loss, own.q_taken)
        if atoms > 1:
            level = (atom + 0.5) * (1 / atoms)
            size = 1 / (atoms * settings.huber_delta.clamp(max=1))
            weight = torch.where(error > 0, (1 - level) * size, level * size)
            loss, gradient = loss * weight, gradient * weight
        sums = Fields(
            td_error=sums.td_error + abs(error),
            loss=sums.loss + loss,
            q_taken=sums.q_taken + own.q_taken,
        )
        return gradient_so_far + gradient, sums, fault

    def loss_gradient(
        self,
        _counters: Fields,
        _settings: Fields,
        transition: Fields,
        gradient: Value,
        importance: Value = None,
    ) -> list[Value]:
        """The gradient by each of one atom's outputs, from that by its `q_taken`."""
        gradient = gradient if importance is None else gradient * importance
        by_action = Actions(self.actions).one_hot(transition.action, gradient)
        if not self.switches.dueling:
            return by_action
        return [*(own - gradient / self.actions for own in by_action), gradient]

    def log_loss(
        self, _counters: Fields, _settings: Fields, sums: Fields, totals: Fields
    ) -> Fields:
        """The `LOSS_TOTALS` with one more sample."""
        q_taken = sums.q_taken / self.switches.atoms**2
        return Fields(loss=totals.loss + sums.loss, q_taken=totals.q_taken + q_taken)

    def priority(self, _counters: Fields, settings: Fields, sums: Fields) -> Value:
        """The sample's new priority."""
        return priorities.from_td_error(settings, sums.td_error / self.switches.atoms**2)
