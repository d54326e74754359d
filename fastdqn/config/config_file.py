"""Reads and writes configs as TOML."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomli_w

from fastdqn.config import presets
from fastdqn.config.renamed import ADDED, migrated
from fastdqn.config.settings import Config
from fastdqn.errors import ConfigError

NOT_SAVED = ("config", "run_dir", "resume", "quiet")
ALWAYS_SAVED = {"env", *presets.GENERAL} - {*NOT_SAVED, *ADDED, *presets.ONLY_FOR["dqn"]}

PER_MACHINE = ("backend", "device", "threads", "workers")
"""Settings on which processes that work together may differ."""

FREE_ON_RESUME = (
    *("total_steps", "total_episodes", "stop_at_return", "patience", *PER_MACHINE),
    *("log_every", "eval_every", "checkpoint_every", "keep_checkpoints", "video_every"),
    *("eval_share", "quiet", "resume"),
)

_BESIDE_A_STORED_CONFIG = ("checkpoints", "summary.json", "sweep.json", "seed-*", "events.out.*")


def table(path: str | Path, advice: str = "") -> dict[str, Any]:
    """What a TOML file holds. `advice` follows the error if there is no such file."""
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}{advice}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from error


def read(path: str | Path) -> Config:
    """The settings in a TOML file, or in the config.toml of a run folder.

    Renamed values are translated if fastdqn wrote the file, and refused if a user did.
    """
    file = Path(path) / "config.toml" if Path(path).is_dir() else Path(path)
    settings = table(file)
    try:
        return Config.of(migrated(settings) if is_stored(Path(path), settings) else settings)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from error


def read_run(folder: Path) -> Config:
    """The stored config of a run or a group. Raises `ConfigError` if it lacks a setting."""
    config = read(folder)
    if missing := sorted(ALWAYS_SAVED - config.given().keys()):
        more = f" and {len(missing) - 1} more settings" if missing[1:] else ""
        raise ConfigError(f"{folder / 'config.toml'} is damaged: it lacks {missing[0]}{more}")
    return config


def is_stored(path: Path, names: Collection[str]) -> bool:
    """Whether fastdqn, and not a user, wrote the config at `path`, which sets `names`."""
    beside = (found for name in _BESIDE_A_STORED_CONFIG for found in path.parent.glob(name))
    in_place = path.is_dir() or (path.name in ("config.toml", "best.toml") and any(beside))
    return in_place or ALWAYS_SAVED - {"seed", "num_seeds", *PER_MACHINE} <= set(names)


def dumps(config: Config) -> str:
    """`config` as TOML, without the settings in `NOT_SAVED`."""
    return tomli_w.dumps({k: v for k, v in config.given().items() if k not in NOT_SAVED})
