"""Measures a run's training time."""

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """Calling it gives the seconds of wall time since it was started, less the pauses."""

    def __init__(self) -> None:
        self._origin = time.perf_counter()

    def __call__(self) -> float:
        return time.perf_counter() - self._origin

    def restart(self) -> None:
        """Count from now."""
        self._origin = time.perf_counter()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time in this block."""
        reading = self()
        try:
            yield
        finally:
            self._origin = time.perf_counter() - reading
