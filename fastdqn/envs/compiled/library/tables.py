"""pandas's `DataFrame` and `Series`, for reading numbers by position, label and column.

pandas is never imported here. `declare` registers the stand-ins if the user's code has imported it.
"""

import sys
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Immutable, field_names, model
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    is_constant,
    is_number,
    position,
    unsupported,
)
from fastdqn.envs.compiled.library.sequences import View
from fastdqn.envs.compiled.library.table_layout import (
    ADVICE,
    OTHER,
    SNAPSHOTS,
    column_names,
    common_dtype,
    has_column,
    has_only_numbers,
    is_one_array,
    place_of,
    snapshot,
)


class _Pandas(Immutable, View):
    """`first` is the label of the first row, or None unless the labels count up by one."""

    length: int
    first: Any

    iloc = iat = property(lambda self: _Indexer(self, False))
    loc = at = property(lambda self: _Indexer(self, True))
    values = property(lambda self: self.to_numpy())

    def __len__(self) -> int:
        return self.length

    def __eq__(self, _other: Any = None) -> Any:
        unsupported(f"a table cannot be tested or compared in compiled code; {ADVICE}")

    __bool__ = __contains__ = __eq__

    def __array__(self) -> Any:
        return self.to_numpy()

    def _rows(self, index: Any, by_label: bool) -> Any:
        """A position; or for a slice, the first position and how many there are."""
        if by_label and self.first is None:
            unsupported("a table's index is not 0, 1, 2...; use iloc, or reset_index in __init__")
        if isinstance(index, slice):
            if index.step is not None:
                unsupported(f"a table's slice cannot have a step in compiled code; {ADVICE}")
            if by_label:
                start = None if index.start is None else max(index.start - self.first, 0)
                stop = None if index.stop is None else max(index.stop + 1 - self.first, 0)
                return self._rows(slice(start, stop), False)
            part = index._range(self.length)
            return part.start, part.size
        if not is_number(index) or (by_label and not isinstance(index, int | np.integer)):
            unsupported(f"a table's rows are taken by an integer or a slice; {ADVICE}")
        if by_label and not 0 <= as_index(index) - self.first < self.length:
            raise KeyError("the table has no row with this label")
        return as_index(index) - self.first if by_label else position(index, self.length)

    def _label(self, start: int) -> Any:
        return None if self.first is None else self.first + start

    @classmethod
    def from_python(cls, original: Any, name: str) -> Any:
        return snapshot(original)[name]


class _Indexer(Immutable):
    owner: Any
    by_label: bool

    def __getitem__(self, index: Any) -> Any:
        return self.owner._take(index, self.by_label)

    def __setitem__(self, _index: Any, _value: Any) -> None:
        unsupported(f"a table cannot be changed in compiled code; {ADVICE}")


class Column(_Pandas):
    data: Any

    shape, size = property(lambda self: (self.length,)), property(_Pandas.__len__)

    def _at(self, place: int) -> Any:
        return self.data[place] if isinstance(self.data, np.ndarray) else OTHER

    def _take(self, index: Any, by_label: bool) -> Any:
        if not isinstance(index, slice):
            return self._at(self._rows(index, by_label))
        start, size = self._rows(index, by_label)
        return Column(size, self._label(start), self.data[start : start + size])

    def __getitem__(self, index: Any) -> Any:
        return self._take(index, not isinstance(index, slice))

    def _iterate(self) -> Any:
        return self.tolist()

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)

    def tolist(self) -> Any:
        return self.data.tolist()

    def sum(self) -> Any:
        return np.nansum(self.data)

    def mean(self) -> Any:
        return np.nanmean(self.data) if self.length else np.nan

    def min(self) -> Any:
        return np.nanmin(self.data) if self.length else np.nan

    def max(self) -> Any:
        return np.nanmax(self.data) if self.length else np.nan

    def std(self, *, ddof: int = 1) -> Any:
        return self.data[self.data == self.data].std(ddof=ddof) if self.length else np.nan

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        return fields["data"] if isinstance(fields["data"], np.ndarray) else NotImplemented


