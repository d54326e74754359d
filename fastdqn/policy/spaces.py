"""Gymnasium observation spaces as JSON, and the flattening of raw observations by them."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from fastdqn.errors import ConfigError

Description = dict[str, Any]

_WHOLE = int, np.integer

Writer = Callable[[Any, np.ndarray], None]
"""Flattens a raw observation into a row of zeros."""


class ObservationError(ConfigError):
    """An observation does not fit its space."""


def joined(*names: object) -> str:
    """A dotted name."""
    return ".".join(str(name) for name in names if name != "")


def describe(space: spaces.Space[Any]) -> Description:
    """As much of `space` as flattening needs. A part that is no fixed array is marked left out."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return {"shape": list(space.shape)}
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [describe(part) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, describe(part)] for key, part in space.spaces.items()]}
    return {"left_out": type(space).__name__}


def _children(description: Description) -> list[Any] | None:
    """The (key, part) pairs of a `Dict` or a `Tuple`."""
    return (
        list(enumerate(description["tuple"])) if "tuple" in description else description.get("dict")
    )


def leaves(description: Description, name: str = "") -> Iterator[tuple[str, Description]]:
    """The dotted name and description of each part that has no parts, in Gymnasium's order."""
    if (children := _children(description)) is None:
        yield name, description
    for key, part in children or ():
        yield from leaves(part, joined(name, key))


def _counts(leaf: Description) -> Any:
    """How many values each number of a discrete space may take."""
    return leaf.get("nvec", leaf.get("n", 0))


def flat_size(description: Description) -> int:
    """How many values an observation flattens to."""
    parts = [leaf for _, leaf in leaves(description)]
    sizes = [math.prod(one["shape"]) if "shape" in one else np.sum(_counts(one)) for one in parts]
    return int(np.sum(sizes))


def flat_bounds(space: spaces.Space[Any]) -> np.ndarray:
    """The (low, high) of each flat value, as `[size, 2]`."""
    if isinstance(space, spaces.Box):
        return np.stack([space.low.ravel(), space.high.ravel()], 1).astype(float)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return np.concatenate([np.zeros((0, 2)), *map(flat_bounds, parts)])
    return np.tile([0.0, 1.0], (flat_size(describe(space)), 1))


