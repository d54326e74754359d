"""Error codes for the run-time checks in a user's traced code, which a formula cannot raise."""

import functools
import operator
from collections.abc import Iterable

from fastdqn.envs.user.user_errors import located, since_call
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.checks import Check
from fastdqn.kernels.tracing.symbol import Value

NON_FINITE, NO_LEGAL_ACTION = 1, 2
"""The numbers of the faults that need no check. 0 is no fault."""


class Faults:
    """Numbers the checks in one user's code: from 3 up or, with `sign` -1, from -3 down."""

    def __init__(self, sign: int = 1) -> None:
        self._sign, self._numbers = sign, dict[str, int]()

    def __bool__(self) -> bool:
        """Whether any check has been numbered."""
        return bool(self._numbers)

    def first(self, checks: Iterable[Check], otherwise: Value = 0.0) -> Value:
        """In each lane, the number of the first check that failed, or else `otherwise`."""
        failures: dict[int, list[Value]] = {}
        message = functools.cache(located)
        for failed, problem, stack in checks:
            unused = self._sign * (NO_LEGAL_ACTION + 1 + len(self._numbers))
            number = self._numbers.setdefault(message(problem, tuple(since_call(stack))), unused)
            failures.setdefault(number, []).append(failed)
        for number, each in reversed(failures.items()):
            otherwise = torch.where(functools.reduce(operator.or_, each), float(number), otherwise)
        return otherwise

    def message(self, number: float) -> str:
        """The user's file and line, and what went wrong there."""
        return next(text for text, own in self._numbers.items() if own == number)
