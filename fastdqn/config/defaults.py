"""The value of each setting that a user leaves out: the preset's, fitted to those given."""

from collections.abc import Callable
from typing import Any, Protocol

from fastdqn.config import deep_exploration, pictures, presets, untuned
from fastdqn.config.validators import flag
from fastdqn.errors import ConfigError, unknown

Settings = dict[str, Any]

Measure = Callable[[Any], untuned.Traits | None]
"""Steps a task to find its traits."""

UNLIMITED_EPISODE_STEPS = 2**24
"""The length that a budget assumes for an episode with no time limit."""

SMALL_RUN = (8, 200_000)
"""Up to this many environments and steps, every episode is recorded."""

SMALL_COMPILED_RUN = (64, 1_000_000)
"""Up to this many environments, or under this many steps, a run must make much of each step."""

BUDGETS = ("total_steps", "total_episodes", "learning_starts", "buffer_size")

POINTS = {"log_every": (40, 200), "eval_every": (10, 250)}
"""Logs and evaluations in a run of the preset's length, and the most that a longer run gets."""

REPLACED_BY_NETWORK: Settings = {
    "conv": (), "hidden": (), "activation": "relu", "layer_norm": False, "init": "torch"
}  # fmt: skip

OVERRULED: dict[str, Settings] = {
    "polyak": {"target_every": 0},
    "exploration_fraction": {"epsilon_decay": 1.0},
    "total_steps": {"total_episodes": None, "schedule_steps": None},
    "network": REPLACED_BY_NETWORK,
}
"""Giving a setting turns off these others, which would keep it from having its effect."""

EVALUATION_RULES = ("eval_every", "eval_episodes", "stop_at_return", "patience")
"""Giving one of these turns off the default `eval_share`, so that it is followed to the letter."""


class TaskInfo(Protocol):
    """What the defaults depend on in an environment."""

    name: str
    kind: str  # how it is stepped: a key of `presets.BY_KIND`, or one that has no preset
    max_steps: int | None

    @property
    def is_compiled(self) -> bool:
        """Whether it is a Gymnasium class that runs as machine code."""


def _named(given: Settings) -> Settings:
    """The preset that `given` names, if any."""
    if (preset := given.get("preset")) is not None and preset not in presets.NAMED:
        raise unknown("preset", preset, presets.NAMED)
    return presets.NAMED.get(preset or "", {})


def env_of(given: Settings) -> Any:
    """The environment: the given one, or else the preset's."""
    return (_named(given) | given).get("env", presets.DEFAULT_ENV)


def simulator_of(given: Settings) -> str:
    """How a Gymnasium class is to be stepped. A single copy, or workers, mean Python."""
    chosen = _named(given) | given
    in_python = chosen.get("num_envs") == 1 or ("workers" in given and "resume" not in given)
    return (
        "python"
        if in_python and chosen.get("simulator", "auto") == "auto"
        else chosen.get("simulator", "auto")
    )


def _is_shorter(chosen: Settings, steps: int) -> bool:
    return "total_episodes" in chosen or chosen.get("total_steps", steps) < steps


def _is_small(given: Settings) -> bool:
    chosen, (most_envs, most_steps) = _named(given) | given, SMALL_COMPILED_RUN
    short = _is_shorter(chosen, most_steps)
    return chosen["num_envs"] <= most_envs if "num_envs" in chosen else short


def _is_untuned(given: Settings, task: TaskInfo, kind: str) -> bool:
    """Whether the defaults of `untuned` apply. They need a run of some length."""
    if task.name in presets.BY_ENV or "preset" in given or given.get("tabular"):
        return False
    if kind in presets.EXPENSIVE_KINDS:
        return not _is_shorter(given, presets.GYMNASIUM["total_steps"])
    return not (_is_small(given) or _is_shorter(given, SMALL_COMPILED_RUN[1]))


def _kind_of(given: Settings, task: TaskInfo) -> str:
    """The key of `presets.BY_KIND`. A small run of a compiled class is tuned as one in Python."""
    return "python" if task.is_compiled and _is_small(given) else task.kind


def _algorithm_of(given: Settings) -> str:
    return (presets.GENERAL | _named(given) | given)["algorithm"]


def _unused(algorithm: str) -> list[str]:
    return [name for owner, own in presets.ONLY_FOR.items() if owner != algorithm for name in own]


def foreign_to(algorithm: str) -> list[str]:
    """The settings that a config file loses when a flag names this algorithm."""
    return _unused(algorithm) + list(presets.OFF_IN_PQN if algorithm == "pqn" else ())


def check_algorithm(given: Settings) -> None:
    """Refuse the `given` settings that the algorithm has no use for."""
    algorithm = _algorithm_of(given)
    if "preset" in given and (own := _algorithm_of({"preset": given["preset"]})) != algorithm:
        raise ConfigError(f"--preset {given['preset']} is a recipe for --algorithm {own}")
    wrong = [name for name in _unused(algorithm) if name in given]
    if algorithm == "dqn" and wrong:
        raise ConfigError(f"{flag(wrong[0])} needs --algorithm pqn")
    if algorithm == "pqn" and (wrong := wrong + [n for n in presets.OFF_IN_PQN if given.get(n)]):
        raise ConfigError(
            f"{flag(wrong[0])} is only for --algorithm dqn. PQN has no replay and no target "
            "network: --rollout-steps, --epochs, --batch-size and --q-lambda say how it learns"
        )


