"""Merges flags, a config file, a run to resume and the defaults into one `ResolvedConfig`."""

import dataclasses
from pathlib import Path
from typing import Any, cast

from fastdqn.config import config_file, defaults, rules
from fastdqn.config.defaults import Settings
from fastdqn.config.env_name import short_name
from fastdqn.config.renamed import ADDED, renamed
from fastdqn.config.settings import CODE, TYPES, Config, ResolvedConfig
from fastdqn.config.validators import LOSSES, flag, parse_parameters, value_text
from fastdqn.envs import BUILT_IN, recorded
from fastdqn.envs.registry import make_task, name_of, stepped_as
from fastdqn.envs.task import Task
from fastdqn.envs.user import trusted_code, user_code
from fastdqn.errors import ConfigError
from fastdqn.networks import scaling
from fastdqn.training import starting_point

_NEVER_TAKEN_OVER = (
    *("env", "env_params", "env_defaults", "max_steps", "shaping", "shaping_params", "preset"),
    *("eval_env_params", "network", "start_from", "seed", "num_seeds", *config_file.PER_MACHINE),
    *("td_target", "explore", *rules.PARAMS, "rule_defaults"),
)
"""They say which experiment a command means, or where it runs, so no stored value replaces them."""


def _task(given: Settings) -> Task:
    env, masks = defaults.env_of(given), given.get("action_masks", True)
    task = make_task(env, given.get("env_params", ()), given.get("max_steps"), masks)
    return stepped_as(task, defaults.simulator_of(given))


def _check_trusted(stored: Settings, given: Settings) -> None:
    """Refuse code that `stored` names, unless the user has named it too, now or before."""
    for name in CODE:
        if name in stored and name not in given:
            trusted_code.from_a_file(stored[name], flag(name))


def _read(path: Path, given: Settings) -> Settings:
    config = config_file.read(path)
    if config_file.is_stored(path, config.given()):
        if path.is_dir() or not config.given():
            config = config_file.read_run(path if path.is_dir() else path.parent)
        _check_trusted(config.given(), given)
    return config.given()


def _lacking_in(path: Path) -> list[str]:
    """The settings added since 0.1.0 that the config file at `path` does not state itself."""
    stated = Config.of(renamed(config_file.table(path / "config.toml" if path.is_dir() else path)))
    return [name for name in ADDED if name not in stated.given()]


def _short(code: Any) -> str:
    return short_name(code if isinstance(code, str) else user_code.reference_to(code))


def _merge_with_file(given: Settings, path: str) -> Settings:
    """`given` merged over the config file at `path`.

    A flag acts as if it had been added to the command that made the file's run.
    """
    from_file = _read(Path(path), given)
    before, env_defaults = name_of(defaults.env_of(from_file)), from_file.pop("env_defaults", ())
    env_params = from_file.get("env_params", ())
    if from_file.keys() >= config_file.ALWAYS_SAVED:
        moved = "env" in given and before not in BUILT_IN
        task = _task(given if moved else from_file)
        from_file = defaults.without_defaults(from_file, task, scaling.traits)
    stale = [other for name in given for other in defaults.OVERRULED.get(name, ())]
    stale += ["eval_share"] if defaults.prescribes_evaluation(given) else []
    stale += defaults.foreign_to(given["algorithm"]) if "algorithm" in given else []
    if "env" in given and name_of(given["env"]) != before:
        if short_name(name_of(given["env"])) != short_name(before):
            stale += _lacking_in(Path(path))  # they only say what 0.1.0 did with its environment
            stale += ["simulator"]
        stale += ["env_params", "eval_env_params", "max_steps"] if before in BUILT_IN else []
    for rule, params in zip(rules.RULES, rules.PARAMS, strict=True):
        if rule in given and rule in from_file and _short(given[rule]) != _short(from_file[rule]):
            stale.append(params)
    stale += [name for rule in rules.own_rules(given) for name in rules.REPLACED[rule]]
    merged = {name: value for name, value in from_file.items() if name not in stale} | given

    env = defaults.env_of(merged)
    if env_defaults and short_name(name_of(env)) == short_name(before):
        # Only those that would now come out otherwise, so that the rest can follow a flag.
        needed = recorded.restored(env, env_params, env_defaults, None)[0][len(env_params) :]
        texts = recorded.by_name([*needed, *merged.get("env_params", ())])
        merged["env_params"] = tuple(texts.values())
    return merged


