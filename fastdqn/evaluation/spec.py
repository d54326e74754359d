"""Resolves the settings of an evaluation into a policy, a task, a seed and a backend."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from fastdqn.backends.choice import candidates, first_that_works
from fastdqn.config.env_name import short_name
from fastdqn.config.presets import DEFAULT_ENV
from fastdqn.config.settings import Config
from fastdqn.config.validators import Count, checked_value
from fastdqn.envs import recorded
from fastdqn.envs.gymnasium_version import gymnasium_version
from fastdqn.envs.random import derive_seed
from fastdqn.envs.registry import make_task, name_of
from fastdqn.envs.task import Task
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Episodes, Purpose
from fastdqn.files.outputs import PathLike
from fastdqn.policy.policy import Policy, load
from fastdqn.terminal import waiting


def _say(line: str) -> None:
    print(line, file=sys.stderr)  # so that --json stays JSON


def _check_fit(policy: Policy, task: Task) -> None:
    trained = len(policy.center), policy.info.actions
    if trained != (task.observations, task.actions):
        raise ConfigError(
            f"this policy takes {trained[0]} observation values and has {trained[1]} actions, "
            f"but {task.name} has {task.observations} and {task.actions}"
        )
    if policy.info.space != task.space:
        raise ConfigError(f"{task.name} has another observation space than this policy learned on")
    own, other = policy.info.action_space or {}, task.action_space or {}
    if any(own.get(key) != other.get(key) for key in ("nvec", "start")):
        raise ConfigError(f"{task.name} has another action space than this policy learned on")
    if policy.info.masked and not task.masked:
        raise ConfigError(
            f"this policy was trained with action masks, but {task.name} gives none here"
        )


class EvalSpec:
    """What to evaluate. The settings are those of `python -m fastdqn.evaluate`.

    `run` is a run folder, a checkpoint file or a `Policy`. With `random` it may be left out.
    """

    def __init__(
        self,
        run: PathLike | Policy | None = None,
        *,
        checkpoint: str | int = "best",
        random: bool = False,
        episodes: int | None = None,
        seed: int = 0,
        env: Any = None,
        env_params: Any = (),
        max_steps: int | None = None,
        gymnasium: bool = False,
        action_masks: bool = True,
        backend: Any = "auto",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        machine = {"backend": backend, "device": device, "threads": threads}
        given: Any = Config(
            env=env, env_params=env_params, max_steps=max_steps, seed=seed, **machine
        )
        if run is None and not random:
            raise ConfigError("name a run or a checkpoint, or pass --random")
        self.run = None if isinstance(run, Policy) else run
        stored = run if run is None or isinstance(run, Policy) else load(run, checkpoint)
        self.policy = None if random else stored
        self.env_params: Sequence[str] = given.env_params
        masks = checked_value("action_masks", bool, action_masks)
        masks = masks and (stored is None or stored.info.masked)
        with waiting.explained(_say):
            self.env, self.task = given.env, self._task(stored, given, masks)
        elsewhere = stored is None or short_name(self.task.name) != short_name(stored.info.env)
        self.changed = bool(elsewhere or given.env_params or max_steps or gymnasium)
        """Whether the environment may differ from the one that the policy learned in."""
        if gymnasium and not self.task.is_gymnasium:
            self.task = gymnasium_version(self.task, given.env_params, given.max_steps)
            self.env_params = ()
        if self.policy:
            _check_fit(self.policy, self.task)

        usual = self.task.eval_episodes
        self.episodes = usual if episodes is None else checked_value("episodes", Count, episodes)
        self.seed = derive_seed(given.seed, Purpose.USER)
        table = bool(self.policy and self.policy.info.grid)
        needs: Any = {"table": table, "cpu_only": self.task.cpu_only}
        needs["convolutions"] = bool(
            self.policy and self.policy.info.picture and not self.task.hosted
        )
        self.choices = candidates(given.backend, given.device, given.threads, **needs)

    def _task(self, stored: Policy | None, given: Any, masks: bool) -> Task:
        """The stored policy's environment as it was in training, but for what is given."""
        env, max_steps = given.env, given.max_steps
        if not stored or (
            env is not None and short_name(name_of(env)) != short_name(stored.info.env)
        ):
            return make_task(DEFAULT_ENV if env is None else env, self.env_params, max_steps, masks)
        info, max_steps = stored.info, max_steps or stored.info.max_steps
        env = trusted_code.from_a_file(info.env, "--env") if env is None else env
        texts = recorded.by_name(info.env_params)
        if recorded.is_object(env) and not info.env.startswith("<"):  # its own values are meant
            texts = {name: text for name, text in texts.items() if name not in vars(env)}
        before, task = recorded.restored(
            env, [*texts.values()], info.env_defaults, max_steps, masks
        )
        texts = recorded.by_name([*before, *given.env_params])
        if given.env_params:
            task = make_task(env, [*texts.values()], max_steps, masks)
        if recorded.is_object(env):  # so that the score says what it is of
            texts |= recorded.differing(task, [*info.env_params, *info.env_defaults])
        self.env_params = tuple(texts.values())
        return task

    @functools.cached_property
    def played(self) -> Episodes:
        """Each episode's return, length and success. They are played at the first use."""
        play = functools.partial(episodes.play, self.policy, self.task, self.episodes, self.seed)
        with waiting.explained(_say, "still compiling or playing"):
            return first_that_works(self.choices, play, _say)
