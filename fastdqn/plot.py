"""`python -m fastdqn.plot`: draw learning curves and value maps."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

import tyro

from fastdqn.cli import command
from fastdqn.config.validators import flag
from fastdqn.errors import ConfigError

FOR_CURVES = ("x", "metrics", "smooth", "lowest", "labels")
FOR_MAPS = ("axes", "at", "width", "checkpoint", "env")


@dataclasses.dataclass(frozen=True)
class Options:
    """Draw the learning curves of runs, or with --values one policy's values and actions."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="RUN ...")]
    """Run folders. One that holds several seeds becomes a line with a band."""
    output: str | None = None
    """A .png, .svg or .pdf file (a new curves.png or values.png here)."""
    title: str | None = None
    """A heading."""

    x: Literal["steps", "seconds", "episodes"] = "steps"
    """What curves are drawn against; episodes reads the run's episodes.csv."""
    metrics: tuple[str, ...] = ()
    """A panel for each: eval_return and return (the default), length, success_rate, loss, ..."""
    smooth: int | None = None
    """Draw the mean of this many points (10 against episodes, otherwise 1)."""
    lowest: float | None = None
    """Where the axis of returns begins, so that a few bad ones do not flatten the rest."""
    labels: tuple[str, ...] = ()
    """A name for each run, in place of its folder's."""

    values: bool = False
    """Map the value and the greedy action over two observations, in place of curves."""
    axes: tuple[str, ...] = ()
    """Those two observations, by name or number (0 1)."""
    at: tuple[str, ...] = ()
    """Where the other observations are held: name=value (their medians under random actions)."""
    width: int | None = None
    """The states in a row, for a Discrete observation (the grid world's own)."""
    checkpoint: str = "best"
    """best, last, or the step of a kept checkpoint."""
    env: str | None = None
    """Where the run's own environment is, as file.py:Name."""


def _plot(options: Options) -> None:
    from fastdqn.files import outputs

    own, other = (FOR_MAPS, FOR_CURVES) if options.values else (FOR_CURVES, FOR_MAPS)
    for name in other:
        if getattr(options, name) != getattr(Options, name):
            relation = "cannot go with" if options.values else "needs"
            raise ConfigError(f"{flag(name)} {relation} --values")
    settings = {name: getattr(options, name) for name in (*own, "title")}
    output = options.output or outputs.unused("values" if options.values else "curves", ".png")
    if not options.values:
        from fastdqn.plotting.curves import plot_curves

        plot_curves(options.runs, output, **settings)
    elif len(options.runs) == 1:
        from fastdqn.plotting.maps import plot_values

        plot_values(options.runs[0], output, **settings)
    else:
        raise ConfigError("--values takes one run or checkpoint")
    print(f"wrote {output}")


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("plot", Options, _plot, args)


if __name__ == "__main__":
    main()
