"""The search space: which settings vary, and over what."""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fastdqn.config import config_file, rules
from fastdqn.config.renamed import new_value
from fastdqn.config.settings import CODE, TYPES, Config, ResolvedConfig
from fastdqn.config.validators import flag, parameter_texts, parse_parameters
from fastdqn.errors import ConfigError

FIXED = (
    *("env", "preset", "config", "env_params", "env_defaults", "max_steps", "shaping"),
    *("shaping_params", "network", "eval_env_params", "rule_defaults"),
    *("seed", "num_seeds", "start_from", "backend", "device", "threads", "run_dir", "resume"),
    *("log_every", "eval_every", "eval_episodes", "checkpoint_every", "keep_checkpoints"),
    *("save_state", "episode_table", "video_every", "quiet", "stop_at_return"),
    *("action_masks", "eval_share", "workers"),
)
"""They define the problem, or how it is run and scored, so all trials must agree on them."""


class Range(NamedTuple):
    """The numbers from `low` to `high`: whole ones if those are."""

    low: float
    high: float
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low}:{self.high}{':log' if self.log else ''}"


class Choices(dict[Any, Any]):
    """Values by their labels, which are plain enough for any storage."""

    def __str__(self) -> str:
        return ",".join(str(label) for label in self)


Space = dict[str, Range | Choices]


def label(value: Any) -> Any:
    """A setting's value as a number, a truth value or text: (64, 64) is 64x64."""
    if not isinstance(value, tuple):
        return value
    separator = "+" if value and isinstance(value[0], str) else "x"  # as in 16k3+max2
    return separator.join(map(str, value)) or "none"


def _checked(name: str, value: Any) -> Any:
    if "." in name:
        if not isinstance(value, bool | int | float | str):
            raise ConfigError(f"{name} must be a number, true, false or text, not {value!r}")
        return value
    return getattr(Config.of({name: value}), name)


def _dimension(name: str, spec: Any) -> Range | Choices:
    group, dot, _ = name.partition(".")
    if bool(dot) != (group in rules.PARAMS):
        raise ConfigError(f"{name} cannot be searched; a rule's setting is as in loss_params.name")
    if name in FIXED:
        raise ConfigError(f"{flag(name)} cannot be searched; all trials share it")
    if isinstance(spec, list) and spec:
        values = [_checked(name, value) for value in spec]
        if None not in values:
            return Choices({label(value): value for value in values})
    if not isinstance(spec, dict) or spec.keys() | {"log"} != {"low", "high", "log"}:
        raise ConfigError(
            f"{name} needs a list of choices, or a range with low, high and maybe log"
        )
    low, high = (_checked(name, spec[end]) for end in ("low", "high"))
    log = spec.get("log", False)
    if type(low) not in (int, float):
        raise ConfigError(f"{name} is not a number, so it takes choices, not a range")
    if not low < high or not isinstance(log, bool) or (log and low <= 0):
        raise ConfigError(
            f"the range of {name} must go from low to high, and be above 0 if log is true"
        )
    if dot:  # but see `fitted_to_rules`
        low, high = float(low), float(high)
    return Range(low, high, log)


def _value(name: str, text: str) -> Any:
    if typing.get_origin(TYPES.get(name)) is tuple:
        return [] if text == "none" else [_value("", part) for part in text.split("x")]
    return text if ":" in text or name == "conv" else parse_parameters([f"value={text}"])["value"]


def _spec(name: str, text: str) -> Any:
    """What a TOML file would hold for the flag `name=text`."""
    if ":" not in text or name in CODE:
        return [_value(name, part.strip()) for part in text.split(",")]
    low, high, *scale = text.split(":")
    if scale not in ([], ["log"]):
        raise ConfigError(f"write {name}={text} as {name}=low:high or {name}=low:high:log")
    return {"low": _value(name, low), "high": _value(name, high), "log": bool(scale)}


def _file(path: str) -> dict[str, Any]:
    specs = config_file.table(path, "; --space takes a TOML file or name=low:high")
    if not specs:
        raise ConfigError(f"{path} names no setting to search")
    specs = {name.replace("-", "_"): spec for name, spec in specs.items()}
    for group in rules.PARAMS:
        if isinstance(specs.get(group), dict):
            specs |= {f"{group}.{name}": spec for name, spec in specs.pop(group).items()}
    return specs


