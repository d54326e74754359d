"""One picture of one or many environments."""

import numpy as np
import torch

from fastdqn.envs.env import Env
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user.user_errors import reported
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.plotting.canvas import Canvas

MOST_DRAWN = 256
MOST_TRACKS = 12


@pinned()
def _draw_observations(canvas: Canvas, task: TracedTask, states: np.ndarray) -> None:
    """A track for each observation. One with no bounds is squeezed onto it, around 0."""
    groups = [Argument(task.state_size)], [Argument(task.observations)]
    observe = trace("observe", lambda state: [task.observe(state)], *groups)
    observations = to_torch(observe, torch.device("cpu"))(torch.from_numpy(states))[0][:MOST_TRACKS]
    names = dict(enumerate(task.env.observation_names or ()))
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


def frame(task: TracedTask, states: np.ndarray) -> np.ndarray:
    """`[state_size, count]` states as `[height, width, 3]` bytes. The first 256 are drawn."""
    canvas, states = Canvas(), np.array(states[:, :MOST_DRAWN], np.float32)
    if type(task.env).draw is Env.draw:
        _draw_observations(canvas, task, states)
    else:
        env, own = task.split(list(states))
        with reported(f"cannot draw {task.name}"):
            env.draw(canvas, own)
    return canvas.pixels()
