"""A run's summary.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fastdqn.config.validators import parameter_texts, parse_parameters
from fastdqn.errors import TrainingError
from fastdqn.evaluation import verdict
from fastdqn.evaluation.episodes import Episodes
from fastdqn.files import storage
from fastdqn.policy.policy import Policy
from fastdqn.training import callbacks, held_out
from fastdqn.training.context import RunContext
from fastdqn.training.diagnosis import Diagnosis
from fastdqn.training.evaluator import FINAL_EPISODES
from fastdqn.training.snapshot import RunHistory


class RunOutcome(NamedTuple):
    """How a run stands: the policy that it reports, and that policy's final episodes, if any."""

    status: str
    error: TrainingError | None
    policy: Policy
    played: Episodes | None
    found: Diagnosis


def write_summary(
    run: Path,
    context: RunContext,
    seed: int,
    counters: Mapping[str, int],
    history: RunHistory,
    outcome: RunOutcome,
) -> dict[str, Any]:
    """Write summary.json in the folder `run`, and return what it holds."""
    config, task, choice = context.plan.config, context.plan.eval_task, context.choice
    played = outcome.played
    low, high = (played and verdict.interval(played.returns)) or (None, None)
    summary = {
        "env": config.env,
        "env_params": parse_parameters(parameter_texts(context.plan.task.parameters)),
        "eval_env_params": held_out.parameters(config, task),
        "seed": seed,
        "simulator": context.plan.task.kind,
        "backend": choice.name,
        "device": str(choice.device),
        "backend_reason": choice.reason,
        "run_dir": str(run),
        "status": outcome.status,
        "error": outcome.error and str(outcome.error),
        "env_steps": counters["iteration"] * config.num_envs,
        **{name: counters[name] for name in ("updates", "episodes", "successes")},
        "first_success_episode": counters["first_success"] or None,
        "statistics": history.peaks,
        "eval_return": float(played.returns.mean()) if played else None,
        "eval_return_low": low,
        "eval_return_high": high,
        "eval_episodes": len(played.returns) if played else 0,
        "eval_shortened": bool(
            played and len(played.returns) < FINAL_EPISODES * config.eval_episodes
        ),
        "eval_success_rate": (
            float(played.successes.mean()) if played and task.has_success else None
        ),
        "threshold": task.threshold,
        "solved": verdict.solved(played.returns, task.threshold) if played else None,
        **outcome.found._asdict(),
        "policy_env_steps": outcome.policy.info.env_steps,
        "train_seconds": history.train_seconds,
        "compile_seconds": history.compile_seconds,
        "eval_seconds": history.eval_seconds,
        "logged": callbacks.latest(history.evaluations),
        "evaluations": history.evaluations,
    }
    storage.write_json(run / "summary.json", summary)
    return summary
