"""What a worker does: it keeps its share of each open simulator."""

import mmap
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle

from fastdqn.envs.python.env_group import EnvGroup, StepBuffers
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.shared_state import SharedState


def packed(state: SharedState, name: str) -> bytes:
    """A variable's value, for `Host.update`."""
    return cloudpickle.dumps(state.variables[name].value)


class Host:
    """Serves a `Pool`'s commands. A simulator is known by its slot: its place in `memories`."""

    def __init__(
        self, task: HostedTask, factory: EnvFactory, memories: Sequence[mmap.mmap], at_work: Any
    ) -> None:
        self._task, self._factory, self._memories = task, factory.forked(), memories
        self._at_work = at_work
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

    def close(self, slot: int) -> None:
        if group := self._groups.pop(slot, None):
            group.close()

    def update(self, values: dict[str, bytes]) -> None:
        """Take over the values that the user's program gave to these variables."""
        variables = self._state.again().variables
        for name in values.keys() & variables.keys():
            variables[name].update(pickle.loads(values[name]))
        self._state = self._state.again()

    def finish(self) -> list[str]:
        """Close what is left. Returns the shared variables that the environments have changed."""
        self._factory.close_spares()
        return self._state.again().changed_since(self._state)
