"""The dicts of the module `collections`."""

import collections
from typing import Any

from fastdqn.envs.compiled.compiler.registry import fresh, model, overload
from fastdqn.envs.compiled.library.dicts import Dict, filled_dict, new_dict
from fastdqn.envs.compiled.library.intrinsics import unsupported


@model(collections.defaultdict)
class DefaultDict(Dict):
    default_factory: Any

    def __missing__(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError("the dict has no such key")
        self[key] = value = self.default_factory()
        return value


@overload(collections.defaultdict)
@fresh
def make_default_dict(factory: Any = None, other: Any = (), /, **more: Any) -> Any:
    made = filled_dict(DefaultDict, other, more)
    made.default_factory = factory
    return made


@model(collections.OrderedDict)
class OrderedDict(Dict):
    def move_to_end(self, key: Any, last: bool = True) -> None:
        value, others = self.pop(key), [] if last else list(self.items())
        if others:
            self.clear()
        self[key] = value
        self.update(others)

    def popitem(self, last: bool = True) -> Any:
        return super().popitem() if last or not self else self._pop_at(0)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, collections.OrderedDict) and list(self) != list(other):
            return False
        return super().__eq__(other)


@overload(collections.OrderedDict)
@fresh
def make_ordered_dict(other: Any = (), /, **more: Any) -> Any:
    return filled_dict(OrderedDict, other, more)


@model(collections.Counter)
class Counter(Dict):
    def __missing__(self, _key: Any) -> int:
        return 0

    def __delitem__(self, key: Any) -> None:
        if key in self:
            super().__delitem__(key)

    def _count(self, items: Any, sign: int) -> None:
        if isinstance(items, dict):
            for key, count in items.items():
                self[key] += sign * count
        else:
            for key in iter(items):
                self[key] += sign

    def update(self, other: Any = (), /, **more: Any) -> None:
        self._count(other, 1)
        self._count(more, 1)

    def subtract(self, other: Any = (), /) -> None:
        self._count(other, -1)

    def total(self) -> Any:
        return sum(self.values())

    def most_common(self, n: Any = None) -> Any:
        pairs = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return pairs if n is None else pairs[: max(n, 0)]

    def elements(self) -> Any:
        return (key for key, count in self.items() for _ in range(count))

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, collections.Counter):
            return super().__eq__(other)
        return all(self[key] == other[key] for one in (self, other) for key in one)

    def __or__(self, _other: Any) -> Any:
        return unsupported("| of Counters is not supported; write a loop")

    __ior__ = __or__


@overload(collections.Counter)
@fresh
def make_counter(items: Any = (), /, **more: Any) -> Any:
    made = new_dict(Counter, ())
    made.update(items, **more)
    return made
