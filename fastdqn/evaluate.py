"""`python -m fastdqn.evaluate`: score a policy, or record a video."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Annotated, Literal

import tyro

from fastdqn.cli import command
from fastdqn.errors import ConfigError
from fastdqn.plotting import Filming


@dataclasses.dataclass(frozen=True)
class _Scoring:
    run: Annotated[
        tyro.conf.Positional[str | None], tyro.conf.arg(metavar="RUN", help_behavior_hint="")
    ] = None
    """A run folder or a checkpoint file."""
    checkpoint: str = "best"
    """best, last, or the step of a kept checkpoint."""
    random: bool = False
    """Act at random, in the run's environment or in --env."""
    episodes: int | None = None
    """How many episodes to play (1000; 100 in Gymnasium)."""
    seed: int = 0
    """The seed of their starts."""
    env: str | None = None
    """Play in this environment and not the run's, or say where the run's own code is."""
    env_params: tuple[str, ...] = ()
    """Change the environment's parameters: name=value, or name=low:high."""
    max_steps: int | None = None
    """The time limit of an episode."""
    gymnasium: bool = False
    """Play in Gymnasium's own version of a built-in environment."""
    action_masks: bool = True
    """With --random, take only legal actions. A policy uses masks if it was trained with them."""
    trajectories: str | None = None
    """Write every step to this .csv file."""
    json: bool = False
    """Print the score as JSON."""
    backend: Literal["auto", "numba", "triton", "torch"] = "auto"
    """What plays the episodes."""
    device: str = "auto"
    """cpu, cuda or cuda:N."""
    threads: int | None = None
    """The most CPU threads to use."""
    video: str | None = None
    """Write a .gif or .mp4 file."""


@dataclasses.dataclass(frozen=True)
class Options(Filming, _Scoring):
    """Play a policy greedily from fresh starts, and report the environment's own reward."""


def _evaluate(options: Options) -> None:
    from fastdqn.files import outputs

    settings = dict(vars(options))
    filming = Filming(**{name: settings.pop(name) for name in vars(Filming())})
    table, video, as_json = (settings.pop(name) for name in ("trajectories", "video", "json"))
    if video is None and filming != Filming():
        raise ConfigError("--show, --frames, --speed, --fps and --from-episode need --video FILE")
    if video is not None:
        from fastdqn.plotting import movie

        video = movie.checked(video, filming.frames)
    table = table if table is None else outputs.checked(table, [".csv"])

    # Torch is slow to import, so the flags are checked first.
    from fastdqn.evaluation.scoring import score
    from fastdqn.evaluation.spec import EvalSpec

    spec, notes = EvalSpec(**settings), [f"wrote {table}"] if table else []
    if video:
        from fastdqn.experiments.filming import frames_of
        from fastdqn.plotting.video import film

        frames = frames_of(spec, filming)
    result = score(spec, table)
    if video:
        notes.append(f"wrote {film(frames, filming, video)}")
    print(json.dumps(result.summary()) if as_json else "\n".join([str(result), *notes]))


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("evaluate", Options, _evaluate, args)


if __name__ == "__main__":
    main()
