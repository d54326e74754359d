"""Ctrl-C and SIGTERM, held back until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(Exception):
    """Raised by `Interrupts.check`, to leave an evaluation early."""


class Interrupts:
    """Remembers a signal, for loops on any thread to see."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.stopping = False

    def stop(self) -> None:
        """Make every loop save and end, as a signal does."""
        self.stopping = True

    def check(self) -> None:
        """Raise `Interrupted` once it is time to stop."""
        if self.stopping:
            raise Interrupted

    def _note(self, number: int, _frame: object) -> None:
        if self.signal == number == signal.SIGINT:  # pressed twice: the user will not wait
            raise KeyboardInterrupt
        self.signal, self.stopping = number, True

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold signals during the block, then end the program as they would have."""
        numbers = (signal.SIGINT, signal.SIGTERM)
        in_charge = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._note) for number in numbers if in_charge}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal:
            raise SystemExit(128 + self.signal)
