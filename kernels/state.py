"""The tensors behind a program's buffers, in the layout of every backend and checkpoint."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from . import TILE
from .buffers import Sizes
from .program import Program

ALIGNMENT = 64


class TrainState:
    """A tensor for each buffer, as an attribute of the buffer's name.

    Each has a leading axis over seeds, which `state[i]` drops.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        vars(self).update(tensors)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every tensor, by name."""
        return dict(vars(self))

    def __getattr__(self, name: str) -> torch.Tensor:
        raise AttributeError(f"this program has no buffer named {name}")

    def __getitem__(self, seed: int | slice | None) -> "TrainState":
        return TrainState({name: tensor[seed] for name, tensor in vars(self).items()})


def zeros(
    shape: tuple[int, ...], dtype: torch.dtype = torch.float32, device: torch.device | None = None
) -> torch.Tensor:
    """Aligned zeros. On a CPU they come from numpy, which asks for huge pages and fills lazily."""
    size = math.prod(shape) * dtype.itemsize
    if not size or (device is not None and device.type != "cpu"):
        return torch.zeros(shape, dtype=dtype, device=device or "cpu")
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return torch.from_numpy(memory[start : start + size]).view(dtype).view(shape)


def allocate(
    program: Program, sizes: Sizes, seeds: int, device: torch.device, scope: str = "state"
) -> TrainState:
    """Zeros for the program's buffers of one scope."""
    return TrainState(
        {
            buffer.name: zeros(
                (seeds, *buffer.shape(sizes, program.network.size)), buffer.dtype, device
            )
            for buffer in program.buffers
            if buffer.scope == scope
        }
    )


def allocated_bytes(program: Program, sizes: Sizes, scope: str = "state") -> int:
    """What `allocate` takes for one seed."""
    return sum(
        math.prod(buffer.shape(sizes, program.network.size)) * buffer.dtype.itemsize
        for buffer in program.buffers
        if buffer.scope == scope
    )


def by_lane(tiles: torch.Tensor, count: int) -> torch.Tensor:
    """`[tiles, rows, TILE]` as `[rows, count]`."""
    return tiles.transpose(0, 1).flatten(1)[:, :count]


def lanes_in_numpy(tiles: torch.Tensor, count: int) -> np.ndarray:
    """`by_lane`, without torch's threads, which hang in a forked process."""
    return np.concatenate(list(tiles.cpu().numpy()), 1)[:, :count]


def by_tile(rows: torch.Tensor) -> torch.Tensor:
    """`[rows, count]` as `[tiles, rows, TILE]`, padded with zeros."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % TILE))
    return padded.unflatten(1, (-1, TILE)).transpose(0, 1)
