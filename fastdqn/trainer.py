"""Training from Python."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import memory, run_folder, snapshot
from .agent import Evaluation
from .backends.choice import candidates
from .cohort import Cohort
from .config import Config
from .console import Console
from .errors import ConfigError
from .interrupts import Interrupts
from .plan import Plan
from .policy import Policy, load
from .resolve import resolve


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run. Each key of its summary.json is an attribute too: `result.eval_return`."""

    run_dir: Path
    summary: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    @functools.cached_property
    def policy(self) -> Policy:
        """The policy that the run reports."""
        return load(self.run_dir)


class Trainer:
    """Checks a config at once, and trains it on `run`.

    `on_evaluation` gets each greedy evaluation, and stops the run by returning True.
    """

    def __init__(
        self,
        config: Config | None = None,
        on_evaluation: Callable[[Evaluation], bool | None] | None = None,
    ) -> None:
        self.plan = plan = Plan(*resolve(config or Config()))
        self.config: Config = plan.config
        """The config with every default filled in."""
        self._on_evaluation = on_evaluation
        c = plan.config
        needs_cpu = (
            "a Q-table" if c.tabular else "a Gymnasium environment" if plan.task.hosted else ""
        )
        self.choices = candidates(c.backend, c.device, c.threads, needs_cpu)
        memory.check(plan, self.choices[0].device, agents=1)
        if c.resume:
            self._check_resumable(Path(c.resume))
        else:
            run_folder.check_new(Path(c.run_dir) if c.run_dir else Path("runs", "new-run"))
            plan.scales  # noqa: B018 - steps the environment, so its errors come before any file

    def _check_resumable(self, path: Path) -> None:
        folder = run_folder.RunFolder(path, new=False)
        folder.close()
        snapshot.iteration_in(folder.state)  # refuses a damaged file
        # A run that was killed before its first checkpoint starts again.
        had_ended = not self.config.save_state or (path / "summary.json").exists()
        if had_ended and not folder.state.exists():
            raise ConfigError(f"{path} has no saved state to resume; --start-from takes its policy")

    def run(self) -> Result:
        """Train, save, and score the policy."""
        c, console = self.plan.config, Console(self.plan.config.quiet)
        console.announce(self.plan, self.choices[0], memory.needed(self.plan))
        console.say("compiling (cached after the first time)")
        cohort = Cohort(self.plan, self.choices, 1, console)
        console.say(f"ready in {cohort.compile_seconds:.1f} s")
        path = Path(c.resume or c.run_dir or run_folder.fresh_path(c.env))
        interrupts = Interrupts()
        with interrupts.held():
            (agent,) = cohort.train({c.seed: path}, interrupts, self._on_evaluation)
            if agent.error:
                raise agent.error
            console.conclude(agent.summary)
        return Result(path, agent.summary)
