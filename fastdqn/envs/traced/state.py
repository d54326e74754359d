"""The shapes and types of an `Env`'s state, and how it is stored in float32 rows.

Each entry has a row, which holds the nearest float32. A whole number that may pass 2^24 also has
two *residual* rows, after all others: the three add up to it exactly.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.traced.calling import as_entries, parts_of
from fastdqn.envs.user.user_errors import describe, located, since_call
from fastdqn.kernels.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    SHORT,
    DType,
    promote,
)
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing import checks, ranges
from fastdqn.kernels.tracing.arrays import shape_of
from fastdqn.kernels.tracing.symbol import TraceError, Value, cast, within

LARGEST_EXACT = 2**24
"""Up to here, float32 holds every whole number."""

RESIDUALS = 2
_BELOW_OVERFLOW = 2.0**63 - 2.0**39  # the largest float32 that is an int64

FROM_RESET, FROM_STEP = "what reset returns", "the state that step returns"


class Part(NamedTuple):
    """One value of the state's tuple. If it is `wide`, each of its entries has residuals."""

    shape: tuple[int, ...]
    dtype: DType
    wide: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def holding(self, entries: Sequence[Value]) -> "Part":
        """This part, promoted as far as it takes to hold `entries` too."""
        if not entries or self.dtype.is_floating_point:
            return self
        if entries[0].own_dtype.is_floating_point:
            return Part(self.shape, FLOAT32)
        wide = self.wide or any(map(_is_wide, entries))
        return Part(self.shape, promote(self.dtype, entries[0].own_dtype), wide)


def _is_wide(entry: Value) -> bool:
    return not entry.own_dtype.is_floating_point and max(map(abs, entry.limits)) > LARGEST_EXACT


def _split(whole: Value) -> list[Value]:
    """Three float32 that add up to an int64."""
    high = cast(whole, FLOAT32).clamp(max=_BELOW_OVERFLOW)
    rest = whole - cast(high, INT64)
    middle = cast(rest, FLOAT32)
    return [high, middle, (rest - cast(middle, INT64)).int().float()]


@dataclasses.dataclass(frozen=True)
class StateFormat:
    """The `parts` of a state. If it is `bare`, it is one vector and no tuple."""

    parts: tuple[Part, ...]
    bare: bool = False

    @classmethod
    def of(cls, first: Any) -> "StateFormat":
        """The narrowest format that holds the `first` state of an episode."""
        parts = [Part(shape_of(value), BOOL) for value in parts_of(first, FROM_RESET)]
        return cls(tuple(parts), not isinstance(first, tuple | list)).holding(first, FROM_RESET)

    @property
    def size(self) -> int:
        """The number of entries."""
        return sum(part.size for part in self.parts)

    @property
    def _each_entry(self) -> list[Part]:
        return [part for part in self.parts for _ in range(part.size)]

    @property
    def dtypes(self) -> list[DType]:
        """The type of each entry."""
        return [part.dtype for part in self._each_entry]

    @property
    def residuals(self) -> int:
        """The number of residual rows."""
        return RESIDUALS * sum(part.size for part in self.parts if part.wide)

    def _entries(self, state: Any, what: str) -> list[list[Value]]:
        if len(values := parts_of(state, what)) != len(self.parts):
            if self.bare and all(not shape_of(value) for value in values):
                values = [torch.stack([as_entries(value, what)[0] for value in values])]
            elif not isinstance(state, tuple | list) and len(state) == len(self.parts):
                values = list(state)
            else:
                raise TraceError(
                    f"reset returns {len(self.parts)} state values, but step {len(values)}"
                )
        for place, (part, value) in enumerate(zip(self.parts, values, strict=True)):
            if (shape := shape_of(value)) != part.shape and {part.size, math.prod(shape)} != {1}:
                raise TraceError(
                    f"value {place} of the state has the shape {part.shape} from reset, "
                    f"but {shape} from step"
                )
        return [as_entries(value, what) for value in values]

    def holding(self, state: Any, what: str) -> "StateFormat":
        """This format, promoted as far as it takes to hold `state` too."""
        parts = map(Part.holding, self.parts, self._entries(state, what))
        return StateFormat(tuple(parts), self.bare)

    def with_floats(self, places: Collection[int]) -> "StateFormat":
        """This format, with float32 for the parts at `places`."""
        parts = [Part(p.shape, FLOAT32) if i in places else p for i, p in enumerate(self.parts)]
        return StateFormat(tuple(parts), self.bare)

    def pack(self, state: Any, what: str, method: Any) -> tuple[list[Value], list[Value]]:
        """The rows and the residuals of the `state` that `method` returned.

        A whole number that a float32 part would round stops the run.
        """
        rows, residuals, code = [], [], getattr(method, "__code__", None)
        stack = ((code.co_filename, code.co_firstlineno),) if code else ()
        for place, entries in enumerate(self._entries(state, what)):
            for entry in entries:
                if self.parts[place].wide:
                    row, *rest = _split(cast(entry, INT64))
                    residuals += rest
                else:
                    row = cast(entry, FLOAT32)
                    if _is_wide(entry):
                        problem = (
                            f"value {place} of {what} is a whole number beyond 2^24, but it is "
                            "kept as float32; make it whole in both reset and step, or write "
                            ".float() to have it rounded"
                        )
                        checks.pass_on([checks.Check(row.long() != entry, problem, stack)])
                rows.append(row)
        return rows, residuals

    def unpack(self, rows: Sequence[Value], residuals: Sequence[Value]) -> Any:
        """The state as the user's methods get it, from symbols or from tensors."""
        rest = iter(residuals)

        def typed(part: Part, row: Value) -> Value:
            if part.dtype == FLOAT32:
                return row
            if part.dtype == BOOL:
                return row != 0
            if not part.wide:
                return within(row, -LARGEST_EXACT, LARGEST_EXACT).to(part.dtype.in_torch)
            terms = [row, *itertools.islice(rest, RESIDUALS)]
            high, middle, low = (within(term, *ranges.OF_TYPE[INT64]) for term in terms)
            return (high + middle + low).to(part.dtype.in_torch)

        return self.assembled(list(map(typed, self._each_entry, rows)))

    def assembled(self, entries: Sequence[Value]) -> Any:
        """The state that has these `entries`, which are of its `dtypes`."""

        def joined(part: Part, own: Sequence[Value]) -> Value:
            if not own:
                return torch.zeros(part.shape)
            return torch.stack([*own], -1).unflatten(-1, part.shape) if part.shape else own[0]

        return self._grouped(entries, joined)

    def for_drawing(self, rows: np.ndarray) -> Any:
        """The state from `[size, count]` rows, as float32 arrays whose first axis is the count."""
        return self._grouped(
            rows,
            lambda part, own: (
                own[0] if part.size == 1 else own.T.reshape(rows.shape[1], *part.shape)
            ),
        )

    def _grouped(self, rows: Any, value: Callable[[Part, Any], Any]) -> Any:
        ends = itertools.pairwise(itertools.accumulate((p.size for p in self.parts), initial=0))
        values = tuple(value(p, rows[a:b]) for p, (a, b) in zip(self.parts, ends, strict=True))
        return values[0] if self.bare else values

    def residuals_of(self, values: Sequence[Any]) -> list[float]:
        """Those of one state, which is given as a plain number for each entry."""
        found = []
        for whole in map(int, itertools.compress(values, [p.wide for p in self._each_entry])):
            rest = whole - int(np.float32(whole))
            found += [middle := float(np.float32(rest)), rest - int(middle)]
        return found


