"""Moves a formula's groups, which are tuples of vectors, to and from memory."""

# ruff: noqa: RUF005 - Triton has no `*` in a tuple
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from .. import TILE as _TILE

TILE = tl.constexpr(_TILE)


@triton.jit
def load(
    start: tl.tensor, COUNT: tl.constexpr, pitch: tl.tensor, mask: tl.tensor = None
) -> tl.tuple:
    """`COUNT` rows, `pitch` apart. The compiler drops those that nothing uses."""
    rows = ()
    for row in tl.static_range(COUNT):
        if mask is None:
            rows = rows + (tl.load(start + row * pitch),)
        else:
            rows = rows + (tl.load(start + row * pitch, mask, other=0.0),)
    return rows


@triton.jit
def store(
    start: tl.tensor, rows: tl.tuple, COUNT: tl.constexpr, pitch: tl.tensor, mask: tl.tensor = None
) -> None:
    """The first `COUNT` of `rows`."""
    for row in tl.static_range(COUNT):
        tl.store(start + row * pitch, rows[row], mask)


@triton.jit
def repeat(value: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """A group with `value` in each row."""
    rows = ()
    for _ in tl.static_range(COUNT):
        rows = rows + (value,)
    return rows


@triton.jit
def atoms_from(first: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """The next atoms, as a column. A lone one is a scalar, which keeps all values vectors."""
    if P.atoms == 1:
        atom = tl.full((), 0, tl.int32)
    else:
        atom = first + tl.arange(0, P.atoms_at_once)[:, None]
    return atom


@triton.jit
def load_atom(outputs: tl.tensor, atom: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The model's outputs for `atom`, from the desk. Past the last atom, it stands in."""
    start = outputs + tl.minimum(atom, P.atoms - 1) * (P.atom_size * P.lanes)
    return load(start, P.atom_size, P.lanes)


@triton.jit
def add_down(totals: tl.tuple, rows: tl.tuple, mask: tl.tensor) -> tl.tuple:
    """`totals` `[lanes]` plus the sums of `rows` over the atoms in `mask`."""
    sums = ()
    for row in tl.static_range(len(rows)):
        if len(mask.shape) == 0:
            sums = sums + (totals[row] + rows[row],)
        else:
            sums = sums + (totals[row] + tl.sum(tl.where(mask, rows[row], 0.0), 0),)
    return sums


@triton.jit
def agent() -> tl.tensor:
    """This block's agent. It is 64 bits wide, and so is every offset that it is part of."""
    return tl.program_id(1).to(tl.int64)


@triton.jit
def common(clocks: tl.tensor, settings: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The agent's clock and settings."""
    number = agent()
    clock = load(clocks + number * P.counters, P.counters, 1)
    return clock, load(settings + number * P.settings, P.settings, 1)


@triton.jit
def tiled(
    tensor: tl.tensor, rows: tl.tensor, first: tl.tensor, count: tl.tensor, P: tl.constexpr
) -> tl.tensor:
    """Row 0 of the lanes from `first` on, in `[agents, tiles, rows, TILE]` with `count` lanes."""
    tile = agent() * ((count + (TILE - 1)) // TILE) + first // TILE
    return tensor + tile * rows * TILE + first % TILE + tl.arange(0, P.lanes)


@triton.jit
def own_desk(desks: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """Row 0 of this block's scratch memory, `[P.desk, P.lanes]`."""
    block = agent() * tl.num_programs(0) + tl.program_id(0)
    return desks + block * (P.desk * P.lanes) + tl.arange(0, P.lanes)
