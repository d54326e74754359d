"""Fast DQN training on small simulators."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from fastdqn.config.settings import Config
from fastdqn.errors import ConfigError, FastDQNError, TrainingError
from fastdqn.gym import register
from fastdqn.version import __version__ as __version__

if TYPE_CHECKING:
    from fastdqn.envs.env import Env
    from fastdqn.envs.shaping import Transition
    from fastdqn.experiments.filming import record_video
    from fastdqn.experiments.result import Result
    from fastdqn.experiments.studies import compare_policies, evaluate_policy
    from fastdqn.experiments.trainer import Trainer
    from fastdqn.plotting.curves import plot_curves
    from fastdqn.plotting.maps import plot_values
    from fastdqn.policy.exporters import export_policy
    from fastdqn.policy.policy import Policy, load

if os.path.isfile(os.path.join(__path__[0], "kernels")):  # a checkout that has no links
    __path__.append(os.path.dirname(__path__[0]))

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
    "compare_policies",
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
    "Policy": "policy.policy",
    "Result": "experiments.result",
    "Trainer": "experiments.trainer",
    "Transition": "envs.shaping",
    "compare_policies": "experiments.studies",
    "evaluate_policy": "experiments.studies",
    "export_policy": "policy.exporters",
    "load": "policy.policy",
    "plot_curves": "plotting.curves",
    "plot_values": "plotting.maps",
    "record_video": "experiments.filming",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and `load` do not wait for the rest."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
