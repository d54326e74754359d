"""One small task, traced and for Gymnasium, and a plain record of what a run did in it."""

from typing import NamedTuple

import gymnasium
import numpy as np
import torch

import fastdqn
from fastdqn.algorithms.observations import FIRST_FRAME
from fastdqn.kernels.state import by_lane

LIMIT = 5


def drift(x, action):
    """The next x, the reward, and whether the episode terminates."""
    x = 0.7 * x + 0.3 * action + 0.05
    return x, x - 0.4 * action, x > 1.1


def legal(x):
    return [x > 0.3, x > -1, x < 0.9]


class Traced(fastdqn.Env):
    actions, max_steps = 3, LIMIT

    def reset(self, rng):
        return rng.uniform(), 0.0

    def step(self, state, action, rng):
        x, reward, terminated = drift(state[0], action)
        return (x, state[1] + 1), reward, terminated

    def legal(self, state):
        return legal(state[0])


class Hosted(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.random(), 0])
        return self.state, {}

    def step(self, action):
        x, reward, terminated = drift(self.state[0], int(action))
        self.state = np.float32([x, self.state[1] + 1])
        return self.state, reward, bool(terminated), bool(self.state[1] == LIMIT), {}

    def action_masks(self):
        return np.array(legal(self.state[0]))


TASKS = {"traced": {"env": Traced}, "hosted": {"env": Hosted, "simulator": "python", "workers": 0}}
FROZEN = {"num_envs": 7, "hidden": (9,), "optimizer": "sgd", "learning_rate": 1e-20, "gamma": 0.9}
FROZEN |= {"scale_observations": False, "reward_scale": 1.0, "epsilon_end": 0.9, "max_hold": 1}
FROZEN |= {"total_steps": 7000, "device": "cpu", "layer_norm": False, "dueling": False}
"""Settings with which the weights stay as they are."""


class Step(NamedTuple):
    """`window` and `next_window` are the network's inputs. `value` is that of the second."""

    window: np.ndarray
    action: int
    reward: float
    next_window: np.ndarray
    value: float
    ended: bool


def q_values(rig, window):
    network = rig.plan.network
    return network.apply(window, network.unflatten(rig.state.parameters[0].numpy()))


def _window(seen, taken, length):
    one_hots = [np.zeros(3)] * length + [np.eye(3)[action] for action in taken]
    observations = ([seen[0]] * length + seen)[-length:]
    return np.concatenate([*observations, *one_hots[len(one_hots) + 1 - length :]])


def _rows(rig, name):
    rows = by_lane(getattr(rig.state, name), rig.plan.sizes.num_envs).clone()
    return getattr(rig.plan.algorithm, name).unpack(rows)


def played(rig):
    """Runs one iteration after another, and yields a `Step` for each environment after each."""
    c, hosted = rig.plan.config, rig.plan.task.hosted
    episodes = [([], []) for _ in range(c.num_envs)]
    while True:
        obs, ahead = _rows(rig, "env_state").state.T, _rows(rig, "actions").action
        obs = rig.state.frames[obs[:, 0].view(torch.int32) - FIRST_FRAME, :2] if hosted else obs
        rig.run(1)
        actions = ahead if hosted or c.algorithm == "pqn" else _rows(rig, "actions").action
        steps = []
        for (seen, taken), now, action in zip(
            episodes, obs.numpy(), actions.int().tolist(), strict=True
        ):
            assert legal(now[0])[action]
            x, reward, terminated = drift(now[0], action)
            seen.append(now)
            before = _window(seen, taken, c.history)
            taken.append(action)
            after = _window([*seen, np.array([x, now[1] + 1])], taken, c.history)
            value = 0.0 if terminated else q_values(rig, after)[legal(x)].max()
            steps.append(
                Step(before, action, reward, after, value, terminated or now[1] == LIMIT - 1)
            )
            if steps[-1].ended:
                del seen[:], taken[:]
        yield steps
