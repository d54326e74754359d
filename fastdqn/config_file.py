"""Configs as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from .config import Config
from .errors import ConfigError

NOT_SAVED = ("config", "run_dir", "resume", "quiet")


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


def dumps(config: Config) -> str:
    """The text that `read` turns back into `config`, less where the run went."""
    return tomli_w.dumps({k: v for k, v in config.given().items() if k not in NOT_SAVED})
