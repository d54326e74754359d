"""Videos of a stored run: of its policy, or of its training, which is run again."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastdqn.algorithms.counters import counters_of
from fastdqn.backends.choice import BackendChoice
from fastdqn.config import config_file
from fastdqn.config.settings import CODE
from fastdqn.config.validators import flag
from fastdqn.envs import recorded
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.evaluation.spec import EvalSpec
from fastdqn.experiments.studies import Study
from fastdqn.files import outputs
from fastdqn.kernels.state import lanes_in_numpy
from fastdqn.plotting import Filming, movie, video
from fastdqn.plotting.frames import Frame
from fastdqn.plotting.movie import Video
from fastdqn.plotting.video import Frames
from fastdqn.policy.policy import load
from fastdqn.runs import remembered
from fastdqn.terminal.console import Console
from fastdqn.training import initial_state
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from fastdqn.training.seed_batch import SeedBatch


def plan_of(run: Path, env: Any, objects: remembered.Objects) -> Plan:
    """The plan that a run was trained by. `env` stands in for the code that its config names."""
    if not (run / "config.toml").is_file():
        raise ConfigError(f"--show training needs a run folder, and {run} is not one")
    config: Any = config_file.read_run(run)
    config = dataclasses.replace(config, **{k: v for k, v in objects.items() if k != "env"})
    for name in config.given().keys() & set(CODE) - {"env", *objects}:
        trusted_code.from_a_file(getattr(config, name), f"{flag(name)}, in a run of your own")
    env = trusted_code.from_a_file(config.env, "--env") if env is None else env
    texts, _ = recorded.restored(env, config.env_params, config.env_defaults or (), None)
    changes = {"env": env, "env_params": texts, "eval_env_params": None, "simulator": "python"}
    config, task = resolve(dataclasses.replace(config, **changes))
    return Plan(config, task.renderable())


def retrain(
    plan: Plan, choices: Sequence[BackendChoice], iterations: int, from_episode: int
) -> Frames:
    """Repeat a run from its seed, and yield a frame for each iteration from `from_episode` on."""
    task, config = plan.task, plan.config
    seed_batch = SeedBatch(plan, choices, 1, Console(quiet=True))
    initial_state.initialize(plan, state := seed_batch.state[0], config.seed)
    simulator = seed_batch.start(config.seed, 0)
    envs, shown = range(min(config.num_envs, task.most_at_once(task.most_rendered))), False

    def render() -> list[np.ndarray]:
        if simulator:
            return simulator.render(envs)
        rows = lanes_in_numpy(state.read("env_state", slice(1)), len(envs))
        return [task.draw(plan.algorithm.env_state.unpack(rows).state)]

    with contextlib.closing(seed_batch.loop):
        while (now := counters_of(state))["iteration"] < iterations:
            done = now["iteration"]
            if now["episodes"] + 1 < from_episode:
                seed_batch.advance(done, iterations, from_episode - 1)
                continue
            caption = f"episode {now['episodes'] + 1:,}"
            caption += f"   successes {now['successes']:,}" if task.has_success else ""
            yield Frame(render, caption, f"training step {done * config.num_envs:,}")
            seed_batch.advance(done, done + 1)
            shown = True
    if not shown:
        raise ConfigError(f"--from-episode {from_episode}: the run had only {now['episodes']:,}")


def _training(spec: EvalSpec, run: Any, from_episode: int) -> Frames:
    if not isinstance(run, str | os.PathLike) or not spec.plays_its_own or spec.changed:
        raise ConfigError(
            "--show training repeats a run as it was: it needs a run folder, and takes no "
            "--policy, --random, --gymnasium, --env-params, --max-steps or other --env"
        )
    plan = plan_of(Path(run), spec.env, remembered.objects_of(run))
    iterations = plan.timetable.iteration_at(load(run, "last").info.env_steps)
    choices = [choice.with_torch() if plan.network.module else choice for choice in spec.choices]
    return retrain(plan, choices, iterations, from_episode)


def frames_of(spec: EvalSpec, run: Any, filming: Filming) -> Frames:
    """A video's frames, which are played lazily. Bad settings raise a `ConfigError` at once."""
    video.check(spec.task)
    if filming.show == "training":
        return _training(spec, run, filming.from_episode)
    return video.evaluation_frames(spec, filming.show)


def record_video(
    run: Any = None,
    output: outputs.PathLike | None = None,
    **settings: Any,
) -> Video:
    """Film a policy, into a .gif or .mp4 if one is named. `settings`: `Filming` and `Study`."""
    filming = Filming(**{name: settings.pop(name) for name in vars(Filming()).keys() & settings})
    path = movie.checked(output, filming.frames)
    spec = Study(run, **settings).only_spec("a video")
    return video.film(frames_of(spec, run, filming), filming, path)
