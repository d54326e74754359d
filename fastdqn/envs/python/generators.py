"""Seeds the random number generators that an environment draws from, and keeps them private."""

import contextlib
import functools
import random
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from fastdqn.envs.python.attributes import GENERATORS, attributes, layers
from fastdqn.envs.user.user_code import is_users_class, is_users_module


class Source(NamedTuple):
    """A generator of any library, by the functions that read, write and seed its state."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


def source_of(generator: Any) -> Source:
    """The `Source` of one of `GENERATORS`."""
    if isinstance(generator, random.Random):
        return Source(generator.getstate, generator.setstate, generator.seed)
    if isinstance(generator, torch.Generator):
        return Source(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, np.random.RandomState):
        get = functools.partial(generator.get_state, legacy=False)
        bits = generator._bit_generator
        if isinstance(bits, np.random.MT19937):
            return Source(get, generator.set_state, generator.seed)
    else:
        bits = generator.bit_generator
    put = functools.partial(setattr, bits, "state")
    return Source(lambda: bits.state, put, lambda seed: put(type(bits)(seed).state))


_get_bits, _set_bits = (getattr(np.random, f"{verb}_bit_generator") for verb in ("get", "set"))


def _set_numpy(state: Any) -> None:
    _set_bits(state[0])
    np.random.set_state(state[1])


def _seed_numpy(seed: int) -> None:
    _set_bits(np.random.MT19937(seed))


_NUMPY = Source(lambda: (_get_bits(), np.random.get_state(legacy=False)), _set_numpy, _seed_numpy)
_NUMPY_QUICKLY = Source(_get_bits, _set_bits, _seed_numpy)  # it forgets a spare normal variate

GLOBAL_SOURCES = (
    Source(random.getstate, random.setstate, random.seed),
    _NUMPY,
    source_of(torch.default_generator),
)


def seed_all(sources: Iterable[Source], seed: int, salt: int = 0) -> None:
    """Give each source a stream of its own."""
    sources = list(sources)
    seeds = np.random.SeedSequence([seed, salt]).generate_state(len(sources)) if sources else ()
    for source, number in zip(sources, seeds, strict=True):
        source.seed(int(number))


class PrivateStates:
    """A second state for some shared generators. Inside `with`, it stands in for the first."""

    def __init__(self, sources: Sequence[Source], seed: int) -> None:
        self._sources, self._seed = sources, seed
        self._waiting: list[Any] | None = None

    def swap(self) -> None:
        """Exchange the generators' state with the one that waits here."""
        current = [source.get() for source in self._sources]
        if self._waiting is None:
            seed_all(self._sources, self._seed, salt=1)
        else:
            for source, state in zip(self._sources, self._waiting, strict=True):
                source.set(state)
        self._waiting = current

    __enter__ = swap

    def __exit__(self, *_: object) -> None:
        self.swap()


def quick(sources: Sequence[Source]) -> list[Source]:
    """The same sources for swapping at every step, inside a `PrivateStates` of the originals."""
    return [_NUMPY_QUICKLY if source is _NUMPY else source for source in sources]


@contextlib.contextmanager
def watching(sources: Sequence[Source], touched: list[Source]) -> Iterator[None]:
    """Add to `touched` the sources that the code inside draws from or seeds."""

    def peek(source: Source) -> str:
        state = source.get()
        return repr(state.numpy().tobytes() if isinstance(state, torch.Tensor) else state)

    with np.printoptions(threshold=sys.maxsize):
        before = [peek(source) for source in sources]
    yield
    with np.printoptions(threshold=sys.maxsize):
        touched += [one for one, old in zip(sources, before, strict=True) if peek(one) != old]


def generators_in(value: Any) -> Iterator[Any]:
    """The value if it is a generator, or those that a space samples with."""
    if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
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
    classes = [cls for one in layers(env) for cls in type(one).__mro__ if is_users_class(cls)]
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
                source_of(generator).seed(zlib.crc32(repr((seed, path[1:], number)).encode()))
    if callable(method := getattr(env.unwrapped, "seed", None)):
        with contextlib.suppress(
            Exception
        ):  # it is no part of the interface, so it may be anything
            method(seed)
