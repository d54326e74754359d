"""Plays whole episodes with a fixed policy: exactly one in each environment.

Taking the first episodes to finish instead would favour the short ones.
"""

import contextlib
import enum
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdqn.algorithms import counters, playing
from fastdqn.algorithms.stepping import Stepper, describe_fault
from fastdqn.backends.choice import BackendChoice
from fastdqn.envs.faults import NON_FINITE
from fastdqn.envs.task import BatchStep, Simulator, Task
from fastdqn.errors import TrainingError
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.network import Network
from fastdqn.kernels.state import allocate, lanes_in_numpy
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.policy.history import History
from fastdqn.policy.policy import Policy

LONGEST_EPISODE = 5000
"""Where an episode is cut off if its environment has no time limit."""


class Purpose(enum.IntEnum):
    """Each has its own starts, so that no score comes from the episodes that chose the policy."""

    TRAINING = 0
    PROGRESS = 1
    SELECTION = 2
    REPORT = 3
    USER = 4
    DIAGNOSIS = 5


class Episodes(NamedTuple):
    """One entry for each episode, in the environment's own reward."""

    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Episodes"]) -> "Episodes":
        """The episodes of several batches, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Moment(NamedTuple):
    """One step of a batch. Only the environments that are `playing` count."""

    playing: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    step: BatchStep


def _fault(task: Task, number: float) -> TrainingError:
    return TrainingError(describe_fault(number, "during evaluation", task))


@pinned()
def _random_actions(
    task: Task, count: int, seed: int, steps: int, mask: np.ndarray | None
) -> np.ndarray:
    """The ones that a backend draws, so that an episode is the same however it is played."""
    if task.hosted:  # none does, so they can come more cheaply
        shares = np.random.default_rng([seed, steps]).random(count)
        if mask is None:
            return (shares * task.actions).astype(int)
        ranks = mask.cumsum(1, dtype=np.int32)
        return (ranks > shares[:, None] * ranks[:, -1:]).argmax(1)
    lanes = torch.arange(count, dtype=torch.int32)
    numbers = torch.tensor(seed), torch.tensor(steps), lanes
    legal = () if mask is None else (torch.tensor(mask).T,)
    return playing.random_action(*numbers, task.actions, *legal)[1].long().numpy()


def _is_finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # faster than `all`


def moments(
    policy: Policy | None, task: Task, simulator: Simulator, seed: int, first: int = 0
) -> Iterator[Moment]:
    """Each step of one episode in the environments from `first` on. No policy acts at random."""
    observation = simulator.reset()
    count = len(observation)
    playing = np.arange(count) >= first
    envs: slice | np.ndarray = slice(first, None)  # a view, until an episode ends
    length = policy.info.history if policy else 1
    history = History(length, np.arange(task.actions)) if length > 1 else None
    window = history.reset(observation) if history else observation
    for steps in range(task.max_steps or LONGEST_EPISODE):
        action, mask = np.full(count, -1), simulator.mask
        if policy:
            action[envs] = policy.flat_act(window[envs], None if mask is None else mask[envs])
        else:
            action[envs] = _random_actions(task, count, seed, steps, mask)[envs]
        step = simulator.step(action)
        if not (_is_finite(step.next_obs[envs]) and _is_finite(step.reward[envs])):
            raise _fault(task, NON_FINITE)
        yield Moment(playing, observation, action, step)
        observation = step.autoreset_obs
        window = history.step(action, observation, ~playing) if history else observation
        if np.count_nonzero(ended := playing & (step.terminated | step.truncated)):
            playing = playing & ~ended
            if not len(envs := np.flatnonzero(playing)):
                break


def play_stepwise(
    policy: Policy | None, task: Task, count: int, seed: int, watch: Callable[[Moment], None]
) -> Episodes:
    """One batch, stepped from Python, with `watch` called after each step."""
    returns, lengths, successes = np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
    with contextlib.closing(task.simulator(count, seed)) as simulator:
        for moment in moments(policy, task, simulator, seed):
            np.copyto(returns, moment.step.episode_return, where=moment.playing)
            lengths += moment.playing
            successes |= moment.playing & moment.step.success
            watch(moment)
    return Episodes(returns, lengths, successes)


def play_fused(
    policy: Policy | None,
    task: Any,
    count: int,
    seed: int,
    on: BackendChoice,
    check: Callable[[], None] = lambda: None,
) -> Episodes | None:
    """One batch, inside the backend; or None if that cannot step the task."""
    on = on.with_torch() if policy and policy.network.module else on
    if task.hosted and not (policy and task.is_compiled and on.name == "numba"):
        return None
    network = policy.network if policy else Network.of((task.observations, task.actions))
    stepper = (
        Stepper(task, tuple(policy.info.grid), policy.info.history) if policy else Stepper(task)
    )
    evaluation, sizes = playing.describe(network, stepper), Sizes(count, window=stepper.history)
    state = allocate(evaluation.program, sizes, 1, on.device)
    counters.set_counters(state[0], seed=seed)
    layout = counters.settings_layout(task.observations)
    settings = np.zeros(layout.size, np.float32)
    given = {"center": policy.center, "scale": policy.scale} if policy else {"epsilon_end": 1}
    for name, value in given.items():
        settings[layout.places[name]] = value
    state.write("settings", settings)
    if policy:
        state.write("parameters", network.flatten(policy.layers))

    if isinstance(evaluation, playing.GreedyProgram):
        from fastdqn.evaluation import compiled  # it imports LLVM

        how = seed, task.max_steps or LONGEST_EPISODE, on.threads, check
        return Episodes(*compiled.play(evaluation, state, sizes, task, *how))
    on.module.run_start(evaluation.program, sizes, state, on.threads)
    result = evaluation.layout.unpack(lanes_in_numpy(state.read("env_state", 0), count))
    if result.faults.any():
        raise _fault(task, result.faults[result.faults != 0][0])
    returns = result.score.astype(float) + result.score_error
    return Episodes(returns, result.elapsed_steps.astype(int), result.success > 0)


def play(
    policy: Policy | None,
    task: Task,
    episodes: int,
    seed: int,
    on: BackendChoice,
    check: Callable[[], None] = lambda: None,
) -> Episodes:
    """Play `episodes` the fastest way. `check` is called often, and may raise to cancel."""
    parts = []
    for count, batch_seed in task.batches(episodes, seed):
        check()
        played = play_fused(policy, task, count, batch_seed, on, check)
        parts.append(played or play_stepwise(policy, task, count, batch_seed, lambda _: check()))
    return Episodes.joined(parts)
