"""Looks after one seed between chunks of training: logs, evaluations, checkpoints, stopping."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdqn.backends.choice import BackendChoice
from fastdqn.config import config_file
from fastdqn.config.validators import parameter_texts, parse_parameters
from fastdqn.errors import TrainingError
from fastdqn.evaluation import episodes, verdict
from fastdqn.evaluation.episodes import Episodes, Purpose, derive_seed
from fastdqn.files import storage
from fastdqn.kernels.state import TrainState
from fastdqn.policy.policy import Policy
from fastdqn.runs.run_folder import RunFolder
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import identity, snapshot, stopping
from fastdqn.training.console import Console
from fastdqn.training.metrics import Metrics
from fastdqn.training.plan import Plan
from fastdqn.training.stopwatch import Stopwatch

CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.02
"""Checkpoints by the clock are spaced so that they take no more than this share of the time."""

FINAL_EPISODES = 4
"""The final scores use this many times `eval_episodes`."""

SELECTION_SHARE, MOST_SELECTION_EPISODES = 0.02, 2**20
"""Short episodes are played for this share of the run's steps before a policy is chosen. With
fewer, one that courts a rare disaster would win whenever that did not come."""

MOST_DOUBLINGS = 3
"""How often the final score's episodes are doubled while its verdict is open."""

LONGEST_LOG_INTERVAL = 2**23
"""In iterations. The counts between two logs are float32, which is exact up to twice this."""


class Evaluation(NamedTuple):
    """One greedy evaluation during a run."""

    env_steps: int
    train_seconds: float
    eval_return: float


@dataclasses.dataclass(frozen=True)
class RunContext:
    """What the agents that train together share."""

    plan: Plan
    choice: BackendChoice
    console: Console
    interrupts: Interrupts
    on_evaluation: Callable[[Evaluation], object] | None
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)

    @property
    def choice_text(self) -> str:
        """The backend, its device, and why it was chosen."""
        return f"{self.choice.name} on {self.choice.device} ({self.choice.reason})"


