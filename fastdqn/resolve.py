"""From flags, a config file or a run to resume, to one complete config."""

from pathlib import Path
from typing import Any

from . import config_file, defaults, presets
from .config import Config
from .defaults import Settings
from .envs import BUILT_IN, consent
from .envs.registry import make_task, name_of
from .envs.task import Task
from .errors import ConfigError
from .kinds import flag

FREE_ON_RESUME = (
    *("total_steps", "total_episodes", "stop_at_return", "patience", "backend", "device"),
    *("threads", "log_every", "eval_every", "checkpoint_every", "keep_checkpoints"),
    *("video_every", "quiet", "resume"),
)


def _task(given: Settings) -> Task:
    return make_task(defaults.env_of(given), given.get("env_params", ()), given.get("max_steps"))


def _over_a_file(given: Settings, path: str) -> Settings:
    """A flag acts as if it had been added to the command that made the file's run."""
    filed = config_file.read(path).given()
    if presets.GENERAL.keys() - config_file.NOT_SAVED <= filed.keys():  # as a run saves it
        moved = "env" in given and filed.get("env") not in BUILT_IN
        filed = defaults.chosen_in(filed, _task(given if moved else filed))
    stale = [other for name in given for other in defaults.OVERRULED.get(name, ())]
    if "env" in given and name_of(given["env"]) != (before := name_of(defaults.env_of(filed))):
        stale += ["env_params", "max_steps"] if before in BUILT_IN else []
    return {name: value for name, value in filed.items() if name not in stale} | given


def _over_a_run(given: Settings) -> Settings:
    folder = Path(given["resume"])
    if not (folder / "config.toml").is_file():
        raise ConfigError(f"cannot resume {folder}: it is not a run folder")
    if Path(given.pop("run_dir", folder)).resolve() != folder.resolve():
        raise ConfigError("--resume continues in the run's own folder, so leave out --run-dir")
    saved = config_file.read(folder).given()
    for name in ("env", "shaping"):  # code may have moved; a built-in stays what it was
        if name in saved and name not in given:
            consent.from_a_file(saved[name], flag(name))
        elif name in saved and (":" in saved[name] or saved[name].startswith("<")):
            saved[name] = given[name]
    for name, value in given.items():
        if name not in FREE_ON_RESUME and value != saved.get(name):
            advice = "--start-from begins a new run from this one's policy"
            if name in ("seed", "num_seeds"):
                advice = "train other seeds in a new folder, with --config and --seed"
            raise ConfigError(
                f"{flag(name)} cannot change on --resume (it was {saved.get(name)}); {advice}"
            )
    if given.get("total_steps", saved["total_steps"]) != saved["total_steps"]:
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved.pop("total_episodes", None)
    elif given.get("total_episodes", saved.get("total_episodes")) != saved.get("total_episodes"):
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved["total_steps"] += defaults.steps_for(given["total_episodes"], saved["num_envs"], None)
    if given.keys() & {"backend", "device"}:  # each decides the other
        saved |= {"backend": "auto", "device": "auto"}
    return saved | given


def gather(config: Config) -> Settings:
    """The settings given directly, over those in the config file or the run to resume."""
    given = config.given()
    if isinstance(config.env, str) and not config.resume:  # or Gymnasium would give its own
        given["env"] = next((n for n in BUILT_IN if n.partition("-v")[0] == config.env), config.env)
    if config.config:
        given = _over_a_file(given, given.pop("config"))
    return _over_a_run(given) if "resume" in given else given


def _check(c: Any) -> None:
    stops_early = c.patience or c.stop_at_return is not None
    contradictions = {
        "--sarsa and --munchausen are different targets": c.sarsa and c.munchausen,
        "--quantiles needs --loss huber": c.quantiles and c.loss == "squared",
        "--shaping-params needs --shaping": c.shaping_params and not c.shaping,
        "--stop-at-return and --patience need evaluations, and --eval-every is 0": (
            stops_early and not c.eval_every
        ),
        f"--schedule-steps must be above --learning-starts ({c.learning_starts:,})": (
            c.schedule_steps and c.schedule_steps <= c.learning_starts < c.total_steps
        ),
    }
    for message, found in contradictions.items():
        if found:
            raise ConfigError(message)


def resolve(config: Config) -> tuple[Config, Task]:
    """The complete config, with the environment as its name, and that environment's task."""
    given = gather(config)
    task = _task(given)
    resolved = Config(**defaults.complete(given, task), env=name_of(defaults.env_of(given)))
    _check(resolved)
    return resolved, task
