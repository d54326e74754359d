"""Reads a Python simulator's state of format 1, whose transitions held network inputs."""

from typing import Any

import numpy as np

from fastdqn.algorithms.observations import FIRST_FRAME
from fastdqn.files import migration
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.state import TrainState, by_lane, by_tile
from fastdqn.networks import architecture
from fastdqn.networks.scaling import Scales
from fastdqn.training.plan import Plan

CHANGED = ("replay", "window", "frames", "env_state", "host_step")
"""The buffers whose layout differs. The last two are written anew when the episodes begin."""

VALUES_AT_ONCE = 2**22


def _observations(plan: Plan, scales: Scales, inputs: np.ndarray) -> np.ndarray:
    """Flat observations that give these `[count, size]` inputs."""
    size, grid = plan.task.observations, plan.grid
    if 0 < len(grid) < size:
        return (inputs == np.arange(size)).astype(np.float32)
    if grid:  # only the cell is known, so take its middle
        inputs = np.stack(np.unravel_index(inputs[:, 0].astype(int), grid), 1) + 0.5
    return inputs / scales.scale + scales.center


def read_transitions(file: Any, plan: Plan, state: TrainState, scales: Scales) -> None:
    """Fill the replay, the window and their frames. Each old observation gets a frame."""
    frames = plan.task.frame_format
    assert frames
    size, stored = 1 if plan.grid else frames.values, 1  # frame 0 stays for unused slots
    encode = frames.encoder(np.asarray)

    def converted(old: np.ndarray) -> Tensor:
        nonlocal stored
        filled = old.any(1)
        flat = _observations(plan, scales, old[filled, : 2 * size].reshape(-1, size))
        words = np.zeros((len(flat), frames.words), np.float32)
        if len(flat):
            encode(frames.rounded(flat), None, words)
        state.frames[stored : stored + len(flat)] = torch.from_numpy(words)
        numbers = np.zeros((len(old), 2), np.int32)
        numbers[filled] = FIRST_FRAME + stored + np.arange(len(flat)).reshape(-1, 2)
        stored += len(flat)
        return torch.from_numpy(np.hstack([numbers.view(np.float32), old[:, 2 * size :]]))

    replay, step = file.get_slice("replay"), VALUES_AT_ONCE // frames.values + 1
    for first in range(0, count := replay.get_shape()[0], step):
        rows = slice(first, min(first + step, count))
        state.replay[rows] = converted(replay[rows])
    for slot, tiles in enumerate(
        torch.from_numpy(migration.state_array(file, 1, "window")).unbind(1)
    ):
        state.window[:, slot] = by_tile(converted(by_lane(tiles, plan.sizes.num_envs).T.numpy()).T)


def fold_scales(plan: Plan, state: TrainState, scales: Scales, best: np.ndarray | None) -> Scales:
    """The scales to go on with. If the network takes none, they become part of its weights."""
    if architecture.takes_scales(plan.network):
        return scales
    parameters = state.parameters.cpu().numpy()
    online, target, mean, square = parameters
    for flat in (online, target, *([] if best is None else [best])):
        architecture.fold_scales(plan.network, flat, scales.center, scales.scale)
    for moment, power in ((mean, 1), (square, 2)):
        plan.network.layers[0].split(moment)[0][:] /= scales.scale[:, None] ** power
    state.parameters.copy_(torch.from_numpy(parameters))
    return scales._replace(center=0 * scales.center, scale=np.ones_like(scales.scale))
