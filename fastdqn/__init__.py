"""Fast DQN training on small simulators."""

import importlib
from typing import TYPE_CHECKING, Any

from .config import Config
from .errors import ConfigError, FastDQNError, TrainingError
from .gym import register

if TYPE_CHECKING:
    from .envs.env import Env
    from .envs.shaping import Transition
    from .policy import Policy, load
    from .trainer import Result, Trainer

__version__ = "0.1.0"
__all__ = [
    "Config",
    "ConfigError",
    "Env",
    "FastDQNError",
    "Policy",
    "Result",
    "Trainer",
    "TrainingError",
    "Transition",
    "load",
    "register",
]

_LAZY = {
    "Env": "envs.env",
    "Policy": "policy",
    "Result": "trainer",
    "Trainer": "trainer",
    "Transition": "envs.shaping",
    "load": "policy",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and `load` do not wait for torch."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
