"""Small arrays of a fixed shape, such as `torch.stack([x, y])`: one symbol for each entry.

An array has the shape that it would have for one environment. Code that was written for a batch
has one axis more, and means the same wherever it counts axes from the end, or the array has just
one. Elsewhere the two readings could differ, and `axis` refuses them.

Entries are moved by running torch's own function on their numbers, so the rules are torch's.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..dtypes import FLOAT32
from ..lazy_torch import Tensor, torch
from . import tables
from .registry import SHAPED, shaped
from .symbol import Symbol, Traced, TraceError, Value, cast, common, constant, dtype_of, plain

MOST_ENTRIES = 4096


class Array(Traced):
    """The `cells` whose numbers are in `places`. A view shares the cells of its base.

    It is not `writable` if an index picked it at run time, since the base would not change.
    """

    def __init__(self, cells: list[Symbol], places: Tensor, writable: bool = True) -> None:
        self.cells, self.places, self.writable = cells, places, writable
        self.shape, self.own_dtype = places.shape, cells[0].own_dtype if cells else FLOAT32

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Value:
        return moved(self, lambda places: places.permute(*reversed(range(self.ndim))))

    @property
    def mT(self) -> Value:
        return moved(self, lambda places: places.mT)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[axis(dim, self.ndim)]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return iter(moved(self, torch.unbind))

    def __copy__(self, _memo: Any = None) -> "Array":
        return array_of(entries_of(self), self.shape)

    __deepcopy__ = copy = __copy__


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape that has too many entries to trace one by one."""
    if math.prod(shape) > MOST_ENTRIES:
        raise TraceError(
            f"a vector may have at most {MOST_ENTRIES} entries, not {math.prod(shape)}; "
            "index a table before you compute with it"
        )


def array_of(entries: Iterable[Value], shape: Sequence[int]) -> Value:
    """The array with these entries, in their promoted type; or with no axes, the one entry."""
    check_size(shape)
    cells = common(*listed) if (listed := list(entries)) else []
    return Array(cells, torch.arange(len(cells)).view(*shape)) if len(shape) else cells[0]


def shape_of(value: Any) -> tuple[int, ...]:
    """That of a traced or constant array, and () for anything else."""
    return tuple(value.shape) if isinstance(value, Array) or tables.is_table(value) else ()


def is_array(value: Any) -> bool:
    """Whether `value` has entries. A constant with just one counts as a number."""
    return isinstance(value, Array) or math.prod(shape_of(value)) != 1


def entries_of(value: Value) -> list[Value]:
    """The entries of an array, a constant or a single value, in row-major order."""
    if isinstance(value, Array):
        return [value.cells[place] for place in value.places.flatten().tolist()]
    if tables.is_table(value):
        check_size(value.shape)
        numbers, dtype = tables.as_numpy(value)
        return [constant(number, dtype) for number in numbers.ravel().tolist()]
    return [cast(value, dtype_of(value))]


def as_array(value: Value) -> Array:
    """`value` as an array, which has no axes if it is a single value."""
    if isinstance(value, Array):
        return value
    cells = entries_of(value)
    return Array(cells, torch.arange(len(cells)).view(shape_of(value)))


def axis(dim: Any, count: int) -> Any:
    """The `dim` among `count` axes. Of a vector, 0, 1 and -1 all mean the one axis."""
    if isinstance(dim, tuple | list):
        return tuple(axis(each, count) for each in dim)
    if dim is not None and dim > 0 and count > 1:
        raise TraceError(
            f"axis {dim} would be another one in a batch of environments; "
            "count from the end, as in dim=-1"
        )
    return 0 if dim == 1 else dim


def moved(value: Value, move: Callable[[Tensor], Any]) -> Value:
    """What `move`, a function that only rearranges a tensor, makes of `value`."""
    array = as_array(value)

    def result(places: Tensor) -> Value:
        if not places.dim():
            return array.cells[int(places)]
        check_size(places.shape)
        view = Array(array.cells, places, array.writable)
        shares = places.untyped_storage().data_ptr() == array.places.untyped_storage().data_ptr()
        return view if shares else view.__copy__()

    found = move(array.places)
    return tuple(map(result, found)) if isinstance(found, tuple) else result(found)


