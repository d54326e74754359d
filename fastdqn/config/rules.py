"""The settings that name a user's own rules, and those rules' numeric settings."""

from collections.abc import Mapping
from typing import Any

from fastdqn.config.validators import LOSSES, RULES, flag, parse_parameters
from fastdqn.errors import ConfigError

PARAMS = tuple(f"{rule}_params" for rule in RULES)

REPLACED: dict[str, dict[str, Any]] = {
    "loss": {"quantiles": 0, "huber_delta": 1.0},
    "td_target": {"advantage": 0.0, "munchausen": False, "sarsa": False, "quantiles": 0},
    "explore": {"max_hold": 1},
}
"""The values that these settings must have beside a rule, which does their job itself."""

ONE_STEP = {"n_step": 1}
"""The default beside `td_target`. A longer return would skip the rule at all steps but its last."""


def own_rules(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The user's rules among `settings`, as texts or objects, by setting."""
    given = {name: settings[name] for name in RULES if settings.get(name) is not None}
    return {name: rule for name, rule in given.items() if name != "loss" or rule not in LOSSES}


def implied(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the rules in `given` turn off, whatever the preset. Refuses what contradicts them."""
    rules, found = own_rules(given), dict[str, Any]()
    for rule, params in zip(RULES, PARAMS, strict=True):
        if given.get(params) and rule not in rules:
            raise ConfigError(f"{flag(params)} needs {flag(rule)} file.py:function")
    for rule in rules:
        found |= REPLACED[rule]
        for name, off in REPLACED[rule].items():
            if given.get(name, off) != off:
                raise ConfigError(f"{flag(name)} does not combine with your own {flag(rule)}")
    return found | (ONE_STEP if "td_target" in rules else {})


def numbers_of(settings: Mapping[str, Any]) -> dict[str, float]:
    """Each numeric setting of the rules, given or default, as `rule.name`, in a fixed order."""
    texts = [
        f"{rule}.{text.strip()}"
        for rule, params in zip(RULES, PARAMS, strict=True)
        for text in settings.get(params) or ()
    ]
    values = parse_parameters([*(settings.get("rule_defaults") or ()), *texts])
    return {name: values[name] for name in sorted(values) if type(values[name]) in (int, float)}
