"""What happens to one seed between chunks of training, and at its end."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdqn.algorithms.counters import counters_of
from fastdqn.config import config_file
from fastdqn.errors import TrainingError
from fastdqn.evaluation import verdict
from fastdqn.evaluation.episodes import Episodes
from fastdqn.kernels.state import TrainState, lanes_in_numpy
from fastdqn.policy.policy import Policy
from fastdqn.runs.run_folder import RunFolder
from fastdqn.terminal.console import Progress
from fastdqn.training import callbacks, held_out, initial_state, messages, snapshot, stopping
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.checkpoints import Checkpointer
from fastdqn.training.context import RunContext
from fastdqn.training.diagnosis import Diagnosis, diagnosed, is_improving
from fastdqn.training.evaluator import Evaluator
from fastdqn.training.intervals import Intervals
from fastdqn.training.metrics import Metrics
from fastdqn.training.policies import RunPolicies
from fastdqn.training.summary import RunOutcome, write_summary


class RunMonitor:
    """Logs, evaluates, saves and stops one seed, in that order, whenever the loop pauses.

    Making one fills `state`: from the folder's checkpoint if it has one, otherwise as a new run.
    `status` is None until the run is over, and `summary` is empty until it has been saved.
    """

    def __init__(
        self, context: RunContext, seed: int, folder: RunFolder, state: TrainState
    ) -> None:
        self.context, self.seed, self.folder, self.state = context, seed, folder, state
        self.plan, self.config = plan, config = context.plan, context.plan.config
        if folder.state.exists():
            scales, self.history = snapshot.load(folder.state, plan, state, seed)
        else:
            initial_state.initialize(plan, state, seed)
            scales, self.history = plan.start.scales, snapshot.RunHistory()
        self.counters = counters_of(state)
        self.status: str | None = None
        self.error: TrainingError | None = None
        self.summary: dict[str, Any] = {}
        self._earlier_seconds = self.history.train_seconds
        self._latest: dict[str, float] = {}  # by TensorBoard's tag
        self._intervals = Intervals(plan)
        self._evaluator = Evaluator(context, seed, self.history)

        folder.rewind(self.history.log_sizes, self.env_steps)
        text = config_file.dumps(dataclasses.replace(config, seed=seed, num_seeds=1))
        folder.write_config(text)
        self.metrics = Metrics(plan, state, folder, self.history)
        self.metrics.events.code(self.env_steps, "hyperparameters", text)
        self.metrics.events.code(self.env_steps, "backend", messages.backend_text(context.choice))
        if not self.iteration and plan.start.policy:
            folder.save_policy("start", plan.start.policy)
        start = folder.load_policy("start") if config.start_from else None
        self._policies = RunPolicies(
            plan, scales, self.history, self._weights(), self.env_steps, start
        )
        self._checkpointer = Checkpointer(context, seed, folder, state, self._policies)
        if self.iteration:  # the last summary no longer describes the run
            self._write_summary(self._policies.best())

    @property
    def iteration(self) -> int:
        """Iterations finished."""
        return self.counters["iteration"]

    @property
    def env_steps(self) -> int:
        """Steps taken, over all environments."""
        return self.iteration * self.config.num_envs

    def next_stop(self) -> int:
        """The iteration at which the loop must next call `after_chunk`."""
        return self._intervals.next_stop(self.iteration)

    def next_episode_stop(self) -> int | None:
        """The count of episodes at which the loop must next call `after_chunk`, if there is one."""
        c = self.config
        return self.counters["episodes"] + 1 if c.episode_table else c.total_episodes

    def progress(self) -> Progress:
        """How far the run is."""
        recent_return = self.metrics.recent_return
        line = messages.progress_line(self.plan, self.counters, self.history, recent_return)
        by_episodes = self.counters["episodes"] / (self.config.total_episodes or math.inf)
        return Progress(max(self.iteration / self.plan.timetable.iterations, by_episodes), line)

    def after_chunk(self) -> None:
        """Do what has become due since the last call, and set `status` if the run is over."""
        c, episodes_before = self.config, self.counters["episodes"]
        self._read_counters()
        due = self._intervals.due(self.history.attended_iteration, self.iteration)
        over = stopping.is_spent(c, self.env_steps, self.counters["episodes"])
        if over and not self.counters["updates"]:  # `Plan` has refused too few steps
            raise TrainingError(
                f"all {c.total_episodes:,} episodes ended before the first update; "
                "raise --total-episodes, or lower --learning-starts or --num-envs"
            )
        saving = not over and (due.checkpoint or self._checkpointer.is_due_by_time())
        if over or saving or due.log or due.evaluation:
            self._log()
        elif c.episode_table and self.counters["episodes"] > episodes_before:
            self._write_scalars(self.metrics.episodes(self.iteration, self.counters["episodes"]))
        if due.video:
            policy = self.plan.policy(self._weights(), self._policies.scales, self.env_steps)
            self._evaluator.record_video(policy, self.folder.path, self.metrics.events)
        if due.evaluation and not over and self.counters["updates"]:
            if self._evaluator.can_afford(self.env_steps, self.counters["episodes"]):
                self.status = self._evaluate()
        elif self._policies.start and not self.iteration and not self.history.evaluations:
            self.status = self._evaluate()  # so that it is the best until a better one is found
        self.status = self.status or ("finished" if over else None)
        self.history.attended_iteration = self.iteration
        if saving and not self.status:
            self._checkpointer.save(self._policies.best())

    def finish(self) -> None:
        """Choose the policy to report, score it on new starts, and save everything."""
        evaluations = self.history.evaluations
        if not evaluations or evaluations[-1]["env_steps"] < self.env_steps:
            self._evaluate()
        candidates, best = self._policies.candidates(), self._policies.best()
        trained = self.env_steps, self.counters["episodes"]
        policy, played = self._evaluator.conclude(candidates, best, *trained)
        found, returns = self._diagnose(policy, played), played.returns
        score = float(returns.mean()), verdict.interval(returns), len(returns)
        policy = policy.scored(*score, held_out.parameters(self.config, self.plan.eval_task))
        with self.context.stopwatch.paused():
            self._checkpointer.save(policy)
            self.summary = self._write_summary(policy, played, found)

    def _diagnose(self, policy: Policy, played: Episodes) -> Diagnosis:
        """What has not worked, unless the run is solved or was stopped as good or bad enough."""
        c, history, returns = self.config, self.history, played.returns
        if (
            verdict.solved(returns, self.plan.eval_task.threshold)
            or self.status in stopping.ON_PURPOSE
        ):
            return Diagnosis()
        under_way = lanes_in_numpy(self.state.read("env_state"), c.num_envs)
        scores = self.plan.algorithm.env_state.unpack(under_way).score
        if not (history.rewarded or scores.any() or returns.any()):
            return diagnosed("no_reward", c, self.env_steps, None)
        trained = self.env_steps, self.counters["episodes"]
        is_random, random_return = self._evaluator.against_random(policy, played, *trained)
        improving = is_improving(history.evaluations, returns.std(), c.eval_episodes)
        finding = "no_better_than_random" if is_random else "still_improving" if improving else None
        return diagnosed(finding, c, self.env_steps, random_return)

    def abort(self, error: TrainingError | None, state_is_valid: bool) -> None:
        """End early, after `error` or, if that is None, a signal. Saves whatever is still valid."""
        self._read_counters()
        if state_is_valid:
            try:
                self._log()
            except TrainingError as found:
                error, state_is_valid = error or found, False
        self.status = "failed" if error else "interrupted"
        if error:
            step = self._policies.last_steps
            kept = f"the policy of step {step:,} is saved in {self.folder.path}"
            self.error = TrainingError(f"{error}\n{kept}")
        best = self._policies.best()
        self._checkpointer.save(best, with_state=state_is_valid)
        self.summary = self._write_summary(best)

    def _weights(self) -> np.ndarray:
        return self.state.read("parameters", 0).copy()

    def _read_counters(self) -> None:
        self.counters = counters_of(self.state)
        self.history.train_seconds = self._earlier_seconds + self.context.stopwatch()

    def _write_scalars(self, values: dict[str, float]) -> None:
        self._write_curves(values | {"charts/train_seconds": self.history.train_seconds})

    def _write_curves(self, values: dict[str, float]) -> None:
        self.metrics.events.scalars(self.env_steps, values)
        self._latest |= {tag: float(value) for tag, value in values.items()}

    def _log(self) -> None:
        """Log the metrics since the last log. Raises `TrainingError` if any is not finite."""
        if self.iteration > self.history.logged_iteration:
            weights = self._weights()
            values = self.metrics.episodes(self.iteration, self.counters["episodes"])
            values |= self.metrics.learning(self.iteration, self.history.train_seconds, weights)
            self._write_scalars(values)
            self._policies.last_weights, self._policies.last_steps = weights, self.env_steps

    def _evaluate(self) -> str | None:
        """Score and log the last policy. Returns the run's status if that score stops it."""
        history, trained = self.history, (self.env_steps, self.counters["episodes"])
        played, costs = self._evaluator.evaluate(self._policies.last(), *trained)
        result = Evaluation(self.env_steps, history.train_seconds, float(played.returns.mean()))
        history.evaluations.append(result._asdict() | costs)
        if result.eval_return == max(earlier["eval_return"] for earlier in history.evaluations):
            self._policies.mark_last_as_best()
        values = {"episodic_return": result.eval_return, "episodic_length": played.lengths.mean()}
        if self.plan.eval_task.has_success:
            values["success_rate"] = played.successes.mean()
        self._write_curves({f"eval/{name}": value for name, value in values.items()})
        self.context.console.say(self.progress().line)
        if self.context.on_evaluation and self._call_back(self.context.on_evaluation, result):
            return stopping.BY_THE_CALLER
        return next(iter(stopping.rules_met(self.config, history.evaluations)), None)

    def _call_back(self, on_evaluation: Callable[[Evaluation], object], result: Evaluation) -> bool:
        """Log the numbers that the user's function returns. Returns whether it stops the run."""
        result.seed, result.policy = self.seed, self._policies.last()
        result.metrics, say = dict(self._latest), self.context.console.say
        try:
            with self.context.stopwatch.paused():
                answer = on_evaluation(result)
        except Exception as error:  # it is the caller's, who can mend it and resume
            if not isinstance(error, TrainingError):
                self.history.attended_iteration = self.iteration
                self.abort(None, state_is_valid=True)
            raise
        numbers, others = callbacks.numbers_in(answer, self._latest)
        if numbers:
            self.metrics.events.scalars(self.env_steps, numbers)
            self.history.evaluations[-1] |= callbacks.for_json(numbers)
        if others and len(self.history.evaluations) == 1:
            say(f"on_evaluation returned no number for {', '.join(others)}, so that is not logged")
        if changed := [name for task in self.context.tasks for name in task.follow_variables()]:
            say(f"{changed[0]} has changed: new copies of the environment begin")
        return callbacks.stops(answer)

    def _write_summary(
        self, policy: Policy, played: Episodes | None = None, found: Diagnosis | None = None
    ) -> dict[str, Any]:
        outcome = RunOutcome(
            self.status or "running", self.error, policy, played, found or Diagnosis()
        )
        return write_summary(
            self.folder.path, self.context, self.seed, self.counters, self.history, outcome
        )
