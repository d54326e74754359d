"""Replays episodes, or a run's training, as shots for a video."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastdqn.backends.choice import BackendChoice
from fastdqn.config import config_file
from fastdqn.envs import recorded
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.evaluation import episodes
from fastdqn.kernels.state import by_lane
from fastdqn.plotting import cameras
from fastdqn.plotting.frames import frame
from fastdqn.policy.policy import Policy
from fastdqn.training import snapshot
from fastdqn.training.console import Console
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from fastdqn.training.seed_batch import SeedBatch

MANY_DRAWN, MANY_RENDERED = 64, 9


class Shot(NamedTuple):
    """One step. `picture` draws it, and is only good until the next shot is taken."""

    picture: Callable[[], np.ndarray]
    caption: str
    note: str
    last: bool = False  # of an episode, which a fast video must not skip


def at_once(task: Task) -> int:
    """How many environments of this task fit in a picture."""
    return task.most_at_once(MANY_RENDERED) if isinstance(task, PythonTask) else MANY_DRAWN


def _picture(task: Task, simulator: Any, states: Any, envs: range) -> Callable[[], np.ndarray]:
    if isinstance(task, TracedTask):
        return functools.partial(frame, task, states[:, envs])
    return functools.partial(cameras.rendered, task, simulator, envs)


def replay(policy: Policy | None, task: Task, seed: int, numbers: range) -> Iterator[Shot]:
    """These episodes of `episodes.play` together. Those that have ended stay where they did."""
    *_, (count, batch_seed) = episodes.batches(task, numbers.stop, seed)
    envs, returns = range(count - len(numbers), count), np.zeros(count)
    note = f"policy of step {policy.info.env_steps:,}" if policy else "random actions"
    title = f"episode {numbers.start}" if len(envs) == 1 else f"{len(envs)} episodes"
    what = "return" if len(envs) == 1 else "mean"
    simulator: Any = task.simulator(count, batch_seed)
    with contextlib.closing(simulator):
        simulator.reset()
        states = None if task.hosted else simulator.state.copy()
        yield Shot(_picture(task, simulator, states, envs), f"{title}   step 0   {what} 0", note)
        for steps, moment in enumerate(
            episodes.moments(policy, task, simulator, batch_seed, envs.start)
        ):
            playing, step = moment.playing, moment.step
            ended = playing & (step.terminated | step.truncated)
            returns[playing] += step.reward[playing]
            if isinstance(task, TracedTask) and states is not None:
                after = simulator.state
                if ended.any():
                    last = cameras.stepped(task, states, moment.action, batch_seed, steps)
                    after = np.where(ended, last, after)
                states = np.where(playing, after, states)
            over = not (playing & ~ended).any()
            caption = f"{title}   step {steps + 1}   {what} {returns[envs].mean():.4g}"
            yield Shot(_picture(task, simulator, states, envs), caption, note, over)


def plan_of(run: Path, env: Any) -> Plan:
    """The plan that a run was trained by. `env` stands in for the code that its config names."""
    if not (run / "config.toml").is_file():
        raise ConfigError(f"--show training needs a run folder, and {run} is not one")
    config: Any = config_file.read_run(run)
    if config.shaping:
        trusted_code.from_a_file(config.shaping, "--shaping, in a run of your own")
    env = trusted_code.from_a_file(config.env, "--env") if env is None else env
    texts, _ = recorded.restored(env, config.env_params, config.env_defaults or (), None)
    config, task = resolve(dataclasses.replace(config, env=env, env_params=texts))
    return Plan(config, cameras.watchable(task))


def retrain(
    plan: Plan, choices: Sequence[BackendChoice], iterations: int, from_episode: int
) -> Generator[Shot, None, None]:
    """Train again, and watch. Every random number follows from the seed, so it is the same run."""
    task, config, seed_batch = (
        plan.task,
        plan.config,
        SeedBatch(plan, choices, 1, Console(quiet=True)),
    )
    plan.initialize(state := seed_batch.state[0], config.seed)
    simulator = seed_batch.start(config.seed, 0)
    envs, shown = range(min(config.num_envs, at_once(task))), False
    with contextlib.closing(seed_batch.loop):
        while (now := snapshot.counters(state))["iteration"] < iterations:
            done = now["iteration"]
            if now["episodes"] + 1 < from_episode:
                seed_batch.advance(done, iterations, from_episode - 1)
                continue
            actors = by_lane(state.actors[:1].cpu(), len(envs)).numpy()
            picture = _picture(task, simulator, plan.acting.actor.unpack(actors).state, envs)
            caption = f"episode {now['episodes'] + 1:,}"
            caption += f"   successes {now['successes']:,}" if task.has_success else ""
            yield Shot(picture, caption, f"training step {done * config.num_envs:,}")
            seed_batch.advance(done, done + 1)
            shown = True
    if not shown:
        raise ConfigError(f"--from-episode {from_episode}: the run had only {now['episodes']:,}")
