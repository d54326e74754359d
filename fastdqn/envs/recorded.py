"""Records an environment's parameters as `name=value` texts, and remakes it from them."""

import inspect
from collections.abc import Sequence
from typing import Any

from fastdqn.config.validators import parameter_texts
from fastdqn.envs.env import Env
from fastdqn.envs.registry import make_task
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.errors import ConfigError

_DIGEST = "#"
"""Starts the value of an object's attribute that is not a number, such as a table."""


def by_name(texts: Sequence[str]) -> dict[str, str]:
    """`name=value` texts by their names. Later ones override."""
    return {text.partition("=")[0].strip(): text for text in texts}


def is_object(env: Any) -> bool:
    """Whether `env` carries parameter values of its own."""
    return isinstance(env, Env)


def _texts(task: Task, digests: bool) -> dict[str, str]:
    attributes = vars(task.env) if digests and isinstance(task, TracedTask) else {}
    others = {
        name: value if value is None else f"{_DIGEST}{source_digest(value)[:12]}"
        for name, value in attributes.items()
        if name not in task.parameters
    }
    return by_name(parameter_texts(others | dict(task.parameters)))


def defaults_of(task: Task, env: Any, given: Sequence[str]) -> tuple[str, ...]:
    """The texts of the parameters of `task`, made from `env`, that are not among `given`."""
    texts = _texts(task, digests=is_object(env))
    return tuple(text for name, text in texts.items() if name not in by_name(given))


def differing(task: Task, recorded: Sequence[str]) -> dict[str, str]:
    """The task's own texts for the parameters that have another value than the `recorded` one."""
    own = _texts(task, digests=any(f"={_DIGEST}" in text for text in recorded))
    return {
        name: own[name] for name, text in by_name(recorded).items() if own.get(name, text) != text
    }


def restored(
    env: Any,
    given: Sequence[str],
    recorded: Sequence[str],
    max_steps: int | None,
    masks: bool = False,
) -> tuple[tuple[str, ...], Task]:
    """Remake the task of a run. Returns the parameter texts that it took, and the task.

    They are `given`, and those of `recorded` whose default has changed since. An `Env` object
    keeps its own values, which are its user's choice. The texts do not depend on `masks`.
    """
    given, task = tuple(given), make_task(env, given, max_steps, masks)
    if is_object(env):
        return given, task
    takes = inspect.signature(type(task.env)).parameters if isinstance(task, TracedTask) else ()
    for first in (True, False):  # a constructor may derive the others from its own
        names = [name for name in differing(task, recorded) if not first or name in takes]
        texts = [by_name(recorded)[name] for name in names]
        for name, text in zip(names, texts, strict=True):
            if f"={_DIGEST}" in text or name not in task.parameters:
                raise ConfigError(
                    f"this run trained on an object with another `{name}` than {task.name} has; "
                    "pass that object as env"
                )
        if texts:
            given += tuple(texts)
            task = make_task(env, given, max_steps, masks)
    return given, task
