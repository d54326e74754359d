"""Resolves the settings of an evaluation into a policy, a task, a seed and a backend."""

import copy
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.backends.choice import candidates, first_that_works
from fastdqn.config.env_name import short_name
from fastdqn.config.presets import DEFAULT_ENV
from fastdqn.config.settings import Config
from fastdqn.config.validators import Count, checked_value
from fastdqn.envs import recorded
from fastdqn.envs.gymnasium_version import gymnasium_version
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.random import derive_seed
from fastdqn.envs.registry import make_task, name_of, stepped_as
from fastdqn.envs.task import Task
from fastdqn.envs.user import trusted_code, user_code
from fastdqn.errors import ConfigError
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Episodes, Purpose
from fastdqn.evaluation.functions import Function, FunctionPolicy
from fastdqn.policy.policy import Policy, load
from fastdqn.runs import remembered
from fastdqn.terminal import waiting

Player = Policy | Function | None
"""None acts at random."""

MOST_IN_PYTHON = 1000
"""For more episodes than this, a Gymnasium class repays compiling."""


def say(line: str) -> None:
    """Print a remark where it leaves `--json` as JSON."""
    print(line, file=sys.stderr)


def player_of(source: Any, checkpoint: str | int = "best") -> Player:
    """Load the player of a run, a checkpoint, a `Policy`, a function, `file.py:f` or "random"."""
    if source is None or isinstance(source, Policy):
        return source
    if isinstance(owner := getattr(source, "__self__", None), Policy) and source == owner.act:
        return owner
    if isinstance(source, type):
        raise ConfigError(f"{source.__name__} is a class; an environment is given as env=")
    if callable(source):
        return Function(getattr(source, "__name__", type(source).__name__), source)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"a policy is a run, a checkpoint or a function, not {source!r:.100}")
    if (text := os.fspath(source)).endswith(".py"):
        raise ConfigError(f"name the function as well: {text}:name")
    if not os.path.exists(text):
        if text == "random":
            return None
        if user_code.is_file(text) or re.fullmatch(r"[\w.]+:\w+", text):
            if not callable(function := user_code.load(text)) or isinstance(function, type):
                raise ConfigError(f"{text} is not a function from observations to actions")
            return Function(text, function)
    return remembered.attach(load(text, checkpoint), remembered.objects_of(source))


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

    `player` plays in the environment that `host` was trained in, but for what the settings say.
    """

    policy: Any  # a `Policy`, a `FunctionPolicy`, or None for random actions

    def __init__(
        self,
        host: Policy | None,
        player: Player,
        *,
        episodes: int | None = None,
        seed: int = 0,
        env: Any = None,
        env_params: Any = (),
        max_steps: int | None = None,
        gymnasium: bool = False,
        simulator: Any = "auto",
        action_masks: bool = True,
        backend: Any = "auto",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        machine = {"backend": backend, "device": device, "threads": threads, "simulator": simulator}
        self._given: Any = Config(
            env=env, env_params=env_params, max_steps=max_steps, seed=seed, **machine
        )
        self._masks = checked_value("action_masks", bool, action_masks)
        self._episodes = None if episodes is None else checked_value("episodes", Count, episodes)
        self._gymnasium, self.seed = gymnasium, derive_seed(self._given.seed, Purpose.USER)
        self._stored, self.simulator = host, self._given.simulator or "auto"
        if gymnasium and simulator == "compiled":
            raise ConfigError("--gymnasium plays Gymnasium's own class, so it cannot be compiled")
        self.env = remembered.objects_of(host).get("env") if env is None else self._given.env
        self._tasks: dict[bool, Task] = {}
        self._compiled: dict[Task, Any] = {}
        self._set_player(player)

    def with_player(self, player: Player) -> "EvalSpec":
        """The same episodes, in the same environment, for another player."""
        if player is self._player:
            return self
        spec = copy.copy(self)
        vars(spec).pop("played", None)
        spec._set_player(player)
        return spec

    def _set_player(self, player: Player) -> None:
        given, trained = self._given, player if isinstance(player, Policy) else None
        follows = trained or (None if player else self._stored)
        masks = self._masks and (follows is None or follows.info.masked)
        if masks not in self._tasks:
            self._tasks[masks] = self._make_task(masks)
            if masks and not self._tasks[masks].masked:
                self._tasks[False] = self._tasks[masks]
        self.plays_its_own = trained is not None and trained is self._stored
        self.task = task = self._tasks[masks]
        self.episodes = self._episodes or task.eval_episodes
        if trained:
            _check_fit(trained, task)
        self.policy = self._player = player
        if isinstance(player, Function):
            self.policy = FunctionPolicy(player, task, derive_seed(self.seed, Purpose.USER))
        needs: Any = {"table": bool(trained and trained.info.grid), "cpu_only": task.cpu_only}
        needs["convolutions"] = bool(trained and trained.info.picture and not task.hosted)
        self.choices = candidates(given.backend, given.device, given.threads, **needs)

    def _make_task(self, masks: bool) -> Task:
        given, stored = self._given, self._stored
        self.env_params: Sequence[str] = given.env_params
        with waiting.explained(say):
            task = self._task(stored, given, masks)
        elsewhere = stored is None or short_name(task.name) != short_name(stored.info.env)
        own = self.env_params if recorded.is_object(given.env) else given.env_params
        self.changed = bool(elsewhere or own or given.max_steps or self._gymnasium)
        """Whether the environment may differ from the one that the policy learned in."""
        if self._gymnasium and not task.is_gymnasium:
            self.env_params = ()
            return gymnasium_version(task, given.env_params, given.max_steps)
        return task

    def _task(self, stored: Policy | None, given: Any, masks: bool) -> Task:
        """The stored policy's environment as it was in training, but for what is given."""
        env, max_steps = self.env, given.max_steps
        if not stored or (
            env is not None and short_name(name_of(env)) != short_name(stored.info.env)
        ):
            return make_task(DEFAULT_ENV if env is None else env, self.env_params, max_steps, masks)
        info, max_steps = stored.info, max_steps or stored.info.max_steps
        env = trusted_code.from_a_file(info.env, "--env") if env is None else env
        trained = () if recorded.is_object(given.env) else info.env_params
        before, task = recorded.restored(env, trained, info.env_defaults, max_steps, masks)
        texts = recorded.by_name([*before, *given.env_params])
        if given.env_params:
            task = make_task(env, [*texts.values()], max_steps, masks)
        if recorded.is_object(env):  # so that the score says what it is of
            texts |= recorded.differing(task, [*info.env_params, *info.env_defaults])
        self.env_params = tuple(texts.values())
        return task

    def _play_compiled(self, how: Callable[[Task], Episodes]) -> Episodes | None:
        task, required = self.task, self.simulator == "compiled"
        many = self.simulator == "auto" and self.episodes > MOST_IN_PYTHON and not self._gymnasium
        if not (required or many) or not isinstance(task, PythonTask):
            if required:
                stepped_as(task, "compiled")  # refuses a vector environment
            return None
        if task not in self._compiled:
            try:
                from fastdqn.evaluation.compiling import CompiledEpisodes
            except ImportError:  # LLVM is missing
                stepped_as(task, self.simulator)
                return None
            self._compiled[task] = CompiledEpisodes(task, required, say)
        return self._compiled[task].play(self.policy, how)

    def play(self, how: Callable[[Task], Episodes]) -> Episodes:
        """`how(task)`, with the task compiled if `simulator` and the number of episodes say so."""
        with waiting.explained(say, "still compiling or playing"):
            return self._play_compiled(how) or how(self.task)

    def _play_in(self, task: Task) -> Episodes:
        if isinstance(self.policy, FunctionPolicy):
            return Episodes.joined(
                episodes.play_stepwise(self.policy, task, count, seed, lambda _: None)  # type: ignore[arg-type]
                for count, seed in task.batches(self.episodes, self.seed)
            )
        play = functools.partial(episodes.play, self.policy, task, self.episodes, self.seed)
        return first_that_works(self.choices, play, say)

    @functools.cached_property
    def played(self) -> Episodes:
        """Each episode's return, length and success. They are played at the first use."""
        return self.play(self._play_in)
