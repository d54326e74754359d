"""Makes a `Task` of whatever a user gives as `env`."""

import contextlib
import functools
import importlib
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from fastdqn.config.validators import parse_parameters
from fastdqn.envs import BUILT_IN, ENTRY_POINT
from fastdqn.envs.env import Env
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user import trusted_code, user_code, user_errors
from fastdqn.envs.vector.factory import ExpectingSingle, VectorEnvMadeError, looks_vectorized
from fastdqn.envs.vector.task import VectorTask
from fastdqn.errors import ConfigError, unknown
from fastdqn.kernels.torch_defaults import pinned


def _built_in_class(name: str) -> type[Env]:
    module, _, attribute = BUILT_IN[name].partition(":")
    return getattr(importlib.import_module(f"{__package__}.built_in.{module}"), attribute)


def name_of(env: Any) -> str:
    """The text that stands for `env` in a run's files."""
    if isinstance(env, str):
        name = env.removeprefix("fastdqn/")
        return name if name in BUILT_IN else user_code.absolute(env)
    if isinstance(env, Env) and vars(env):  # its settings are not in any file
        return f"<{type(env).__name__}>"
    maker = type(env) if isinstance(env, Env) else env
    built_in = [name for name in BUILT_IN if _built_in_class(name) is maker]
    return built_in[0] if built_in else user_code.reference_to(maker)


def _find(name: str) -> Any:
    """The class or factory that a name stands for, or the id for `gymnasium.make`."""
    source, _, identifier = name.rpartition(":")
    if name.endswith(".py"):
        raise ConfigError(f"name the class as well: --env {name}:Name")
    names = vars(user_code.import_source(source)) if source else {}
    if identifier in names:
        return names[identifier]
    if (spec := gymnasium.registry.get(identifier)) and spec.entry_point == ENTRY_POINT:
        ours = spec.kwargs["env"]  # it need not go through Gymnasium
        if not isinstance(ours, str):
            return ours
        return _built_in_class(ours) if ours in BUILT_IN else _find(ours)
    if not any(identifier in (key, key.rpartition("-v")[0]) for key in gymnasium.registry):
        defined = [key for key, value in names.items() if callable(value)]
        known = defined if user_code.is_file(name) else [*defined, *BUILT_IN, *gymnasium.registry]
        raise unknown("environment", identifier, known)
    return identifier


@pinned()
def _traced(
    name: str, env: Any, values: Mapping[str, Any], max_steps: int | None, masks: bool
) -> Task:
    """The task of an `Env` or its class. An `__init__` gets the parameters that it names."""
    if isinstance(env, type):
        takes = inspect.signature(env).parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in takes.values())
        passed = {
            key: value
            for key, value in values.items()
            if (isinstance(value, int | float) and (takes_any or key in takes))
            or (isinstance(value, str) and key in takes)
        }
        with user_errors.reported(f"cannot make {name}"):
            env = env(**passed)
        values = {key: value for key, value in values.items() if key not in passed}
    return TracedTask(name, env, values, max_steps, masks)


@functools.lru_cache(maxsize=32)
@pinned()
def _built_in(name: str, parameters: tuple[str, ...], max_steps: int | None) -> Task:
    return TracedTask(name, _built_in_class(name)(), parse_parameters(parameters), max_steps)


def make_task(
    env: Any, parameters: Sequence[str] = (), max_steps: int | None = None, masks: bool = True
) -> Task:
    """The task for an id, `file.py:Name`, `module:Id`, an `Env`, or a (vector) env's factory."""
    name, values = name_of(env), parse_parameters(parameters)
    if name in BUILT_IN:
        return _built_in(name, tuple(parameters), max_steps)
    found = _find(name) if isinstance(env, str) else env
    trusted_code.remember(name)
    try:
        return _task_of(name, found, values, max_steps, masks)
    except ConfigError as error:
        if missing := _missing(found, error):
            texts = " ".join(f"{key}=..." for key in missing)
            raise ConfigError(f"{name} needs --env-params {texts}") from error
        raise


def _missing(maker: Any, error: ConfigError) -> list[str]:
    """The parameters of `maker` whose lack caused `error`."""
    with contextlib.suppress(TypeError, ValueError):  # it is an id, or has no signature
        if lacking := re.search(r"\(\) missing \d+ required [\w -]+: (.*)", str(error)):
            takes = inspect.signature(maker).parameters.values()
            return [p.name for p in takes if p.default is p.empty and f"'{p.name}'" in lacking[1]]
    return []


def _task_of(
    name: str, found: Any, values: Mapping[str, Any], max_steps: int | None, masks: bool
) -> Task:
    if isinstance(found, Env) or (isinstance(found, type) and issubclass(found, Env)):
        return _traced(name, found, values, max_steps, masks)
    if any(isinstance(value, tuple) for value in values.values()):
        raise ConfigError(f"{name} is a Gymnasium environment, so its parameters take no range")
    if not isinstance(found, str) and not callable(found):
        raise ConfigError(
            f"env must be an id, a fastdqn.Env, or a class or function that makes a Gymnasium "
            f"environment, not a {type(found).__name__} object"
        )
    if isinstance(found, str):
        return PythonTask(name, found, max_steps, values, masks)
    if not looks_vectorized(found, values):
        with contextlib.suppress(VectorEnvMadeError):
            single = found if isinstance(found, type) else ExpectingSingle(found)
            return PythonTask(name, single, max_steps, values, masks)
    return VectorTask(name, found, max_steps, values, masks)


def stepped_as(task: Task, simulator: str) -> Task:
    """`task`, compiled if it is a Gymnasium class and the setting `simulator` says so."""
    if simulator == "compiled" and task.kind == "vector":
        raise ConfigError(
            f"--simulator compiled needs a single environment, and {task.name} is a vector one"
        )
    if simulator == "python" or not isinstance(task, PythonTask):
        return task
    try:
        from fastdqn.envs.compiled.task import compiled_or_python
    except ImportError as error:  # LLVM is missing
        if simulator == "compiled":
            raise ConfigError(f"--simulator compiled cannot run here: {error}") from error
        return task
    with user_errors.reported(f"cannot make {task.name}"):
        return compiled_or_python(task, required=simulator == "compiled")
