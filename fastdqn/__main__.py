"""The `fastdqn` console script."""

import importlib
import sys

from fastdqn.errors import unknown
from fastdqn.version import __version__

COMMANDS = {
    "train": "train, or resume",
    "evaluate": "score a policy, or record a video",
    "export": "write a policy that runs without torch",
    "plot": "draw learning curves and value maps",
    "sweep": "search hyperparameters",
}


def main() -> None:
    """Run the subcommand that the first argument names."""
    name, *args = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("usage: fastdqn COMMAND [--help] ...\n       fastdqn --version\n")
        print("\n".join(f"  {command:10}{job}" for command, job in COMMANDS.items()))
    elif name == "--version":
        print(f"fastdqn {__version__}")
    elif name in COMMANDS:
        importlib.import_module(f"fastdqn.{name}").main(args)
    else:
        print(f"error: {unknown('command', name, COMMANDS)}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
