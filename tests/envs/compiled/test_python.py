"""Compiled Python does what CPython does, or is refused with a reason."""

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import random
from typing import NamedTuple

import numpy as np
import pytest

from fastdqn.envs.compiled.compiler.link import NotCompilable
from tests.envs.compiled.harness import check, compiled
from tests.envs.compiled.random_programs import random_program

NUMBERS = [(0,), (1,), (3,), (7,)]


def set_operations(a, b, steps):
    seen = []
    for kind, items in steps:
        if kind == 0:
            a = a | b
        elif kind == 1:
            a = a - set(items)
        elif kind == 2:
            a ^= b
        elif kind == 3:
            a -= b
        elif kind == 4:
            b = set(items)
        elif kind == 5:
            b = a & b | {(1, 2), (-1, 4), (9, 9)}
        elif a:
            b.add(a.pop())
        seen += [list(a), list(b)]
    return seen


def test_sets_keep_cpythons_order():
    rng = random.Random(0)

    def cells():
        return [(rng.randrange(-2, 8), rng.randrange(8)) for _ in range(rng.choice([2, 6, 40]))]

    steps = ([(rng.randrange(7), cells()) for _ in range(25)] for _ in range(12))
    check(set_operations, *((set(cells()), set(cells()), own) for own in steps))


def logged(log, count):
    for number in range(count):
        log.append(number)
        yield number
    yield from (-1, -2)


def generators(n):
    log, unique = [], [1]
    for item in logged(log, n):
        log.append(10 * item)
        if item == 3:
            break
    unique.extend(x % 3 for x in range(n) if x % 3 not in unique)
    odd = filter(lambda x: x % 2, logged(log, n))
    pairs = list(zip("ab", odd, strict=False))
    turned = [list(row) for row in zip(*[[1, 2], [3, n]][::-1], strict=False)]
    choices = list(itertools.combinations(range(n), 2)), list(itertools.product((0, n), repeat=2))
    return log, unique, pairs, turned, choices, list(itertools.accumulate(range(n)))


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclasses.dataclass
class Board:
    rows: list
    owner: object = None


def digits(a, b, c):
    return 100 * a + 10 * b + c


def containers(n):
    groups, counts = collections.defaultdict(list), collections.Counter(x % 3 for x in range(n))
    for number in range(n):
        groups[f"group {number % 2}"].append(number)
    heap, ordered = [(number * 7 % 5, number) for number in range(n + 2)], [1, 3, 5]
    heapq.heapify(heap)
    bisect.insort(ordered, n)
    first, *rest = ordered
    found = groups.get("group 1"), counts.most_common(2), heapq.heappop(heap), heap, first, rest
    calls = digits(**{"a": 1, "c": n, "b": 2}), functools.partial(digits, 1, c=n)(2), digits(*rest)
    return found, calls, Point(n)._replace(y=2), hash((n, n / 3, -n * 1e30))


def copies(n):
    row, array = [n], np.arange(3)
    board = Board([row, row])
    board.owner = board, array, array
    deep, shallow = copy.deepcopy(board), copy.copy(board)
    deep.rows[0].append(1)
    deep.owner[1][0] = 9
    shallow.rows.append([4])
    return deep.rows, deep.owner[0] is deep, deep.owner[2], array, board.rows


class Illegal(ValueError):
    pass


def statements(n):
    log = []
    try:
        if n == 3:
            raise Illegal
        log.append(1 // n)
    except Illegal:
        log.append("illegal")
    finally:
        log.append("done")
    match (n % 2, n):
        case (1, k) if k > 1:
            log.append(k)
    return log


@pytest.mark.parametrize("function", [generators, containers, copies, statements])
def test_constructs_agree_with_python(function):
    check(function, *NUMBERS, repeats=2)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_agree_with_python(seed, tmp_path):
    function, box = random_program(seed, tmp_path, statements=4)
    check(function, *((n, box(None)) for n in (0, 2, -4, 33)), repeats=30)


def endless(n):
    return endless(n + 1) * endless(n) if n >= 0 else 1


def test_endless_recursion_raises():
    raised, result = compiled(endless, (0,), (-1,))
    assert "nested over" in str(raised) and result == 1


VISITS = [0]


def changes_a_global(n):
    if n == 99:
        VISITS[0] += 1


def orders_strings(n):
    return list({"a", "b"} if n else {"c"})


def reuses_an_iterator(n):
    pairs = zip((1, 2), (3, n), strict=True)
    return list(pairs), list(pairs)


def changes_what_a_generator_reads(n):
    multiples = (x * n for x in range(3))
    n = 5
    return list(multiples)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (changes_a_global, "all copies of the environment share"),
        (orders_strings, "use sorted"),
        (reuses_an_iterator, "used twice"),
        (changes_what_a_generator_reads, "n changes after a generator has it"),
    ],
)
def test_what_could_differ_is_refused(function, reason):
    with pytest.raises(NotCompilable, match=reason) as refusal:
        compiled(function, *NUMBERS)
    assert refusal.value.places[-1][0] == __file__
