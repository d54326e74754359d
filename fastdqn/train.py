"""`python -m fastdqn.train`: train, or resume."""

from collections.abc import Sequence

from fastdqn.cli import command
from fastdqn.config.settings import Config


def _train(config: Config) -> None:
    # The rest is slow to import, so the flags are checked first.
    from fastdqn.experiments.trainer import Trainer

    Trainer(config).run()


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("train", Config, _train, args)


if __name__ == "__main__":
    main()
