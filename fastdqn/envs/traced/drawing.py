"""The default picture of an `Env` that has no `draw` method."""

import numpy as np
import torch

from fastdqn.envs.canvas import Canvas
from fastdqn.envs.task import Task
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.source import to_torch

MOST_SLIDERS = 12


@pinned()
def draw_observations(canvas: Canvas, task: Task, states: np.ndarray) -> None:
    """Draw each observation of `states` as a dot on a slider. An unbounded one is squashed."""
    groups = [Argument(task.state_size)], [Argument(task.observations)]
    observe = trace("observe", lambda state: [task.observe(state)], *groups)
    observations = to_torch(observe, torch.device("cpu"))(torch.from_numpy(states))[0][
        :MOST_SLIDERS
    ]
    names = dict(enumerate(task.observation_names))
    margin = max(1, (7 - len(observations)) / 2)
    canvas.view(-2, 1.5, len(observations) - 1 + margin, -margin - 0.5)
    for row, (observation, (low, high)) in enumerate(zip(observations, task.bounds, strict=False)):
        values = np.asarray(observation)
        if 0 < high - low < np.inf:
            places = (2 * (values - low) / (high - low) - 1).clip(-1, 1)
        else:
            places = values / (1 + abs(values))
        canvas.text(-1.1, row, names.get(row, f"observation {row}"), anchor="rm")
        canvas.line([(-1, row), (1, row)], "mist", 4)
        canvas.dot(places, row, radius=6)
        if values.size == 1:
            canvas.text(1.1, row, f"{values.item():.3g}")