class RunMonitor:
    """Fills `state` from the folder's checkpoint if it has one, and otherwise as a new run."""

    def __init__(
        self, context: RunContext, seed: int, folder: RunFolder, state: TrainState
    ) -> None:
        self.context, self.seed, self.folder, self.state = context, seed, folder, state
        self.plan, self.config = context.plan, context.plan.config
        if folder.state.exists():
            self.scales, self.history = snapshot.load(folder.state, self.plan, state, seed)
        else:
            self.plan.initialize(state, seed)
            self.scales, self.history = self.plan.scales, snapshot.RunHistory()
        self._identity = identity.identity_of(self.plan, seed)
        self._log_every = min(self.config.log_every, LONGEST_LOG_INTERVAL * self.config.num_envs)
        self.counters = snapshot.counters(state)
        self.status: str | None = None
        self.error: TrainingError | None = None
        self.summary: dict[str, Any] = {}
        self._earlier_seconds = self.history.train_seconds
        self._save_at = CHECKPOINT_SECONDS
        self._good = self._weights(), self.env_steps

        folder.rewind(self.history.log_sizes, self.env_steps)
        own = dataclasses.replace(self.config, seed=seed, num_seeds=1)
        folder.write_config(text := config_file.dumps(own))
        self.metrics = Metrics(self.plan, state, folder, self.history)
        self.metrics.events.code(self.env_steps, "hyperparameters", text)
        self.metrics.events.code(self.env_steps, "backend", context.choice_text)
        if self.config.start_from and not self.iteration:
            folder.save_policy("start", self.plan.starting_policy_at_step_zero())
        self._start = folder.load_policy("start") if self.config.start_from else None
        if self.iteration:  # the last summary no longer describes the run
            self._summarize(self._best(), None)

    @property
    def iteration(self) -> int:
        """Iterations finished."""
        return self.counters["iteration"]

    @property
    def env_steps(self) -> int:
        """Steps taken, over all environments."""
        return self.iteration * self.config.num_envs

    def _weights(self) -> np.ndarray:
        return self.state.parameters[0].cpu().numpy().copy()

    def _policy(self, weights: np.ndarray, env_steps: int) -> Policy:
        return self.plan.policy(weights, self.scales, env_steps)

    def _next(self, every: int | None, iteration: int) -> int:
        """The first iteration after `iteration` that passes a multiple of `every` steps."""
        if not every:
            return 2**63
        return self.plan.iteration_at((iteration * self.config.num_envs // every + 1) * every)

    def next_stop(self) -> int:
        """The iteration at which this agent next needs attention."""
        c = self.config
        intervals = (self._log_every, c.eval_every, c.checkpoint_every, c.video_every)
        return min(
            self.plan.iterations, *(self._next(every, self.iteration) for every in intervals)
        )

    def next_episode_stop(self) -> int | None:
        """The episode count at which it next needs attention."""
        c = self.config
        return self.counters["episodes"] + 1 if c.episode_table else c.total_episodes

    def progress(self) -> str:
        """One line on how far the run is."""
        c, recent, scores = self.config, self.metrics.recent_return, self.history.evaluations
        share = self.iteration / self.plan.iterations
        share = (
            max(share, self.counters["episodes"] / c.total_episodes) if c.total_episodes else share
        )
        line = (
            f"{min(share, 1):4.0%} {self.env_steps:>13,} steps {self.history.train_seconds:7.2f} s"
        )
        line += "" if recent is None else f"  training return {recent:<9.4g}"
        return line + (f"  greedy {scores[-1]['eval_return']:.4g}" if scores else "")

    def _catch_up(self) -> None:
        self.counters = snapshot.counters(self.state)
        self.history.train_seconds = self._earlier_seconds + self.context.stopwatch()

    def attend(self) -> None:
        """Do whatever has come due since the last call, and set `status` if the run is over."""
        c, episodes_before = self.config, self.counters["episodes"]
        self._catch_up()

        def due(every: int | None) -> bool:
            return self._next(every, self.history.attended_iteration) <= self.iteration

        over = stopping.is_spent(c, self.env_steps, self.counters["episodes"])
        if over and not self.counters["updates"]:  # `Plan` has refused too few steps
            raise TrainingError(
                f"all {c.total_episodes:,} episodes ended before the first update; "
                "raise --total-episodes, or lower --learning-starts or --num-envs"
            )
        timely = c.checkpoint_every is None and self.context.stopwatch() >= self._save_at
        saving = not over and (timely or due(c.checkpoint_every))
        if over or saving or due(self._log_every) or due(c.eval_every):
            self._log()
        elif c.episode_table and self.counters["episodes"] > episodes_before:
            self._write(self.metrics.episodes(self.iteration, self.counters["episodes"]))
        if due(c.video_every):
            self._film()
        if due(c.eval_every) and not over and self.counters["updates"]:
            self._evaluate()
        elif self._start and not self.iteration and not self.history.evaluations:
            self._evaluate()  # so that it is the best until a better one is found
        self.status = self.status or ("finished" if over else None)
        self.history.attended_iteration = self.iteration
        if saving and not self.status:
            self._checkpoint()

    def _write(self, values: dict[str, float]) -> None:
        values["charts/train_seconds"] = self.history.train_seconds
        self.metrics.events.scalars(self.env_steps, values)

    def _log(self) -> None:
        """Log, and so check that all is finite."""
        if self.iteration > self.history.logged_iteration:
            weights = self._weights()
            values = self.metrics.episodes(self.iteration, self.counters["episodes"])
            values |= self.metrics.learning(self.iteration, self.history.train_seconds, weights)
            self._write(values)
            self._good = weights, self.env_steps

    @contextlib.contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        began = time.perf_counter()
        with self.context.stopwatch.paused():
            yield
        self.history.eval_seconds += time.perf_counter() - began

    def _play(self, policy: Policy, purpose: Purpose, count: int, *batch: int) -> Episodes:
        context, seed = self.context, derive_seed(self.seed, purpose, *batch)
        with self._off_the_clock():
            return episodes.play(
                policy, self.plan.task, count, seed, context.choice, context.interrupts.check
            )

    def _film(self) -> None:
        from fastdqn.plotting.video import record_progress  # an optional extra

        with self._off_the_clock():
            policy = self._policy(self._weights(), self.env_steps)
            where = self.folder.path, self.metrics.events
            record_progress(policy, self.plan.task, *where, self.context.interrupts.check)

    def _evaluate(self) -> None:
        """Score the current policy, on the same starts every time so that scores compare well."""
        c, history = self.config, self.history
        played = self._play(self._policy(*self._good), Purpose.PROGRESS, c.eval_episodes)
        result = Evaluation(self.env_steps, history.train_seconds, float(played.returns.mean()))
        history.evaluations.append(result._asdict())
        if result.eval_return == max(earlier["eval_return"] for earlier in history.evaluations):
            history.best_weights, history.best_steps = self._good
        values = {"episodic_return": result.eval_return, "episodic_length": played.lengths.mean()}
        values |= {"success_rate": played.successes.mean()} if self.plan.task.has_success else {}
        self.metrics.events.scalars(self.env_steps, {f"eval/{k}": v for k, v in values.items()})
        self.context.console.say(self.progress())

        answer = self.context.on_evaluation(result) if self.context.on_evaluation else None
        if answer is True or answer is np.True_:
            self.status = stopping.BY_THE_CALLER
        elif met := stopping.rules_met(c, history.evaluations):
            self.status = met[0]

    def _best(self) -> Policy:
        history = self.history
        if self._start and not history.best_steps:
            return self._start
        if history.best_weights is None:
            return self._policy(*self._good)
        return self._policy(history.best_weights, history.best_steps)

    def _checkpoint(self, best: Policy | None = None, state: bool = True) -> None:
        began, last = self.context.stopwatch(), self._policy(*self._good)
        self.folder.save_policy("best", best or self._best())
        self.folder.save_policy("last", last)
        self.folder.add_to_history(last, self.config.keep_checkpoints)
        if state and self.config.save_state:
            self.history.log_sizes = self.folder.log_sizes()
            snapshot.save(
                self.folder.state, self.plan, self.state, self.scales, self.history, self._identity
            )
        now = self.context.stopwatch()
        self._save_at = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def finish(self) -> None:
        """Choose among the last, best and starting policy, score it afresh, and save everything."""
        scored = self.history.evaluations
        if not scored or scored[-1]["env_steps"] < self.env_steps:
            status = self.status
            self._evaluate()
            self.status = status
        count = FINAL_EPISODES * self.config.eval_episodes
        found = (self._policy(*self._good), self._best(), self._start)
        policy = self._select(
            [*{each.info.env_steps: each for each in found if each}.values()], count
        )
        played = self._final_score(policy, count)
        with self.context.stopwatch.paused():
            self._checkpoint(policy)
            self.summary = self._summarize(policy, played)

    def _select(self, policies: list[Policy], count: int) -> Policy:
        """The first of `policies` with the highest mean return over `count` episodes or more."""
        if len(policies) == 1:
            return policies[0]
        played = [self._play(policy, Purpose.SELECTION, count) for policy in policies]
        longest = max(each.lengths.mean() for each in played)
        affordable = min(int(SELECTION_SHARE * self.env_steps / longest), MOST_SELECTION_EPISODES)
        if affordable > 2 * count:
            played = [self._play(policy, Purpose.SELECTION, affordable) for policy in policies]
        return policies[np.argmax([each.returns.mean() for each in played])]

    def _final_score(self, policy: Policy, count: int) -> Episodes:
        """Play `count` episodes, and more while they leave open whether the task is solved."""
        played, threshold = self._play(policy, Purpose.REPORT, count), self.plan.task.threshold
        for batch in range(1, MOST_DOUBLINGS + 1):
            if threshold is None or verdict.is_clear(played.returns, threshold):
                break
            count = len(played.returns)
            count = verdict.FEWEST_TO_SOLVE - count if count < verdict.FEWEST_TO_SOLVE else count
            played = Episodes.joined([played, self._play(policy, Purpose.REPORT, count, batch)])
        return played

    def abandon(self, error: TrainingError | None, state_is_sound: bool) -> None:
        """End early, after an error or else a signal, and keep all that is still good."""
        self._catch_up()
        if state_is_sound:
            try:
                self._log()
            except TrainingError as found:
                error, state_is_sound = error or found, False
        self.status = "failed" if error else "interrupted"
        if error:
            kept = f"the policy of step {self._good[1]:,} is saved in {self.folder.path}"
            self.error = TrainingError(f"{error}\n{kept}")
        self._checkpoint(state=state_is_sound)
        self.summary = self._summarize(self._best(), None)

    def _summarize(self, policy: Policy, played: Episodes | None) -> dict[str, Any]:
        task, history, choice = self.plan.task, self.history, self.context.choice
        score = float(played.returns.mean()) if played else None
        successes = float(played.successes.mean()) if played and task.has_success else None
        low, high = (played and verdict.interval(played.returns)) or (None, None)
        summary = {
            "env": self.config.env,
            "env_params": parse_parameters(parameter_texts(task.parameters)),
            "seed": self.seed,
            "backend": choice.name,
            "device": str(choice.device),
            "backend_reason": choice.reason,
            "run_dir": str(self.folder.path),
            "status": self.status or "running",
            "error": self.error and str(self.error),
            "env_steps": self.env_steps,
            **{name: self.counters[name] for name in ("updates", "episodes", "successes")},
            "first_success_episode": self.counters["first_success"] or None,
            "statistics": history.peaks,
            "eval_return": score,
            "eval_return_low": low,
            "eval_return_high": high,
            "eval_episodes": len(played.returns) if played else 0,
            "eval_success_rate": successes,
            "threshold": task.threshold,
            "solved": verdict.solved(played.returns, task.threshold) if played else None,
            "policy_env_steps": policy.info.env_steps,
            "train_seconds": history.train_seconds,
            "compile_seconds": history.compile_seconds,
            "eval_seconds": history.eval_seconds,
            "evaluations": history.evaluations,
        }
        storage.write_json(self.folder.path / "summary.json", summary)
        return summary
