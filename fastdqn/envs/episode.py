"""The bookkeeping of one episode, as a rule that training, evaluation and simulators all trace.

An episode has the fields of `layout`, and `obs`, which follows from its state.
"""

from fastdqn.envs import compensated
from fastdqn.envs.random import Random
from fastdqn.envs.task import StepResult, Task
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value


def layout(task: Task) -> dict[str, int | None]:
    """The fields to keep between steps. `score` is the return so far, as a compensated sum."""
    return {"state": task.state_size, "elapsed_steps": None, "score": None, "score_error": None}


def begin(task: Task, rng: Random, host_step: Fields) -> Fields:
    """A new episode."""
    state = task.reset(rng, host_step)
    return Fields(
        state=state, obs=task.observe(state), elapsed_steps=0.0, score=0.0, score_error=0.0
    )


def advance(
    task: Task, episode: Fields, action: Value, rng: Random, host_step: Fields
) -> tuple[Fields, StepResult]:
    """The episode after `action`, also if it has ended, and what the step gave."""
    result = task.step(episode, action, rng, host_step)
    score, score_error = compensated.add(episode.score, episode.score_error, result.reward)
    after = Fields(
        state=result.state,
        obs=task.observe(result.state),
        elapsed_steps=episode.elapsed_steps + 1,
        score=score,
        score_error=score_error,
    )
    return after, result