def _merge_with_run(given: Settings) -> Settings:
    """`given` merged over the config of the run to resume. Refuses what may not change."""
    folder = Path(given["resume"])
    if not (folder / "config.toml").is_file():
        raise ConfigError(f"cannot resume {folder}: it is not a run folder")
    if Path(given.pop("run_dir", folder)).resolve() != folder.resolve():
        raise ConfigError("--resume continues in the run's own folder, so leave out --run-dir")
    saved = config_file.read_run(folder).given()
    _check_trusted(saved, given)
    for name in set(CODE) & saved.keys() & given.keys():
        is_code = ":" in saved[name] or saved[name].startswith("<")
        if is_code and given[name] not in LOSSES:  # it may have moved
            saved[name] = given[name]
    for name in set(rules.PARAMS) & given.keys():
        defaults_then = [t.partition(".") for t in saved.get("rule_defaults", ())]
        own = [text for rule, _, text in defaults_then if name == f"{rule}_params"]
        then = parse_parameters([*own, *saved.get(name, ())])
        if parse_parameters(given[name]).items() <= then.items():
            del given[name]
    for name, value in given.items():
        is_free = name in config_file.FREE_ON_RESUME or (name, value) == ("simulator", "python")
        if not is_free and value != saved.get(name):
            advice = "--start-from begins a new run from this one's policy"
            if name in ("seed", "num_seeds"):
                advice = "train other seeds in a new folder, with --config and --seed"
            before = value_text(saved.get(name))
            raise ConfigError(f"{flag(name)} cannot change on --resume (it was {before}); {advice}")
    if given.get("total_steps", saved["total_steps"]) != saved["total_steps"]:
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved.pop("total_episodes", None)
    elif given.get("total_episodes", saved.get("total_episodes")) != saved.get("total_episodes"):
        saved.setdefault("schedule_steps", saved["total_steps"])
        saved["total_steps"] += defaults.steps_for(given["total_episodes"], saved["num_envs"], None)
    if defaults.prescribes_evaluation({k: v for k, v in given.items() if v != saved.get(k)}):
        saved["eval_share"] = 0.0
    if given.keys() & {"backend", "device"}:  # each decides the other
        saved |= {"backend": "auto", "device": "auto"}
    return saved | given


def gather(config: Config) -> Settings:
    """The settings of `config`, merged over its config file or its run to resume."""
    given = config.given()
    if isinstance(config.env, str) and not config.resume:  # or Gymnasium would give its own
        given["env"] = next((n for n in BUILT_IN if n.partition("-v")[0] == config.env), config.env)
    if config.config:
        given = _merge_with_file(given, given.pop("config"))
    return _merge_with_run(given) if "resume" in given else given


def _check(c: ResolvedConfig) -> None:
    """Refuse settings that contradict each other."""
    stops_early = c.patience or c.stop_at_return is not None
    contradictions = {
        "--sarsa and --munchausen are different targets": c.sarsa and c.munchausen,
        "--td-target is only for --algorithm dqn; PQN has its Q(lambda) returns": (
            c.td_target is not None and c.algorithm == "pqn"
        ),
        "--quantiles needs --loss huber": c.quantiles and c.loss == "squared",
        "--history needs a network, and not a Q-table": c.history > 1 and c.tabular,
        "--shaping-params needs --shaping": c.shaping_params and not c.shaping,
        "--tabular has no layers, so it takes no --conv or --network": (
            c.tabular and (c.conv or c.network is not None)
        ),
        "--tabular has no layers, so it takes no --layer-norm or --activation": (
            c.tabular and (c.layer_norm or c.activation != "relu")
        ),
        **{
            f"--network replaces {flag(name)}": c.network is not None and getattr(c, name) != usual
            for name, usual in defaults.REPLACED_BY_NETWORK.items()
        },
        "--stop-at-return and --patience need evaluations, and --eval-every is 0": (
            stops_early and not c.eval_every
        ),
        f"--schedule-steps must be above --learning-starts ({c.learning_starts:,})": (
            c.schedule_steps and c.schedule_steps <= c.learning_starts < c.total_steps
        ),
    }
    for message, found in contradictions.items():
        if found:
            raise ConfigError(message)


def resolve(config: Config, task: Task | None = None) -> tuple[ResolvedConfig, Task]:
    """`config` with every default filled in and `env` as text, and that environment's `task`."""
    given = gather(config)
    if "start_from" in given and not (given.get("tabular") or given.keys() >= starting_point.SHAPE):
        given = starting_point.shape_of(given["start_from"], "network" in given) | given
    defaults.check_algorithm(given)
    given = rules.implied(given) | {k: v for k, v in given.items() if k != "rule_defaults"}
    env, task = defaults.env_of(given), task or _task(given)
    if task.kind == "python":  # so that a release which can compile it still resumes the run
        given["simulator"] = "python"
    given["env_defaults"] = recorded.defaults_of(task, env, given.get("env_params", ()))
    settings = defaults.complete(given, task, scaling.traits)
    resolved = cast(ResolvedConfig, Config(**settings, env=name_of(env)))
    _check(resolved)
    return resolved, task


def with_stored_defaults(config: Config, stored: Settings) -> Config:
    """`config`, with the `stored` value of each setting that it leaves to a different default.

    So a command that an earlier release began goes on with the defaults of that release.
    """
    given, today = gather(config), resolve(config)[0].given()
    left_out = stored.keys() & TYPES.keys() - {*given, *_NEVER_TAKEN_OVER}
    earlier = Config.of({name: stored[name] for name in left_out}).given()
    changed = {name: value for name, value in earlier.items() if value != today.get(name)}
    _check_trusted(changed, given={})
    return dataclasses.replace(config, **changed)
