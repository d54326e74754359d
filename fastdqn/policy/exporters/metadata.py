"""What an export says about its policy, in plain values."""

import contextlib
import json
from pathlib import Path
from typing import Any

from fastdqn.config.env_name import short_name
from fastdqn.config.validators import parse_parameters
from fastdqn.files.outputs import PathLike
from fastdqn.policy import columns
from fastdqn.policy.policy import Policy

MOST_UNNAMED = 1024  # values; a picture's are not worth listing


def with_score(policy: Policy, run: PathLike) -> Policy:
    """`policy`, with the final score in the summary of the folder `run` if that is its own."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        s = json.loads(Path(run, "summary.json").read_text("utf-8"))
        if not policy.info.score and s["policy_env_steps"] == policy.info.env_steps:
            ends = s.get("eval_return_low"), s.get("eval_return_high")
            interval = None if None in ends else ends
            episodes, held_out = s["eval_episodes"], s.get("eval_env_params")
            return policy.scored(float(s["eval_return"]), interval, episodes, held_out)
    return policy


def _observation_names(policy: Policy) -> list[str] | None:
    """A name for each input of an export: the environment's own, or from its space's parts."""
    info = policy.info
    layout = columns.columns(info.space, len(policy.center), info.observation_names)
    has_parts = {"dict", "tuple"} & {*(info.space or ())} and len(layout) <= MOST_UNNAMED
    if not (info.observation_names or has_parts):
        return None
    if info.history == 1:
        return [column.name for column in layout]
    flat = [f"{c.name}={n}" if c.choices else c.name for c in layout for n in c.choices or [0]]
    taken = [f"action={name}" for name in info.action_names or range(info.actions)]
    ages = range(info.history - 1, 0, -1)
    earlier = [f"{name}[-{age}]" for age in ages for name in flat]
    return [*earlier, *flat, *(f"{name}[-{age}]" for age in ages for name in taken)]


def _as_json(parameters: Any) -> Any:
    return json.loads(json.dumps(parameters, default=str), parse_constant=str)


def facts_of(policy: Policy) -> dict[str, Any]:
    """The environment and all its parameters; and the names and the score, if they are known."""
    info = policy.info
    parameters = parse_parameters([*info.env_defaults, *info.env_params])
    facts = {
        "env": short_name(info.env),
        "env_params": _as_json(parameters),
        "env_steps": info.env_steps,
        "max_steps": info.max_steps,
        "observation_names": _observation_names(policy),
        "action_names": list(info.action_names) or None,
    }
    if score := info.score:
        facts["score"] = score["return"]
        facts["score_env_params"] = _as_json(score.get("env_params"))
        facts |= {"score_interval": score["interval"], "score_episodes": score["episodes"]}
    return {key: value for key, value in facts.items() if value is not None}
