"""A run's own rules, as the algorithm calls them.

The learner works in scaled rewards. A rule's arguments and results are in the task's own units.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fastdqn.algorithms.user_rules import function
from fastdqn.algorithms.user_rules.formula import RESULTS, Inputs, Tracing
from fastdqn.config import rules as names
from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.packing import Packing
from fastdqn.envs.task import Task
from fastdqn.envs.user import user_errors
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.formula import Formula
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value


@dataclasses.dataclass(frozen=True)
class Rule:
    """A checked rule. Those that compute the same are equal, whatever their numeric settings."""

    formula: Formula
    tracing: Tracing = dataclasses.field(compare=False)

    @classmethod
    def checked(cls, tracing: Tracing) -> "Rule":
        """Raises a `ConfigError`, with the line and the reason, unless it compiles rightly."""
        from fastdqn.algorithms.user_rules import checking, masks  # they import torch

        with user_errors.reported(str(tracing.user)), pinned():
            checking.check_purity(tracing)
            tracing = masks.for_masks(checking.with_settings_as_data(tracing))
            tracing = checking.for_termination(tracing)
            checking.check_results(tracing, formula := tracing.formula())
        return cls(formula, tracing)

    def describe_fault(self, fault: float, when: str) -> str:
        """The message for a fault's number."""
        return f"{self.tracing.user}, {when}: {self.tracing.faults.message(fault)}"

    def _call(self, settings: Fields, singles: Any, lists: Any = (), **more: Any) -> Fields:
        values = [value * (1 / settings.reward_scale) for each in lists for value in each]
        given = Inputs(singles, values, (), settings.rules, (), ())._replace(**more)
        return RESULTS.unpack(self.formula.applied_to(given)[0])

    def _legal(self, mask: Sequence[Value]) -> tuple[list[Value], Value]:
        """1 or 0 for each action, and whether none is legal. Then all count as legal."""
        if not mask:
            return [], False
        packing = Packing(self.tracing.actions)
        none: Value = sum(mask) == 0
        places = (divmod(action, packing.to_a_word) for action in range(packing.count))
        bits = [(mask[word].int() >> bit) & 1 for word, bit in places]
        return [torch.where(none, 1.0, bit.float()) for bit in bits], none

    def loss(self, settings: Fields, q: Value, target: Value) -> Fields:
        """The `RESULTS`. Under SGD, the gradient moves `q` as it would with no reward scale."""
        unit = 1 / settings.reward_scale
        found = self._call(settings, [q * unit, target * unit])
        found.gradient = found.gradient * settings.reward_scale
        return found

    def td_target(
        self, settings: Fields, transition: Fields, lists: Sequence[Any], mask: Sequence[Value]
    ) -> Fields:
        """The `RESULTS`. Where no action is legal next, the discount is 0."""
        legal, none = self._legal(mask)
        discount = torch.where(none, 0.0, transition.discount) if mask else transition.discount
        singles = [transition.reward * (1 / settings.reward_scale), discount]
        found = self._call(settings, singles, lists, legal=legal)
        found.value = found.value * settings.reward_scale
        return found

    def explore(
        self, counters: Fields, settings: Fields, lane: Value, epsilon: Value, q: Any, mask: Any
    ) -> Fields:
        """The `RESULTS`, whose value is the action. It is not yet known to be legal."""
        key, legal = [counters.seed, counters.iteration], self._legal(mask)[0]
        return self._call(settings, [epsilon], [q], legal=legal, key=key, lane=[lane])


@dataclasses.dataclass(frozen=True)
class Rules:
    """The rules that the user gave, and how many numeric settings they have together."""

    loss: Rule | None = None
    td_target: Rule | None = None
    explore: Rule | None = None
    numbers: int = 0

    def given(self) -> dict[str, Rule]:
        """The rules that are not None, by their settings' names."""
        return {name: rule for name in names.RULES if (rule := getattr(self, name))}


def load(config: ResolvedConfig, task: Task) -> tuple[ResolvedConfig, Rules]:
    """`config` with its rules as text and their defaults recorded, and those rules."""
    users = [
        function.load(rule, code, getattr(config, f"{rule}_params") or ())
        for rule, code in names.own_rules(vars(config)).items()
    ]
    if not users:
        return config, Rules()
    defaults = [f"{user.rule}.{k}={v}" for user in users for k, v in user.defaults.items()]
    texts: dict[str, Any] = {user.rule: user.name for user in users}
    config = dataclasses.replace(config, **texts, rule_defaults=defaults or None)
    numbers = names.numbers_of(vars(config))
    checked = {u.rule: Rule.checked(Tracing(u, task.actions, task.masked, numbers)) for u in users}
    return config, Rules(**checked, numbers=len(numbers))
