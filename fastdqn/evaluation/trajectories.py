"""Every step of some episodes, as a CSV file."""

import csv
from pathlib import Path
from typing import TextIO

import numpy as np

from fastdqn.envs.task import Task
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Episodes, Moment
from fastdqn.files import outputs
from fastdqn.policy import actions, columns
from fastdqn.policy.policy import Policy

VALUES_AT_ONCE = 2**17


def observation_columns(task: Task) -> list[columns.Column]:
    """A named column for each number in the task's observation."""
    return columns.columns(task.space, task.observations, task.observation_names)


def _texts(table: list[np.ndarray]) -> np.ndarray:
    """`[rows, columns]` strings. Each distinct number is spelt once, since most appear twice."""
    texts = np.empty((len(table[0]), len(table)), object)
    for dtype in {column.dtype for column in table}:
        places = [place for place, column in enumerate(table) if column.dtype == dtype]
        bits = np.stack([table[place] for place in places], 1).view(f"u{dtype.itemsize}")
        distinct, which = np.unique(bits, return_inverse=True)
        spelt = np.fromiter(map(str, distinct.view(dtype)), object)
        texts[:, places] = spelt[which.reshape(bits.shape)]
    return texts


class _Table:
    """Gathers a batch step by step, and writes it episode by episode."""

    def __init__(self, task: Task, file: TextIO) -> None:
        self._task, self._file, self._columns = task, file, observation_columns(task)
        self._steps: list[list[np.ndarray]] = []
        self._written = 0
        before, after = (
            [columns.joined(prefix, column.name) for column in self._columns]
            for prefix in ("observation", "next_observation")
        )
        if task.action_space:
            self._actions = actions.elements(task.action_space).reshape(task.actions, -1).T
            acted = [columns.joined("action", part) for part in range(len(self._actions))]
        else:
            self._actions, acted = np.arange(task.actions)[None] + task.first_action, ["action"]
        ends = ("terminated", "truncated")
        csv.writer(file).writerow(["episode", "step", *before, *acted, "reward", *after, *ends])

    def add(self, moment: Moment) -> None:
        envs, step, elapsed_steps = np.flatnonzero(moment.playing), moment.step, len(self._steps)
        last = elapsed_steps + 1 == (self._task.max_steps or episodes.LONGEST_EPISODE)
        self._steps.append(
            [
                envs + self._written,
                np.full(len(envs), elapsed_steps, np.int32),
                *columns.from_flat(moment.observation[envs], self._columns),
                *self._actions[:, moment.action[envs]],
                step.reward[envs],
                *columns.from_flat(step.next_obs[envs], self._columns),
                step.terminated[envs].astype(np.int8),
                (step.truncated[envs] | last).astype(np.int8),
            ]
        )

    def flush(self) -> None:
        table = [np.concatenate(column) for column in zip(*self._steps, strict=True)]
        self._written += len(self._steps[0][0])
        self._steps.clear()
        order = np.argsort(table[0], kind="stable")
        step, row = 1 + VALUES_AT_ONCE // len(table), ",".join(["%s"] * len(table)) + "\r\n"
        for start in range(0, len(order), step):
            texts = _texts([column[order[start : start + step]] for column in table])
            self._file.write(row * len(texts) % tuple(texts.ravel().tolist()))


def record(policy: Policy | None, task: Task, count: int, seed: int, path: Path) -> Episodes:
    """Play the episodes that `episodes.play` would, and write their steps to `path`."""
    parts = []
    with outputs.writing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        table = _Table(task, file)
        for size, batch_seed in task.batches(count, seed):
            parts.append(episodes.play_stepwise(policy, task, size, batch_seed, table.add))
            table.flush()
    return Episodes.joined(parts)