def spread(value: Value, shape: Sequence[int]) -> list[Symbol]:
    """The entries of `value`, broadcast to `shape`."""
    return entries_of(moved(value, lambda places: places.expand(tuple(shape))))


def for_each_entry(rule: Callable[..., Value], *args: Any, **kwargs: Any) -> Value:
    """`rule`, which takes single values, on each entry of its broadcast arguments."""
    given = [*args, *kwargs.values()]
    shapes = [shape_of(value) for value in given if is_array(value)]
    for value in filter(is_array, given):
        rows, *rest = shape_of(value)
        if not isinstance(value, Array) and rest == [1] and (rows,) in shapes:
            raise TraceError(
                "a vector and a constant column would make a matrix; leave out `[:, None]`, or "
                "for a matrix write vector[None]"
            )
    check_size(shape := np.broadcast_shapes(*shapes))
    count = len(args)
    columns = [spread(v, shape) if is_array(v) else itertools.repeat(v) for v in given]
    results = [
        rule(*row[:count], **dict(zip(kwargs, row[count:], strict=True)))
        for row in zip(*columns, strict=False)
    ]
    return array_of(results, shape)


@shaped("elementwise")
def _elementwise(rule: Callable[..., Value], name: str, /, *args: Any, **kwargs: Any) -> Value:
    """The operation `name`, where some argument is neither a symbol nor a number."""
    if name in ("to", "type", "type_as"):  # only the type of the other counts
        args = args[0], *(getattr(v, "dtype", v) if is_array(v) else v for v in args[1:])
    if name == "is_floating_point":
        return rule(*args)
    if any(map(is_array, (*args, *kwargs.values()))):
        return for_each_entry(rule, *args, **kwargs)
    return rule(*args, **kwargs)


@shaped("single")
def _single(value: Array) -> Value:
    return entries_of(value)[0] if value.numel() == 1 else value


def _joined(join: str, more: int, tensors: Any, dim: int = 0) -> Value:
    cells, parts = list[Symbol](), []
    for value in tensors:
        entries, shape = entries_of(value), shape_of(value)
        parts.append(torch.arange(len(entries)).view(shape) + len(cells))
        cells += entries
    if not more and not all(part.dim() for part in parts):
        raise TraceError("cat joins vectors; write x[..., None] for a single value, or torch.stack")
    places = getattr(torch, join)(parts, axis(dim, parts[0].dim() + more))
    return array_of([cells[place] for place in places.flatten().tolist()], places.shape)


shaped("stack")(functools.partial(_joined, "stack", 1))
shaped("cat concat concatenate")(functools.partial(_joined, "cat", 0))


def rearranged(name: str, dims: slice, /, input: Value, *args: Any, **kwargs: Any) -> Value:
    """The tensor method `name`, of whose arguments `dims` are axes."""
    count, given = len(shape_of(input)) + (name == "unsqueeze"), list(map(plain, args))
    if any(isinstance(value, Traced) for value in (*given, *kwargs.values())):
        raise TraceError(f"`{name}` takes plain numbers here, not tensors")
    if name == "flip" and "dim" in kwargs:  # numpy's `axis`
        kwargs["dims"] = kwargs.pop("dim")
    given[dims] = axis(given[dims], count)
    kwargs = {key: axis(v, count) if "dim" in key else v for key, v in kwargs.items()}
    return moved(input, lambda places: getattr(places, name)(*given, **kwargs))


for _names, _dims in {
    "reshape expand repeat tile ravel contiguous t diagonal": slice(0),
    "squeeze unsqueeze flatten flip transpose swapaxes permute movedim unbind": slice(None),
    "unflatten narrow": slice(1),
    "split chunk repeat_interleave": slice(1, 2),
}.items():
    for _name in _names.split():
        shaped(_name)(functools.partial(rearranged, _name, _dims))
shaped("expand_as")(lambda x, other: SHAPED["expand"](x, shape_of(other)))
