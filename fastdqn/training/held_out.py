"""The environment that evaluates a run: the training one, with `eval_env_params` laid over it."""

import contextlib
import hashlib
import os
from typing import Any

from fastdqn.config.settings import ResolvedConfig
from fastdqn.config.validators import parameter_texts, parse_parameters
from fastdqn.envs import recorded
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.registry import make_task, stepped_as
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.errors import ConfigError, FastDQNError
from fastdqn.evaluation.conditions import take_a_step

_FIXED = {
    "observations": "number of observation values",
    "space": "observation space",
    "actions": "number of actions",
    "first_action": "first action",
    "action_space": "action space",
    "masked": "use of action masks",
}


def _texts(config: ResolvedConfig) -> tuple[str, ...]:
    """The `name=value` texts that the evaluating environment is made with."""
    return tuple(recorded.by_name([*config.env_params, *(config.eval_env_params or ())]).values())


def parameters(config: ResolvedConfig, eval_task: Task) -> dict[str, Any] | None:
    """The evaluating environment's known parameters; None if it is the training one."""
    if not config.eval_env_params:
        return None
    return parse_parameters([*parameter_texts(eval_task.parameters), *_texts(config)])


def _check_independent(training: EnvFactory, evaluating: EnvFactory) -> None:
    """Refuse an environment that keeps a parameter where all of its copies read it."""
    states = []
    for factory in (training, training, evaluating, training):
        with contextlib.closing(factory.make(training=True)):
            states.append(training.shared_state.again())
    anyway = states[1].changed_since(states[0])  # such as a count of copies
    for name in states[3].changed_since(states[2]):
        if name not in anyway:
            raise ConfigError(
                f"{training.name} keeps a parameter in {name}, so evaluating would change "
                "training; keep it in the instance"
            )


def _data_digests(config: ResolvedConfig, made: Task) -> list[str]:
    """Digests of the data that `made` holds, and of the files that its parameters name.

    Either alone can change harmlessly in a Gymnasium class: with a time stamp, or a log file.
    """
    if isinstance(made, TracedTask):
        return [source_digest(*sorted(vars(made.env).items()))]
    texts = map(str, parse_parameters(config.eval_env_params or ()).values())
    digests = []
    for path in filter(os.path.isfile, texts):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    if not digests or not isinstance(made, PythonTask):
        return []
    with contextlib.closing(made.factory.make()) as env:
        return ["".join(digests), source_digest(*wrapper_stack(env))]


def _made(config: ResolvedConfig, task: Task, env: Any) -> Task:
    made = make_task(env, _texts(config), config.max_steps, task.masked)
    for name, words in _FIXED.items():
        if getattr(made, name) != getattr(task, name):
            raise ConfigError(
                f"they change the {words} of {task.name}, from {getattr(task, name)} to "
                f"{getattr(made, name)}, so the policy could not play there"
            )
    if isinstance(made, PythonTask):
        made.reserve(config.num_envs, config.workers)
        with task.in_python() as original:
            assert isinstance(original, PythonTask)
            made.factory.before_make = original.factory.before_make  # a sole copy gives way
            _check_independent(original.factory, made.factory)
    take_a_step(made)
    made.data_digests = _data_digests(config, made)
    return stepped_as(made, config.simulator) if task.is_compiled else made


def task_for(config: ResolvedConfig, task: Task, env: Any = None) -> Task:
    """The task that evaluates a run on `task`: that one itself, without `eval_env_params`.

    `env` is the object that `task` was made from, if the config only has its name.
    """
    if not config.eval_env_params:
        return task
    try:
        return _made(config, task, config.env if env is None or isinstance(env, str) else env)
    except FastDQNError as error:
        raise ConfigError(f"--eval-env-params: {error}") from error