def steps_for(episodes: int, num_envs: int, max_steps: int | None) -> int:
    """A budget of steps in which that many episodes are sure to end."""
    return (episodes + num_envs) * (max_steps or UNLIMITED_EPISODE_STEPS)


def prescribes_evaluation(given: Settings) -> bool:
    """Whether any of `EVALUATION_RULES` is given. `eval_every` 0 leaves the final score open."""
    return any(given.get(name, 0) != 0 for name in EVALUATION_RULES) or "stop_at_return" in given


def _preset_for(given: Settings, task: TaskInfo, measure: Measure) -> Settings:
    """The preset for this task, with its budgets fitted to the number of environments."""
    kind = _kind_of(given, task)
    preset = presets.GENERAL | presets.BY_KIND.get(kind, {})
    if pqn := _algorithm_of(given) == "pqn":
        preset |= presets.PQN | (presets.PQN_HOSTED if kind in presets.EXPENSIVE_KINDS else {})
    if deep := given.get("deep_exploration") and not (given.get("preset") or given.get("tabular")):
        given = deep_exploration.layers_for(task) | given
    preset |= (for_pictures := pictures.preset_for(given, task, preset, pqn))
    if deep:
        preset |= deep_exploration.preset_for(given, kind, preset, pqn)
    elif not (pqn or for_pictures) and _is_untuned(given, task, kind):
        preset |= untuned.preset_for(given, kind, lambda: measure(task))
    if given.get("history", 1) > 1:
        preset["max_hold"] = min(preset["max_hold"], presets.HISTORY_HOLD)
    if name := given.get("preset", "q-learning" if given.get("tabular") else None):
        preset |= presets.NAMED[name]
        if preset["tabular"]:
            preset |= presets.TABLES_BY_ENV.get(task.name, {})
    else:
        preset |= (presets.PQN_BY_ENV if pqn else presets.BY_ENV).get(task.name, {})
    for switch, settings in presets.BY_SWITCH.items():
        preset |= settings if given.get(switch, preset[switch] is True) else {}
    if "network" in given:  # so that a module has one output for each action
        preset["dueling"] = False
    if "start_from" in given:
        least: Any = given.get("epsilon_end", preset["epsilon_end"])
        preset["epsilon_start"] = min(
            preset["epsilon_start"], max(presets.FINE_TUNING_EPSILON, least)
        )
        preset["learning_rate"] *= presets.FINE_TUNING_RATE

    # Fewer environments keep the steps and the updates. More of them keep the iterations, since
    # episodes need as many as before to end.
    ratio = given.get("num_envs", preset["num_envs"]) / preset["num_envs"]
    online = preset["buffer_size"] == preset["num_envs"]
    if online:  # there is no replay, so it holds one step of each environment
        preset["buffer_size"] = round(preset["buffer_size"] * ratio)
    if ratio < 1 or online or kind in presets.EXPENSIVE_KINDS:
        preset["updates_per_step"] *= ratio
    else:
        preset |= {budget: round(preset[budget] * ratio) for budget in preset.keys() & BUDGETS}
    return preset


def complete(given: Settings, task: TaskInfo, measure: Measure) -> Settings:
    """`given` plus the default of every other setting. `env` and those that are off are omitted."""
    if own_size := getattr(task, "num_envs", None):  # a vector environment
        given = {"num_envs": own_size} | given
    settings = _preset_for(given, task, measure)
    if prescribes_evaluation(given):
        settings["eval_share"] = 0.0
    usual, num_envs = settings["total_steps"], (settings | given)["num_envs"]
    for name in given.keys() & OVERRULED:
        settings |= OVERRULED[name]
    if "total_episodes" in given and "total_steps" not in given:
        longest = steps_for(given["total_episodes"], num_envs, task.max_steps)
        settings |= {"total_steps": longest, "schedule_steps": min(usual, longest)}
    span = (settings | given).get("schedule_steps") or (settings | given)["total_steps"]
    settings["episode_table"] = num_envs <= SMALL_RUN[0] and span <= SMALL_RUN[1]
    settings["learning_starts"] = min(settings["learning_starts"], span // 4)
    settings |= dict.fromkeys(_unused(algorithm := _algorithm_of(given)))
    if algorithm == "pqn":  # a short run still gets some rollouts, and they fill a minibatch
        settings["rollout_steps"] = min(settings["rollout_steps"], span // (4 * num_envs) or 1)
        rollout = (settings | given)["rollout_steps"] * num_envs
        settings["batch_size"] = min(settings["batch_size"], rollout)
    for name, (points, most) in POINTS.items():
        every = max(num_envs, min(span, usual) // points, span // most)
        settings[name] = min(every, settings.get(name, every))
    return {k: v for k, v in (settings | given).items() if v is not None and k != "env"}


def without_defaults(saved: Settings, task: TaskInfo, measure: Measure) -> Settings:
    """The fewest of the `saved` settings from which `complete` gives all of them again."""
    own, whole = dict(saved), complete(saved, task, measure)
    # Either one of these pairs, alone, changes the other's default.
    budget, loss = ("total_steps", "total_episodes"), ("loss", "huber_delta")
    for names in (budget, loss, *zip(saved), budget, ("eval_share",)):
        fewer = {key: value for key, value in own.items() if key not in names}
        same_env = env_of(fewer) == env_of(saved)
        if same_env and complete(fewer, task, measure) == whole:
            own = fewer
    return own
