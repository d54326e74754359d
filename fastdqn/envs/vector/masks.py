"""Where a vector environment keeps its action masks, and how to read them for a whole batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from fastdqn.envs.python.masks import KEY, METHOD
from fastdqn.envs.vector import stack
from fastdqn.envs.vector.batches import to_numpy
from fastdqn.policy import actions
from fastdqn.policy.spaces import Description

INFO_KEYS = (KEY, "legal_action_mask")  # the second is EnvPool's


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts `action_masks()` in the info, where an episode's last mask survives an autoreset."""

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | {KEY: self.env.get_wrapper_attr(METHOD)()}

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> Any:
        *rest, info = self.env.step(action)
        return *rest, self._with_mask(info)


def _method(env: Any) -> Any:
    methods = (getattr(layer, METHOD, None) for layer in reversed(stack.layers(env)))
    return next(filter(callable, methods), None)


class BatchMasks(NamedTuple):
    """How to read the masks of any copy. `source` is method, call, info or observation."""

    source: str
    key: str
    actions: int
    description: Description | None

    def prepare(self, env: Any) -> None:
        """Adapt a new copy."""
        if self.source == "info" and self.key == METHOD:
            core = stack.layers(env)[0]
            core.envs = [MaskInInfo(one) for one in core.envs]

    def read(self, env: Any, observations: Any, info: Any, count: int, optional: Any) -> np.ndarray:
        """New `[count, actions]` booleans. `optional` is as for `in_info`."""
        if self.source == "info":
            return self.in_info(info, count, optional)
        if self.source == "observation":
            return self.joint(observations[KEY], count)
        if self.source == "method":
            return self.joint(_method(env)(), count)
        return self.joint(list(stack.layers(env)[0].call(METHOD)), count)

    def in_info(self, info: Any, count: int, optional: Any = True) -> np.ndarray:
        """The masks in an `info` or a `final_info`.

        One that is missing allows all actions where it is `optional`, and elsewhere none.
        """
        key = KEY if self.key == METHOD else self.key
        given: Any
        if not isinstance(info, Mapping):  # one info for each environment
            masks = [one.get(key) if one else None for one in info]
            legal, given = self.rows(masks), [mask is not None for mask in masks]
        elif info.get(key) is None:
            legal, given = np.zeros((count, self.actions), bool), [False] * count
        else:
            legal, given = self.joint(info[key], count), info.get(f"_{key}")
        if given is not None and np.count_nonzero(missing := ~to_numpy(given, bool)):
            legal[missing] = (missing & optional)[missing, None]
        return legal

    def joint(self, masks: Any, count: int) -> np.ndarray:
        """A batch of masks in any form."""
        if type(masks) is np.ndarray:
            if (
                masks.dtype == bool
                and not self.description
                and masks.shape == (count, self.actions)
            ):
                return masks.copy()
            if masks.dtype == object:
                return self.rows(masks)
        legal = actions.joint_mask(masks, self.actions, self.description, batched=True)
        if len(legal) != count:
            raise actions.MaskError(f"masks have shape {legal.shape}, for {count} environments")
        return legal.copy()

    def rows(self, masks: Any) -> np.ndarray:
        """Each environment's own mask, or None, as a batch."""
        legal = np.zeros((len(masks), self.actions), bool)
        for row, mask in zip(legal, masks, strict=True):
            if mask is not None:
                row[:] = actions.joint_mask(mask, self.actions, self.description, batched=False)
        return legal


def find(env: Any, single: Any, observations: Any, info: Any) -> tuple[str, str] | None:
    """The source and key of the masks, after a `reset`. `single` is one of its environments."""
    if _method(env):
        return "method", METHOD
    if single and single.has_wrapper_attr(METHOD) and callable(single.get_wrapper_attr(METHOD)):
        return ("info" if isinstance(stack.layers(env)[0], SyncVectorEnv) else "call"), METHOD
    if isinstance(observations, Mapping) and KEY in observations:
        return "observation", KEY
    return next((("info", key) for key in INFO_KEYS if key in info), None)
