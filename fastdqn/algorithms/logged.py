"""The schedules as a function of Python numbers, for the logs.

On tensors they would take a third of the time of a log.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.algorithms import schedules
from fastdqn.algorithms.tracing import trace_rule
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.source import OPERATORS, print_function

SCHEDULED = Layout("epsilon", "learning_rate")

_PYTHON = {
    **OPERATORS,
    "minimum": "min({}, {})",
    "maximum": "max({}, {})",
    "exp": "math.exp({})",
    "where": "{1} if {0} else {2}",
    "cast.float32": "float({})",
    "constant": "{value}",
}


@functools.cache
def _function() -> Callable[..., Any]:
    def scheduled(clock: Fields, settings: Fields) -> Fields:
        rules = {name: getattr(schedules, name) for name in SCHEDULED.places}
        return Fields(**{name: rule(clock, settings) for name, rule in rules.items()})

    scope: dict[str, Any] = {"math": math}
    exec(print_function(trace_rule(0, scheduled, [], [SCHEDULED]), _PYTHON), scope)
    return scope["scheduled"]


def scheduled_values(clock: Sequence[int], settings: Sequence[float]) -> dict[str, float]:
    """Epsilon and the learning rate, by name, at this clock and with these settings."""
    return vars(SCHEDULED.unpack(_function()(clock, settings)[0]))
