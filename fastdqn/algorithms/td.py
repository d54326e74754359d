"""From a record and the models' outputs to the slopes of the loss.

The model predicts `atoms` values for each action: one for DQN, or that many quantiles of the
return (Dabney et al. 2018). `backup` states the target once for all of them, as
`offset + sum(weights[a] * next_value[a])`; a new TD rule only has to give those.
"""

import dataclasses
from collections.abc import Sequence

import torch

from fastdqn.algorithms.exploration import best, pick
from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy import heads

PAIR = Layout("goal", "taken")
SUMS = Layout("slope", "error", "loss", "value")
"""Sums over pairs of atoms: one atom's slope, and the sample's absolute error, loss and value."""
REPORTS = Layout("loss", "value")

SMALLEST_PRIORITY = 1e-3


def _add(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def soft_policy(q: Sequence[Value], temperature: Value) -> tuple[list[Value], list[Value]]:
    """The softmax of `q / temperature`, and its logarithm times the temperature."""
    largest = best(q)[0]
    odds = [torch.exp((value - largest) * (1 / temperature)) for value in q]
    total = _add(odds)
    soft_value = largest + temperature * torch.log(total)
    return [odd * (1 / total) for odd in odds], [value - soft_value for value in q]


def huber(error: Value, delta: Value) -> tuple[Value, Value]:
    """The loss and its slope. An infinite `delta` gives half the squared error."""
    slope = error.clamp(-delta, delta)
    return slope * (error - slope / 2), slope


@dataclasses.dataclass(frozen=True)
class Learning:
    """The rules for one combination of switches."""

    actions: int
    atoms: int = 1
    double: bool = True
    dueling: bool = False
    advantage: bool = False
    munchausen: bool = False
    sarsa: bool = False
    prioritized: bool = False

    @property
    def outputs(self) -> int:
        """The model's outputs for each atom."""
        return self.actions + self.dueling

    @property
    def backup_layout(self) -> Layout:
        """What `backup` returns."""
        return Layout("offset", weights=self.actions)

    def average(
        self, _clock: Fields, _settings: Fields, outputs: Sequence[Value], q: Sequence[Value]
    ) -> list[Value]:
        """Add one atom's share to the action values."""
        values = heads.action_values(outputs, self.dueling)
        if self.atoms == 1:
            return values
        return [total + value * (1 / self.atoms) for total, value in zip(q, values, strict=True)]

    def backup(
        self,
        _clock: Fields,
        settings: Fields,
        record: Fields,
        online_next: Sequence[Value],
        target_next: Sequence[Value],
        target_now: Sequence[Value],
    ) -> tuple[Fields, Fields]:
        """The TD target, and empty sums.

        Double DQN (van Hasselt et al. 2016) lets the online network pick the next action.
        Munchausen (Vieillard et al. 2020) backs up a softmax policy with its entropy and adds the
        scaled log-policy to the reward; advantage learning (Baird 1995) is its cold limit.
        """
        judge, offset = online_next if self.double else target_next, record.reward
        if self.munchausen:
            policy, logs = soft_policy(judge, settings.temperature)
            entropy = -_add([chance * log for chance, log in zip(policy, logs, strict=True)])
            taken = pick(soft_policy(target_now, settings.temperature)[1], record.action)
            offset = offset + settings.advantage * taken.clamp(min=heads.LOWEST_LOG_POLICY)
            offset = offset + record.discount * entropy
        else:
            action = best(judge)[1]
            if self.sarsa:  # no action follows a time limit, so the greedy one stands in
                action = torch.where(record.next_action >= 0, record.next_action, action)
            policy = [(action == candidate).float() for candidate in range(self.actions)]
            if self.advantage:
                gap = best(target_now)[0] - pick(target_now, record.action)
                offset = offset - settings.advantage * gap
        weights = [record.discount * chance for chance in policy]
        return Fields(offset=offset, weights=weights), SUMS.unpack([0.0] * SUMS.size)

    def pair(
        self,
        _clock: Fields,
        _settings: Fields,
        record: Fields,
        backup: Fields,
        next_outputs: Sequence[Value],
        outputs: Sequence[Value],
    ) -> Fields:
        """One atom's target, and its prediction for the action taken."""
        following = heads.action_values(next_outputs, self.dueling)
        expected = _add([w * value for w, value in zip(backup.weights, following, strict=True)])
        taken = pick(heads.action_values(outputs, self.dueling), record.action)
        return Fields(goal=backup.offset + expected, taken=taken)

    def compare(
        self,
        _clock: Fields,
        settings: Fields,
        atom: Value,
        own: Fields,
        other: Fields,
        sums: Fields,
    ) -> Fields:
        """Add the loss of `atom`'s prediction against one atom's target."""
        error = own.taken - other.goal
        loss, slope = huber(error, settings.huber_delta)
        if self.atoms > 1:
            level = (atom + 0.5) * (1 / self.atoms)
            size = 1 / (self.atoms * settings.huber_delta.clamp(max=1))
            weight = torch.where(error > 0, (1 - level) * size, level * size)
            loss, slope = loss * weight, slope * weight
        return Fields(
            slope=sums.slope + slope,
            error=sums.error + abs(error),
            loss=sums.loss + loss,
            value=sums.value + own.taken,
        )

    def spread(
        self, _clock: Fields, _settings: Fields, record: Fields, importance: Value, sums: Fields
    ) -> tuple[list[Value], Fields]:
        """One atom's slope by each of its outputs, and the sums made ready for the next atom."""
        slope = sums.slope * importance if self.prioritized else sums.slope
        slopes = [torch.where(record.action == a, slope, 0.0) for a in range(self.actions)]
        return heads.output_gradients(slopes, self.dueling), changed(sums, slope=0.0)

    def report(
        self, _clock: Fields, settings: Fields, sums: Fields, reports: Fields
    ) -> tuple[Fields, Value]:
        """Add a sample to the logs, and give its new priority (Schaul et al. 2016)."""
        pairs = self.atoms**2
        reports = Fields(loss=reports.loss + sums.loss, value=reports.value + sums.value / pairs)
        if not self.prioritized:
            return reports, 0.0
        error = sums.error / pairs + SMALLEST_PRIORITY
        return reports, torch.exp(settings.priority_exponent * torch.log(error))
