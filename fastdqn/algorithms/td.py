"""From a transition and the networks' outputs to the gradient of the TD loss by the outputs.

The network predicts `atoms` values for each action: one for DQN, or that many quantiles of the
return (Dabney et al. 2018). `backup` states the target once for all of them, as
`offset + sum(weights[a] * next_value[a])`; a new TD rule only has to give those, in scaled rewards.
A list with a value for each action is one of `tracing.vectors`.
"""

import dataclasses
from collections.abc import Sequence

import torch

from fastdqn.algorithms import priorities
from fastdqn.algorithms.action_values import Actions
from fastdqn.algorithms.switches import Switches
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tracing.vectors import each, total
from fastdqn.policy import heads

TARGETS = Layout("td_target", "q_taken")
"""For one atom: its target, and its prediction for the action that was taken."""

SUMS = Layout("td_error", "loss", "q_taken")
"""For one sample, over all pairs of atoms. The error is absolute."""

LOSS_TOTALS = Layout("loss", "q_taken")
"""Over all updates since the last log."""


def soft_policy(actions: Actions, q: Sequence[Value], temperature: Value) -> list[list[Value]]:
    """The softmax of `q / temperature`, and its logarithm times the temperature; 0 if illegal."""
    largest = actions.max(q)
    odds = [torch.exp((value - largest) * (1 / temperature)) for value in each(q)]
    all_odds = total(actions.only_legal(odds, 0.0))
    soft_value = largest + temperature * torch.log(all_odds)
    policy, logs = [odd * (1 / all_odds) for odd in odds], [v - soft_value for v in each(q)]
    return [actions.only_legal(policy, 0.0), actions.only_legal(logs, 0.0)]


def huber(error: Value, delta: Value) -> tuple[Value, Value]:
    """The loss and its gradient. An infinite `delta` gives half the squared error."""
    gradient = error.clamp(-delta, delta)
    return gradient * (error - gradient / 2), gradient


@dataclasses.dataclass(frozen=True)
class TD:
    """The rules for one combination of switches."""

    actions: int
    switches: Switches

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

    def backup(
        self,
        _counters: Fields,
        settings: Fields,
        transition: Fields,
        next_q: Sequence[Value],
        next_target_q: Sequence[Value],
        target_q: Sequence[Value],
        mask: Sequence[Value],
        next_mask: Sequence[Value],
    ) -> Fields:
        """The `offset` and `weights` of the TD target. A network that is not read is not run.

        Double DQN (van Hasselt et al. 2016) lets the online network pick the next action.
        Munchausen (Vieillard et al. 2020) backs up a softmax policy with its entropy and adds the
        scaled log-policy to the reward; advantage learning (Baird 1995) is its cold limit.
        Only legal actions count. Where there is none, nothing is backed up.
        """
        on, offset = self.switches, transition.reward
        selector = next_q if on.double else next_target_q
        actions, next_actions = Actions(self.actions, mask), Actions(self.actions, next_mask)
        if on.munchausen:
            policy, logs = soft_policy(next_actions, selector, settings.temperature)
            entropy = -total([chance * log for chance, log in zip(policy, logs, strict=True)])
            logs = soft_policy(actions, target_q, settings.temperature)[1]
            log_taken = actions.take(logs, transition.action)
            offset = offset + settings.advantage * log_taken.clamp(min=heads.LOWEST_LOG_POLICY)
            offset = offset + transition.discount * entropy
        else:
            action = next_actions.argmax(selector)
            if on.sarsa:  # no action follows a time limit, so the greedy one stands in
                action = torch.where(transition.next_action >= 0, transition.next_action, action)
            policy = next_actions.only_legal(actions.one_hot(action, 1.0), 0.0)
            if on.advantage:
                gap = actions.max(target_q) - actions.take(target_q, transition.action)
                offset = offset - settings.advantage * gap
        return Fields(offset=offset, weights=[transition.discount * chance for chance in policy])

    def targets(
        self,
        _counters: Fields,
        _settings: Fields,
        transition: Fields,
        backup: Fields,
        next_target_outputs: Sequence[Value],
        outputs: Sequence[Value],
    ) -> Fields:
        """One atom's `TARGETS`. Both are 0 for an idle step, which has no action."""
        pairs = zip(each(backup.weights), self._values(next_target_outputs), strict=True)
        td_target = backup.offset + total([weight * value for weight, value in pairs])
        return Fields(
            td_target=torch.where(transition.action < 0, 0.0, td_target),
            q_taken=Actions(self.actions).take(self._values(outputs), transition.action),
        )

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
        return Fields(
            td_target=torch.where(counts, transition.td_target, 0.0),
            q_taken=torch.where(counts, q_taken, 0.0),
        )

    def loss(
        self,
        _counters: Fields,
        settings: Fields,
        own: Fields,
        other: Fields,
        gradient_so_far: Value,
        sums: Fields,
        atom: Value = 0,
    ) -> tuple[Value, Fields]:
        """Add the loss of `atom`'s `own` prediction against the `other` target; gradient first."""
        error, atoms = own.q_taken - other.td_target, self.switches.atoms
        loss, gradient = huber(error, settings.huber_delta)
        if atoms > 1:
            level = (atom + 0.5) * (1 / atoms)
            size = 1 / (atoms * settings.huber_delta.clamp(max=1))
            weight = torch.where(error > 0, (1 - level) * size, level * size)
            loss, gradient = loss * weight, gradient * weight
        return gradient_so_far + gradient, Fields(
            td_error=sums.td_error + abs(error),
            loss=sums.loss + loss,
            q_taken=sums.q_taken + own.q_taken,
        )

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
