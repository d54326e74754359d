"""Training from Python."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

from fastdqn.backends.choice import BackendChoice, candidates
from fastdqn.config import config_file
from fastdqn.config.settings import Config, ResolvedConfig
from fastdqn.envs import recorded
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.result import Result
from fastdqn.experiments.seeds.folder import check_joinable, locked, read_summary
from fastdqn.experiments.seeds.group import UNNAMED, SeedGroup
from fastdqn.policy.policy import load
from fastdqn.runs import remembered, run_folder
from fastdqn.terminal import waiting
from fastdqn.terminal.console import Console
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import held_out, memory, messages, snapshot
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve, with_stored_defaults
from fastdqn.training.seed_batch import OnEvaluation, SeedBatch
from fastdqn.training.stopping import has_ended


def choices_for(plan: Plan, rank: Rank) -> list[BackendChoice]:
    """The backends that may run `plan` on this rank, best first."""
    c = plan.config

    def on(device: str) -> list[BackendChoice]:
        return candidates(c.backend, device, c.threads, **plan.backend_needs)

    choices = on(plan.device)
    if plan.device != c.device:  # nobody named it, so it may be given up
        reason = f"the environment's tensors are on {plan.device}"
        choices = [choice._replace(reason=reason) for choice in (*choices, *on("cpu"))]
    return rank.placed(choices, plan.device)


def _plan_for(config: Config, rank: Rank) -> Plan:
    """The plan of `config`. Ranks that join a folder of release 0.1.0 keep its defaults."""
    joins = rank.size > 1 and not config.resume
    if joins and config.run_dir and Path(config.run_dir, "config.toml").is_file():
        stored = config_file.read(config.run_dir).given()
        if "env_defaults" not in stored:  # every later release writes it
            resolved, task = resolve(with_stored_defaults(config, stored))
            # It is left out again, so that the next launch also sees a folder of 0.1.0.
            return Plan(dataclasses.replace(resolved, env_defaults=None), task)
    resolved, task = resolve(config)
    return Plan(resolved, task, held_out.task_for(resolved, task, config.env))


def _with_remembered(config: Config) -> Config:
    """`config`, with the objects of a `Result` in it, and what it takes to fine-tune one."""
    found = dict(remembered.objects_of(config.resume or config.config))
    start = config.start_from
    if isinstance(start, remembered.RunPath) and not (config.resume or config.config):
        info = (policy := load(start)).info
        if policy.network.module and "network" in start.objects:
            found["network"] = start.objects["network"]
        if not (config.env or config.preset):
            env = start.objects.get("env") or trusted_code.from_a_file(info.env, "--env")
            texts = recorded.by_name([*info.env_params, *(config.env_params or ())])
            config = dataclasses.replace(config, env_params=tuple(texts.values()))
            found |= {"env": env, "max_steps": info.max_steps}
    return dataclasses.replace(config, **found | config.given())


def _objects_in(given: Config, resolved: ResolvedConfig) -> dict[str, Any]:
    """The `given` objects that the run's files cannot name. An `Env` is copied as it is now."""
    return {
        name: copy.copy(value) if recorded.is_object(value) else value
        for name, value in given.given().items()
        if not isinstance(value, str) and str(getattr(resolved, name)).startswith("<")
    }


class Trainer:
    """Checks a config at once, and trains it on `run`.

    `on_evaluation` gets each greedy evaluation, and stops that seed by returning True. If it
    returns a dict of numbers, they go to TensorBoard and the summary.
    """

    def __init__(
        self, config: Config | None = None, on_evaluation: OnEvaluation | None = None
    ) -> None:
        config = _with_remembered(config or Config())
        if on_evaluation is not None and not callable(on_evaluation):
            raise ConfigError(f"on_evaluation must be a function, not {on_evaluation!r:.100}")
        with waiting.explained(Console(bool(config.quiet)).say):
            self._prepare(config, on_evaluation)

    def _prepare(self, config: Config, on_evaluation: OnEvaluation | None) -> None:
        self._rank = Rank.of_this_process()
        self.plan = plan = _plan_for(config, self._rank)
        self.config: ResolvedConfig = plan.config
        """The config with every default filled in."""
        c, rank, self._objects = plan.config, self._rank, _objects_in(config, plan.config)

        def call_back(evaluation: Evaluation) -> object:
            remembered.attach(evaluation.policy, self._objects)
            return on_evaluation(evaluation) if on_evaluation is not None else None

        self._on_evaluation = None if on_evaluation is None else call_back
        self.choices = choices_for(plan, rank)
        memory.check(plan, self.choices[0].device)
        if c.video_every:
            from fastdqn.plotting import video  # an optional extra

            video.check(plan.task)
        self._group = None
        if c.num_seeds > 1:
            self._group = SeedGroup(plan, self.choices, rank, rank.size > 1, self._on_evaluation)
        elif rank.size > 1 and (c.resume or c.run_dir):
            if c.run_dir and not c.resume:
                check_joinable(Path(c.run_dir), c)
        elif c.resume:
            self._check_resumable(Path(c.resume))
        else:
            run_folder.check_new(Path(c.run_dir or UNNAMED))
        if self._group or not c.resume:
            plan.start  # noqa: B018 - steps the environment, so its errors come before any file

    def _check_resumable(self, path: Path) -> None:
        folder = run_folder.RunFolder(path, new=False)
        folder.close()
        snapshot.iteration_in(folder.state, self.plan, self.plan.config.seed)
        # A run that was killed before its first checkpoint starts again.
        had_ended = not self.config.save_state or (path / "summary.json").exists()
        if had_ended and not folder.state.exists():
            raise ConfigError(f"{path} has no saved state to resume; --start-from takes its policy")

    def run(self) -> Result:
        """Train, save, and score the policy: or, with `num_seeds`, each seed's."""
        c, console = self.plan.config, Console(self.plan.config.quiet)
        for task in {self.plan.task, self.plan.eval_task}:
            task.follow_variables()
        if c.eval_env_params:
            console.say(f"evaluations and the score are with {', '.join(c.eval_env_params)}")
        if self._group:
            summary = self._group.run(console)
            return Result(summary["run_dir"], summary, **self._objects)
        given_folder = c.resume or c.run_dir
        if self._rank.size == 1 or not given_folder:
            return self._train_one_seed(console, new=not c.resume)
        console.say("one seed is not split among ranks; --num-seeds gives each rank its own")
        path = Path(given_folder)
        with locked(path, run_folder.TURN):  # the first rank trains, and the rest find it done
            if not c.resume:
                check_joinable(path, c)
            if (found := read_summary(path, c)) and has_ended(c, found):
                return Result(path, found, **self._objects)
            if (path / "config.toml").exists():
                self._check_resumable(path)
            return self._train_one_seed(console, new=False)

    def _train_one_seed(self, console: Console, new: bool) -> Result:
        c = self.plan.config
        for line in messages.opening_lines(self.plan, self.choices[0]):
            console.say(line)
        seed_batch = SeedBatch.announced(self.plan, self.choices, 1, console)
        path = Path(c.resume or c.run_dir or run_folder.fresh_path(c.env))
        interrupts = Interrupts()
        with interrupts.held():
            (monitor,) = seed_batch.train({c.seed: path}, interrupts, self._on_evaluation, new=new)
            console.end_progress(monitor.progress())
            if monitor.error:
                raise monitor.error
            for line in messages.closing_lines(monitor.summary, resumable=c.save_state):
                console.say(line)
        return Result(path, monitor.summary, **self._objects)
