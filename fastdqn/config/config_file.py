"""Configs as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from fastdqn.config import presets
from fastdqn.config.settings import Config
from fastdqn.errors import ConfigError

NOT_SAVED = ("config", "run_dir", "resume", "quiet")
ALWAYS_SAVED = {"env", *presets.GENERAL} - {*NOT_SAVED}

OF_THE_MACHINE = ("backend", "device", "threads")
"""Settings on which processes that work together may differ."""

FREE_ON_RESUME = (
    *("total_steps", "total_episodes", "stop_at_return", "patience", *OF_THE_MACHINE),
    *("log_every", "eval_every", "checkpoint_every", "keep_checkpoints", "video_every"),
    *("quiet", "resume"),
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
    """The settings in a TOML file, or in the config.toml of a run folder."""
    path = Path(path) / "config.toml" if Path(path).is_dir() else Path(path)
    settings = table(path)
    try:
        return Config.of(settings)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def read_run(folder: Path) -> Config:
    """The complete settings of a run or a group."""
    config = read(folder)
    if missing := sorted(ALWAYS_SAVED - config.given().keys()):
        more = f" and {len(missing) - 1} more settings" if missing[1:] else ""
        raise ConfigError(f"{folder / 'config.toml'} is damaged: it lacks {missing[0]}{more}")
    return config


def is_stored(path: Path, config: Config) -> bool:
    """Whether fastdqn wrote the `config` at `path`, for a run or a sweep, and not a user."""
    beside = (found for name in _BESIDE_A_STORED_CONFIG for found in path.parent.glob(name))
    in_place = path.is_dir() or (path.name in ("config.toml", "best.toml") and any(beside))
    return in_place or ALWAYS_SAVED - {"seed", "num_seeds", *OF_THE_MACHINE} <= set(config.given())


def dumps(config: Config) -> str:
    """The text that `read` turns back into `config`, less where the run went."""
    return tomli_w.dumps({k: v for k, v in config.given().items() if k not in NOT_SAVED})
