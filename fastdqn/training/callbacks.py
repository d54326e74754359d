"""What `on_evaluation` gets, and how its answer is read."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fastdqn.policy.policy import Policy

OWN_KEYS = (
    *("env_steps", "train_seconds", "eval_return"),
    *("episodes", "mean_length", "max_length", "cost_steps"),
)
"""What fastdqn itself notes of an evaluation in summary.json. All else is the callback's."""


class Point(NamedTuple):
    """A point on the curve of greedy returns."""

    env_steps: int
    train_seconds: float
    eval_return: float


class Evaluation(Point):
    """One greedy evaluation during a run: the argument of `on_evaluation`."""

    seed: int
    policy: Policy  # the one that was scored
    metrics: dict[str, float]  # the latest value of each of fastdqn's TensorBoard curves


def _plain(value: Any) -> Any:
    """A numpy or torch scalar as Python's own; anything else as it is."""
    is_scalar = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1
    return value.item() if is_scalar else value


def stops(answer: Any) -> bool:
    """Whether the callback answered True."""
    return _plain(answer) is True


def _flattened(answer: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The items of a dict, with those of a dict in it as `outer/inner`."""
    for key, value in answer.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", _plain(value)


def numbers_in(answer: Any, metrics: Mapping[str, float]) -> tuple[dict[str, float], list[str]]:
    """The numbers in an answer that is a dict, by the name to log them under; and its other keys.

    One of `metrics` that comes back unchanged is logged already. Any other that has one of
    fastdqn's names gets `callback/` before it.
    """
    found, others = {}, []
    for name, value in _flattened(answer) if isinstance(answer, Mapping) else ():
        if not isinstance(value, numbers.Real):
            others.append(name)
        elif metrics.get(name) != value:
            found["callback/" * (name in metrics or name in OWN_KEYS) + name] = float(value)
    return found, others


def for_json(values: Mapping[str, float]) -> dict[str, Any]:
    """`values`, with None for each that is not finite."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def latest(evaluations: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """The last value that the callback has returned under each name."""
    return {k: v for one in evaluations for k, v in one.items() if k not in OWN_KEYS}
