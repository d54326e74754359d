"""Prints messages and a line of progress, to a terminal or to a pipe."""

import shutil
import sys
import time
from collections.abc import Callable

from fastdqn.terminal import printing

REDRAW_SECONDS, PLAIN_SECONDS = 0.1, 5.0


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 seed" and "4,096 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Console:
    """Lines that stay, and one line of progress: redrawn on a terminal, repeated in a pipe."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._live = quiet, not quiet and sys.stdout.isatty()
        self._shown = time.monotonic()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if not self._quiet:
            start = "\r\033[K" if self._live else ""
            printing.write(f"{start}{line}\n")
        self._shown = time.monotonic()

    def progress(self, line: Callable[[], str]) -> None:
        """Show `line()` as the line of progress, unless something was printed a moment ago."""
        if time.monotonic() - self._shown < (REDRAW_SECONDS if self._live else PLAIN_SECONDS):
            return
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            printing.write(f"\r\033[K{line()[:width]}")
            self._shown = time.monotonic()
        else:
            self.say(line())


class ProgressOnlyConsole(Console):
    """For one run among many: drops its messages, and shows its progress on `main`.

    `label()` gives the text that goes before the progress.
    """

    def __init__(self, main: Console, label: Callable[[], str]) -> None:
        super().__init__(quiet=True)
        self._main, self._label = main, label

    def progress(self, line: Callable[[], str]) -> None:
        self._main.progress(lambda: self._label() + " ".join(line().split()))
