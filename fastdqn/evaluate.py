"""`python -m fastdqn.evaluate`: score or compare policies, or record a video."""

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
    """A run folder, a group of seeds or a checkpoint file."""
    policy: str | None = None
    """Play file.py:function, from a batch of observations to their actions, in place of RUN."""
    against: str | None = None
    """Compare with this run, group, checkpoint or file.py:function, or with random."""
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
    """Change parameters: name=value, name=low:high, or name=4,5,6 to play each."""
    grid: tuple[str, ...] = ()
    """Play each value of name=a,b,c, even if the environment would take that as one text."""
    max_steps: int | None = None
    """The time limit of an episode."""
    gymnasium: bool = False
    """Play in Gymnasium's own version of a built-in environment."""
    simulator: Literal["auto", "compiled", "python"] = "auto"
    """How a Gymnasium class is stepped (auto: compiled for over 1000 episodes, if faithful)."""
    action_masks: bool = True
    """Keep --random and --policy to legal actions. A trained policy does as it did in training."""
    trajectories: str | None = None
    """Write every step to this .csv file."""
    csv: str | None = None
    """Write the scores to this .csv file, with a row for each condition and seed."""
    plot: str | None = None
    """Draw them in this .png, .svg or .pdf file."""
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
    names = ("trajectories", "video", "csv", "plot", "json")
    steps, video, csv, plot, as_json = (settings.pop(name) for name in names)
    if video is None and filming != Filming():
        raise ConfigError("--show, --frames, --speed, --fps and --from-episode need --video FILE")
    if video is not None:
        from fastdqn.plotting import movie

        video = movie.checked(video, filming.frames)
    if plot is not None:
        from fastdqn.plotting import figure

        plot = figure.checked(plot)
    steps, csv = (
        path if path is None else outputs.checked(path, [".csv"]) for path in (steps, csv)
    )
    if steps and csv and steps.resolve() == csv.resolve():
        raise ConfigError("--csv and --trajectories need different files")

    # The rest is slow to import, so the flags are checked first.
    from fastdqn.experiments.studies import Study

    study = Study(**settings)
    if video:
        from fastdqn.experiments.filming import frames_of
        from fastdqn.plotting.video import film

        frames = frames_of(study.only_spec("--video"), options.run, filming)
    result = study.result(steps)
    if csv:
        study.table().to_csv(csv)
    if plot:
        study.table().plot(plot)
    written = [steps, csv, plot, video and film(frames, filming, video)]
    notes = [f"wrote {file}" for file in written if file]
    print(json.dumps(result.summary()) if as_json else "\n".join([str(result), *notes]))


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("evaluate", Options, _evaluate, args)


if __name__ == "__main__":
    main()
