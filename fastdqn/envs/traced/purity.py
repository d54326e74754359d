"""Refuses code that keeps state in Python, or draws from a generator other than `rng`.

Such code runs only while it is traced, so its state and its draws would be frozen. It is run
twice: the first round may fill caches, and in the second no call may change anything.
"""

import contextlib
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from fastdqn.envs.traced.calling import call
from fastdqn.envs.traced.constants import LOCK
from fastdqn.envs.traced.reachable import Mutable, reachable
from fastdqn.envs.user.ownership import PACKAGE
from fastdqn.envs.user.user_errors import LocatedError, located, since_call
from fastdqn.kernels.lazy_torch import torch

Call = Callable[..., Any]
"""`(function, *args)` to the function's result."""

Stack = list[tuple[str, int]]

STATE_ADVICE = "keep what changes in the state"
NOISE_ADVICE = "draw noise from `rng`"


def _stack(frame: FrameType) -> Stack:
    return [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(frame)][::-1]


def where_it_changes(read: Callable[[], Any], run: Callable[[], Any]) -> Stack:
    """Step through `run()`, and give the stack at the line after which `read()` differs."""
    before, lines, found = read(), list[Stack](), list[Stack]()

    def watch(frame: FrameType, event: str, _arg: Any) -> Any:
        if found or frame.f_code.co_filename.startswith(str(PACKAGE)):
            return None
        if lines and read() != before:
            found.append(lines[0])
        lines[:] = [_stack(frame.f_back if event == "return" and frame.f_back else frame)]
        return watch

    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        with contextlib.suppress(Exception):
            run()
    finally:
        sys.settrace(previous)
    return list(since_call(found[0])) if found else []


@contextlib.contextmanager
def _entropy_drawn() -> Iterator[list[Stack]]:
    """Yields a list of the stacks that ask the system for randomness, as unseeded generators do."""
    found = list[Stack]()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__self__", None)
            if function is os.urandom or (
                type(owner) is torch.Generator and function.__name__ == "seed"
            ):
                found.append(_stack(frame))
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            found.extend([_stack(frame)] if frame.f_locals["a"] is None else [])

    free = sys.getprofile() is None  # a profiler could not be put back
    if free:
        sys.setprofile(watch)
    try:
        yield found
    finally:
        if free:
            sys.setprofile(None)


def _changed(mutables: list[Mutable], before: list[Any]) -> Mutable | None:
    return next((t for t, old in zip(mutables, before, strict=True) if t.read() != old), None)


def _refusal(run_all: Callable[[Call], Any], mutable: Mutable, culprit: Any) -> LocatedError:
    """Go through the calls once more, to find the line that changes `mutable`."""
    found: list[tuple[Any, Stack]] = []

    def watched(function: Any, *args: Any) -> Any:
        if found:
            return call(function, *args)
        results: list[Any] = []
        if stack := where_it_changes(mutable.read, lambda: results.append(call(function, *args))):
            found.append((function, stack))
        return results[0]

    with contextlib.suppress(Exception):
        run_all(watched)
    culprit, stack = found[0] if found else (culprit, [])
    doer = getattr(culprit, "__name__", "it")
    if mutable.restore:
        problem = f"{doer} draws from {mutable.name}, which would be frozen; {NOISE_ADVICE}"
    else:
        problem = f"{doer} {mutable.verb} {mutable.name}, which would be frozen; {STATE_ADVICE}"
    return LocatedError(located(problem, stack))


def check(root: Any, name: str, run_all: Callable[[Call], Any]) -> None:
    """Raise a `TraceError` unless `root`, an object or a function known as `name`, is pure.

    `run_all(call)` makes every call of the user's code through `call`, and returns a formula of
    all the results. Random generators are left as they were.
    """
    with LOCK:
        _check(root, name, run_all)


def _check(root: Any, name: str, run_all: Callable[[Call], Any]) -> None:
    def strictly(function: Any, *args: Any) -> Any:
        with _entropy_drawn() as entropy:
            result = call(function, *args)
        if entropy:
            problem = f"random numbers from the system would be frozen; {NOISE_ADVICE}"
            raise LocatedError(located(problem, since_call(entropy[0])))
        if mutable := _changed(warm, when_warm):
            raise _refusal(run_all, mutable, function)
        return result

    cold = [mutable for mutable in reachable(root, name) if not mutable.costly]
    when_cold = [mutable.read() for mutable in cold]
    try:
        first = run_all(call)
        found = reachable(root, name)
        warm, large = ([m for m in found if m.costly == costly] for costly in (False, True))
        when_warm, when_large = ([mutable.read() for mutable in each] for each in (warm, large))
        second = run_all(strictly)
        if mutable := _changed(large, when_large):
            raise _refusal(run_all, mutable, None)
        if first != second and first.digest != second.digest:  # a NaN equals itself only in print
            if mutable := _changed(cold, when_cold):
                raise _refusal(run_all, mutable, None)
            raise LocatedError(f"it differs from call to call; {NOISE_ADVICE}, and {STATE_ADVICE}")
    finally:
        for each, state in zip(cold, when_cold, strict=True):
            if each.restore and each.read() != state:
                each.restore()
