"""Traces a user's rule into a formula of its own, which the algorithm's formulas then include.

So what is checked before training is what runs, whatever happens to the function afterwards.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from fastdqn.algorithms.user_rules.function import LEGAL, UserFunction
from fastdqn.envs.faults import Faults
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.traced import purity
from fastdqn.envs.traced.calling import as_value, call
from fastdqn.envs.traced.constants import Constants
from fastdqn.kernels.dtypes import FLOAT32, INT64
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing import checks, means
from fastdqn.kernels.tracing.derivative import derivative
from fastdqn.kernels.tracing.formula import INDEX, Argument, Formula, trace
from fastdqn.kernels.tracing.layout import Layout
from fastdqn.kernels.tracing.symbol import Traced, TraceError, Value, cast

ILLEGAL = -1e30
"""What a rule sees for an illegal action. Minus infinity would give NaN when multiplied by 0."""

RESULTS = Layout("value", "gradient", "fault")
"""Only a loss has a gradient. A fault is a number from the rule's `Faults`, or 0."""

NOT_AN_ACTION = "it returned something other than an action from 0 to len(q) - 1"
NOT_FINITE = (
    "it gave infinity or NaN from finite values. Those are in the task's own units, so an "
    "exponential may overflow: torch.logsumexp and torch.softmax do not. The std or var of "
    "a single legal action is NaN, unless you pass correction=0"
)
_IS_A_LIST = "that is a list with a value for each action; torch.stack(values) makes a tensor of it"


class Inputs(NamedTuple):
    """The arguments of every rule's formula, each as a sequence of symbols or of tensors."""

    singles: Any  # the rule's arguments that are one number
    values: Any  # its lists, one after the other
    legal: Any  # 1 or 0 for each action, if there are masks
    numbers: Any  # those of `config.rules.numbers_of`
    key: Any  # the seed and the iteration
    lane: Any


