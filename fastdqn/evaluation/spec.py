"""Settles what is to be played: which policy, in which environment, from which starts."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from fastdqn.backends.choice import candidates, first_that_works
from fastdqn.config.presets import DEFAULT_ENV
from fastdqn.config.settings import Config
from fastdqn.config.validators import Count, checked_value
from fastdqn.envs import BUILT_IN, recorded, short_name
from fastdqn.envs.env import Env
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.registry import make_task, name_of
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Episodes, Purpose, derive_seed
from fastdqn.files.outputs import PathLike
from fastdqn.policy.policy import Policy, load
from fastdqn.terminal import waiting

FUSED_EPISODES, HOSTED_EPISODES = 1000, 100


def _say(line: str) -> None:
    print(line, file=sys.stderr)  # so that --json stays JSON


class _Stock(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's own environment, with success judged as in our port of it."""

    def __init__(self, name: str, port: Env, **options: Any) -> None:
        super().__init__(gymnasium.make(name, disable_env_checker=True, **options))
        self._port = port

    def step(self, action: Any) -> Any:
        seen, reward, terminated, truncated, info = self.env.step(action)
        success = self._port.success(seen, reward, np.bool_(terminated))
        return seen, reward, terminated, truncated, info | {"is_success": success}


def _stock(task: TracedTask, given: Config) -> Task:
    if task.name not in BUILT_IN or task.name not in gymnasium.registry:
        raise ConfigError(f"Gymnasium has no {task.name} of its own; leave out --gymnasium")
    if given.env_params:
        raise ConfigError(f"--gymnasium plays {task.name} unchanged, so it takes no --env-params")
    make = functools.partial(_Stock, task.name, task.env, max_episode_steps=given.max_steps)
    return PythonTask(task.name, make, given.max_steps)


def _check_fit(policy: Policy, task: Task) -> None:
    trained = len(policy.center), policy.info.actions
    if trained != (task.observations, task.actions):
        raise ConfigError(
            f"this policy takes {trained[0]} observation values and has {trained[1]} actions, "
            f"but {task.name} has {task.observations} and {task.actions}"
        )
    if policy.info.space != task.space:
        raise ConfigError(f"{task.name} has another observation space than this policy learned on")


class EvalSpec:
    """Some episodes of a policy. The settings are those of `python -m fastdqn.evaluate`.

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
        with waiting.explained(_say):
            self.env, self.task = given.env, self._task(stored, given)
        elsewhere = stored is None or short_name(self.task.name) != short_name(stored.info.env)
        self.changed = bool(elsewhere or given.env_params or max_steps or gymnasium)
        """Whether the environment may differ from the one that the policy learned in."""
        if gymnasium and isinstance(self.task, TracedTask):
            self.task, self.env_params = _stock(self.task, given), ()
        if self.policy:
            _check_fit(self.policy, self.task)

        usual = HOSTED_EPISODES if self.task.hosted else FUSED_EPISODES
        self.episodes = usual if episodes is None else checked_value("episodes", Count, episodes)
        self.seed = derive_seed(given.seed, Purpose.USER)
        table = bool(self.policy and self.policy.info.grid)
        self.choices = candidates(
            given.backend, given.device, given.threads, table=table, cpu_only=self.task.cpu_only
        )

    def _task(self, stored: Policy | None, given: Any) -> Task:
        """The stored policy's environment as it was in training, but for what is given."""
        env, max_steps = given.env, given.max_steps
        if not stored or (
            env is not None and short_name(name_of(env)) != short_name(stored.info.env)
        ):
            return make_task(DEFAULT_ENV if env is None else env, self.env_params, max_steps)
        info, max_steps = stored.info, max_steps or stored.info.max_steps
        env = trusted_code.from_a_file(info.env, "--env") if env is None else env
        texts = recorded.by_name(info.env_params)
        if recorded.is_object(env) and not info.env.startswith("<"):  # its own values are meant
            texts = {name: text for name, text in texts.items() if name not in vars(env)}
        before, task = recorded.restored(env, [*texts.values()], info.env_defaults, max_steps)
        texts = recorded.by_name([*before, *given.env_params])
        if given.env_params:
            task = make_task(env, [*texts.values()], max_steps)
        if recorded.is_object(env):  # so that the score says what it is of
            texts |= recorded.differing(task, [*info.env_params, *info.env_defaults])
        self.env_params = tuple(texts.values())
        return task

    @functools.cached_property
    def played(self) -> Episodes:
        """How each episode went."""
        play = functools.partial(episodes.play, self.policy, self.task, self.episodes, self.seed)
        with waiting.explained(_say, "still compiling or playing"):
            return first_that_works(self.choices, play, _say)
