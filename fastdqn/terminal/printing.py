"""Standard output whose reader may leave early, as `| head` does."""

import os
import sys


def write(text: str) -> None:
    """Print `text` in one write, since ranks share a terminal. A reader that left costs nothing."""
    try:
        print(text, end="", flush=True)
    except OSError:
        give_up()


def give_up() -> None:
    """Drop all further output, and what is still buffered."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
