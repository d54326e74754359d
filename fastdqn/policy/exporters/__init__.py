"""Policies as files that run without fastdqn. Nothing here imports torch."""

import importlib
import re
from pathlib import Path

import numpy as np

from fastdqn.errors import ConfigError
from fastdqn.files import outputs
from fastdqn.policy.policy import Policy, load

FORMATS = {".onnx": "onnx_model", ".h": "c_header"}
"""Each suffix's module in this package, whose `encode(policy, name)` gives the file's bytes."""


def export_policy(
    run: outputs.PathLike | Policy,
    output: outputs.PathLike,
    *,
    checkpoint: str | int = "best",
    name: str = "policy",
) -> Path:
    """Write a run's, a checkpoint's or a given policy, in the format that `output` ends in."""
    path = outputs.checked(output, FORMATS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ConfigError(f"--name must be a letter and then letters, digits or _, not {name!r}")
    exporter = importlib.import_module(f"{__name__}.{FORMATS[path.suffix.lower()]}")
    policy = run if isinstance(run, Policy) else load(run, checkpoint)
    arrays = [policy.center, policy.scale, *(array for layer in policy.layers for array in layer)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ConfigError("this policy has weights that are not finite; try another --checkpoint")
    data = exporter.encode(policy, name)
    with outputs.writing(path) as partial:
        partial.write_bytes(data)
    return path
