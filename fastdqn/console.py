"""What a run tells the person watching it."""

import shutil
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from .backends.choice import Choice
from .plan import Plan

REDRAW_SECONDS, PLAIN_SECONDS = 0.1, 5.0


def size_text(size: float) -> str:
    """A number of bytes, in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


class Console:
    """Lines that stay, and one line of progress: redrawn on a terminal, repeated in a pipe."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._live = quiet, not quiet and sys.stdout.isatty()
        self._shown = time.monotonic()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if not self._quiet:
            print(f"\r\033[K{line}" if self._live else line, flush=True)
        self._shown = time.monotonic()

    def progress(self, line: Callable[[], str]) -> None:
        """Show progress, if it is time to."""
        if time.monotonic() - self._shown < (REDRAW_SECONDS if self._live else PLAIN_SECONDS):
            return
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\033[K{line()[:width]}", end="", flush=True)
            self._shown = time.monotonic()
        else:
            self.say(line())

    def announce(self, plan: Plan, choice: Choice, memory: int) -> None:
        """Say what the run will do."""
        c, model = plan.config, plan.model
        threads = f", up to {choice.threads} threads" if choice.device.type == "cpu" else ""
        steps, updates = plan.iterations * c.num_envs, plan.updates_by(plan.iterations)
        budget = f"{steps:,} steps and {updates:,} updates of batch {c.batch_size}"
        if c.total_episodes:
            budget = f"{c.total_episodes:,} episodes, with batches of {c.batch_size}"
        shape = "x".join(map(str, plan.acting.grid or model.widths))
        ratio = c.updates_per_step * c.batch_size / c.num_envs
        self.say(
            f"{c.env}: {c.num_envs:,} environments, {shape} {'table' if model.table else 'network'}"
        )
        self.say(f"backend {choice.name} on {choice.device} ({choice.reason}){threads}")
        self.say(f"{budget}; replay ratio {ratio:.3g} samples a step")
        self.say(f"replay of {plan.sizes.capacity:,} transitions; {size_text(memory)} of memory")

    def conclude(self, summary: Mapping[str, Any]) -> None:
        """Say how the run ended."""
        s = summary
        speed = s["env_steps"] / max(s["train_seconds"], 1e-9)
        self.say(
            f"{s['status']}: {s['env_steps']:,} steps and {s['episodes']:,} episodes in "
            f"{s['train_seconds']:.2f} s ({speed:,.0f} steps/s)"
        )
        if first := s["first_success_episode"]:
            self.say(f"{s['successes']:,} successes, the first in episode {first:,}")
        if s["eval_return"] is not None:
            verdict = {True: "solved", False: "not solved"}.get(s["solved"])
            against = f": {verdict} (threshold {s['threshold']:g})" if verdict else ""
            self.say(
                f"greedy return {s['eval_return']:.5g} on {s['eval_episodes']:,} fresh starts{against}"
            )
        advice = "; continue it with --resume" if s["status"] == "interrupted" else ""
        self.say(f"saved in {s['run_dir']}{advice}")
