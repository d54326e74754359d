"""A small Gymnasium game, and ways to play it without training."""

import contextlib

import gymnasium
import numpy as np
from gymnasium import spaces

import fastdqn
from fastdqn.envs.registry import make_task
from tests.support import IN_PYTHON, train

QUICK = {"num_envs": 4, "total_steps": 2400, "learning_starts": 200, "updates_per_step": 1}
QUICK |= {"hidden": (32,), "learning_rate": 5e-3, "batch_size": 64, "gamma": 0.5}
QUICK |= {"eval_episodes": 4, "threads": 1} | IN_PYTHON


class Echo(gymnasium.Env):
    """Eight steps, each of which pays 1 for repeating the cue."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.cue = 0, self.deal()
        return self.show(self.cue), {}

    def step(self, action):
        reward, self.age, self.cue = float(action == self.cue), self.age + 1, self.deal()
        return self.show(self.cue), reward, self.age == 8, False, {}

    def deal(self):
        return int(self.np_random.integers(3))

    def show(self, cue):
        return np.float32([300 + cue])


def echo(space=None, show=None, **members):
    """The game with another observation space, another way to show the cue, or other members."""
    members |= {"observation_space": space} if space is not None else {}
    members |= {"show": staticmethod(show)} if show else {}
    return type("Variant", (Echo,), members)


def rollout(env, count=2, steps=12, seed=0):
    """Observations and rewards, `[steps, count, ...]`, under action 1."""
    with contextlib.closing(make_task(env).simulator(count, seed)) as simulator:
        simulator.reset()
        taken = [simulator.step(np.ones(count, int)) for _ in range(steps)]
    return np.array([s.next_obs for s in taken]), np.array([s.reward for s in taken])


def last_weights(env, on_evaluation=None, **settings):
    """The first layer's weights after a short run."""
    config = fastdqn.Config(env=env, quiet=True, **QUICK | {"total_steps": 600} | settings)
    result = fastdqn.Trainer(config, on_evaluation).run()
    return fastdqn.load(result.run_dir, "last").trained[0][0]


def learn(env, **settings):
    """A run that is long enough to master the game."""
    return train(env=env, **QUICK | settings)
