"""Fast DQN training on small simulators."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from .config import Config
from .errors import ConfigError, FastDQNError, TrainingError
from .gym import register

if TYPE_CHECKING:
    from .envs.env import Env
    from .envs.shaping import Transition
    from .evaluation import evaluate_policy
    from .exporters import export_policy
    from .pictures.curves import plot_curves
    from .pictures.maps import plot_values
    from .pictures.video import record_video
    from .policy import Policy, load
    from .trainer import Result, Trainer

if os.path.isfile(os.path.join(__path__[0], "kernels")):  # a checkout that has no links
    __path__.append(os.path.dirname(__path__[0]))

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
    "evaluate_policy",
    "export_policy",
    "load",
    "plot_curves",
    "plot_values",
    "record_video",
    "register",
]

_LAZY = {
    "Env": "envs.env",
    "Policy": "policy",
    "Result": "trainer",
    "Trainer": "trainer",
    "Transition": "envs.shaping",
    "evaluate_policy": "evaluation",
    "export_policy": "exporters",
    "load": "policy",
    "plot_curves": "pictures.curves",
    "plot_values": "pictures.maps",
    "record_video": "pictures.video",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and `load` do not wait for torch."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
