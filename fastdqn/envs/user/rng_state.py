"""Reads, writes and seeds the random number generators of Python, numpy and torch alike."""

import functools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdqn.kernels.lazy_torch import Generator, Tensor

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, Generator)


class RngHandle(NamedTuple):
    """The functions that read, write and seed one generator's state."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]

    def fingerprint(self) -> Any:
        """The present state, in a form that `==` can compare."""
        return _plain(self.get())


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    if isinstance(state, Tensor):
        state = state.numpy()
    return state.tobytes() if isinstance(state, np.ndarray) else state


def has_state(value: Any) -> bool:
    """Whether `value` is one of `GENERATORS`, and has a state to read."""
    return isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)


def handle_of(generator: Any) -> RngHandle:
    """The handle of one of `GENERATORS`, or of a numpy `BitGenerator`."""
    if isinstance(generator, random.Random):
        return RngHandle(generator.getstate, generator.setstate, generator.seed)
    if isinstance(generator, Generator):
        return RngHandle(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, np.random.RandomState):
        get = functools.partial(generator.get_state, legacy=False)
        bits = generator._bit_generator
        if isinstance(bits, np.random.MT19937):
            return RngHandle(get, generator.set_state, generator.seed)
    else:
        bits = getattr(generator, "bit_generator", generator)
    put = functools.partial(setattr, bits, "state")
    return RngHandle(lambda: bits.state, put, lambda seed: put(type(bits)(seed).state))
