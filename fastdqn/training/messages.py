"""The lines that a run prints before, during and after training."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastdqn.backends.choice import BackendChoice
from fastdqn.terminal.console import counted
from fastdqn.training import memory
from fastdqn.training.diagnosis import FINDINGS
from fastdqn.training.plan import Plan
from fastdqn.training.snapshot import RunHistory


def backend_text(choice: BackendChoice) -> str:
    """The backend, its device, and why it was chosen."""
    return f"{choice.name} on {choice.device} ({choice.reason})"


def opening_lines(plan: Plan, choice: BackendChoice, at_once: int | None = None) -> Iterator[str]:
    """The model, backend, budget and memory of a run, or of a group with `at_once` seeds live."""
    c = plan.config
    yield f"{c.env}: {counted(c.num_envs, 'environment')}, {plan.blank_policy().describe()}"
    yield from (*plan.task.notes, *plan.architecture.notes)

    where = f"backend {backend_text(choice)}"
    if at_once:
        where += f", {counted(at_once, 'seed')} at a time"
    elif choice.device.type == "cpu":
        where += f", up to {choice.threads} threads" if choice.threads > 1 else ", 1 thread"
    yield where

    steps, updates = (
        plan.timetable.iterations * c.num_envs,
        plan.timetable.updates_by(plan.timetable.iterations),
    )
    budget = f"{counted(steps, 'step')} and {counted(updates, 'update')}"
    if c.total_episodes:
        budget = f"{counted(c.total_episodes, 'episode')}, with updates"
    ratio = plan.timetable.updates_per_step * plan.timetable.samples_per_update / c.num_envs
    yield f"budget: {budget} of batch {plan.sizes.batch_size} (replay ratio {ratio:.3g})"
    size = memory.size_text(memory.needed(plan, choice.device, at_once or 1))
    replay = counted(plan.sizes.capacity, "transition")
    kept = "rollout" if c.algorithm == "pqn" else "replay"
    yield f"memory: {size}, with a {kept} of {replay}{' a seed' if at_once else ''}"


def progress_line(
    plan: Plan, counters: Mapping[str, int], history: RunHistory, recent_return: float | None
) -> str:
    """The share of the budget that is spent, and the latest training and greedy returns."""
    c, scores = plan.config, history.evaluations
    share, steps = (
        counters["iteration"] / plan.timetable.iterations,
        counters["iteration"] * c.num_envs,
    )
    if c.total_episodes:
        share = max(share, counters["episodes"] / c.total_episodes)
    line = f"{min(share, 1):4.0%} {steps:>13,} steps {history.train_seconds:7.2f} s"
    line += "" if recent_return is None else f"  training return {recent_return:<9.4g}"
    return line + (f"  greedy {scores[-1]['eval_return']:.4g}" if scores else "")


def closing_lines(summary: Mapping[str, Any], resumable: bool) -> Iterator[str]:
    """How the run with this summary ended, what it scored, and where it is saved."""
    s = summary
    speed = s["env_steps"] / max(s["train_seconds"], 1e-9)
    yield (
        f"{s['status']}: {s['env_steps']:,} steps and {s['episodes']:,} episodes in "
        f"{s['train_seconds']:.2f} s ({speed:,.0f} steps/s)"
    )
    if first := s["first_success_episode"]:
        yield f"{s['successes']:,} successes, first in episode {first:,}"
    if s["eval_return"] is not None:
        verdict = {True: "solved", False: "not solved"}.get(s["solved"])
        low, high = s["eval_return_low"], s["eval_return_high"]
        if s["solved"] is False and high >= s["threshold"]:
            verdict = "too close to call"
        against = f": {verdict} (threshold {s['threshold']:g})" if verdict else ""
        starts = f"{s['eval_episodes']:,} fresh starts (95% interval {low:.5g} to {high:.5g})"
        yield f"greedy return {s['eval_return']:.5g} on {starts}{against}"
        if s.get("eval_shortened"):
            yield "evaluation played fewer episodes to limit its cost; --eval-episodes sets them"
    if finding := s.get("diagnosis"):
        theirs = f", which score {s['random_return']:.5g}" if "random" in finding else ""
        yield f"this run {FINDINGS[finding]}{theirs}: {s['advice']}"
    advice = "; continue it with --resume" if resumable and s["status"] == "interrupted" else ""
    yield f"saved in {s['run_dir']}{advice}"