def read(items: Sequence[str]) -> Space:
    """The space that TOML files and `name=...` texts describe; later ones override."""
    specs: dict[str, Any] = {}
    for item in items:
        name, equals, text = item.partition("=")
        name = name.replace("-", "_")
        specs |= {name: _spec(name, text)} if equals and not item.endswith(".toml") else _file(item)
    return {name: _dimension(name, specs[name]) for name in sorted(specs)}


def to_text(space: Space) -> str:
    """`space` as the `name=...` texts that `read` takes, joined by spaces."""
    return " ".join(f"{name}={within}" for name, within in space.items())


def migrated_text(text: str) -> str:
    """A stored `to_text`, with each choice under today's name."""
    items = (item.partition("=") for item in text.split())
    return " ".join(
        f"{name}={','.join(new_value(name, choice) for choice in choices.split(','))}"
        for name, _, choices in items
    )


def default(config: ResolvedConfig, fixed: Mapping[str, Any]) -> Space:
    """The space without `--space`: the main settings that `config` uses, less `fixed` ones."""
    c, rate = config, config.learning_rate
    low, high = (float(f"{end:.3g}") for end in (rate / 8, rate * 4))
    space: Space = {"learning_rate": Range(low, min(high, 1.0) if c.tabular else high, log=True)}
    if c.algorithm == "pqn":
        space["q_lambda"] = Range(0.0, 1.0)
    else:
        space["n_step"] = Range(1, max(24, c.n_step), log=True)
    space["max_hold"] = Range(1, max(40, c.max_hold), log=True)
    if c.epsilon_decay == 1 and c.epsilon_start != c.epsilon_end:
        space["exploration_fraction"] = Range(0.05, 0.9)
    if c.algorithm == "dqn" and not c.target_every and c.polyak < 1:
        space["polyak"] = Range(0.005, 0.5, log=True)
    if c.advantage:  # 0 would be another program
        space["advantage"] = Range(0.05, 0.95)
    fixed = {**rules.implied(rules.own_rules(vars(c))), **fixed}
    space = {name: space[name] for name in sorted(space) if name not in fixed}
    if not space:
        raise ConfigError("every setting of the usual search is given; name others with --space")
    return space


def point_of(config: ResolvedConfig, space: Space) -> dict[str, Any] | None:
    """The label of each searched setting of `config`, or None if one lies outside `space`."""
    numbers = rules.numbers_of(vars(config))
    values = vars(config) | {name.replace(".", "_params.", 1): numbers[name] for name in numbers}
    point = {name: label(values.get(name)) for name in space}
    for name, within in space.items():
        if point[name] is None:
            return None
        inside = isinstance(within, Range) and within.low <= point[name] <= within.high
        if not inside and not (isinstance(within, Choices) and point[name] in within):
            return None
    return point


def least_settings(space: Space) -> dict[str, Any]:
    """Each searched setting at its least number, or at its least choice."""
    return {
        name: min(within.values()) if isinstance(within, Choices) else within.low
        for name, within in space.items()
    }


def fitted_to_rules(space: Space, check: Callable[[dict[str, Any]], object]) -> Space:
    """`space` with whole numbers for each setting of a rule that takes no fraction, as `topk`'s.

    `check` raises a `ConfigError` for settings of rules that cannot be trained with.
    """
    least = {name: value for name, value in least_settings(space).items() if "." in name}
    whole = {
        name: Range(int(within.low), int(within.high), within.log)
        for name, within in space.items()
        if "." in name and isinstance(within, Range) and within.low % 1 == within.high % 1 == 0
    }
    least |= {name: within.low for name, within in whole.items()}
    if least:
        check(least)
    for name in list(whole):
        with contextlib.suppress(ConfigError):
            check(least | {name: least[name] + 0.5})
            del whole[name]
    return space | whole


def applied(base: Config, settings: Mapping[str, Any]) -> Config:
    """`base` with these settings, among which are those of rules, such as `loss_params.delta`."""
    changes = {name: value for name, value in settings.items() if "." not in name}
    for name in sorted(settings.keys() - changes):
        group, _, key = name.partition(".")
        earlier = parse_parameters(changes.get(group, getattr(base, group)) or ())
        changes[group] = parameter_texts(earlier | {key: settings[name]})
    return dataclasses.replace(base, **changes)


def settings_at(point: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """The settings that a point's labels stand for."""
    return {
        name: within[point[name]] if isinstance(within, Choices) else point[name]
        for name, within in space.items()
    }
