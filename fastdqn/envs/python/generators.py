"""Seeds the random number generators that an environment draws from, and keeps them private."""

import contextlib
import random
import sys
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.python.attributes import attributes, wrapper_stack
from fastdqn.envs.user.ownership import is_users_class, is_users_module
from fastdqn.envs.user.rng_state import GENERATORS, RngHandle, handle_of, has_state
from fastdqn.kernels.lazy_torch import is_loaded, torch

_get_bits, _set_bits = (getattr(np.random, f"{verb}_bit_generator") for verb in ("get", "set"))


def _get_numpy() -> dict[str, Any]:
    return {"bits": _get_bits(), "state": np.random.get_state(legacy=False)}


def _set_numpy(state: Any) -> None:
    _set_bits(state["bits"])
    np.random.set_state(state["state"])


def _seed_numpy(seed: int) -> None:
    _set_bits(np.random.MT19937(seed))


_NUMPY = RngHandle(_get_numpy, _set_numpy, _seed_numpy)
_NUMPY_QUICKLY = RngHandle(_get_bits, _set_bits, _seed_numpy)  # it forgets a spare normal variate


def _get_torch() -> Any:
    return torch.get_rng_state() if is_loaded() else None


def _set_torch(state: Any) -> None:
    if state is not None:
        torch.set_rng_state(state)


def _seed_torch(seed: int) -> None:
    if is_loaded():
        torch.default_generator.manual_seed(seed)


GLOBAL_MODULES = random, np.random, torch  # whose generators those are
GLOBAL_RNGS = (
    RngHandle(random.getstate, random.setstate, random.seed),
    _NUMPY,
    RngHandle(_get_torch, _set_torch, _seed_torch),  # with no state until torch is imported
)

LOCK = threading.RLock()
"""Seeds train on several threads. One holds this to seed `GLOBAL_RNGS` or run a user's Python."""


def seed_all(rngs: Iterable[RngHandle], seed: int, salt: int = 0) -> None:
    """Seed each generator with a different number, derived from `seed` and `salt`."""
    rngs = list(rngs)
    seeds = np.random.SeedSequence([seed, salt]).generate_state(len(rngs)) if rngs else ()
    for rng, number in zip(rngs, seeds, strict=True):
        rng.seed(int(number))


class PrivateStates:
    """A private state for some shared generators, which replaces their own inside `with`."""

    def __init__(self, rngs: Sequence[RngHandle], seed: int) -> None:
        self._rngs, self._seed = rngs, seed
        self._stored: list[Any] | None = None

    def swap(self) -> None:
        """Exchange the generators' state with the one that is stored here."""
        current = [rng.get() for rng in self._rngs]
        if self._stored is None:
            seed_all(self._rngs, self._seed, salt=1)
        else:
            for rng, state in zip(self._rngs, self._stored, strict=True):
                rng.set(state)
        self._stored = current

    __enter__ = swap

    def __exit__(self, *_: object) -> None:
        self.swap()


def quick(rngs: Sequence[RngHandle]) -> list[RngHandle]:
    """Cheaper handles, for swapping at every step inside a `PrivateStates` of the originals."""
    return [_NUMPY_QUICKLY if rng is _NUMPY else rng for rng in rngs]


@contextlib.contextmanager
def watching(rngs: Sequence[RngHandle], touched: list[RngHandle]) -> Iterator[None]:
    """Add to `touched` the generators that the code inside draws from or seeds."""
    before = [rng.fingerprint() for rng in rngs]
    yield
    touched += [one for one, old in zip(rngs, before, strict=True) if one.fingerprint() != old]


def generators_in(value: Any) -> Iterator[Any]:
    """The value if it is a generator, or those that a space samples with."""
    if has_state(value):
        yield value
    elif isinstance(value, gymnasium.Space):
        yield value.np_random
        parts = getattr(value, "spaces", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from generators_in(part)


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({id(one): one for value in values for one in generators_in(value)}.values())


def own_generators(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The generators in the attributes of an environment, its wrappers and its helpers."""
    return _distinct(value for _, _, value in attributes(env) if isinstance(value, GENERATORS))


def module_generators(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The generators in the user's classes of an environment, and in the modules around them."""
    classes = [
        cls for one in wrapper_stack(env) for cls in type(one).__mro__ if is_users_class(cls)
    ]
    values = [value for cls in classes for value in vars(cls).values()]
    namespaces = {id(f.__globals__): f.__globals__ for f in values if hasattr(f, "__globals__")}
    near = [value for namespace in namespaces.values() for value in list(namespace.values())]
    modules = [one for one in near if isinstance(one, type(sys)) and is_users_module(one)]
    near += [value for module in modules for value in vars(module).values()]
    return _distinct([*values, *(value for value in near if isinstance(value, GENERATORS))])


def seed_env(env: gymnasium.Env[Any, Any], seed: int, shared: Collection[int]) -> None:
    """Seed an environment in the usual ways that its `reset(seed=...)` may leave out.

    The generators whose ids are in `shared` are not its own, and are left alone.
    """
    getattr(env.unwrapped, "np_random", None)  # made at its first use
    for path, _, value in attributes(env):
        for number, generator in enumerate(generators_in(value)):
            if id(generator) not in shared:
                handle_of(generator).seed(zlib.crc32(repr((seed, path[1:], number)).encode()))
    if callable(method := getattr(env.unwrapped, "seed", None)):
        with contextlib.suppress(Exception):  # not in the interface, so it may be anything
            method(seed)
