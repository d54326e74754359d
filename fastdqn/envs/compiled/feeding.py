"""Has an uncompiled environment draw the random numbers that its compiled form draws."""

import collections
import contextlib
import functools
import itertools
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled.compiler.registry import MODELS
from fastdqn.envs.compiled.compiler.world import is_compilable, is_plain_class
from fastdqn.envs.compiled.library.randomness import STAND_INS
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.bytecode import cells
from fastdqn.envs.python.shared_state import MOST_VALUES, SharedState, fields
from fastdqn.envs.user.rng_state import GENERATORS

Place = tuple[Any, Any]
"""A container and a key, or an object and an attribute's name."""

_CONTAINERS = (dict, list, collections.deque)
_PLAIN = frozenset({type(None), bool, int, float, str, np.ndarray})


def _stand_in(value: Any) -> Any:
    """The library's counterpart of a generator, or of a function that draws or makes one.

    A tuple or a `partial` that holds any of those is made anew.
    """
    if type(value) in _PLAIN:
        return None
    if isinstance(value, GENERATORS):
        return MODELS[type(value)]() if type(value) in MODELS else None
    if isinstance(value, tuple):
        if not any(found := list(map(_stand_in, value[:MOST_VALUES]))):
            return None
        pairs = itertools.zip_longest(found, value)
        return tuple.__new__(type(value), [new or old for new, old in pairs])
    if type(value) is functools.partial:
        call = _stand_in((value.func, *value.args))
        return call and functools.partial(*call, **value.keywords)
    if any(value is original for original in STAND_INS):
        return STAND_INS[value]
    owner = value.__self__ if isinstance(value, types.MethodType | types.BuiltinMethodType) else 0
    return (
        getattr(_stand_in(owner), value.__name__, None) if isinstance(owner, GENERATORS) else None
    )


def _get(holder: Any, key: Any) -> Any:
    if not isinstance(holder, _CONTAINERS):
        return getattr(holder, key, None)
    if isinstance(holder, dict):
        return holder.get(key)
    return holder[key] if key < len(holder) else None


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, _CONTAINERS):
        holder[key] = value
    else:  # a dataclass may be frozen
        (setattr if isinstance(holder, type) else object.__setattr__)(holder, key, value)


def _places_in(holder: Any) -> Iterable[Place]:
    if isinstance(holder, types.FunctionType) and is_compilable(holder):
        found = [(cell, "cell_contents") for cell in cells(holder).values()]
        return [*found, (holder, "__defaults__"), (holder, "__kwdefaults__")]
    if isinstance(holder, functools.partial):
        return [(holder, "args"), (holder, "keywords")]
    if isinstance(holder, _CONTAINERS):
        return (
            (holder, key) for key in (holder if isinstance(holder, dict) else range(len(holder)))
        )
    return [(holder, name) for name in fields(holder)] if is_plain_class(holder.__class__) else ()


def _places_within(roots: Iterable[Any]) -> Iterator[Place]:
    """Breadth first, through up to `MOST_VALUES` objects below the `roots`."""
    queue, seen = list(roots), set()
    most = len(queue) + MOST_VALUES
    for holder in queue:
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        places = list(itertools.islice(_places_in(holder), MOST_VALUES))
        if not isinstance(holder, functools.partial):
            yield from places
        inside = holder if isinstance(holder, tuple) else itertools.starmap(_get, places)
        deeper = (one for one in itertools.islice(inside, MOST_VALUES) if type(one) not in _PLAIN)
        queue.extend(itertools.islice(deeper, most - len(queue)))


def random_places(
    found: Iterable[Place], env: gymnasium.Env[Any, Any], shared: SharedState
) -> list[Place]:
    """Those where `env`, or the code that has the places `found`, reaches a generator."""
    own = _places_within([*wrapper_stack(env), *shared.functions, *shared.variables.values()])
    spaces = [(cls, "sample") for cls in vars(gymnasium.spaces).values() if isinstance(cls, type)]
    places = {(id(holder), key): (holder, key) for holder, key in (*found, *own, *spaces)}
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
