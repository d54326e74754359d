"""The whole state of training, in one layout that every backend and checkpoint shares."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import torch

from . import TILE, count_of, tree
from .program import Program

ALIGNMENT = 64


class Sizes(NamedTuple):
    """The sizes that formulas do not depend on."""

    num_envs: int
    batch_size: int
    replay_rows: int  # iterations that the ring holds
    window: int  # recent steps that are folded into one record

    @property
    def capacity(self) -> int:
        """Records in the ring."""
        return self.replay_rows * self.num_envs


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Each tensor has a leading axis over agents, which `state[i]` drops.

    Environment `e` is lane `e % TILE` of tile `e // TILE`. Lanes past the last environment or
    sample hold arbitrary values, which nothing may depend on.

    Iteration `t` writes its step to `steps[:, t % window]`. From `t = window - 1` on it also
    folds the last `window` steps into row `(t - window + 1) % replay_rows` of the ring.
    """

    clock: torch.Tensor  # int64 [counters]
    settings: torch.Tensor  # [settings]
    parameters: torch.Tensor  # [4, model.size]: weights, target weights, two optimizer moments
    actors: torch.Tensor  # [tiles, rows, TILE]: each environment and its episode so far
    choices: torch.Tensor  # [tiles, rows, TILE]: the action, and the state of exploration
    host_step: torch.Tensor  # [tiles, rows, TILE]: what a simulator on the host reported
    totals: torch.Tensor  # [tiles, rows, TILE]: sums over episodes, until the trainer takes them
    reports: torch.Tensor  # [batch tiles, rows, TILE]: sums over updates, likewise
    steps: torch.Tensor  # [tiles, window, rows, TILE]
    replay: torch.Tensor  # [replay_rows * num_envs, record_size]
    tree: torch.Tensor  # see `tree`; empty unless replay is prioritized

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every tensor, by name."""
        return dict(vars(self))

    def __getitem__(self, agent: int | slice) -> "TrainState":
        return TrainState(**{name: tensor[agent] for name, tensor in self.tensors().items()})


def shapes(program: Program, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """The shape of each of one agent's tensors."""
    clock, settings, _, choice, host_step, actor, totals = program.rules.advance.inputs
    step = program.rules.advance.outputs[2]
    tiles = count_of(sizes.num_envs, TILE)
    return {
        "clock": (clock.size,),
        "settings": (settings.size,),
        "parameters": (4, program.model.size),
        "actors": (tiles, actor.size, TILE),
        "choices": (tiles, choice.size, TILE),
        "host_step": (tiles, host_step.size, TILE),
        "totals": (tiles, totals.size, TILE),
        "reports": (count_of(sizes.batch_size, TILE), program.rules.report.outputs[0].size, TILE),
        "steps": (tiles, sizes.window, step.size, TILE),
        "replay": (sizes.capacity, program.record_size),
        "tree": (tree.level_starts(sizes.capacity)[-1] if program.prioritized else 0,),
    }


def state_bytes(program: Program, sizes: Sizes) -> int:
    """The size of one agent's state."""
    return sum(math.prod(s) * _dtype(name).itemsize for name, s in shapes(program, sizes).items())


def _dtype(name: str) -> torch.dtype:
    return torch.int64 if name == "clock" else torch.float32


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


def allocate(program: Program, sizes: Sizes, agents: int, device: torch.device) -> TrainState:
    """A state of zeros."""
    return TrainState(
        **{
            name: zeros((agents, *shape), _dtype(name), device)
            for name, shape in shapes(program, sizes).items()
        }
    )


def by_lane(tiles: torch.Tensor, count: int) -> torch.Tensor:
    """`[tiles, rows, TILE]` as `[rows, count]`."""
    return tiles.transpose(0, 1).flatten(1)[:, :count]


def by_tile(rows: torch.Tensor) -> torch.Tensor:
    """`[rows, count]` as `[tiles, rows, TILE]`, padded with zeros."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % TILE))
    return padded.unflatten(1, (-1, TILE)).transpose(0, 1)
