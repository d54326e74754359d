"""The records that describe a job to the CPU loop. Every field is an int64: a size or an address.

Records are passed by reference, which keeps calls cheap and compilation short.
"""

import numpy as np

from .. import TILE, VECTOR, count_of, round_up
from ..layers import Network
from ..program import Program, Rules

MOST_TASKS = 256
"""A phase is split into at most this many tasks."""

MOST_SHARDS = 16
"""A batch's gradient is summed in at most this many parts. The split does not depend on the
number of threads, so neither do the results."""

SHARED_WORK = 2**18
"""From this many parameters times samples, half a tile is worth handing to another thread."""

BLOCK = 2048
"""Parameters whose squared gradient is summed together."""

SPACING = 128
"""Bytes between values that different threads write, so that they share no cache line."""

_TILED = np.dtype([("address", np.int64), ("stride", np.int64)])  # stride: bytes a tile


def split_batch(batch_size: int, model: Network) -> tuple[int, int]:
    """The samples that are learned from together, and the shards that the gradient is summed in."""
    span = TILE
    if batch_size <= TILE and not model.table and model.size * batch_size >= SHARED_WORK:
        span = TILE // 2 if batch_size > TILE // 2 else TILE // 4
    return span, min(count_of(batch_size, span), MOST_SHARDS)


def scratch_shapes(program: Program, batch_size: int) -> dict[str, tuple[int, ...]]:
    """The scratch memory that one agent's threads share. Each element takes four bytes."""
    size, samples = program.model.size, round_up(batch_size, TILE)
    return {
        "zeros": (program.actions, TILE),
        "gradient": (size,),
        "shard_sums": (split_batch(batch_size, program.model)[1], size),
        "squares": (count_of(size, BLOCK), SPACING // 4),
        "scales": (VECTOR,),
        **dict.fromkeys(("slots", "importance", "priorities"), (samples,)),
    }


def _fields(names: str, kind: type | np.dtype = np.int64) -> list[tuple[str, type | np.dtype]]:
    return [(name, kind) for name in names.split()]


JOB = np.dtype(
    # Machine code: the program's formulas, then the model's passes and the movers.
    _fields(" ".join(Rules._fields))
    + _fields("play forward backward sum_shards store fetch fetch_children")
    # Sizes. `*_bytes` is the distance between neighbours.
    + _fields("num_envs batch_size span replay_rows window atoms size shards levels")
    + _fields("record_bytes step_bytes atom_bytes next_features_bytes playing_bytes")
    + _fields("needs_online_next needs_target_now clipped")
    # The state.
    + _fields("clock settings parameters replay tree")
    + _fields("actors choices host_step totals reports steps", _TILED)
    # Shared scratch memory.
    + _fields("zeros gradient shard_sums squares scales slots importance priorities level_starts")
    + _fields("events board threads")
    # The request: the phase to start each iteration with, and how many updates follow each.
    + _fields("first_phase iterations updates until_episodes")
)

DESK = np.dtype(
    _fields("thread hidden scratch outputs next_outputs q_online q_next q_target")
    + _fields("record backup pairs sums events children")
)
"""One thread's own scratch rows."""

START, CHOOSE, ACT, ADVANCE, PLAY, LEARN, SUM, OPTIMIZE, STOP = range(1, 10)
"""Phases. ACT is CHOOSE and then ADVANCE."""
