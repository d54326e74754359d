"""Stores each observation of a simulator on the host once, as a frame that transitions refer to.

Most frames serve two transitions, but one at a time limit needs its own, so their number is not
known ahead. Those that nothing refers to any more are found by a scan, and used again, lowest
first. The rest of the buffer, which has room for the worst case, is never touched.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdqn.algorithms.counters import COUNTERS
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.observations import FIRST_FRAME
from fastdqn.envs.frames import FrameFormat
from fastdqn.kernels.buffers import SPARE_FRAMES, Sizes
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.state import TrainState, on_host

SPARE_SHARE = 1 / 8
"""The frames that a scan frees or adds at least, as a share of the replay's transitions."""


def referred_to(algorithm: Learner, state: TrainState) -> np.ndarray:
    """For each frame of one seed, whether a transition or an environment has its number."""
    used = np.zeros(len(state.memory["frames"]), bool)
    counters = COUNTERS.unpack(state.read("counters").tolist())
    filled = state.memory["replay"][: counters.iteration * counters.num_envs]
    episode = algorithm.env_state.unpack(state.memory["env_state"].swapaxes(0, 1))
    earlier = getattr(episode, "earlier", episode.encoded[:0])
    held = [episode.encoded, earlier[: len(earlier) // 2]]  # the rest are actions
    for view, rows in (
        (algorithm.replay, filled.T),
        (algorithm.window, state.memory["window"].swapaxes(0, 2)),
    ):
        held += [row for name, row in vars(view.unpack(rows)).items() if name.endswith("obs")]
    for numbers in held:
        bits = on_host(numbers).view(np.int32)
        used[np.maximum(bits, FIRST_FRAME, dtype=np.int64) - FIRST_FRAME] = True
    return used


def usual_frames(sizes: Sizes) -> int:
    """How many frames are ever touched, if few episodes are truncated."""
    return int((1 + SPARE_SHARE) * sizes.records) + (sizes.window + SPARE_FRAMES) * sizes.num_envs


class FramePool:
    """Fills the buffer `frames` of one seed's `state`."""

    def __init__(
        self, algorithm: Learner, frames: FrameFormat, state: TrainState, count: int
    ) -> None:
        self._algorithm, self._state, self._count = algorithm, state, count
        self._free, self._as_floats = np.zeros(0, np.int64), np.zeros(0, np.float32)
        self._table = table = state.memory["frames"]

        def as_tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=table.device)

        self._convert: Callable[[Any], Any] = as_tensor if isinstance(table, Tensor) else on_host
        self._encode = frames.encoder(self._convert)
        self._scratch = self._convert(np.zeros((count, frames.words), np.float32))

    def reserve(self) -> None:
        """Make room for one step. Every frame that is needed must be in the state by now."""
        if len(self._free) >= 2 * self._count:
            return
        used = referred_to(self._algorithm, self._state)
        wanted = SPARE_FRAMES * self._count + int(SPARE_SHARE * len(self._state.memory["replay"]))
        self._free = np.flatnonzero(~used[: np.count_nonzero(used) + wanted])[:wanted]
        self._as_floats = (self._free + FIRST_FRAME).astype(np.int32).view(np.float32)

    def store(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        """Keep a batch of flat observations, and return their numbers as transitions hold them."""
        count, convert = len(observations), self._convert
        numbers, self._free, frames = self._free[:count], self._free[count:], self._scratch[:count]
        self._encode(convert(observations), None if masks is None else convert(masks), frames)
        self._table[numbers] = frames
        held, self._as_floats = self._as_floats[:count], self._as_floats[count:]
        return held
