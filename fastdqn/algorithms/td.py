"""From a transition and the networks' outputs to the gradient of the TD loss by the outputs.

The network predicts `atoms` values for each action: one for DQN, or that many quantiles of the
return (Dabney et al. 2018). `backup` states the target once for all of them, as
`offset + sum(weights[a] * next_value[a])`; a new TD rule only has to give those.
"""

import dataclasses
from collections.abc import Sequence

import torch

from fastdqn.algorithms import priorities
from fastdqn.algorithms.exploration import max_and_argmax, take
from fastdqn.algorithms.switches import Switches
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy import heads

TARGETS = Layout("td_target", "q_taken")
"""For one atom: its target, and its prediction for the action that was taken."""

SUMS = Layout("td_error", "loss", "q_taken")
"""For one sample, over all pairs of atoms. The error is absolute."""

LOSS_TOTALS = Layout("loss", "q_taken")
"""Over all updates since the last log."""


def _add(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def soft_policy(q: Sequence[Value], temperature: Value) -> tuple[list[Value], list[Value]]:
    """The softmax of `q / temperature`, and its logarithm times the temperature."""
    largest = max_and_argmax(q)[0]
    odds = [torch.exp((value - largest) * (1 / temperature)) for value in q]
    total = _add(odds)
    soft_value = largest + temperature * torch.log(total)
    return [odd * (1 / total) for odd in odds], [value - soft_value for value in q]


def huber(error: Value, delta: Value) -> tuple[Value, Value]:
    """The loss and its gradient. An infinite `delta` gives half the squared error."""
    gradient = error.clamp(-delta, delta)
    return gradient * (error - gradient / 2), gradient


@dataclasses.dataclass(frozen=True)
class TD:
    """The rules for one combination of switches."""

    actions: int
    switches: Switches

    def q_values(
        self, _counters: Fields, _settings: Fields, outputs: Sequence[Value], *so_far: list[Value]
    ) -> list[Value]:
        """The action values in one atom's `outputs`; or `so_far` plus that atom's share."""
        values = heads.action_values(outputs, self.switches.dueling)
        if not so_far:
            return values
        share = 1 / self.switches.atoms
        return [total + value * share for total, value in zip(so_far[0], values, strict=True)]

    def backup(
        self,
        _counters: Fields,
        settings: Fields,
        transition: Fields,
        next_q: Sequence[Value],
        next_target_q: Sequence[Value],
        target_q: Sequence[Value],
    ) -> Fields:
        """The `offset` and `weights` of the TD target. A network that is not read is not run.

        Double DQN (van Hasselt et al. 2016) lets the online network pick the next action.
        Munchausen (Vieillard et al. 2020) backs up a softmax policy with its entropy and adds the
        scaled log-policy to the reward; advantage learning (Baird 1995) is its cold limit.
        """
        on, offset = self.switches, transition.reward
        selector = next_q if on.double else next_target_q
        if on.munchausen:
            policy, logs = soft_policy(selector, settings.temperature)
            entropy = -_add([chance * log for chance, log in zip(policy, logs, strict=True)])
            log_taken = take(soft_policy(target_q, settings.temperature)[1], transition.action)
            offset = offset + settings.advantage * log_taken.clamp(min=heads.LOWEST_LOG_POLICY)
            offset = offset + transition.discount * entropy
        else:
            action = max_and_argmax(selector)[1]
            if on.sarsa:  # no action follows a time limit, so the greedy one stands in
                action = torch.where(transition.next_action >= 0, transition.next_action, action)
            policy = [(action == candidate).float() for candidate in range(self.actions)]
            if on.advantage:
                gap = max_and_argmax(target_q)[0] - take(target_q, transition.action)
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
        """One atom's `TARGETS`."""
        next_values = heads.action_values(next_target_outputs, self.switches.dueling)
        expected = _add([w * value for w, value in zip(backup.weights, next_values, strict=True)])
        q_taken = take(heads.action_values(outputs, self.switches.dueling), transition.action)
        return Fields(td_target=backup.offset + expected, q_taken=q_taken)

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
        by_action = [
            torch.where(transition.action == a, gradient, 0.0) for a in range(self.actions)
        ]
        return heads.output_gradients(by_action, self.switches.dueling)

    def log_loss(
        self, _counters: Fields, _settings: Fields, sums: Fields, totals: Fields
    ) -> Fields:
        """The `LOSS_TOTALS` with one more sample."""
        q_taken = sums.q_taken / self.switches.atoms**2
        return Fields(loss=totals.loss + sums.loss, q_taken=totals.q_taken + q_taken)

    def priority(self, _counters: Fields, settings: Fields, sums: Fields) -> Value:
        """The sample's new priority."""
        return priorities.from_td_error(settings, sums.td_error / self.switches.atoms**2)
