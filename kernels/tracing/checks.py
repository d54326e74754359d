"""Conditions that can only be tested while a formula runs, such as an index being in range.

Operations state them with `forbid`. Whoever traces a user's code collects them with `recording`
and turns them into an output. With no recording they cost nothing: the rules of training and
the built-in environments keep within the limits.
"""

import contextlib
import contextvars
import sys
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from .symbol import Value

Stack = tuple[tuple[str, int], ...]


class Check(NamedTuple):
    """`failed` holds in the lanes where `problem` arose. `stack` is (file, line), inmost last."""

    failed: Value
    problem: str
    stack: Stack


_recorded: contextvars.ContextVar[list[Check] | None] = contextvars.ContextVar(
    "checks", default=None
)
_typed = contextvars.ContextVar[list[Stack] | None]("typed", default=None)


@contextlib.contextmanager
def recording(on: bool = True) -> Iterator[list[Check]]:
    """Collect the checks that are made inside, which an outer recording then does not get."""
    checks: list[Check] = []
    token = _recorded.set(checks if on else None)
    try:
        yield checks
    finally:
        _recorded.reset(token)


def is_recording() -> bool:
    """Whether the code being traced is a user's, whose arguments may be anything."""
    return _recorded.get() is not None


def _stack() -> Stack:
    frames = traceback.walk_stack(sys._getframe())
    return tuple((frame.f_code.co_filename, line) for frame, line in frames)[::-1]


def forbid(failed: Value, problem: str) -> None:
    """Stop the run, with `problem` and the caller's line, if `failed` holds in any lane."""
    if (checks := _recorded.get()) is not None:
        checks.append(Check(failed, problem, _stack()))


@contextlib.contextmanager
def noting_types() -> Iterator[list[Stack]]:
    """Collect the stacks at which `type_matters` inside."""
    token = _typed.set(stacks := list[Stack]())
    try:
        yield stacks
    finally:
        _typed.reset(token)


def type_matters(matters: bool) -> None:
    """Note an operation on whole numbers or conditions that would differ on the same as floats."""
    if matters and (stacks := _typed.get()) is not None:
        stacks.append(_stack())


def pass_on(checks: list[Check], condition: Value = None) -> None:
    """Hand `checks` to the current recording, to count only where `condition` holds."""
    if (outer := _recorded.get()) is not None:
        outer += [
            c if condition is None else c._replace(failed=c.failed & condition) for c in checks
        ]
