"""One open vector environment, seen through flat observations, joint actions and masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastdqn.envs.python.masks import KEY
from fastdqn.envs.vector import stack
from fastdqn.envs.vector.batches import BatchFlattener, to_numpy
from fastdqn.envs.vector.masks import BatchMasks
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.policy.spaces import Description


def final_observations(info: Mapping[str, Any]) -> Any:
    """What same-step autoreset keeps of the episodes that ended, or None."""
    return info.get("final_obs", info.get("final_observation"))


def seeded_reset(env: Any, seed: int) -> tuple[Any, Any]:
    """Reset all environments. A pool has its seed already, and would warn."""
    return env.reset() if stack.is_pool(stack.layers(env)[0]) else env.reset(seed=seed)


class Port:
    """Translates to and from one vector environment, and knows nothing of episodes."""

    def __init__(
        self, env: Any, description: Description, elements: np.ndarray, masks: BatchMasks | None
    ) -> None:
        self.env, self.size, self.masks = env, int(env.num_envs), masks
        self.flatten, self._elements = BatchFlattener(description), elements
        self._halves = stack.halves(env)
        self._pending: Any = None
        self._ended = np.zeros(self.size, bool)  # in the last step
        self.device: torch.device | None = None
        """Where the environment's tensors lie, if it has any."""
        self.keeps_tensors = False
        """Whether flat observations stay on `device`."""
        if masks:
            masks.prepare(env)

    def observe(self, raw: Any, info: Any, count: int, ended: Any = None) -> tuple[Any, Any]:
        """The flat observations of `count` environments, and their masks or None.

        `ended` is None after a reset. The info may lack a mask there, and around an episode's end.
        """
        flat = self.flatten(raw, count, self.device if self.keeps_tensors else None, ended)
        if not self.masks:
            return flat, None
        optional = True if ended is None else ended | self._ended
        self._ended = self._ended if ended is None else ended
        return flat, self.masks.read(self.env, raw, info, count, optional)

    def reset(self, seed: int) -> tuple[Any, Any]:
        """Start all environments, and `observe` them."""
        raw, info = seeded_reset(self.env, seed)
        self.device = self.flatten.device(raw)
        return self.observe(raw, info, self.size)

    def reset_some(self, which: np.ndarray, flat: Any, masks: Any) -> tuple[Any, Any]:
        """Start the environments in `which`. Returns copies of `flat` and `masks` that show it."""
        raw, info = self.env.reset(options={"reset_mask": which.copy()})
        lanes = np.flatnonzero(which)
        if stack.is_pool(self.env):  # it reports only those
            first, legal = self.observe(raw, info, len(lanes))
        else:
            first, legal = self.observe(raw, info, self.size)
            first, legal = first[lanes], None if legal is None else legal[lanes]
        if masks is not None:
            masks = masks.copy()
            masks[lanes] = legal
        return self.replaced(flat, lanes, first), masks

    def replaced(self, flat: Any, lanes: np.ndarray, rows: Any) -> Any:
        """A copy of flat observations, with `rows` in these `lanes`."""
        if isinstance(flat, Tensor):
            flat, rows = flat.clone(), torch.as_tensor(rows, device=flat.device)
        else:
            flat = flat.copy()
        flat[lanes] = rows
        return flat

    def final(self, info: Any, lanes: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """The last observations of the episodes that a same-step autoreset ended in `lanes`.

        Also their masks, which are None if the environment's have been lost.
        """
        raw, masks, legal = final_observations(info), self.masks, None
        if listed := isinstance(raw, list) or getattr(raw, "dtype", None) == np.dtype(object):
            rows = np.stack([self.flatten.row(raw[lane]) for lane in lanes])
        else:
            rows = self.flatten(raw, self.size, self.device if self.keeps_tensors else None)[lanes]
        if masks and masks.source == "observation":
            if listed:
                legal = masks.rows([raw[lane][KEY] for lane in lanes])
            else:
                legal = masks.joint(raw[KEY], self.size)[lanes]
        elif masks and masks.source == "info" and "final_info" in info:
            legal = masks.in_info(info["final_info"], self.size)[lanes]
        return rows, legal

    def send(self, numbers: np.ndarray) -> None:
        """Begin a step with these joint actions, in the background if the environment can."""
        actions: Any = self._elements[numbers]
        if self.device is not None:
            actions = torch.as_tensor(actions, device=self.device)
        if self._halves:
            self._halves[0](actions)
        self._pending = actions

    def receive(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        """Finish the step. Rewards and flags are new `[size]` numpy arrays; the rest is raw."""
        actions, self._pending = self._pending, None
        result = self._halves[1]() if self._halves else self.env.step(actions)
        raw, reward, terminated, truncated, info = result
        return (
            raw,
            self._column(reward, np.float64, "rewards"),
            self._column(terminated, np.bool_, "terminations"),
            self._column(truncated, np.bool_, "truncations"),
            info,
        )

    def _column(self, values: Any, dtype: Any, what: str) -> np.ndarray:
        array = values.astype(dtype) if type(values) is np.ndarray else to_numpy(values, dtype)
        if array.shape == (self.size,):
            return array
        if array.size != self.size:
            raise ValueError(f"{what} have shape {array.shape}, for {self.size} environments")
        return array.ravel()

    def close(self) -> None:
        """Close the environment, once any step in the background is over."""
        try:
            if self._halves and self._pending is not None:
                self.receive()
        finally:
            self.env.close()
