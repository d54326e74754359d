"""Reads lists of parameter values, such as `demand=4,5,6`, as a grid of conditions."""

import contextlib
import itertools
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastdqn.config.validators import parameter_texts
from fastdqn.envs.recorded import by_name
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError, FastDQNError
from fastdqn.evaluation import episodes

Axes = dict[str, list[str]]
"""For each parameter, the `name=value` text of each of its values."""

_SEPARATOR = re.compile(r"(?<!\\),(?![^\[({]*[\])}])")  # a comma, unless escaped or in brackets


def take_a_step(task: Task) -> None:
    """Raise what the environment raises in its first step, where a bad parameter often shows."""
    with contextlib.closing(task.simulator(1, 0)) as simulator:
        next(episodes.moments(None, task, simulator, 0))


def _unescaped(text: str) -> str:
    return text.replace("\\,", ",")


def _listed(given: Any, setting: str) -> Axes:
    """Each parameter's values, with every list and every text with commas taken apart."""
    axes = {
        name: [f"{name}={_unescaped(value.strip())}" for value in _SEPARATOR.split(values)]
        for name, text in by_name(parameter_texts(given, setting)).items()
        for values in [text.partition("=")[2]]
    }
    for name, values in given.items() if isinstance(given, Mapping) else ():
        if isinstance(values, list | tuple | range | np.ndarray):
            axes[name.strip()] = [parameter_texts({name: value})[0] for value in values]
    return axes


def _is_range(value: Any) -> bool:
    pair = isinstance(value, list | tuple) and len(value) == 2
    return pair and all(isinstance(end, numbers.Real) for end in value)


def _whole(
    texts: Mapping[str, str], lists: Axes, make: Callable[[Sequence[str]], Task]
) -> dict[str, Any]:
    """The parameters in `lists` whose whole text the environment takes, and their values now."""
    fixed, current = [text for name, text in texts.items() if name not in lists], {}
    with contextlib.suppress(FastDQNError):  # it may have no default for one of them
        current = dict(make(fixed).parameters)
    others = [name for name in lists if not isinstance(current.get(name), int | float | tuple)]
    for count in range(len(others), 0, -1):
        for names in itertools.combinations(others, count):
            tried = [texts[name] if name in names else lists[name][0] for name in lists]
            with contextlib.suppress(FastDQNError):
                take_a_step(make([*fixed, *tried]))
                return {name: current.get(name) for name in names}
    return {}


def axes_of(
    env_params: Any, grid: Any, make: Callable[[Sequence[str]], Task], say: Callable[[str], None]
) -> tuple[list[str], Axes]:
    """The texts of the parameters that have one value, and the axes of those that have a list.

    Those in `grid` are lists. One in `env_params` that looks like a list is a list if the parameter
    is a number, or if the task that `make` gives does not work with the whole text.
    """
    env_params, axes = () if env_params is None else env_params, _listed(grid, "grid")
    given = by_name(parameter_texts(env_params))
    texts = {name: _unescaped(text) for name, text in given.items() if name not in axes}
    values = env_params if isinstance(env_params, Mapping) else {}
    lists = {
        name: listed
        for name, listed in _listed(env_params, "env_params").items()
        if name in texts and len(listed) > 1 and not _is_range(values.get(name))
    }
    for name, listed in axes.items():
        if not listed or f"{name}=" in listed:
            raise ConfigError(f"--grid lacks a value for {name}")
    firsts = {name: listed[0] for name, listed in axes.items()}
    for name, now in (_whole(texts | firsts, lists, make) if lists else {}).items():
        if "," not in str(now) and not os.path.exists(texts[name].partition("=")[2]):
            say(f"{texts[name]} is taken as one value; --grid plays each value of a list")
        del lists[name]
    return [text for name, text in texts.items() if name not in lists], lists | axes


def conditions(axes: Axes) -> Iterable[tuple[str, ...]]:
    """Every combination of values, the last axis fastest. With no axes, one that is empty."""
    return itertools.product(*axes.values())
