"""What a saved state was trained on, so that it is never resumed as something else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastdqn import algorithms, envs
from fastdqn.algorithms.user_rules.rules import Rule
from fastdqn.config import config_file
from fastdqn.config.renamed import migrated
from fastdqn.config.rules import own_rules
from fastdqn.config.validators import flag, parameter_texts, parse_parameters, value_text
from fastdqn.envs import built_in, traced
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.errors import ConfigError
from fastdqn.kernels import cache, tracing
from fastdqn.policy.policy import load
from fastdqn.runs import events
from fastdqn.training.plan import Plan

Identity = dict[str, Any]

_TRACER = cache.digest(
    *(Path(*package.__path__) for package in (tracing, algorithms, envs, traced, built_in))
)
"""Another release may trace the same simulator differently, so its formulas are not compared."""

_COMPARED_OTHERWISE = (
    *("env", "env_defaults", "shaping", "network", "num_seeds", "schedule_steps"),
    *("td_target", "explore", "rule_defaults"),
)


def identity_of(plan: Plan, seed: int) -> Identity:
    """The settings, spaces and dynamics of one seed of `plan`, as JSON."""
    task, shaping = plan.task, plan.shaping
    identity = {
        "settings": plan.config.given() | {"seed": seed, "config": None, "run_dir": None},
        "spaces": _spaces(task.observations, task),
        "network": plan.architecture.described,
        "parameters": parameter_texts(task.parameters),
        "formula": {_TRACER: plan.algorithm.advance.formula.digest},
        "source": [task.source_digest(), shaping and source_digest(shaping.function)],
        "held_out": plan.eval_task.data_digests if plan.config.eval_env_params else [],
        "rules": {name: _rule(rule) for name, rule in plan.rules.given().items()},
    }
    return json.loads(json.dumps(identity))


def _rule(rule: Rule) -> dict[str, Any]:
    user = rule.tracing.user
    digests = {_TRACER: rule.formula.digest, "source": source_digest(user.function)}
    return digests | {"defaults": user.defaults}


def _changed_rule(saved: Identity, now: Identity) -> str | None:
    """The setting whose rule computes something else than it did, if any does."""
    before, after = saved.get("rules", {}), now["rules"]
    for name in (*before, *after) if "formula" in saved else ():
        old, new = before.get(name, {}), after.get(name, {})
        compared = "defaults", _TRACER if _TRACER in old else "source"
        if any(old.get(key) != new.get(key) for key in compared):
            return name
    return None


def _spaces(observations: int, described: Any) -> dict[str, Any]:
    """Of a task, or of a policy's info."""
    return {
        "number of actions": described.actions,
        "first action": described.first_action,
        "action space": described.action_space,
        "use of action masks": described.masked,
        "number of observation values": observations,
        "observation space": described.space,
    }


def from_other_files(run: Path) -> Identity:
    """As much as the log and the policy tell, for a run with no state or one of format 1."""
    identity: Identity = {"settings": events.logged_settings(run)}
    if (run / "checkpoints" / "last.safetensors").exists():
        policy = load(run, "last")
        identity["spaces"] = _spaces(len(policy.center), policy.info)
    return identity


def _changed_setting(saved: Mapping[str, Any], now: Mapping[str, Any]) -> tuple[str, Any] | None:
    """The name and the saved value of a setting that may not change, but has."""
    free: tuple[str, ...] = (
        *config_file.FREE_ON_RESUME,
        *config_file.NOT_SAVED,
        *_COMPARED_OTHERWISE,
    )
    if saved["env"] in envs.BUILT_IN and saved["env"] != now["env"]:  # other code may have moved
        return "env", saved["env"]
    if "loss" in own_rules(saved).keys() & own_rules(now).keys():
        free += ("loss",)
    if now["simulator"] == "python":  # Python can take over from compiled code
        free += ("simulator",)
    for name in (*saved, *now):
        if name not in free and saved.get(name) != now.get(name):
            return name, saved.get(name)
    ends = [each.get("schedule_steps", each["total_steps"]) for each in (saved, now)]
    if "schedule_steps" in {*saved, *now} and ends[0] != ends[1]:
        return "schedule_steps", ends[0]
    return None


def _change_of_task(saved: Identity, now: Identity, on_the_host: bool) -> str | None:
    """Words for how the simulator or the shaping differs, if it does."""
    for name, value in saved.get("spaces", {}).items():
        if value != now["spaces"][name]:
            return f"its {name} was {value}"
    traced_alike = _TRACER in saved.get("formula", {})
    if traced_alike and not on_the_host and saved["formula"] == now["formula"]:
        return None
    parameters = parse_parameters(now["parameters"])
    for name, value in parse_parameters(saved.get("parameters", ())).items():
        if parameters.get(name, value) != value:
            return f"{name} was {value}, and is now {parameters[name]}"
    retraced = traced_alike and saved["formula"] != now["formula"]
    sources = zip(saved.get("source") or now["source"], now["source"], strict=True)
    edited = [before != after for before, after in sources]
    differs = retraced or any(edited[: 1 if traced_alike else 2])
    return "its code differs, or the data that it reads" if differs else None


def check(saved: Identity, plan: Plan, seed: int) -> None:
    """Raise `ConfigError` unless `plan` and `seed` go on with the run that had identity `saved`."""
    now = identity_of(plan, seed)
    settings = migrated(saved["settings"])
    if settings and (changed := _changed_setting(settings, now["settings"])):
        name, value = changed
        raise ConfigError(
            f"config.toml was edited: this run trained with {flag(name)} {value_text(value)}, "
            "which cannot change on --resume; undo the edit, or begin a new run with --start-from"
        )
    if change := _change_of_task(saved, now, bool(plan.task.host_step.size)):
        raise ConfigError(
            f"the simulator or the shaping has changed since this run was saved ({change}), so its "
            "replay and scores no longer hold; undo it, or begin a new run with --start-from"
        )
    pairs = list(zip(saved.get("held_out", ()), now["held_out"], strict=False))
    if pairs and all(before != after for before, after in pairs):
        raise ConfigError(
            "the data of the --eval-env-params environment has changed since this run was saved, "
            "so its scores no longer hold; undo that, or begin a new run with --start-from"
        )
    if rule := _changed_rule(saved, now):
        raise ConfigError(
            f"the function of {flag(rule)} has changed since this run was saved; undo that, or "
            "begin a new run with --start-from"
        )
    if saved.get("network", now["network"]) != now["network"]:
        raise ConfigError("the network's layers have changed since this run was saved; undo that")
