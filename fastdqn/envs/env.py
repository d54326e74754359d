"""The interface that every fast environment implements, built in or not."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastdqn.envs.random import Random
from fastdqn.errors import unknown
from fastdqn.kernels.tracing.symbol import Value

if TYPE_CHECKING:
    from fastdqn.envs.canvas import Canvas as Canvas
else:
    Canvas = Any  # it needs Pillow, an optional package

State = Sequence[Value]


class Env:
    """A simulator written for one environment, in elementwise torch operations.

    The state is a tuple of floats, whole numbers, conditions and small vectors of them. Time
    limits and resets are handled outside. Every class attribute that is a number, apart from
    those declared here, is a parameter that `Env(name=value)` and `--env-params` can set.
    """

    actions: int
    """How many actions there are."""
    max_steps: int = 1000
    """An episode is cut off, but not terminated, after this many steps."""
    threshold: float | None = None
    """The mean return that counts as solving the task."""
    bounds: Sequence[tuple[float, float]] | None = None
    """The lowest and highest value of each observation, for Gymnasium, Q-tables and maps."""
    observation_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None

    def __init__(self, **parameters: Any) -> None:
        known = self.parameters()
        for name, value in parameters.items():
            if name not in known:
                raise unknown(f"{type(self).__name__} parameter", name, known)
            setattr(self, name, value)

    def parameters(self) -> dict[str, float]:
        """The parameters and their values."""
        names = [name for name in dir(self) if name[0] != "_" and name not in Env.__annotations__]
        values = {name: vars(self).get(name, getattr(type(self), name, None)) for name in names}
        return {name: value for name, value in values.items() if isinstance(value, numbers.Real)}  # type: ignore[misc]

    def reset(self, rng: Random) -> State:
        """The first state of an episode."""
        raise NotImplementedError(f"{type(self).__name__} needs reset(self, rng)")

    def step(self, state: State, action: Value, rng: Random) -> tuple[State, Value, Value]:
        """The next state, the reward and whether the episode terminates. `action` is an int64."""
        raise NotImplementedError(f"{type(self).__name__} needs step(self, state, action, rng)")

    def observe(self, state: State) -> State:
        """The observation of a state. By default, the whole state."""
        return state

    def legal(self, state: State) -> Sequence[Value] | None:
        """One condition for each action: whether it may be taken in a state. By default, all."""
        return None

    def success(self, state: State, reward: Value, terminated: Value) -> Value:
        """Whether an episode that ends like this succeeded. By default, if it met `threshold`."""
        return None

    def statistics(self, state: State) -> dict[str, Value]:
        """Named values whose largest in each episode is logged."""
        return {}

    def draw(self, canvas: Canvas, state: State) -> None:
        """Draw a frame of a video. Here the state is numpy arrays. By default, its observations."""