Run = Callable[[StateFormat], Any]
"""Calls every method on a state of that format, and gives the state that `step` returns."""


class _Attempt(NamedTuple):
    """A format that `step` keeps to, and the user's lines whose meaning depends on its types."""

    format: StateFormat
    lines: collections.Counter[str]


def _settle(format: StateFormat, run: Run) -> _Attempt:
    while True:
        with checks.recording(), checks.noting_types() as stacks:
            wider = format.holding(run(format), FROM_STEP)
        if wider == format:
            break
        format = wider
    lines = [located("", since_call(stack)).partition(": \n")[0] for stack in stacks]
    short = [f"{part.dtype} can wrap around" for part in format.parts if part.dtype in SHORT]
    return _Attempt(format, collections.Counter(lines + short))


def find_format(first: Any, run: Run) -> tuple[StateFormat, str]:
    """The format of a state that begins as `first`, and a note for the user or "".

    Each part has the widest type that `reset` or `step` gives it. But code may have been written
    for a state of floats alone. If it works on one, and would fail or mean something else on whole
    numbers, as `torch.full_like(n, 0.5)` would, then the parts concerned stay float32.
    """
    narrow = StateFormat.of(first)
    places = [i for i, part in enumerate(narrow.parts) if not part.dtype.is_floating_point]
    if not places:
        return narrow, ""

    def attempt(floats: Collection[int]) -> _Attempt | Exception:
        try:
            return _settle(narrow.with_floats(floats), run)
        except Exception as error:
            return error

    best = attempt([])
    if isinstance(best, _Attempt) and not best.lines:
        return best.format, ""
    if isinstance(on_floats := attempt(places), Exception):
        if isinstance(best, Exception):
            raise best
        return best.format, ""

    def harm(tried: _Attempt | Exception) -> float:
        return (tried.lines - on_floats.lines).total() if isinstance(tried, _Attempt) else math.inf

    if isinstance(best, _Attempt) and not harm(best):
        return best.format, ""
    cause = (
        next(iter(best.lines - on_floats.lines)) if isinstance(best, _Attempt) else describe(best)
    )
    floats = list[int]()
    for place in places:
        if harm(best) and harm(tried := attempt([*floats, place])) < harm(best):
            best, floats = tried, [*floats, place]
    if isinstance(best, Exception) or harm(best):
        best, floats = on_floats, places
    which = ", ".join(map(str, floats))
    return (
        best.format,
        f"the state keeps value {which} as float32, because of {cause.splitlines()[0]}",
    )
