"""Fills in the settings that a user left out, and refuses those that contradict each other."""

import dataclasses
from pathlib import Path
from typing import Any

from . import config_file, presets
from .config import Config, flag
from .envs import user_code
from .envs.registry import make_task, name_of
from .envs.task import Task
from .errors import ConfigError, unknown

SMALL_RUN = (8, 200_000)
"""Up to this many environments and steps, every episode is recorded."""

POINTS = {"log_every": 40, "eval_every": 10}
"""Logs and evaluations in a run of the preset's length. Longer runs get up to 25 times as many."""

FREE_ON_RESUME = (
    *("total_steps", "total_episodes", "stop_at_return", "patience", "backend", "device"),
    *("threads", "log_every", "eval_every", "checkpoint_every", "keep_checkpoints"),
    *("video_every", "quiet", "resume"),
)


def gather(config: Config) -> dict[str, Any]:
    """The settings given directly, over those in the config file or the run to resume."""
    given = config.given()
    if config.config:
        given = config_file.read(given.pop("config")).given() | given
    if "resume" not in given:
        return given
    folder = Path(given["resume"])
    if not (folder / "config.toml").is_file():
        raise ConfigError(f"cannot resume {folder}: it is not a run folder")
    if Path(given.pop("run_dir", folder)).resolve() != folder.resolve():
        raise ConfigError("--resume continues in the run's own folder, so leave out --run-dir")
    saved = config_file.read(folder).given()
    for name in ("env", "shaping"):  # code may have moved; a built-in stays what it was
        if name in saved and name not in given:
            user_code.from_a_file(saved[name], flag(name))
        elif name in saved and (":" in saved[name] or saved[name].startswith("<")):
            saved[name] = given[name]
    for name, value in given.items():
        if name not in FREE_ON_RESUME and value != saved.get(name):
            raise ConfigError(
                f"{flag(name)} cannot change on --resume (it was {saved.get(name)}); "
                "--start-from begins a new run from this one's policy"
            )
    if given.get("total_steps", saved["total_steps"]) != saved["total_steps"]:
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved.pop("total_episodes", None)
    elif "total_episodes" in given:
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved["total_steps"] *= -(-given["total_episodes"] // saved.get("total_episodes", 2**62))
    if given.keys() & {"backend", "device"}:  # each decides the other
        saved |= {"backend": "auto", "device": "auto"}
    return saved | given


def _recipe(given: dict[str, Any], task: Task) -> presets.Preset:
    """The preset for this task, with its budgets fitted to the number of environments."""
    recipe = presets.GENERAL | (presets.GYMNASIUM if task.hosted else {})
    if name := given.get("preset", "q-learning" if given.get("tabular") else None):
        recipe |= presets.NAMED[name]
        if recipe["tabular"]:
            recipe |= presets.TABLES_BY_ENV.get(task.name, {})
    else:
        recipe |= presets.BY_ENV.get(task.name, {})
    for switch, settings in presets.BY_SWITCH.items():
        recipe |= settings if given.get(switch, recipe[switch]) else {}

    # Fewer environments keep the steps and the updates. More of them keep the iterations, since
    # episodes need as many as before to end.
    ratio = given.get("num_envs", recipe["num_envs"]) / recipe["num_envs"]
    online = recipe["buffer_size"] == recipe["num_envs"]
    if ratio < 1 or online or task.hosted:
        recipe["updates_per_step"] *= ratio
    else:
        for budget in ("total_steps", "learning_starts", "buffer_size"):
            recipe[budget] = round(recipe[budget] * ratio)
    return recipe


def _budgets(given: dict[str, Any], recipe: presets.Preset, task: Task) -> dict[str, Any]:
    """The defaults that follow from the length of the run."""
    usual, num_envs = recipe["total_steps"], (recipe | given)["num_envs"]
    derived: dict[str, Any] = {}
    total = (recipe | given)["total_steps"]
    if "total_steps" in given:
        derived["total_episodes"] = None
    elif "total_episodes" in given:
        longest = (given["total_episodes"] + num_envs) * (task.max_steps or 2**24)
        derived |= {"total_steps": longest, "schedule_steps": (total := min(usual, longest))}
    derived["episode_table"] = num_envs <= SMALL_RUN[0] and total <= SMALL_RUN[1]
    derived["learning_starts"] = min(recipe["learning_starts"], total // 4)
    for name, points in POINTS.items():
        derived[name] = max(num_envs, min(total, max(usual, total // 25)) // points)
    return derived


def _check(config: Any) -> None:
    contradictions = {
        "--sarsa and --munchausen are different targets": config.sarsa and config.munchausen,
        "--quantiles needs --loss huber": config.quantiles and config.loss == "squared",
        "--shaping-params needs --shaping": config.shaping_params and not config.shaping,
    }
    for message, found in contradictions.items():
        if found:
            raise ConfigError(message)


def resolve(config: Config) -> tuple[Config, Task]:
    """The complete config, with the environment as its name, and that environment's task."""
    given = gather(config)
    if (preset := given.get("preset")) is not None and preset not in presets.NAMED:
        raise unknown("preset", preset, presets.NAMED)
    env = given.get("env", presets.NAMED.get(preset or "", {}).get("env", presets.DEFAULT_ENV))
    task = make_task(env, given.get("env_params", ()), given.get("max_steps"))
    recipe = _recipe(given, task)
    settings = recipe | _budgets(given, recipe, task) | given
    if "polyak" in given and "target_every" not in given:
        settings["target_every"] = 0
    if "resume" in given:  # a saved config is complete; what it leaves out was off
        settings |= {name: given.get(name) for name in ("total_episodes", "checkpoint_every")}
    resolved = dataclasses.replace(Config(**settings), env=name_of(env))
    _check(resolved)
    return resolved, task
