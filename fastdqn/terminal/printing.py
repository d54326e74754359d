"""Standard output whose reader may leave early, as `| head` does."""

import os
import sys


def write(text: str) -> None:
    """Print `text` in one write, since ranks share a terminal. A closed pipe is ignored."""
    try:
        print(text, end="", flush=True)
    except OSError:
        discard_output()


def discard_output() -> None:
    """Drop all further output, and what is still buffered."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
