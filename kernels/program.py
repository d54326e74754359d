"""What a backend is given to run: sizes, and every rule as a formula.

Each formula takes the `clock` (int64) and the `settings` (float32) first; the comments below
list its other groups. A name on both sides may be updated in place. See docs/architecture.md
for the order of the calls.
"""

import dataclasses
from typing import NamedTuple

from .layers import Network
from .tracing.formula import Formula

ITERATION, EPISODES = 0, 1
"""The entries of the clock that loops read: finished iterations, and finished episodes."""


class Rules(NamedTuple):
    """The formulas of one training iteration."""

    start: Formula  # index, inbox -> actor
    average: Formula  # one atom's outputs, q -> q; summed over atoms, from zeros
    choose: Formula  # index, q, actor, choice -> choice
    advance: Formula  # index, choice, inbox, actor, totals -> actor, totals, step, events
    extend: Formula  # position, window, step -> window
    after_step: Formula  # episodes ended, successes -> clock
    draw: Formula  # index -> slot
    descend: Formula  # index, level, children, node -> node, importance
    backup: Formula  # record, next online q, next target q, target q -> backup, sums
    pair: Formula  # record, backup, one atom's next target outputs, its outputs -> goal and taken
    compare: Formula  # atom, that atom's pair, any atom's pair, sums -> sums
    spread: Formula  # record, importance, sums -> one atom's output slopes, sums
    report: Formula  # sums, reports -> reports, priority
    optimize: Formula  # (squared norm, largest importance), gradient, parameters -> parameters
    after_update: Formula  # -> clock


@dataclasses.dataclass(frozen=True)
class Program:
    """One agent's training loop. Programs that compare equal share their compiled code.

    The first rows of an actor are its features. A record is the first `record_size` rows of a
    step: features first, and the next features from row `next_features`. The outputs of the
    model are `atoms` groups of equal size.
    """

    model: Network
    rules: Rules
    actions: int
    atoms: int
    record_size: int
    next_features: int
    prioritized: bool
    clipped: bool

    @property
    def needs_online_next(self) -> bool:
        """Whether `backup` reads the online network at the next observation."""
        return self.rules.backup.reads(3)

    @property
    def needs_target_now(self) -> bool:
        """Whether `backup` reads the target network at the observation itself."""
        return self.rules.backup.reads(5)


@dataclasses.dataclass(frozen=True)
class Game:
    """One episode a lane under a fixed model with one output for each action.

    A player's rows are its features, then 1 while it is still playing, then the rest.
    """

    model: Network
    start: Formula  # index -> player
    step: Formula  # index, steps taken, q, player -> player
