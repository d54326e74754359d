"""Watch a batch of environments of either kind, and give captioned frames of it."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from fastdqn.envs.python.gymnasium_simulator import GymnasiumSimulator
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.formula import INDEX, NUMBER, Argument, trace
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.plotting import GREY, INK, PAPER
from fastdqn.plotting.canvas import WIDTH, Image, ImageDraw, ImageFont

STRIP = 32
"""The height of the caption."""

WIDEST = 640
"""Gymnasium's pictures are shrunk to this width, together if there are several."""


def captioned(picture: np.ndarray, left: str, right: str) -> np.ndarray:
    """The picture under a strip of text."""
    height, width, _ = picture.shape
    image = Image.new("RGB", (max(width, WIDTH), height + STRIP), PAPER)
    image.paste(Image.fromarray(picture), ((image.width - width) // 2, STRIP))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    pen.text((14, STRIP / 2 + 1), left, INK, font, "lm")
    pen.text((image.width - 14, STRIP / 2 + 1), right, GREY, font, "rm")
    return np.asarray(image)


@functools.lru_cache(maxsize=8)
def _stepper(task: TracedTask) -> Callable[..., Any]:
    def step(*groups: list[Value]) -> list[Any]:
        (seed,), (steps,), (index,), (action,), state = groups
        episode = Fields(state=state, elapsed_steps=0.0, score=0.0)
        return [
            task.step(episode, action, Random(seed, Stream.NOISE, steps, index), Fields()).state
        ]

    state = Argument(task.state_size)
    formula = trace("step", step, [NUMBER, NUMBER, INDEX, Argument(), state], [state])
    return to_torch(formula, torch.device("cpu"))


@pinned()
def stepped(
    task: TracedTask, states: np.ndarray, actions: np.ndarray, seed: int, steps: int
) -> np.ndarray:
    """The states after step number `steps`, with no reset: simulators drop an episode's last."""
    lanes = torch.arange(len(actions), dtype=torch.int32)
    groups = torch.tensor(seed), torch.tensor(steps), lanes, torch.tensor(actions).float()
    (after,) = _stepper(task)(*([value] for value in groups), torch.tensor(states))
    return np.stack([value.expand(len(actions)).numpy() for value in after])


class _Watched(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders an episode's last state before the simulator resets it."""

    ending: np.ndarray | None = None

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.ending = self.picture() if result[2] or result[3] else None
        return result

    def picture(self) -> np.ndarray:
        picture = np.array(self.env.render())
        if picture.ndim != 3 or picture.shape[2] not in (3, 4):
            raise ValueError("render() must return an image, [height, width, 3]")
        return picture[..., :3].astype(np.uint8)


def watchable(task: Task) -> Task:
    """The task, made to render if it is Gymnasium's. One that cannot is refused."""
    if not isinstance(task, PythonTask):
        return task
    with reported(f"cannot film {task.name}"), task.make() as env:
        options = {} if env.render_mode == "rgb_array" else {"render_mode": "rgb_array"}
        if options and "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ConfigError(f"cannot film {task.name}: it has no render mode 'rgb_array'")

    def make(*, training: bool = False) -> gymnasium.Env[Any, Any]:
        env = task.make(training=training, **options)
        limit = task.max_steps  # so that the wrapper sees every end
        return _Watched(gymnasium.wrappers.TimeLimit(env, limit) if limit else env)

    watched = copy.copy(task)
    watched.make = make  # type: ignore[method-assign, assignment]
    return watched


def rendered(task: Task, simulator: Any, envs: range) -> np.ndarray:
    """Gymnasium's pictures of these environments of a `watchable` task, side by side."""
    assert isinstance(simulator, GymnasiumSimulator)
    watched: list[Any] = [simulator.envs[index] for index in envs]
    with reported(f"cannot film {task.name}"):
        pictures = [env.picture() if env.ending is None else env.ending for env in watched]
    across = math.ceil(math.sqrt(len(pictures)))
    height, width, _ = pictures[0].shape
    if across * width > WIDEST:
        width, height = WIDEST // across, max(1, round(height * (WIDEST // across) / width))
    sheet = Image.new("RGB", (across * width, math.ceil(len(pictures) / across) * height), PAPER)
    for number, picture in enumerate(pictures):
        tile = Image.fromarray(picture).resize((width, height), Image.Resampling.BOX)
        sheet.paste(tile, (number % across * width, number // across * height))
    return np.asarray(sheet)
