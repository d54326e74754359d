"""`python -m fastdqn.train`: train, or resume."""

from collections.abc import Sequence

from . import cli
from .config import Config


def _train(config: Config) -> None:
    from .trainer import Trainer  # torch is slow to import, so the flags are checked first

    Trainer(config).run()


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    cli.run("train", Config, _train, args)


if __name__ == "__main__":
    main()
