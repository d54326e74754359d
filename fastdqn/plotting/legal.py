"""The legal actions at observations that are made up, as the points of a value map are."""

from collections.abc import Collection, Sequence

import numpy as np

from fastdqn.envs.env import Env
from fastdqn.envs.task import Task
from fastdqn.envs.traced.simulator import legal_in
from fastdqn.envs.traced.task import TracedTask
from fastdqn.evaluation.trajectories import observation_columns
from fastdqn.networks import scaling
from fastdqn.policy import actions, columns

MOST_NEIGHBORS = 2048


def mask_columns(task: Task) -> range:
    """The places of the observation's columns that are its mask."""
    if not task.masked or task.mask_start is None:
        return range(0)
    ends = np.cumsum([column.width for column in observation_columns(task)])
    first = int(np.searchsorted(ends, task.mask_start, "right"))
    return range(first, first + int(np.prod(actions.observed_mask_shape(task))))


class MaskFinder:
    """Asks `Env.legal` if observations are states; or else takes the nearest observation's mask.

    `fixed` are the columns that the user chose, which keep their values even if they are the mask.
    """

    def __init__(self, task: Task, fixed: Collection[int]) -> None:
        self._task, self._layout, self._fixed = task, observation_columns(task), fixed
        self._exact = (
            isinstance(task, TracedTask)
            and type(task.env).observe is Env.observe
            and not task.ranges
        )
        if not self._exact:
            sample = scaling.sample(task)
            distinct = {row.tobytes(): place for place, row in enumerate(sample.observations)}
            kept = np.random.default_rng(0).permutation([*distinct.values()])[:MOST_NEIGHBORS]
            self._seen = columns.from_flat(sample.observations[kept], self._layout)
            self._masks = sample.masks[kept]

    def _distances(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """`[points, neighbors]`. Any difference in a discrete value counts as far."""
        terms, skipped = [], mask_columns(self._task)
        for place, (value, seen) in enumerate(zip(values, self._seen, strict=True)):
            if place not in skipped:
                gap = (value if np.ptp(value) else value[:1])[:, None] - seen
                discrete = self._layout[place].choices
                terms.append(1e3 * (gap != 0) if discrete else (gap / (seen.std() or 1)) ** 2)
        total = sum(sorted(terms, key=len))  # the held values first, which are one row
        return np.broadcast_to(total, (len(values[0]), len(self._masks)))

    def at(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The flat observations with these columns, and their masks: empty where it is unknown."""
        task, inside = self._task, mask_columns(self._task)
        if self._exact:
            flat = columns.to_flat(values, self._layout)
            return flat, legal_in(task, flat.T)
        distances = self._distances(values)
        nearest = distances.argmin(1)
        legal, values = self._masks[nearest], list(values)
        if inside:
            for place in set(inside).difference(self._fixed):
                values[place] = self._seen[place][nearest]
            shape = actions.observed_mask_shape(task)
            given = np.stack([values[place] for place in inside], 1).round().reshape(-1, *shape)
            legal = actions.joint_mask(given, task.actions, task.action_space, True)
        if all(column.choices for place, column in enumerate(self._layout) if place not in inside):
            legal = legal & (distances.min(1, keepdims=True) == 0)
        return columns.to_flat(values, self._layout), legal
