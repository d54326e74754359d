"""Videos of a policy: to a file, to a notebook, or to TensorBoard during training."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary

from fastdqn.envs.canvas import Image
from fastdqn.envs.random import derive_seed
from fastdqn.envs.task import Task
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Purpose
from fastdqn.evaluation.spec import EvalSpec
from fastdqn.files import outputs
from fastdqn.plotting import Filming, movie
from fastdqn.plotting.frames import Frame
from fastdqn.plotting.movie import Video
from fastdqn.policy.policy import Policy
from fastdqn.runs.events import EventFile

Frames = Generator[Frame, None, None]
PROGRESS = Filming(frames=512)


def check(task: Task) -> None:
    """Raise a `ConfigError` if `task` cannot be filmed. A missing extra fails at the import."""
    with contextlib.closing(_play(None, task.renderable(), 0, range(1))) as frames:
        next(frames).render()


def _play(policy: Policy | None, task: Task, seed: int, numbers: range) -> Frames:
    """The frames of these episodes of `episodes.play`, together. One that ends stays in view."""
    *_, (count, batch_seed) = task.batches(numbers.stop, seed)
    envs, returns = range(count - len(numbers), count), np.zeros(count)
    note = getattr(policy, "name", "random actions")  # a function has a name
    note = f"policy of step {policy.info.env_steps:,}" if isinstance(policy, Policy) else note
    title = f"episode {numbers.start}" if len(envs) == 1 else f"{len(envs)} episodes"
    what = "return" if len(envs) == 1 else "mean"
    with contextlib.closing(task.simulator(count, batch_seed)) as simulator:
        simulator.reset()
        render = functools.partial(simulator.render, envs)
        yield Frame(render, f"{title}   step 0   {what} 0", note)
        played = episodes.moments(policy, task, simulator, batch_seed, envs.start)
        for steps, (playing, _, _, step) in enumerate(played, 1):
            returns[playing] = step.episode_return[playing]
            last = bool((step.terminated | step.truncated)[playing].all())
            caption = f"{title}   step {steps}   {what} {returns[envs].mean():.4g}"
            yield Frame(render, caption, note, last)


def _episodes(spec: EvalSpec, show: str) -> Iterator[range]:
    """The numbers of the episodes to show. Those in one range are shown together."""
    if show in ("best", "worst"):
        returns = spec.played.returns
        number = int(returns.argmax() if show == "best" else returns.argmin())
        yield range(number, number + 1)
    elif show == "many":
        yield range(min(spec.episodes, spec.task.most_at_once(spec.task.most_rendered)))
    else:
        yield from (range(n, n + 1) for n in range(spec.episodes if show == "each" else 1))


def evaluation_frames(spec: EvalSpec, show: str) -> Frames:
    """The frames of the episodes of `spec` that `show` picks. They are played lazily."""
    spec.simulator = "python"  # only that renders, and the score is to be of the episodes shown
    task, groups = spec.task.renderable(), _episodes(spec, show)
    return (frame for numbers in groups for frame in _play(spec.policy, task, spec.seed, numbers))


def film(
    frames: Frames, filming: Filming, path: Path | None, check: Callable[[], None] = lambda: None
) -> Video:
    """Encode every `speed`-th frame and the last, which stays for a second. `check` may raise."""
    count, cut = 0, False

    def pictures() -> Iterator[np.ndarray]:
        nonlocal count, cut
        for steps, frame in enumerate(frames):
            check()
            if frame.last or steps % filming.speed == 0:
                if cut := count == filming.frames:
                    break
                count += 1
                yield (picture := frame.pixels())
        yield from itertools.repeat(picture, filming.fps)

    with contextlib.closing(frames):
        if path and movie.is_mp4(path):
            with outputs.writing(path) as partial:
                movie.write_mp4(pictures(), filming.fps, partial)
            return Video(path.read_bytes(), count, cut, path)
        data = movie.gif(pictures(), filming.fps)
    if path:
        with outputs.writing(path) as partial:
            partial.write_bytes(data)
    return Video(data, count, cut, path)


def record_progress(
    policy: Policy,
    task: Task,
    run_dir: Path,
    events: EventFile,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Film a greedy episode, always from one start, into `videos/` and into TensorBoard."""
    steps, seed = policy.info.env_steps, derive_seed(0, Purpose.USER)
    frames = _play(policy, task.renderable(), seed, range(1))
    data = film(frames, PROGRESS, run_dir / "videos" / f"step-{steps}.gif", check).data
    width, height = Image.open(io.BytesIO(data)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=data)
    events.add(steps, [Summary.Value(tag="eval/video", image=image)])
