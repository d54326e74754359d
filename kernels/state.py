"""The memory behind a program's buffers, in the layout of every backend and checkpoint."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import TILE
from .buffers import Buffer, Sizes
from .devices import Device
from .dtypes import FLOAT32, DType
from .lazy_torch import Tensor, torch
from .program import Program

ALIGNMENT = 64


Rows = int | slice | np.ndarray | tuple[int | slice, ...]


class TrainState:
    """The `memory` of each buffer: a numpy array on a CPU, and a tensor elsewhere.

    Each has a leading axis over seeds, which `state[i]` drops. `read` and `write` work on any
    device. The attribute of a buffer's name is always a tensor, so using it imports torch.
    """

    def __init__(self, memory: Mapping[str, Any]) -> None:
        self.memory = dict(memory)

    def __getattr__(self, name: str) -> Tensor:
        if (held := vars(self).get("memory", {}).get(name)) is None:
            raise AttributeError(f"this program has no buffer named {name}")
        vars(self)[name] = torch.from_numpy(held) if isinstance(held, np.ndarray) else held
        return vars(self)[name]

    def __getitem__(self, seed: int | slice | None) -> "TrainState":
        return TrainState({name: held[seed] for name, held in self.memory.items()})

    def tensors(self) -> dict[str, Tensor]:
        """Every buffer as a tensor, by name."""
        return {name: getattr(self, name) for name in self.memory}

    def read(self, name: str, rows: Rows = slice(None)) -> np.ndarray:
        """A buffer's `rows` as a numpy array. On a CPU it is a view."""
        return on_host(self.memory[name][rows])

    def write(self, name: str, values: np.ndarray | float, rows: Rows = slice(None)) -> None:
        """Set a buffer's `rows` to `values`."""
        held = self.memory[name]
        if isinstance(held, np.ndarray) or not isinstance(values, np.ndarray):
            held[rows] = values
        else:
            held[rows] = torch.from_numpy(values).to(held)


def on_host(values: np.ndarray | Tensor) -> np.ndarray:
    """`values` as an array, which shares their memory if that is on the CPU."""
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def aligned_zeros(shape: tuple[int, ...], dtype: DType = FLOAT32) -> np.ndarray:
    """Aligned zeros. numpy asks for huge pages, and fills them lazily."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype.name).reshape(shape)


def allocate(
    program: Program,
    sizes: Sizes,
    seeds: int,
    device: "Device | torch.device",
    scope: str = "state",
) -> TrainState:
    """Zeros for the program's buffers of one scope."""

    def zeroed(buffer: Buffer) -> np.ndarray | Tensor:
        shape = seeds, *buffer.shape(sizes, program.network.size)
        if device.type == "cpu":
            return aligned_zeros(shape, buffer.dtype)
        return torch.zeros(shape, dtype=buffer.dtype.in_torch, device=str(device))

    return TrainState({b.name: zeroed(b) for b in program.buffers if b.scope == scope})


def allocated_bytes(program: Program, sizes: Sizes, scope: str = "state") -> int:
    """What `allocate` takes for one seed."""
    return sum(
        math.prod(buffer.shape(sizes, program.network.size)) * buffer.dtype.itemsize
        for buffer in program.buffers
        if buffer.scope == scope
    )


def by_lane(tiles: Tensor, count: int) -> Tensor:
    """`[tiles, rows, TILE]` as `[rows, count]`."""
    return tiles.transpose(0, 1).flatten(1)[:, :count]


def lanes_in_numpy(tiles: np.ndarray, count: int) -> np.ndarray:
    """`by_lane` for an array, always as a copy."""
    return tiles.transpose(1, 0, 2).copy().reshape(tiles.shape[1], -1)[:, :count]


def by_tile(rows: Tensor) -> Tensor:
    """`[rows, count]` as `[tiles, rows, TILE]`, padded with zeros."""
    from torch.nn import functional  # `torch.compile` cannot look through `lazy_torch`

    padded = functional.pad(rows, (0, -rows.shape[1] % TILE))
    return padded.unflatten(1, (-1, TILE)).transpose(0, 1)
