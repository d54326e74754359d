"""Has an uncompiled environment draw the random numbers that its compiled form draws."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium

from fastdqn.envs.compiled.compiler.registry import MODELS
from fastdqn.envs.compiled.library.randomness import STAND_INS
from fastdqn.envs.python.attributes import attributes
from fastdqn.envs.user.rng_state import GENERATORS

Place = tuple[Any, str]
"""A dict and a key, or an object and an attribute's name."""


def _stand_in(value: Any) -> Any:
    """The library's counterpart of a generator, or of a function that draws or makes one."""
    if isinstance(value, GENERATORS):
        return MODELS[type(value)]() if type(value) in MODELS else None
    if any(value is original for original in STAND_INS):
        return STAND_INS[value]
    owner = getattr(value, "__self__", None)
    return (
        getattr(_stand_in(owner), value.__name__, None) if isinstance(owner, GENERATORS) else None
    )


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _put(holder: Any, name: str, value: Any) -> None:
    (dict.__setitem__ if isinstance(holder, dict) else setattr)(holder, name, value)


def random_places(found: Iterable[Place], env: gymnasium.Env[Any, Any]) -> list[Place]:
    """Those where `env`, or the code that has the places `found`, reaches a generator."""
    own = ((owner, path[-1]) for path, owner, _ in attributes(env))
    spaces = [(cls, "sample") for cls in vars(gymnasium.spaces).values() if isinstance(cls, type)]
    places = {(id(holder), name): (holder, name) for holder, name in (*found, *own, *spaces)}
    return [place for place in places.values() if _stand_in(_get(*place))]


def _on_this_thread(stand_in: Any, original: Any) -> Any:
    thread = threading.get_ident()
    return lambda *args, **keywords: (stand_in if threading.get_ident() == thread else original)(
        *args, **keywords
    )


@contextlib.contextmanager
def fed(places: Iterable[Place]) -> Iterator[None]:
    """Inside, what is at `places` draws from `randomness.stream`."""
    replaced = []
    try:
        for place in places:
            if stand_in := _stand_in(original := _get(*place)):
                _put(
                    *place,
                    new := _on_this_thread(stand_in, original) if callable(original) else stand_in,
                )
                replaced.append((place, original, new))
        yield
    finally:
        for place, original, new in replaced:
            if _get(*place) is new:
                _put(*place, original)
