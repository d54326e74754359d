"""What a backend runs: a schedule of passes over buffers.

A program has phases, a phase has stages, and a stage has passes. All lanes of a stage are done
before the next stage begins; within one, a lane may read only what it wrote itself. Each backend
lowers every kind of pass, and knows nothing of what the passes are for.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Literal

from . import cache
from .buffers import LANE, Buffer, Domain, View
from .network import Network
from .tracing.formula import Formula

EPISODES = 1
"""Loops stop by this row of the buffer `counters`, the count of finished episodes."""


@dataclasses.dataclass(frozen=True)
class Apply:
    """`outputs = formula(*inputs)`. A view may be on both sides; a local one is written whole."""

    formula: Formula
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    def reads(self, view: View) -> bool:
        """Whether the results depend on this one of the inputs."""
        return self.formula.reads(self.inputs.index(view))


@dataclasses.dataclass(frozen=True)
class Forward:
    """`outputs = network(inputs)`, with the weights in one row of a buffer over parameters."""

    weights: View
    inputs: View
    outputs: View
    keep: bool = False  # the hidden layers, for `Backward`


@dataclasses.dataclass(frozen=True)
class Backward:
    """Add each lane's gradient to the batch's, after the `Forward` that kept its hidden layers."""

    weights: View
    inputs: View
    output_gradients: View


@dataclasses.dataclass(frozen=True)
class TakeGradient:
    """In a stage over parameters: move the batch's summed gradient to `gradient`."""

    gradient: View


@dataclasses.dataclass(frozen=True)
class Gather:
    """`rows[:, lane] = table[offset + index[lane]]`, where `table` has `rows.size` columns."""

    table: View
    offset: View | None
    index: View
    rows: View


@dataclasses.dataclass(frozen=True)
class Scatter:
    """The reverse of `Gather`. Lanes with the same index must bring the same values."""

    table: View
    offset: View | None
    index: View
    rows: View


@dataclasses.dataclass(frozen=True)
class Count:
    """`table[index[lane]] += 1`, in int32 and so in any order. Its stage may not read `table`."""

    table: View
    index: View


@dataclasses.dataclass(frozen=True)
class Reduce:
    """`result = sum(row)` or `max(row)` over all lanes, once their stage or `Each` has ended.

    The order of a sum is fixed. The values are 0 or more.
    """

    op: Literal["sum", "max"]
    row: View
    result: View


@dataclasses.dataclass(frozen=True)
class Repeat:
    """`for counter in range(start, count): body`. The count is the one of that name in `Sizes`."""

    count: Literal["window", "levels", "inner_levels"]
    counter: View
    body: tuple["Pass", ...]
    start: int = 0


@dataclasses.dataclass(frozen=True)
class Map:
    """`for counter in range(count): body`, with turns that a backend may run side by side.

    A turn may only add to the `sums`, write the copy of a buffer that `counter` picks, and write
    local buffers that nothing reads after that turn.
    """

    count: int
    counter: View
    body: tuple["Pass", ...]
    sums: tuple[View, ...] = ()


@dataclasses.dataclass(frozen=True)
class While:
    """Repeat `body`, counting from 0, at least until `row` is 0 in every lane."""

    row: View
    counter: View
    body: tuple["Pass", ...]


@dataclasses.dataclass(frozen=True)
class When:
    """Run `body`. A backend may skip lanes in which `row` is 0, so there it must change nothing.

    Nothing after it may read the local buffers that it writes.
    """

    row: View
    body: tuple["Pass", ...]


@dataclasses.dataclass(frozen=True)
class Each:
    """In a stage with no lanes: run `body` on those of `over`. It may stop at lane `limit`."""

    over: Domain
    body: tuple["Pass", ...]
    limit: View | None = None


Pass = (
    Apply | Forward | Backward | TakeGradient | Gather | Scatter | Count | Reduce
    | Repeat | Map | While | When | Each
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Stage:
    """Passes for every lane of `over`, in parallel; or, with None, for one worker alone."""

    name: str
    over: Domain | None
    body: tuple[Pass, ...]


def walk(passes: Iterable[Pass | Stage]) -> Iterator[Pass | Stage]:
    """Each of `passes`, followed by all that it contains."""
    for each in passes:
        yield each
        yield from walk(getattr(each, "body", ()))


def buffers_of(passes: Iterable[Pass | Stage]) -> list[Buffer]:
    """The buffers that `passes` name, in the order of their first use."""
    found: dict[str, Buffer] = {}
    for each in walk(passes):
        for value in vars(each).values():
            for view in value if isinstance(value, tuple) else (value,):
                while isinstance(view, View) and view != LANE:
                    if found.setdefault(view.buffer.name, view.buffer) != view.buffer:
                        raise ValueError(f"two buffers are named {view.buffer.name}")
                    view = view.index
    return list(found.values())


PHASES = ("start", "step", "update", "before_updates")


@dataclasses.dataclass(frozen=True)
class Program:
    """One seed's work. Programs that compare equal share their compiled code.

    An iteration is `step` and then, if any updates are due, `before_updates` and that many of
    `update`. A program that only plays episodes has `start` alone.
    """

    network: Network
    start: tuple[Stage, ...]
    step: tuple[Stage, ...] = ()
    update: tuple[Stage, ...] = ()
    before_updates: tuple[Stage, ...] = ()
    may_round: bool = False  # whether a backend may give hidden layers' products fewer bits

    @functools.cached_property
    def rounding(self) -> "Program":
        """The same with `may_round`."""
        return dataclasses.replace(self, may_round=True)

    @property
    def phases(self) -> dict[str, tuple[Stage, ...]]:
        """The stages of each phase."""
        return {name: getattr(self, name) for name in PHASES}

    @functools.cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Those of all phases, in order."""
        return sum(self.phases.values(), ())

    @functools.cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """Every buffer that a pass names."""
        return tuple(buffers_of(self.stages))

    @functools.cached_property
    def digest(self) -> str:
        """A text that only programs with the same code and tables share."""
        return cache.digest(
            self, [p.formula.tables for p in walk(self.stages) if isinstance(p, Apply)]
        )

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.network, self.stages))

    def __hash__(self) -> int:
        return self._hash
