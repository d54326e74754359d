"""Training from Python."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

from fastdqn.backends.choice import BackendChoice, candidates
from fastdqn.config import config_file
from fastdqn.config.settings import Config, ResolvedConfig
from fastdqn.errors import ConfigError
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.seeds.folder import check_joinable, locked, read_summary
from fastdqn.experiments.seeds.group import UNNAMED, SeedGroup
from fastdqn.policy.policy import Policy, load
from fastdqn.runs import run_folder
from fastdqn.terminal import waiting
from fastdqn.terminal.console import Console
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import held_out, memory, messages, snapshot
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve, with_stored_defaults
from fastdqn.training.seed_batch import OnEvaluation, SeedBatch
from fastdqn.training.stopping import has_ended


@dataclasses.dataclass(frozen=True)
class Result:
    """A run, or a group of seeds. Each key of summary.json is an attribute: `.eval_return`."""

    run_dir: Path
    summary: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    @functools.cached_property
    def policy(self) -> Policy:
        """The policy that the run reports."""
        if "seeds" in self.summary:
            raise ConfigError("a group has a policy for each seed: result.runs[seed].policy")
        return load(self.run_dir)

    @functools.cached_property
    def runs(self) -> dict[int, "Result"]:
        """Each seed's `Result`, by seed, but for unfinished ones. A single run gives itself."""
        if "seeds" not in self.summary:
            return {self.seed: self}
        seeds = (row["seed"] for row in self.seeds if row["status"] != "unfinished")
        paths = {seed: self.run_dir / f"seed-{seed}" for seed in seeds}
        return {
            seed: Result(path, json.loads((path / "summary.json").read_text("utf-8")))
            for seed, path in paths.items()
        }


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


class Trainer:
    """Checks a config at once, and trains it on `run`.

    `on_evaluation` gets each greedy evaluation, and stops that seed by returning True.
    """

    def __init__(
        self, config: Config | None = None, on_evaluation: OnEvaluation | None = None
    ) -> None:
        config = config or Config()
        with waiting.explained(Console(bool(config.quiet)).say):
            self._prepare(config, on_evaluation)

    def _prepare(self, config: Config, on_evaluation: OnEvaluation | None) -> None:
        self._on_evaluation, self._rank = on_evaluation, Rank.of_this_process()
        self.plan = plan = _plan_for(config, self._rank)
        self.config: ResolvedConfig = plan.config
        """The config with every default filled in."""
        c, rank = plan.config, self._rank
        self.choices = choices_for(plan, rank)
        memory.check(plan, self.choices[0].device)
        if c.video_every:
            from fastdqn.plotting import video  # an optional extra

            video.check(plan.task)
        self._group = None
        if c.num_seeds > 1:
            self._group = SeedGroup(plan, self.choices, rank, rank.size > 1, on_evaluation)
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
            return Result(Path(summary["run_dir"]), summary)
        given_folder = c.resume or c.run_dir
        if self._rank.size == 1 or not given_folder:
            return self._train_one_seed(console, new=not c.resume)
        console.say("one seed is not split among ranks; --num-seeds gives each rank its own")
        path = Path(given_folder)
        with locked(path, run_folder.TURN):  # the first rank trains, and the rest find it done
            if not c.resume:
                check_joinable(path, c)
            if (found := read_summary(path, c)) and has_ended(c, found):
                return Result(path, found)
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
            if monitor.error:
                raise monitor.error
            for line in messages.closing_lines(monitor.summary, resumable=c.save_state):
                console.say(line)
        return Result(path, monitor.summary)
