"""The value of each setting that a user leaves out: the preset's, fitted to those given."""

from typing import Any

from fastdqn.config import presets
from fastdqn.envs.task import MOST_STEPS, Task
from fastdqn.errors import unknown

Settings = dict[str, Any]

SMALL_RUN = (8, 200_000)
"""Up to this many environments and steps, every episode is recorded."""

BUDGETS = ("total_steps", "total_episodes", "learning_starts", "buffer_size")

POINTS = {"log_every": 40, "eval_every": 10}
"""Logs and evaluations in a run of the preset's length. Longer runs get up to 25 times as many."""

OVERRULED: dict[str, Settings] = {
    "polyak": {"target_every": 0},
    "exploration_fraction": {"epsilon_decay": 1.0},
    "total_steps": {"total_episodes": None, "schedule_steps": None},
}
"""Giving a setting turns off these others, which would keep it from having its effect."""


def env_of(given: Settings) -> Any:
    """The environment: the given one, or else the preset's."""
    if (preset := given.get("preset")) is not None and preset not in presets.NAMED:
        raise unknown("preset", preset, presets.NAMED)
    return given.get("env", presets.NAMED.get(preset or "", {}).get("env", presets.DEFAULT_ENV))


def steps_for(episodes: int, num_envs: int, max_steps: int | None) -> int:
    """A budget of steps in which that many episodes are sure to end."""
    return (episodes + num_envs) * (max_steps or MOST_STEPS)


def _recipe(given: Settings, task: Task) -> Settings:
    """The preset for this task, with its budgets fitted to the number of environments."""
    recipe = presets.GENERAL | (presets.GYMNASIUM if task.hosted else {})
    if name := given.get("preset", "q-learning" if given.get("tabular") else None):
        recipe |= presets.NAMED[name]
        if recipe["tabular"]:
            recipe |= presets.TABLES_BY_ENV.get(task.name, {})
    else:
        recipe |= presets.BY_ENV.get(task.name, {})
    for switch, settings in presets.BY_SWITCH.items():
        recipe |= settings if given.get(switch, recipe[switch] is True) else {}
    if "start_from" in given:
        least: Any = given.get("epsilon_end", recipe["epsilon_end"])
        recipe["epsilon_start"] = min(
            recipe["epsilon_start"], max(presets.FINE_TUNING_EPSILON, least)
        )
        recipe["learning_rate"] *= presets.FINE_TUNING_RATE

    # Fewer environments keep the steps and the updates. More of them keep the iterations, since
    # episodes need as many as before to end.
    ratio = given.get("num_envs", recipe["num_envs"]) / recipe["num_envs"]
    online = recipe["buffer_size"] == recipe["num_envs"]
    if online:  # there is no replay, so it holds one step of each environment
        recipe["buffer_size"] = round(recipe["buffer_size"] * ratio)
    if ratio < 1 or online or task.hosted:
        recipe["updates_per_step"] *= ratio
    else:
        recipe |= {budget: round(recipe[budget] * ratio) for budget in recipe.keys() & BUDGETS}
    return recipe


def complete(given: Settings, task: Task) -> Settings:
    """Every setting but the environment. Those that are off are left out."""
    settings = _recipe(given, task)
    usual, num_envs = settings["total_steps"], (settings | given)["num_envs"]
    for name in given.keys() & OVERRULED:
        settings |= OVERRULED[name]
    if "total_episodes" in given and "total_steps" not in given:
        longest = steps_for(given["total_episodes"], num_envs, task.max_steps)
        settings |= {"total_steps": longest, "schedule_steps": min(usual, longest)}
    span = (settings | given).get("schedule_steps") or (settings | given)["total_steps"]
    settings["episode_table"] = num_envs <= SMALL_RUN[0] and span <= SMALL_RUN[1]
    settings["learning_starts"] = min(settings["learning_starts"], span // 4)
    for name, points in POINTS.items():
        settings[name] = max(num_envs, min(span, max(usual, span // 25)) // points)
    return {k: v for k, v in (settings | given).items() if v is not None and k != "env"}


def chosen_in(saved: Settings, task: Task) -> Settings:
    """A complete config less its defaults: the fewest settings that give the same again."""
    own, whole = dict(saved), complete(saved, task)
    # Either one of these pairs, alone, changes the other's default.
    budget, loss = ("total_steps", "total_episodes"), ("loss", "huber_delta")
    for names in (budget, loss, *zip(saved), budget):
        fewer = {key: value for key, value in own.items() if key not in names}
        same_env = env_of(fewer) == env_of(saved)
        if same_env and complete(fewer, task) == whole:
            own = fewer
    return own
