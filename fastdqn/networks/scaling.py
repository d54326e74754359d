"""Finds the scales of observations and rewards, and a task's traits, from random actions."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from fastdqn.config.untuned import Traits
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.pictures import Picture
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.policy.actions import legal_or_redrawn

TYPICAL_RETURN = 4.0
"""Rewards are scaled so that the largest discounted returns under random actions are about this."""

LONGEST_HOLD = 20
SAMPLE_STEPS = 500  # in each environment
MOST_BYTES = 2**26  # of observations; of wider ones, only some steps are kept

BEST_SHARE, FEWEST_BEST = 1 / 32, 4
"""The environments with the lowest costs, among those that keep to a few actions each."""

RUNAWAY, RUNAWAY_IF_PILING = 8, 2
"""Random actions mislead if they cost this many times as much as the best of those. The second
holds where episodes do not terminate, and an observation spreads `PILING` times as far."""

PILING, WIDER = 5, 2
"""If costs run away, an observation that spreads `WIDER` times as far takes the narrower scale."""

RESTRAINED_RETURN = 120.0
"""`TYPICAL_RETURN` for those best environments, which still cost far more than a good policy."""

LATEST_DEADLINE, FEWEST_AT_DEADLINE = 120, 8
"""A deadline is the longest episodes' length, if it is at most this and that many share it."""

EXTREME, RAREST = 300, 1e-3
"""Rewards of that many times the median size are extreme, and rare in under this share of steps."""

DENSE = 0.15
"""Rewards are dense if they change in more than this share of the steps."""


class Scales(NamedTuple):
    """A network gets `(observation - center) * scale`, and learns from `reward * reward_scale`."""

    center: np.ndarray
    scale: np.ndarray
    reward_scale: float


class Sample(NamedTuple):
    """What random legal actions gave. A step in which none was taken pays 0 and has `ended`."""

    observations: np.ndarray  # float32 `[samples, size]`
    masks: np.ndarray  # `[samples, actions]`, or `[samples, 0]` if the task is not masked
    rewards: np.ndarray  # `[steps, envs]`
    ended: np.ndarray  # `[steps, envs]`
    terminated: np.ndarray  # `[steps, envs]`
    envs: np.ndarray  # `[samples]`: the environment that each observation is from


