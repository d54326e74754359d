"""How the numbers of a pandas table are laid out in arrays."""

import dataclasses
import weakref
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Unsupported, constant
from fastdqn.envs.compiled.compiler.types import NUMBERS
from fastdqn.envs.compiled.compiler.world import Opaque

ADVICE = "take the numbers out in __init__, with to_numpy()"
OTHER = Opaque(type("date or text from a table", (), {"__module__": "builtins"}))
"""Stands for any item that is no number."""

SNAPSHOTS: dict[int, dict[str, Any]] = {}


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each column's name, and its block and row there; or None, if it holds no numbers.

    If it `is_one_array`, pandas gives its `values` with no copy.
    """

    names: tuple[Any, ...]
    places: tuple[tuple[int, int] | None, ...]
    is_one_array: bool


def _holds_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.type in NUMBERS


def _first_label(index: Any) -> int | None:
    """That of an index that counts up by one."""
    first = int(index[0]) if len(index) and index.dtype.kind in "iu" else 0
    counts = index.dtype.kind in "iu" and np.array_equal(index, first + np.arange(len(index)))
    return first if counts else None


def _table_fields(frame: Any) -> dict[str, Any]:
    groups: dict[Any, list[Any]] = {}
    places = []
    for _, column in frame.items():
        if usable := _holds_numbers(column.dtype) and frame.columns.is_unique:
            groups.setdefault(column.dtype, []).append(column.to_numpy())
        places.append(
            (list(groups).index(column.dtype), len(groups[column.dtype]) - 1) if usable else None
        )
    alike = len(groups) == 1 and all(places)
    is_view = alike and np.may_share_memory(frame.to_numpy(), frame.iloc[:, 0].to_numpy())
    layout = Layout(tuple(frame.columns.tolist()), tuple(places), is_view)
    blocks = tuple(np.stack(columns) for columns in groups.values())
    return {"layout": layout, "picked": None, "blocks": blocks, "length": len(frame)}


def _column_fields(series: Any) -> dict[str, Any]:
    items = series.to_numpy() if _holds_numbers(series.dtype) else OTHER
    return {"data": items, "length": len(series)}


def snapshot(original: Any) -> dict[str, Any]:
    """The fields of the stand-in for a `DataFrame` or a `Series`, which are worked out once."""
    if (key := id(original)) not in SNAPSHOTS:
        fields = _table_fields(original) if original.ndim == 2 else _column_fields(original)
        SNAPSHOTS[key] = fields | {"first": _first_label(original.index)}
        weakref.finalize(original, SNAPSHOTS.pop, key, None)
    return SNAPSHOTS[key]


@constant
def has_column(layout: Layout, name: Any) -> bool:
    return name in layout.names


@constant
def has_only_numbers(layout: Layout) -> bool:
    return all(layout.places)


@constant
def column_names(layout: Layout) -> tuple[Any, ...]:
    return layout.names


@constant
def is_one_array(layout: Layout) -> bool:
    return layout.is_one_array


@constant
def place_of(layout: Layout, name: Any) -> Any:
    if name not in layout.names:
        raise Unsupported(f"a table has no column {name!r}, or that is not supported; {ADVICE}")
    return layout.places[layout.names.index(name)]


@constant
def common_dtype(a: Any, b: Any) -> Any:
    """The dtype of a row that has items of both."""
    if a is None or a == b:
        return b
    return np.dtype(object) if "b" in (a.kind, b.kind) else np.promote_types(a, b)
