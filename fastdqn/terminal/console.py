"""Prints messages and a line of progress, to a terminal, a notebook or a pipe."""

import importlib
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fastdqn.terminal import markup, printing

REDRAW_SECONDS, PLAIN_SECONDS = 0.1, 5.0


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 seed" and "4,096 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Progress(NamedTuple):
    """The share of the work that is done, and a line on it."""

    share: float
    line: str


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Console:
    """Lines that stay, and progress: redrawn on a terminal, a bar in a notebook, or repeated."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._live = quiet, not quiet and sys.stdout.isatty()
        self._shown, self._has_bar = time.monotonic(), not quiet and _in_a_notebook()
        self._bar: Any = None
        self._bar_shown, self._bar_lock = -REDRAW_SECONDS, threading.Lock()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if not self._quiet:
            start = "\r\033[K" if self._live else ""
            printing.write(f"{start}{line}\n")
        self._shown = time.monotonic()

    def end_progress(self, last: Progress) -> None:
        """Bring a notebook's bar, which stays in view, up to date."""
        if self._has_bar:
            self._draw_bar(last)

    def _draw_bar(self, now: Progress) -> None:
        display = importlib.import_module("IPython.display").display
        shown = {"text/html": markup.bar(*now), "text/plain": now.line}
        with self._bar_lock:  # seeds train on several threads
            if self._bar:
                self._bar.update(shown, raw=True)
            else:
                self._bar = display(shown, raw=True, display_id=True)
            self._bar_shown = time.monotonic()

    def progress(self, now: Callable[[], Progress]) -> None:
        """Show `now()`, unless something was shown a moment ago."""
        if self._has_bar:
            if time.monotonic() - self._bar_shown >= REDRAW_SECONDS:
                self._draw_bar(now())
            return
        if time.monotonic() - self._shown < (REDRAW_SECONDS if self._live else PLAIN_SECONDS):
            return
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            printing.write(f"\r\033[K{now().line[:width]}")
            self._shown = time.monotonic()
        else:
            self.say(now().line)


class ProgressOnlyConsole(Console):
    """For one run among many: drops its messages, and shows its progress on `main`.

    `label()` gives the text that goes before the progress, and `of_all` turns this run's share
    into that of all the work.
    """

    def __init__(
        self, main: Console, label: Callable[[], str], of_all: Callable[[float], float] = float
    ) -> None:
        super().__init__(quiet=True)
        self._main, self._label, self._of_all = main, label, of_all

    def progress(self, now: Callable[[], Progress]) -> None:
        def labelled() -> Progress:
            share, line = now()
            return Progress(self._of_all(share), self._label() + " ".join(line.split()))

        self._main.progress(labelled)