def _play(task: Task, kept: np.ndarray, with_next_obs: bool, narrow: bool) -> Fields:
    """Arrays `[steps, envs, ...]`. Observations and masks are those of the `kept` steps."""
    steps, count = shape = len(kept), sum(task.scaling_batches)
    rng = np.random.default_rng(0)  # scales belong to the task, so all seeds share them
    holds, draws = rng.integers(1, LONGEST_HOLD + 1, count), rng.integers(task.actions, size=shape)
    if narrow:  # each environment draws from its first two actions
        draws, holds = np.where(rng.random(shape) < 0.5, draws[0], draws[1]), np.ones_like(holds)
    obs = np.empty((kept.sum(), count, task.observations), np.float32)
    played = Fields(
        obs=obs,
        next_obs=np.empty_like(obs) if with_next_obs else None,
        masks=np.empty((len(obs), count, task.actions * task.masked), bool),
        actions=np.take_along_axis(draws, np.arange(steps)[:, None] // holds, 0),
        reward=np.zeros(shape, np.float32),
        **{name: np.zeros(shape, bool) for name in ("terminated", "truncated", "idle")},
    )
    rows, stop = kept.cumsum() - 1, 0
    for number, size in enumerate(task.scaling_batches):
        envs = slice(stop, stop := stop + size)
        with contextlib.closing(task.simulator(size, 2**63 - 1 - number)) as simulator:
            seen, actions = simulator.reset(), played.actions[:, envs]
            for now, row in enumerate(rows):
                if simulator.mask is not None:
                    held = np.where(now % holds[envs], actions[now - 1], actions[now])
                    actions[now] = legal_or_redrawn(held, simulator.mask, rng)
                if kept[now]:
                    obs[row, envs] = seen
                    played.masks[row, envs] = simulator.mask
                step = simulator.step(actions[now])
                seen, played.reward[now, envs] = step.autoreset_obs, step.reward
                played.terminated[now, envs] = step.terminated
                played.truncated[now, envs] = step.truncated
                if step.idle is not None:
                    played.idle[now, envs] = step.idle
                if with_next_obs:
                    played.next_obs[row, envs] = step.next_obs
    return played


def _ages(ended: np.ndarray) -> np.ndarray:
    """The number of steps before each one in its episode."""
    now = np.arange(len(ended))[:, None]
    return now - np.maximum.accumulate(np.where(np.roll(ended, 1, 0), now, 0))


@pinned()
def _shaped_rewards(shaping: Shaping, played: Fields, ended: np.ndarray) -> np.ndarray:
    def taken(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values[~played.idle])

    rewards, ages = np.zeros_like(played.reward), _ages(ended)
    outcome = Fields(reward=taken(played.reward), terminated=taken(played.terminated))
    before, after = taken(played.obs).unbind(-1), taken(played.next_obs).unbind(-1)
    shaped = shaping.reward(before, taken(played.actions), after, outcome, taken(ages).float())
    rewards[~played.idle] = shaped.numpy()
    return rewards


def sample(task: Task, shaping: Shaping | None = None) -> Sample:
    """Play random actions. Each is held for a random time or until it is illegal, to reach more."""
    return _sample(task, shaping, False)


@functools.lru_cache(maxsize=8)
def _sample(task: Task, shaping: Shaping | None, narrow: bool) -> Sample:
    step_bytes = sum(task.scaling_batches) * (4 * task.observations + task.actions * task.masked)
    most = SAMPLE_STEPS if shaping else max(MOST_BYTES // step_bytes, 2)
    kept = np.random.default_rng(0).permutation(SAMPLE_STEPS) < most
    played = _play(task, kept, bool(shaping), narrow)
    ended = played.terminated | played.truncated | played.idle
    rewards = _shaped_rewards(shaping, played, ended) if shaping else played.reward
    valid = np.isfinite(played.obs).all(2)  # training reports where the others come from
    valid &= ~played.idle[kept]
    rewards = np.nan_to_num(rewards, posinf=0, neginf=0)
    envs = valid.nonzero()[1]
    return Sample(played.obs[valid], played.masks[valid], rewards, ended, played.terminated, envs)


def _is_dense(rewards: np.ndarray) -> bool:
    return bool((np.diff(rewards, axis=0) != 0).mean() > DENSE)


def _has_deadline(played: Sample) -> bool:
    """Whether no episode outlasts a certain step, and more end at it than just before."""
    ages = _ages(played.ended)
    ends = np.bincount(ages[played.terminated], minlength=ages.max() + 1)
    return 1 < len(ends) <= LATEST_DEADLINE and ends[-1] >= max(FEWEST_AT_DEADLINE, ends[-2])


def _has_rare_extremes(rewards: np.ndarray) -> bool:
    sizes = abs(rewards[rewards != 0])
    return bool(
        len(sizes) and 0 < (sizes > EXTREME * np.median(sizes)).sum() < RAREST * rewards.size
    )


def _is_wider(spread: np.ndarray, restrained: np.ndarray, factor: float) -> np.ndarray:
    """Whether each `spread` is over `factor` times its `restrained` one, which must vary too."""
    return (spread / SAMPLE_STEPS < restrained) & (factor * restrained < spread)


@functools.lru_cache(maxsize=8)
def _restrained(task: Task, shaping: Shaping | None) -> Sample | None:
    """A sample that is more like a good policy's, if costs run away under random actions.

    That happens where something piles up, such as stock or a queue. Each environment then keeps to
    two actions, and those with the lowest costs stand for the task.
    """
    played = sample(task, shaping)
    rewards = played.rewards
    count = int(BEST_SHARE * rewards.shape[1])
    if count < FEWEST_BEST or not _is_dense(rewards) or rewards.mean() >= 0:
        return None
    narrow = _sample(task, shaping, True)
    best = np.argsort(narrow.rewards.mean(0), kind="stable")[-count:]
    seen = narrow.observations[np.isin(narrow.envs, best)]
    factor = RUNAWAY
    if len(seen) and len(played.observations) and not played.terminated.any():
        spread, near = (_center_and_spread(each)[1] for each in (played.observations, seen))
        factor = RUNAWAY_IF_PILING if _is_wider(spread, near, PILING).any() else RUNAWAY
    if not 0 < factor * abs(narrow.rewards[:, best]).mean() < -rewards.mean():
        return None
    return narrow._replace(
        observations=seen, rewards=narrow.rewards[:, best], ended=narrow.ended[:, best]
    )


def traits(task: Task) -> Traits | None:
    """Those of the task's own rewards and episodes. If it fails, training will say where."""
    try:
        played = sample(task)
        return Traits(
            dense=_is_dense(played.rewards),
            terminates=bool(played.terminated.any()),
            runs_away=bool(_restrained(task, None)),
            deadline=_has_deadline(played),
            rare_extremes=_has_rare_extremes(played.rewards),
        )
    except (ConfigError, TrainingError):
        return None


def _center_and_spread(seen: np.ndarray) -> np.ndarray:
    def of(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return block.mean(0), np.maximum(block.std(0), np.ptp(block, axis=0) / 4)  # tames outliers

    blocks = np.array_split(seen, min(1 + seen.size // 2**21, seen.shape[1]), axis=1)
    return np.hstack([of(block.astype(float)) for block in blocks])


def _by_channel(seen: np.ndarray, bounds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each channel's scale. One that was all zeros goes by its bounds, or by the other channels."""
    largest = np.maximum(seen.max(0), -seen.min(0))[places].max((0, 1))
    guess = np.minimum(abs(bounds[places]).max((0, 1, 3)), largest.max() or np.inf)
    guess = np.where((guess > 0) & np.isfinite(guess), guess, 1)
    return 1 / np.where(largest > 0, largest, guess)


def for_observations(task: Task, picture: Picture | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The center and scale that bring each observation to about unit size.

    A `picture` has one scale for each channel and no center, so zeros and bits stay as they are.
    """
    seen = sample(task).observations
    if not len(seen):
        return np.zeros(task.observations), np.ones(task.observations)
    center, spread = usual = _center_and_spread(seen)
    if (restrained := _restrained(task, None)) and len(restrained.observations):
        near = _center_and_spread(restrained.observations)
        center, spread = np.where(_is_wider(spread, near[1], WIDER), near, usual)
    still = spread <= 1e-6 * abs(center)
    scale = 1 / np.where(still, np.maximum(abs(center), 1), spread)
    if picture:
        center[picture.places] = 0
        scale[picture.places] = _by_channel(seen, task.bounds, picture.places)
    return center, scale


def extent(task: Task) -> np.ndarray:
    """Each observation's (low, high): its bounds if it has them, else what random actions reach."""
    if np.isfinite(task.bounds).all():
        return task.bounds
    reached = np.quantile(sample(task).observations.astype(float), [0.005, 0.995], axis=0).T
    return np.where(np.isfinite(task.bounds), task.bounds, reached)


def for_grid(task: Task, grid: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The center and scale that turn each observation into a count of cells."""
    if len(grid) < task.observations:
        return np.zeros(task.observations), np.ones(task.observations)
    low, high = extent(task).T
    return low, np.array(grid) / np.where(high > low, high - low, 1)


def for_rewards(task: Task, shaping: Shaping | None, gamma: float) -> float:
    """The factor that brings returns to `TYPICAL_RETURN`, or 1 if no reward was seen."""
    restrained = _restrained(task, shaping)
    played = restrained or sample(task, shaping)
    typical = RESTRAINED_RETURN if restrained else TYPICAL_RETURN
    rewards, ended = played.rewards, played.ended
    returns = np.zeros((len(rewards) + 1, rewards.shape[1]))
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + gamma * ~ended[step] * returns[step + 1]
    sizes = abs(returns[returns != 0])
    return float(typical / np.quantile(sizes, 0.99)) if len(sizes) else 1.0