class Table(_Pandas):
    """`blocks` has an array for each dtype, with a row for each column. `picked` names columns."""

    layout: Any
    picked: Any
    blocks: Any

    shape = property(lambda self: (self.length, len(self._iterate())))
    columns = property(lambda self: Names(self))

    def _iterate(self) -> Any:
        return column_names(self.layout) if self.picked is None else self.picked

    def __contains__(self, name: Any) -> bool:
        return has_column(self.layout, name) if self.picked is None else name in self.picked

    def _column(self, name: Any) -> Any:
        if self.picked is not None and name not in self.picked:
            raise KeyError("the table has no such column")
        place = place_of(self.layout, name)
        data = OTHER if place is None else self.blocks[place[0]][place[1]]
        return Column(self.length, self.first, data)

    __getattr__ = _column

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._take(key, False)
        if isinstance(key, list):
            return Table(self.length, self.first, self.layout, list(key), self.blocks)
        if not isinstance(key, str) and not is_constant(key):
            unsupported(f"a table's columns are taken by a name or a list of names; {ADVICE}")
        return self._column(key)

    def _take(self, index: Any, by_label: bool) -> Any:
        if isinstance(index, tuple):
            rows, columns = index
            if isinstance(columns, slice):
                if columns.start is None and columns.stop is None and columns.step is None:
                    return self._take(rows, by_label)
                if by_label:
                    unsupported(f"loc cannot take a slice of columns in compiled code; {ADVICE}")
            key = columns if by_label else self._iterate()[columns]
            key = list(key) if isinstance(columns, slice) else key
            if isinstance(key, list):
                return self._take(rows, by_label)[key]
            return self[key]._take(rows, by_label)
        if not isinstance(index, slice):
            return Row(self, self._rows(index, by_label), self._row_dtype())
        start, size = self._rows(index, by_label)
        blocks = tuple(block[:, start : start + size] for block in self.blocks)
        return Table(size, self._label(start), self.layout, self.picked, blocks)

    def _row_dtype(self) -> Any:
        dtype = None
        if self.picked is None:
            for block in self.blocks:
                dtype = common_dtype(dtype, block.dtype)
            return dtype if has_only_numbers(self.layout) else np.dtype(object)
        for name in self.picked:
            data = self._column(name).data
            dtype = common_dtype(
                dtype, data.dtype if isinstance(data, np.ndarray) else np.dtype(object)
            )
        return np.dtype(object) if dtype is None else dtype

    def to_numpy(self, dtype: Any = None) -> Any:
        if self.picked is None and is_one_array(self.layout):
            return np.asarray(self.blocks[0].T, dtype)
        return np.array([self._column(name).data for name in self._iterate()], dtype).T

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        if fields["picked"] is not None:
            return NotImplemented
        each = zip(fields["layout"].names, fields["layout"].places, strict=True)
        return {name: fields["blocks"][at[0]][at[1]] for name, at in each if at}


def _in_row(item: Any, dtype: Any) -> Any:
    return dtype.type(item) if dtype.kind != "O" and is_number(item) else item


class Names(Immutable):
    """`table.columns`."""

    table: Any

    __eq__ = __bool__ = _Pandas.__eq__

    def _iterate(self) -> Any:
        return self.table._iterate()

    def __len__(self) -> int:
        return len(self.table._iterate())

    def __contains__(self, name: Any) -> bool:
        return self.table.__contains__(name)


class Row(Immutable):
    """Its numbers are cast to the `dtype` that they have in common, if there is one."""

    table: Any
    place: int
    dtype: Any

    values, __eq__, __bool__ = _Pandas.values, _Pandas.__eq__, _Pandas.__eq__
    __array__ = _Pandas.__array__

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list):
            return Row(self.table[key], self.place, self.dtype)
        return _in_row(self.table._column(key)._at(self.place), self.dtype)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if self.table.__contains__(key) else default

    __getattr__ = __getitem__

    def to_numpy(self, dtype: Any = None) -> Any:
        return np.array([self[name] for name in self.table._iterate()], dtype)


def declare() -> None:
    """Register the stand-ins if pandas has been imported, and read all tables afresh."""
    SNAPSHOTS.clear()
    if pandas := sys.modules.get("pandas"):
        model(pandas.DataFrame)(Table)
        Names.models = pandas.Index
        Row.models = model(pandas.Series)(Column).models


def comparable(value: Any) -> Any:
    """A table as a dict of arrays, a series as an array, and anything else as it is."""
    for cls in (Table, Column):
        if type(value) is cls.models:
            return cls.to_python({name: cls.from_python(value, name) for name in field_names(cls)})
    return value
