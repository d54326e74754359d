"""Finds the scales of observations and rewards from a short run of random actions."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
import torch

from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import BatchStep, Task
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.layout import Fields

TYPICAL_RETURN = 4.0
"""Rewards are scaled so that the largest discounted returns under random actions are about this."""

LONGEST_HOLD = 20
SAMPLE_STEPS = 500  # in each environment


class Scales(NamedTuple):
    """A network gets `(observation - center) * scale`, and learns from `reward * reward_scale`."""

    center: np.ndarray
    scale: np.ndarray
    reward_scale: float


class Sample(NamedTuple):
    """What random actions gave: observations `[samples, size]`; the others `[steps, envs]`."""

    observations: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray


def _play(task: Task, actions: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """The (obs, next_obs, reward, terminated, truncated) under `[steps, envs]` actions."""
    with contextlib.closing(task.simulator(actions.shape[1], seed)) as simulator:
        first = simulator.reset()
        taken = [simulator.step(row) for row in actions]
    steps = BatchStep(*map(np.stack, list(zip(*taken, strict=True))[:7]))
    obs = np.concatenate([first[None], steps.autoreset_obs[:-1]])
    return obs, steps.next_obs, steps.reward, steps.terminated, steps.truncated


@functools.lru_cache(maxsize=8)
def sample(task: Task, shaping: Shaping | None = None) -> Sample:
    """Play random actions. Each is held for a random time, which reaches more states."""
    count, steps = sum(task.scaling_batches), SAMPLE_STEPS
    rng = np.random.default_rng(0)  # scales belong to the task, so all seeds share them
    holds = rng.integers(1, LONGEST_HOLD + 1, count)
    actions = rng.integers(task.actions, size=(steps, count))
    actions = np.take_along_axis(actions, np.arange(steps)[:, None] // holds, 0)
    groups = np.hsplit(actions, np.cumsum(task.scaling_batches)[:-1])
    played = [_play(task, group, 2**63 - 1 - number) for number, group in enumerate(groups)]
    obs, next_obs, rewards, terminated, truncated = map(np.hstack, zip(*played, strict=True))
    ended = terminated | truncated
    if shaping:
        now = np.arange(steps)[:, None]
        starts = np.maximum.accumulate(np.where(np.roll(ended, 1, 0), now, 0))
        with pinned():
            outcome = Fields(reward=torch.tensor(rewards), terminated=torch.tensor(terminated))
            seen = [torch.tensor(values).unbind(-1) for values in (obs, next_obs)]
            ages = torch.tensor(now - starts).float()
            rewards = shaping.reward(seen[0], torch.tensor(actions), seen[1], outcome, ages).numpy()
    observations = obs.reshape(-1, task.observations).astype(float)
    finite = np.isfinite(observations).all(1)  # training reports where the others come from
    return Sample(observations[finite], np.nan_to_num(rewards, posinf=0, neginf=0), ended)


def for_observations(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The center and scale that bring each observation to about unit size."""
    seen = sample(task).observations
    if not len(seen):
        return np.zeros(task.observations), np.ones(task.observations)
    center = seen.mean(0)
    spread = np.maximum(seen.std(0), np.ptp(seen, axis=0) / 4)  # the range tames rare values
    still = spread <= 1e-6 * abs(center)
    return center, 1 / np.where(still, np.maximum(abs(center), 1), spread)


def extent(task: Task) -> np.ndarray:
    """Each observation's (low, high): its bounds if it has them, else what random actions reach."""
    if np.isfinite(task.bounds).all():
        return task.bounds
    reached = np.quantile(sample(task).observations, [0.005, 0.995], axis=0).T
    return np.where(np.isfinite(task.bounds), task.bounds, reached)


def for_grid(task: Task, grid: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The center and scale that turn each observation into a count of cells."""
    if len(grid) < task.observations:
        return np.zeros(task.observations), np.ones(task.observations)
    low, high = extent(task).T
    return low, np.array(grid) / np.where(high > low, high - low, 1)


def for_rewards(task: Task, shaping: Shaping | None, gamma: float) -> float:
    """The factor that brings returns to `TYPICAL_RETURN`, or 1 if no reward was seen."""
    _, rewards, ended = sample(task, shaping) if shaping else sample(task)
    returns = np.zeros((len(rewards) + 1, rewards.shape[1]))
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + gamma * ~ended[step] * returns[step + 1]
    sizes = abs(returns[returns != 0])
    return float(TYPICAL_RETURN / np.quantile(sizes, 0.99)) if len(sizes) else 1.0
