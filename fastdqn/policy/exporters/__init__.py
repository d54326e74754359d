"""Policies as files that run without fastdqn. Only a user's unfused module needs torch."""

import dataclasses
import importlib
import re
from pathlib import Path

import numpy as np

from fastdqn.errors import ConfigError
from fastdqn.files import outputs
from fastdqn.policy.exporters import metadata
from fastdqn.policy.policy import Policy, load

FORMATS = {".onnx": "onnx_model", ".h": "c_header"}
"""Each suffix's module in this package, whose `encode(policy, name, note, facts)` gives bytes."""


def _without_history(policy: Policy) -> tuple[Policy, str]:
    """The policy that takes a whole window as one observation, and words on what that holds."""
    info = policy.info
    if info.history == 1:
        return policy, ""
    note = (
        f"The observation is a window: the last {info.history} flat observations of "
        f"{len(policy.center)} values, oldest first, with each Discrete value one-hot; then the "
        f"{info.history - 1} actions between them, oldest first, each a one-hot of {info.actions}. "
        "Early in an episode its first observation is repeated, and those one-hots are all zeros."
    )
    info = dataclasses.replace(info, history=1, space=None, mask_start=None)
    return Policy(policy.trained, policy.input_center, policy.input_scale, info), note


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
    policy = run if isinstance(run, Policy) else metadata.with_score(load(run, checkpoint), run)
    arrays = [policy.center, policy.scale, *(array for layer in policy.layers for array in layer)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ConfigError("this policy has weights that are not finite; try another --checkpoint")
    plain, note = _without_history(policy)
    data = exporter.encode(plain, name, note, metadata.facts_of(policy))
    with outputs.writing(path) as partial:
        partial.write_bytes(data)
    return path
