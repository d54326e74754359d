"""Small vector environments, and single ones to put in Gymnasium's."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space


class Walk(gymnasium.Env):
    """Observes its age. It lasts 3 to 5 steps, and odd lengths end in a truncation."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, int(self.np_random.integers(3, 6))
        return self.observe(), self.info()

    def step(self, action):
        self.check(action)
        self.age += 1
        over, odd = self.age == self.length, self.length % 2 == 1
        return self.observe(), float(self.age), over and not odd, over and odd, self.info()

    def check(self, action):
        assert self.action_space.contains(action)

    def observe(self):
        return np.float32([self.age])

    def info(self):
        return {"is_success": self.age == 4}


class Forbidding(Walk):
    def legal(self):
        return np.arange(3) != self.age % 3

    def check(self, action):
        assert self.legal()[action + 1], "an illegal action"


class ByMethod(Forbidding):
    def action_masks(self):
        return self.legal()


class InInfo(Forbidding):
    def info(self):
        return super().info() | {"action_mask": self.legal().astype(np.int8)}


class InObservation(Forbidding):
    observation_space = Dict(a=Walk.observation_space, action_mask=Box(0, 1, (3,), np.int8))

    def observe(self):
        return {"a": super().observe(), "action_mask": self.legal().astype(np.int8)}


class Nested(Walk):
    observation_space = Dict(
        b=Tuple([Discrete(3, start=2), Box(0, 1, (2, 2))]), a=MultiDiscrete([2, 4], start=[1, 0])
    )
    action_space = MultiDiscrete([2, 3], start=[5, 0])


class Cues(VectorEnv):
    """Repeat the cue, for five steps. Its arrays are reused, and it ignores `reset_mask`."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = Box(0, 9, (2,)), Discrete(3)
    same_step, gives_final = False, True

    def __init__(self, num_envs=8):
        self.num_envs = num_envs
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.rows = np.zeros((num_envs, 2), np.float32)  # the age, and the cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows[:, 0], self.rows[:, 1] = 0, self.np_random.integers(3, size=self.num_envs)
        return self.rows, {}

    def step(self, actions):
        restart, info = self.rows[:, 0] == 5, {}
        rewards = (actions == self.rows[:, 1]) & ~restart
        self.rows[:, 0] = np.where(restart, 0, self.rows[:, 0] + 1)
        self.rows[:, 1] = self.np_random.integers(3, size=self.num_envs)
        ended = self.rows[:, 0] == 5
        if self.same_step and ended.any():
            info = {"final_obs": self.rows.copy()} if self.gives_final else {}
            self.rows[ended, 0] = 0
        return self.rows, rewards, ended, np.zeros_like(ended), info


class TorchCues(Cues):
    def reset(self, **options):
        return torch.from_numpy(super().reset(**options)[0]), {}

    def step(self, actions):
        *arrays, info = super().step(actions.numpy())
        return *map(torch.from_numpy, arrays), {k: torch.tensor(v) for k, v in info.items()}


def fixed_walks():
    return SyncVectorEnv([Walk] * 5)
