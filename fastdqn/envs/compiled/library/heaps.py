"""`heapq` and `bisect`. They make CPython's own comparisons, which decide among equal items."""

import bisect
import heapq
from typing import Any

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Item, overload


def _rise(heap: Any, top: int, place: int) -> None:
    item = heap[place]
    while place > top and item < heap[parent := (place - 1) >> 1]:
        heap[place], place = heap[parent], parent
    heap[place] = item


def _sink(heap: Any, top: int) -> None:
    """Down to a leaf, and then up to its place."""
    item, place = heap[top], top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap[place] = item
    _rise(heap, top, place)


@overload(heapq.heappush)
def push(heap: Any, item: Item) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@overload(heapq.heapreplace)
def replace(heap: Any, item: Item) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@overload(heapq.heappop)
def pop(heap: Any) -> Any:
    last = heap.pop()
    return replace(heap, last) if heap else last


@overload(heapq.heappushpop)
def push_and_pop(heap: Any, item: Item) -> Any:
    return replace(heap, item) if heap and heap[0] < item else item


@overload(heapq.heapify)
def heapify(heap: Any) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top)


def _best(reverse: bool) -> Any:
    return lambda n, iterable, key=None: sorted(iterable, key=key, reverse=reverse)[: max(n, 0)]


def _bisector(right: bool) -> Any:
    def find(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
        if lo < 0:
            raise ValueError("lo must be non-negative")
        low, high = int(lo), len(a) if hi is None else int(hi)
        while low < high:
            middle = (low + high) // 2
            own = a[middle] if key is None else key(a[middle])
            goes_after = not x < own if right else own < x
            low, high = (middle + 1, high) if goes_after else (low, middle)
        return low

    return find


def _inserter(find: Any) -> Any:
    def insert(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
        a.insert(find(a, x if key is None else key(x), lo, hi, key=key), x)

    return insert


OVERLOADS.update(
    {
        heapq.nsmallest: _best(False),
        heapq.nlargest: _best(True),
        bisect.bisect_left: _bisector(False),
        bisect.bisect_right: _bisector(True),
        bisect.insort_left: _inserter(bisect.bisect_left),
        bisect.insort_right: _inserter(bisect.bisect_right),
    }
)
