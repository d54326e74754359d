"""`python -m fastdqn.sweep`: search hyperparameters."""

from collections.abc import Sequence
from typing import Any

from fastdqn.cli import command
from fastdqn.errors import missing_extra
from fastdqn.experiments.sweeps.options import Sweep

__all__ = ["Sweep", "main", "run"]


def run(sweep: Sweep) -> dict[str, Any]:
    """Run a sweep, or go on with it, and return what it writes to summary.json."""
    sweep.check()
    try:
        import optuna  # noqa: F401
    except ImportError as error:
        raise missing_extra("sweep", error) from error
    # The rest is slow to import, so the flags are checked first.
    from fastdqn.experiments.sweeps.search import Search

    return Search(sweep).run()


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("sweep", Sweep, run, args)


if __name__ == "__main__":
    main()
