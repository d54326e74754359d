"""What a worker does: it keeps its share of each open simulator."""

import mmap
import os
from collections.abc import Sequence
from typing import Any

from fastdqn.envs.python.env_group import EnvGroup, StepBuffers
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.workers.mirror import Mirror

GENERATOR = "a shared random generator"


class Host:
    """Serves a `Pool`'s commands. A simulator is known by its slot: its place in `memories`."""

    def __init__(
        self,
        task: HostedTask,
        factory: EnvFactory,
        memories: Sequence[mmap.mmap],
        mirror: Mirror,
        at_work: Any,
    ) -> None:
        self._task, self._factory, self._memories = task, factory.forked(), memories
        self._mirror, self._at_work = mirror, at_work
        self._after_reset: dict[int, list[Any]] = {}
        self._drew_unseen = False
        self._groups: dict[int, EnvGroup] = {}
        self._state = factory.shared_state.again()

    def __call__(self, command: Any) -> Any:
        """A slot means a step; anything else is a method's name and its arguments."""
        if type(command) is int:
            return self._groups[command].step()
        return getattr(self, command[0])(*command[1:])

    def open(self, slot: int, count: int, numbers: range, seed: int, training: bool) -> None:
        buffers = StepBuffers(self._task, count, self._memories[slot])
        group = EnvGroup(self._task, self._factory, buffers, numbers, seed, training)
        self._groups[slot], group.at_work = group, self._at_work
        group.open()

    def reset(self, slot: int) -> None:
        self._groups[slot].reset()
        self._after_reset[slot] = self._unseen_states()

    def _unseen_states(self) -> list[Any]:
        return [rng.fingerprint() for rng in self._factory.unseen_rngs]

    def close(self, slot: int) -> None:
        if before := self._after_reset.pop(slot, None):
            self._drew_unseen |= before != self._unseen_states()
        if group := self._groups.pop(slot, None):
            group.close()

    def update(self, values: dict[str, bytes], environ: dict[str, str | None]) -> None:
        """Take over the values that the user's program gave to these variables."""
        for key, text in environ.items():
            os.environ.pop(key, None)
            os.environ.update({} if text is None else {key: text})
        for name, packed in values.items():
            self._state.assign(name, self._mirror.unpack(packed))
        self._state = self._state.again()

    def finish(self) -> list[str]:
        """Close what is left. Returns the shared variables that the environments have changed."""
        self._factory.close_spares()
        return self._state.again().changed_since(self._state) + [GENERATOR] * self._drew_unseen