def as_array(value: Any) -> np.ndarray:
    """A number, a list, an array or a tensor as float64."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double().numpy()
    return np.asarray(value, np.float64)


def _numbers(value: Any, size: int, name: str, space: str) -> np.ndarray:
    """`size` numbers in a row. Any shape will do, but nothing is broadcast."""
    try:
        array = as_array(value)
    except (TypeError, ValueError) as error:
        raise ObservationError(f"{name} is {value!r:.200}, which does not fit {space}") from error
    if array.size != size:
        raise ObservationError(
            f"{name} has shape {array.shape}, but its space, {space}, has {size} values"
        )
    return array.ravel()


def _box_writer(description: Description, name: str, offset: int) -> Writer:
    size, space = flat_size(description), f"a Box of shape {tuple(description['shape'])}"
    place = slice(offset, offset + size)

    def write(value: Any, row: np.ndarray) -> None:
        if type(value) is np.ndarray and value.size == size:
            row[place] = value if value.ndim == 1 else value.ravel()
        else:
            row[place] = _numbers(value, size, name, space)

    return write


def _one_hot_writer(description: Description, name: str, offset: int) -> Writer:
    given, start = _counts(description), description["start"]
    kind = "Discrete" if "n" in description else "MultiDiscrete"
    space = f"{kind}({given}, start={start})" if np.any(start) else f"{kind}({given})"
    places = []  # for each number, the flat place of each value that it may take
    for count, first in zip(np.ravel(given).tolist(), np.ravel(start).tolist(), strict=True):
        places.append({first + choice: offset + choice for choice in range(count)})
        offset += count
    single = places[0] if len(places) == 1 else {}

    def write(value: Any, row: np.ndarray) -> None:
        if isinstance(value, _WHOLE) and (place := single.get(value)) is not None:
            row[place] = 1
            return
        plain = type(value) is np.ndarray and value.shape == (len(places),)
        numbers = (
            value
            if plain and value.dtype.kind in "iu"
            else _numbers(value, len(places), name, space)
        ).tolist()
        for number, choices in zip(numbers, places, strict=True):
            if (place := choices.get(number)) is None:
                raise ObservationError(f"{name} is {value}, which is not in its space, {space}")
            row[place] = 1

    return write


def writer(description: Description, name: str = "observation", offset: int = 0) -> Writer:
    """Flattens as Gymnasium does, but keeps the true values, whatever type the space declares."""
    if (children := _children(description)) is None:
        leaf_writer = _box_writer if "shape" in description else _one_hot_writer
        return leaf_writer(description, name, offset)
    writers = []
    for key, part in children:
        if size := flat_size(part):
            writers.append((key, writer(part, joined(name, key), offset)))
            offset += size

    def write(value: Any, row: np.ndarray) -> None:
        for key, write_part in writers:
            try:
                part = value[key]
            except (LookupError, TypeError) as error:
                missing = f"{name} has no part {key!r}, which its space has: got {value!r:.200}"
                raise ObservationError(missing) from error
            write_part(part, row)

    return write


def _single_test(description: Description) -> Callable[[Any], bool]:
    """A quick test that passes the usual forms of one observation, and never a batch."""
    if (children := _children(description)) is None:
        axes = (
            len(description["shape"]) if "shape" in description else np.ndim(_counts(description))
        )
        return lambda value: type(value) is int or getattr(value, "ndim", None) == axes
    key, part = next((c for c in children if not _is_left_out(c[1])), (0, {}))
    test, count = _single_test(part), len(children)
    if "dict" in description:
        return lambda value: type(value) is dict and key in value and test(value[key])
    return lambda value: type(value) is tuple and len(value) == count and test(value[key])


def _batch_flattener(description: Description) -> Callable[[Any], np.ndarray]:
    """A function that flattens a batch with an array for each part, and raises on any other."""
    size = flat_size(description)
    if (children := _children(description)) is not None:
        parts = [(key, _batch_flattener(part)) for key, part in children if flat_size(part)]

        def side_by_side(batch: Any) -> np.ndarray:
            by_place = "tuple" in description and type(batch) is tuple
            if not (len(batch) == len(children) if by_place else isinstance(batch, Mapping)):
                raise TypeError
            return np.hstack([flatten(batch[key]) for key, flatten in parts])

        return side_by_side

    def flatten(batch: Any) -> np.ndarray:
        array = np.asarray(batch)
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise TypeError
        if "shape" in description:
            return array.reshape(len(array), size).astype(np.float32, copy=False)
        counts = np.ravel(_counts(description))
        choices = array.reshape(len(array), len(counts)) - np.ravel(description["start"])
        if not ((choices >= 0) & (choices < counts) & (choices % 1 == 0)).all():
            raise ValueError
        rows = np.zeros((len(array), size), np.float32)
        np.put_along_axis(rows, choices.astype(int) + counts.cumsum() - counts, 1, 1)
        return rows

    return flatten


def flattener(description: Description) -> Callable[[Any], np.ndarray]:
    """A function from a raw observation to float32 `[size]`, or a batch to `[batch, size]`."""
    write, size = writer(description), flat_size(description)

    is_single, as_batch = _single_test(description), _batch_flattener(description)

    def flatten(observation: Any) -> np.ndarray:
        if not is_single(observation) and is_batch(description, observation):
            with contextlib.suppress(LookupError, TypeError, ValueError):  # row by row says why
                return as_batch(observation)
            rows = [flatten(one) for one in each(description, observation)]
            return np.array(rows) if rows else np.zeros((0, size), np.float32)
        write(observation, row := np.zeros(size, np.float32))
        return row

    return flatten


def choices_in(discrete: Any, given: Any) -> Any:
    """An element of a `Discrete` space, or a vector of them, counted from 0; or else None."""
    if isinstance(given, _WHOLE):
        choice = int(given) - discrete["start"]
        return np.intp(choice) if 0 <= choice < discrete["n"] else None
    with contextlib.suppress(TypeError, ValueError):
        choices = as_array(given) - discrete["start"]
        if choices.ndim == 1 and ((choices >= 0) & (choices < discrete["n"])).all():
            return None if (choices % 1).any() else choices.astype(np.intp)
    return None


def as_vectors(observation: Any) -> np.ndarray:
    """The `flattener` for observations that are vectors already. A number is a vector of one."""
    array = as_array(observation) if hasattr(observation, "detach") else observation
    array = np.asarray(array, np.float32)
    return array if array.ndim else array[None]


def _is_left_out(description: Description) -> bool:
    children = _children(description)
    if children is None:
        return "left_out" in description or 0 in description.get("shape", ())
    return all(_is_left_out(part) for _, part in children)


def is_batch(description: Description, observation: Any) -> bool:
    """Whether these are several observations: in a list, or as a vector environment gives them."""
    if (children := _children(description)) is None:
        axes = (
            len(description["shape"]) if "shape" in description else np.ndim(description["start"])
        )
        try:
            return np.ndim(observation) > axes
        except ValueError:  # ragged, so it holds more than this part
            return True
    if not isinstance(observation, Iterable) or isinstance(observation, str):
        return False  # flattening says what is wrong
    key, part = next(child for child in children if not _is_left_out(child[1]))
    if isinstance(observation, Mapping):
        return key in observation and is_batch(part, observation[key])
    if "dict" in description or not isinstance(observation, tuple | list | np.ndarray):
        return True
    if len(observation) != len(children):
        return True
    listed = not isinstance(observation, tuple) and isinstance(observation[key], tuple)
    return (listed and "tuple" not in part) or is_batch(part, observation[key])


def each(description: Description, batch: Any) -> Iterable[Any]:
    """The single observations in a batch."""
    children = _children(description) or []
    by_place = "tuple" in description and type(batch) is tuple and len(batch) == len(children)
    if not by_place and not ("dict" in description and isinstance(batch, Mapping)):
        return batch
    parts = {key: each(part, batch[key]) for key, part in children if not _is_left_out(part)}
    rows = (dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True))
    return (tuple(map(row.get, range(len(batch)))) for row in rows) if by_place else rows
