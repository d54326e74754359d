"""Videos of a policy: to a file, to a notebook, or to TensorBoard during training."""

import contextlib
import io
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary

from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError
from fastdqn.evaluation.episodes import Purpose, derive_seed
from fastdqn.evaluation.spec import EvalSpec
from fastdqn.files import outputs
from fastdqn.plotting import Filming, cameras, movie, scenes
from fastdqn.plotting.canvas import Image
from fastdqn.plotting.movie import Video
from fastdqn.plotting.scenes import Shot
from fastdqn.policy.policy import Policy, load
from fastdqn.runs.events import EventFile

Shots = Generator[Shot, None, None]
PROGRESS = Filming(frames=512)


def check(task: Task) -> None:
    """Refuse a task that cannot be filmed. Importing this module refuses a missing extra."""
    with contextlib.closing(_replays(None, cameras.watchable(task), 0, [range(1)])) as shots:
        next(shots).picture()


def _replays(policy: Policy | None, task: Task, seed: int, groups: Iterable[range]) -> Shots:
    for numbers in groups:
        yield from scenes.replay(policy, task, seed, numbers)


def _episodes(spec: EvalSpec, show: str) -> Iterator[range]:
    """The episodes that are shown together, group by group."""
    if show in ("best", "worst"):
        returns = spec.played.returns
        number = int(returns.argmax() if show == "best" else returns.argmin())
        yield range(number, number + 1)
    elif show == "many":
        yield range(min(spec.episodes, scenes.at_once(spec.task)))
    else:
        yield from (range(n, n + 1) for n in range(spec.episodes if show == "each" else 1))


def _training(spec: EvalSpec, from_episode: int) -> Shots:
    if spec.run is None or spec.policy is None or spec.changed:
        raise ConfigError(
            "--show training repeats a run as it was: it needs a run folder, and takes no "
            "--random, --gymnasium, --env-params, --max-steps or other --env"
        )
    plan = scenes.plan_of(Path(spec.run), spec.env)
    iterations = plan.iteration_at(load(spec.run, "last").info.env_steps)
    return scenes.retrain(plan, spec.choices, iterations, from_episode)


def shots_of(spec: EvalSpec, filming: Filming) -> Shots:
    """What a video will show. Whatever stands in its way is refused now; nothing is played yet."""
    check(spec.task)
    if filming.show == "training":
        return _training(spec, filming.from_episode)
    task = cameras.watchable(spec.task)
    return _replays(spec.policy, task, spec.seed, _episodes(spec, filming.show))


def film(
    shots: Shots, filming: Filming, path: Path | None, check: Callable[[], None] = lambda: None
) -> Video:
    """Encode every `speed`-th shot and the last, which stays for a second. `check` may raise."""
    count, cut = 0, False

    def frames() -> Iterator[np.ndarray]:
        nonlocal count, cut
        for steps, shot in enumerate(shots):
            check()
            if shot.last or steps % filming.speed == 0:
                if cut := count == filming.frames:
                    break
                count += 1
                yield (picture := cameras.captioned(shot.picture(), shot.caption, shot.note))
        yield from itertools.repeat(picture, filming.fps)

    with contextlib.closing(shots):
        if path and movie.is_mp4(path):
            with outputs.writing(path) as partial:
                movie.write_mp4(frames(), filming.fps, partial)
            return Video(path.read_bytes(), count, cut, path)
        data = movie.gif(frames(), filming.fps)
    if path:
        with outputs.writing(path) as partial:
            partial.write_bytes(data)
    return Video(data, count, cut, path)


def record_video(
    run: outputs.PathLike | Policy | None = None,
    output: outputs.PathLike | None = None,
    **settings: Any,
) -> Video:
    """Film a policy, into a .gif or .mp4 if one is named. `settings`: `Filming` and `EvalSpec`."""
    filming = Filming(**{name: settings.pop(name) for name in vars(Filming()).keys() & settings})
    path = movie.checked(output, filming.frames)
    return film(shots_of(EvalSpec(run, **settings), filming), filming, path)


def record_progress(
    policy: Policy,
    task: Task,
    run_dir: Path,
    events: EventFile,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Film a greedy episode, always from one start, into `videos/` and into TensorBoard."""
    steps, seed = policy.info.env_steps, derive_seed(0, Purpose.USER)
    shots = _replays(policy, cameras.watchable(task), seed, [range(1)])
    data = film(shots, PROGRESS, run_dir / "videos" / f"step-{steps}.gif", check).data
    width, height = Image.open(io.BytesIO(data)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=data)
    events.add(steps, [Summary.Value(tag="eval/video", image=image)])
