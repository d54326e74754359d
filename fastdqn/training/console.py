"""What a run tells the person watching it."""

import shutil
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from fastdqn.backends.choice import BackendChoice
from fastdqn.terminal import printing
from fastdqn.training import memory
from fastdqn.training.plan import Plan

REDRAW_SECONDS, PLAIN_SECONDS = 0.1, 5.0


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 seed" and "4,096 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Console:
    """Lines that stay, and one line of progress: redrawn on a terminal, repeated in a pipe."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._live = quiet, not quiet and sys.stdout.isatty()
        self._shown = time.monotonic()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if not self._quiet:
            start = "\r\033[K" if self._live else ""
            printing.write(f"{start}{line}\n")
        self._shown = time.monotonic()

    def progress(self, line: Callable[[], str]) -> None:
        """Show progress, if it is time to."""
        if time.monotonic() - self._shown < (REDRAW_SECONDS if self._live else PLAIN_SECONDS):
            return
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            printing.write(f"\r\033[K{line()[:width]}")
            self._shown = time.monotonic()
        else:
            self.say(line())

    def announce(self, plan: Plan, choice: BackendChoice, at_once: int | None = None) -> None:
        """Say what the run will do. A group has `at_once` seeds in memory."""
        c = plan.config
        self.say(f"{c.env}: {counted(c.num_envs, 'environment')}, {plan.blank_policy().describe()}")
        for note in plan.task.notes:
            self.say(note)

        where = f"backend {choice.name} on {choice.device} ({choice.reason})"
        if at_once:
            where += f", {counted(at_once, 'seed')} at a time"
        elif choice.device.type == "cpu":
            where += f", up to {choice.threads} threads" if choice.threads > 1 else ", 1 thread"
        self.say(where)

        steps, updates = plan.iterations * c.num_envs, plan.updates_by(plan.iterations)
        budget = f"{counted(steps, 'step')} and {counted(updates, 'update')}"
        if c.total_episodes:
            budget = f"{counted(c.total_episodes, 'episode')}, with updates"
        ratio = c.updates_per_step * c.batch_size / c.num_envs
        self.say(f"budget: {budget} of batch {c.batch_size} (replay ratio {ratio:.3g})")
        size = memory.size_text(memory.needed(plan, choice.device, at_once or 1))
        replay = counted(plan.sizes.capacity, "transition")
        self.say(f"memory: {size}, with a replay of {replay}{' a seed' if at_once else ''}")

    def conclude(self, summary: Mapping[str, Any], resumable: bool) -> None:
        """Say how the run ended."""
        s = summary
        speed = s["env_steps"] / max(s["train_seconds"], 1e-9)
        self.say(
            f"{s['status']}: {s['env_steps']:,} steps and {s['episodes']:,} episodes in "
            f"{s['train_seconds']:.2f} s ({speed:,.0f} steps/s)"
        )
        if first := s["first_success_episode"]:
            self.say(f"{s['successes']:,} successes, first in episode {first:,}")
        if s["eval_return"] is not None:
            verdict = {True: "solved", False: "not solved"}.get(s["solved"])
            low, high = s["eval_return_low"], s["eval_return_high"]
            if s["solved"] is False and high >= s["threshold"]:
                verdict = "too close to call"
            against = f": {verdict} (threshold {s['threshold']:g})" if verdict else ""
            starts = f"{s['eval_episodes']:,} fresh starts (95% interval {low:.5g} to {high:.5g})"
            self.say(f"greedy return {s['eval_return']:.5g} on {starts}{against}")
        advice = "; continue it with --resume" if resumable and s["status"] == "interrupted" else ""
        self.say(f"saved in {s['run_dir']}{advice}")


class Aside(Console):
    """The console of one run among many: it only lends its progress to `main`, after `label()`."""

    def __init__(self, main: Console, label: Callable[[], str]) -> None:
        super().__init__(quiet=True)
        self._main, self._label = main, label

    def progress(self, line: Callable[[], str]) -> None:
        self._main.progress(lambda: self._label() + " ".join(line().split()))