class PerAction(list[Value]):
    """A list that an action which is a tensor can index too."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Traced):
            return torch.stack(self)[index]
        if isinstance(index, Tensor) and index.dim():
            return torch.stack(self).gather(0, index[None] % len(self))[0]
        return super().__getitem__(index)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"no .{name}: {_IS_A_LIST}")

    def __mul__(self, _other: Any) -> NoReturn:
        raise TraceError(_IS_A_LIST)  # a whole number would repeat it

    __rmul__ = __imul__ = __mul__


def _called(through: purity.Call, function: Callable[[], Value]) -> Value:
    try:
        return through(function)
    except TypeError as error:
        if PerAction.__name__ not in str(error):
            raise
        raise TraceError(_IS_A_LIST).with_traceback(error.__traceback__) from None


def _first_legal(values: Sequence[Value], legal: Sequence[Value]) -> list[Value]:
    """`values` with the legal ones moved to the front, in their order."""
    counts, moved = list(itertools.accumulate(1.0 * each for each in legal)), list(values)
    for place, action in itertools.combinations(range(len(values)), 2):
        belongs = legal[action] & (counts[action] == place + 1)
        moved[place] = torch.where(belongs, values[action], moved[place])
    return moved


def _action_at(place: Value, legal: Sequence[Value]) -> Value:
    """The action at a `place` among the legal ones. Past those it is an illegal one, if any."""
    action = place
    for number, allowed in enumerate(legal):
        action = torch.where(~allowed & (place >= 0) & (place < len(legal)), number, action)
    for number, count in enumerate(itertools.accumulate(1.0 * each for each in legal)):
        action = torch.where(legal[number] & (count == place + 1), number, action)
    return torch.where(place % 1 == 0, action, place)


@dataclasses.dataclass(frozen=True)
class Tracing:
    """How the `user`'s rule is called. Its methods work on symbols, and `result` on tensors too.

    `numbers` are the numeric settings of all rules, and `data` those of its own that it reads from
    them; any others are compiled in. Illegal actions have the value `fill` or, if that is None,
    are left out of the lists: the rule is then traced for each length. With `zero_at_end`, a
    target's lists hold 0 after termination.
    """

    user: UserFunction
    actions: int
    masked: bool
    numbers: Mapping[str, float]
    data: tuple[str, ...] = ()
    fill: float | None = ILLEGAL
    zero_at_end: bool = False
    faults: Faults = dataclasses.field(default_factory=Faults)

    @property
    def arguments(self) -> Inputs:
        """The size and type of each of the formula's arguments."""
        singles, lists = {"loss": (2, 0), "td_target": (2, 2), "explore": (1, 1)}[self.user.rule]
        return Inputs(
            Argument(singles),
            Argument(lists * self.actions),
            Argument(self.actions if self.masked and lists else 0),
            Argument(len(self.numbers), kind="uniform"),
            Argument(2, INT64, "uniform"),
            INDEX,
        )

    @functools.cached_property
    def constants(self) -> Constants:
        """The tables that the rule reads."""
        return Constants(self.user.function)

    def _cases(self, given: Inputs, legal: list[Value]) -> Iterator[tuple[Value, list[Any]]]:
        """The rule's lists, each time with the condition under which they hold, or None."""
        values, count = list(given.values), self.actions
        if self.zero_at_end:
            values = [torch.where(given.singles[1] > 0, value, 0.0) for value in values]
        lists = [values[first : first + count] for first in range(0, len(values), count)]
        if not len(given.legal):
            yield None, lists
        elif self.fill is not None:
            fills = [self.fill] * count
            yield None, [list(map(torch.where, legal, each, fills)) for each in lists]
        else:
            length, lists = sum(given.legal), [_first_legal(each, legal) for each in lists]
            for number in range(1, count + 1):
                yield length == number, [each[:number] for each in lists]

    def result(self, given: Inputs, through: purity.Call) -> Value:
        """What the rule returns, when `through(function, *args)` calls it."""
        user, keywords = self.user, self.user.keywords
        if is_traced := isinstance(given.lane[0], Traced):
            places = {name: place for place, name in enumerate(self.numbers)}
            keywords |= {name: given.numbers[places[f"{user.rule}.{name}"]] for name in self.data}
        legal = [bit > 0 for bit in given.legal]
        if user.takes_legal:
            keywords[LEGAL] = PerAction(legal or [given.lane[0] >= 0] * self.actions)
        result = None
        for condition, lists in self._cases(given, legal):
            args = [*given.singles, *map(PerAction, lists)]
            if user.rule == "explore":
                rng = Random(given.key[0], Stream.EXPLORE, given.key[1], given.lane[0])
                args = [args[1], args[0], rng]
            with checks.recording() as made:
                forced = user.rule == "explore" and condition is not None and len(lists[0]) == 1
                bound = user.bound(args, keywords)
                value = 0 * given.lane[0] if forced else _called(through, bound)
            checks.pass_on(made, condition)
            value = as_value(value, "what it returns") if is_traced else value
            result = value if result is None else torch.where(condition, value, result)
        return _action_at(result, legal) if user.rule == "explore" and self.fill is None else result

    def _results(self, given: Inputs, through: purity.Call) -> list[Value]:
        given = given._replace(values=list(given.values), legal=list(given.legal))
        with checks.recording() as made, means.allowed(self.user.rule == "loss") as marks:
            value = self.result(given, through)
        means.check(value, marks, given.singles)
        gradient = derivative(value, given.singles[0]) if self.user.rule == "loss" else 0.0
        if gradient is None:
            raise TraceError("its gradient by q is always 0, so nothing would be learned")
        if self.user.rule == "explore":
            valid = (value >= 0) & (value < self.actions) & (value == torch.floor(value))
        else:
            valid = (abs(value) < math.inf) & (abs(cast(gradient, FLOAT32)) < math.inf)
        problem = NOT_AN_ACTION if self.user.rule == "explore" else NOT_FINITE
        # Values that have diverged are not the rule's fault, and are reported as such elsewhere.
        sane: Value = sum(abs(each) for each in (*given.singles, *given.values)) < 1e18
        made.append(checks.Check(~valid, problem, ()))
        return [value, gradient, torch.where(sane, self.faults.first(made), 0.0)]

    def formula(self, through: purity.Call = call) -> Formula:
        """Trace the rule into a formula that takes the `Inputs` and gives the `RESULTS`."""

        def results(*groups: Any) -> list[list[Value]]:
            return [self._results(Inputs(*groups), through)]

        with self.constants.in_use():
            return trace(self.user.rule, results, self.arguments, [RESULTS.argument()])
