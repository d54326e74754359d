"""Chooses the thread count by measuring: on a busy machine, fewer can be faster."""

PROBE_SECONDS = 0.004
SLICE_SECONDS = 0.02
"""A slice ends in Python, where signals are handled and the thread count may change."""

SHORTEST_WAIT, LONGEST_WAIT = 2, 128
"""Slices between two trials of another thread count."""

CROWDED = 0.8
"""A thread that was on a core for less of a slice than this is competing for it."""

GAIN = 1.05
"""More threads must be this much faster."""


class ThreadTuner:
    """Stays with the best count so far, and tries a neighbouring one at growing intervals.

    Speed alone misleads on a busy machine, where a short trial may fall between preemptions. So
    threads that compete for cores are given up, and none are added while the rest do.
    """

    def __init__(self, most: int) -> None:
        self._counts = sorted({-(-most >> shift) for shift in range(most.bit_length() + 1)})
        self._best = self._current = len(self._counts) - 1
        self._rate, self._direction = 0.0, -1
        self._wait = self._interval = SHORTEST_WAIT
        self._calm = 0  # slices in a row that were not crowded

    @property
    def threads(self) -> int:
        """The count for the next slice."""
        return self._counts[self._current]

    @property
    def seconds(self) -> float:
        """How long the next slice should take."""
        return SLICE_SECONDS if self._current == self._best else PROBE_SECONDS

    def record(self, rate: float, share: float) -> None:
        """Take in a slice's speed, and the least share of it that any thread spent on a core."""
        if self._current != self._best:
            more = self._current > self._best
            if share >= CROWDED and rate > self._rate * (GAIN if more else 1):
                self._settle(self._current, rate)
            else:
                self._direction *= -1
                self._settle(self._best, self._rate)
        elif share < CROWDED:
            if self._best and self._calm < SHORTEST_WAIT:  # once may be chance
                self._direction = 1
                self._settle(self._best - 1, 0.0)
            self._calm = 0
        else:
            self._rate = max(rate, (self._rate + rate) / 2)
            self._calm, self._wait = self._calm + 1, self._wait - 1
            if self._wait <= 0 and len(self._counts) > 1:
                if not 0 <= self._best + self._direction < len(self._counts):
                    self._direction *= -1
                self._current += self._direction

    def _settle(self, best: int, rate: float) -> None:
        # Leaving a count that has served for long means that things have changed: look again soon.
        changed = best < self._best and self._calm >= self._interval
        self._interval = SHORTEST_WAIT if changed else min(2 * self._interval, LONGEST_WAIT)
        self._best = self._current = best
        self._rate, self._wait = rate, self._interval
