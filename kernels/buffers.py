"""Named, typed memory, and the views through which passes read and write it.

A *lane* is one environment, sample or parameter. A *row* holds one number for each lane.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

from . import TILE, count_of, tree
from .dtypes import FLOAT32, INT32, INT64, DType
from .tracing.layout import Fields, Layout

Domain = Literal["num_envs", "batch_size", "parameters"]
"""What the lanes of a stage are. The first two are named after their counts in `Sizes`."""

SPARE_FRAMES = 32
"""For each environment."""


class Sizes(NamedTuple):
    """The sizes of a run that its compiled code does not depend on."""

    num_envs: int
    batch_size: int = 0
    replay_rows: int = 0  # iterations that the replay holds
    window: int = 0  # recent steps that are folded into one transition, or into a rollout
    history_rows: int = 0  # further iterations in the replay, which only the others' histories read

    @property
    def capacity(self) -> int:
        """Transitions in the replay that may be sampled."""
        return self.replay_rows * self.num_envs

    @property
    def records(self) -> int:
        """All that it holds."""
        return (self.replay_rows + self.history_rows) * self.num_envs

    @property
    def remembered(self) -> int:
        """For at most this many iterations after its own, an observation is referred to."""
        return self.replay_rows + self.history_rows + self.window

    @property
    def frames(self) -> int:
        """The most observations that the replay and the window can refer to, and some to spare."""
        return (2 * self.remembered + SPARE_FRAMES) * self.num_envs

    @property
    def levels(self) -> int:
        """Levels of the priority tree."""
        return len(tree.level_starts(self.capacity)) - 1

    @property
    def inner_levels(self) -> int:
        """Those above its leaves."""
        return self.levels - 1

    def by_name(self) -> dict[str, int]:
        """All the sizes that a pass can name."""
        return self._asdict() | {"levels": self.levels, "inner_levels": self.inner_levels}


@dataclasses.dataclass(frozen=True)
class Buffer:
    """`copies` times `rows` rows of one type.

    over:
        num_envs, batch_size: `[tiles, rows, TILE]`. Lane `i` is entry `i % TILE` of tile
            `i // TILE`, and entries past the last lane hold anything.
        parameters: `[rows, network.size]`.
        replay: `[records, rows]`, for `Gather` and `Scatter`.
        frames: `[frames, rows]`, likewise.
        tree: the priority tree of `kernels.tree`, likewise.
        lanes: those of whichever stage uses it; only for a local buffer.
        None: `[rows]`, one number for all lanes.
    scope:
        state: part of the `TrainState`.
        phase: scratch memory, written before it is read within one phase.
        local: the same within one stage. Each worker has its own.
    """

    name: str
    rows: int
    over: Domain | Literal["replay", "frames", "tree", "lanes"] | None
    scope: Literal["state", "phase", "local"]
    dtype: DType = FLOAT32
    copies: int | Literal["window"] = 1

    def shape(self, sizes: Sizes, parameters: int) -> tuple[int, ...]:
        """The shape of one seed's tensor, for a network with this many parameters."""
        if self.over in ("num_envs", "batch_size"):
            copies = (sizes.window,) if self.copies == "window" else ()
            return count_of(getattr(sizes, self.over), TILE), *copies, self.rows, TILE
        if self.over == "parameters":
            return self.rows, parameters
        if self.over in ("replay", "frames"):
            return sizes.records if self.over == "replay" else sizes.frames, self.rows
        return (tree.level_starts(sizes.capacity)[-1] if self.over == "tree" else self.rows,)


@dataclasses.dataclass(frozen=True)
class View:
    """Rows `start` to `start + size` of a buffer, moved on by `index` times `stride` rows.

    A rule sees them by the names in `layout`; or else as a list or, if `single`, as one value.
    """

    buffer: Buffer
    start: int
    size: int
    layout: Layout | None = dataclasses.field(default=None, repr=False)  # no code depends on it
    single: bool = False
    index: "View | None" = None  # one int64 for all lanes
    stride: int = 0

    @property
    def uniform(self) -> bool:
        """Whether each row is one number for all lanes."""
        return self.buffer.over in (None, "tree")

    def unpack(self, rows: Any) -> Fields:
        """`rows`, a list or an array, by the layout's names."""
        assert self.layout
        return self.layout.unpack(rows)

    def field(self, name: str) -> "View":
        """The rows of one field of the layout."""
        assert self.layout
        place = self.layout.places[name]
        if isinstance(place, int):
            return self.rows(place, 1).first()
        return self.rows(place.start, place.stop - place.start)

    def rows(self, start: int, size: int) -> "View":
        """Some of the rows, as a list."""
        return dataclasses.replace(
            self, start=self.start + start, size=size, layout=None, single=False
        )

    def first(self) -> "View":
        """The first row, as one value."""
        return dataclasses.replace(self.rows(0, 1), single=True)

    def all_copies(self) -> "View":
        """The rows of every copy, one after the other."""
        return self.rows(0, self.size * int(self.buffer.copies))

    def at(self, index: "View | None", stride: int | None = None) -> "View":
        """The view in copy number `index` of the buffer, or `index` strides on. None is 0."""
        return dataclasses.replace(self, index=index, stride=stride or self.buffer.rows)


def declare(
    name: str,
    fields: Layout | int | None,
    over: Domain | Literal["replay", "frames", "tree", "lanes"] | None,
    scope: Literal["state", "phase", "local"],
    dtype: DType = FLOAT32,
    copies: int | Literal["window"] = 1,
) -> View:
    """A view of a new buffer that holds named fields, a list of that many values, or one value."""
    layout = fields if isinstance(fields, Layout) else None
    rows = fields.size if isinstance(fields, Layout) else 1 if fields is None else fields
    return View(Buffer(name, rows, over, scope, dtype, copies), 0, rows, layout, fields is None)


def local(name: str, fields: Layout | int | None, dtype: DType = FLOAT32, copies: int = 1) -> View:
    """Scratch rows within a stage."""
    return declare(name, fields, "lanes", "local", dtype, copies)


def scalars(name: str, fields: Layout | None = None) -> View:
    """Scratch int64 numbers within a stage, such as a loop's counter."""
    return declare(name, fields, None, "local", INT64)


LANE = local("lane", None, INT32)
"""Each lane's own number. It can only be read."""
