"""The schedules as a function of Python numbers, for the logs.

On tensors they would take a third of the time of a log.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.algorithms import schedules
from fastdqn.algorithms.tracing import Tracer
from fastdqn.kernels.buffers import local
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
    def scheduled(counters: Fields, settings: Fields) -> Fields:
        rules = {name: getattr(schedules, name) for name in SCHEDULED.places}
        return Fields(**{name: rule(counters, settings) for name, rule in rules.items()})

    scope: dict[str, Any] = {"math": math}
    exec(
        print_function(
            Tracer(0, 0).apply(scheduled, [], [local("values", SCHEDULED)]).formula, _PYTHON
        ),
        scope,
    )
    return scope["scheduled"]


def scheduled_values(counters: Sequence[int], settings: Sequence[float]) -> dict[str, float]:
    """Epsilon and the learning rate, by name, at these counters and with these settings."""
    return vars(SCHEDULED.unpack(_function()(counters, settings)[0]))
