"""Writes seeded random functions of one whole number, which keep their state in an object."""

import importlib.util
import random

PRELUDE = """
import copy

class Box:
    def __init__(self, value):
        self.value, self.items = value, []

def counted(items, log):
    for item in items[:5]:
        log.append(len(log) % 7)
        yield item
"""

FORMS = {
    "i": [
        *("({i} + {i})", "({i} - {i})", "({i} * {i} % 1009)", "({i} // {i})", "({i} % {i})"),
        *("({i} & {i})", "({i} ^ {i})", "({i} >> {i} % 5)", "(-{i})", "abs({i})", "len({l})"),
        *("{l}[{i}]", "{l}[-1]", "d[{i} % 5]", "d.get({i} % 5, {i})", "sum({l})", "min({i}, {i})"),
        *("({i} if {b} else {i})", "({i} or {i})", "({i} + {b})", "int({f} % 50)", "{l}.pop()"),
        *("round({f} % 50)", "max({l}, default={i})", "{l}.count({i})", "inner({i})", "box.value"),
        *("next((v for v in {l} if v > {i}), {i})", "sum(v * {i} % 9 for v in {l})", "len(s)"),
    ],
    "f": [
        *("({f} + {f})", "({f} - {i})", "({i} / {i})", "({f} * {f} % 1e6)", "({f} // {f})"),
        *("({f} % {f})", "abs({f})", "round({f}, 2)", "max({f}, {i})", "({f} if {b} else {i})"),
    ],
    "b": [
        *("({i} < {i})", "({i} <= {f} < {i})", "({u} == {u})", "({u} is None)", "(not {u})"),
        *("({b} and {b})", "({b} or {b})", "({i} in {l})", "({i} in d)", "({l} < {l})"),
        *("({l} is {l})", "isinstance({u}, int)", "any(v == {i} for v in {l})", "({i} in s)"),
        *("(({i}, {f}) >= ({i}, {f}))", "({u} in ('a', 1, None))"),
    ],
    "l": [
        *("[{i}, {i}]", "{l}[{i} % 4:]", "{l}[::-1]", "({l} + {l})[:9]", "sorted({l})", "list(s)"),
        *("[v + {i} % 5 for v in {l}[:6] if {b}]", "list(d.values())", "box.items", "{l}.copy()"),
        *("({l} if {b} else {l})", "list(range({i} % 5))", "copy.deepcopy(box).items"),
    ],
    "u": ["{i}", "{f}", "{b}", "({u} or {u})", "({u} and {u})", "({u} if {b} else {u})"],
}
LEAVES = {
    "i": ["a", "b", "n", "0", "1", "2", "-3", "7"],
    "f": ["x", "0.0", "0.5", "-2.25", "0.1"],
    "b": ["flag", "True", "(a < b)"],
    "l": ["p", "q", "p", "q", "[]"],
    "u": ["u", "w", "None", "'a'", "''", "(a, x)"],
}
STATEMENTS = [
    *("a = {i} % 101", "b = {i} % 103 - 50", "a, b = b, {i} % 11", "b -= {i} % 7", "x = {f}"),
    *("u = {u}", "w = {u}", "flag = {b}", "p = {l}", "q = {l}", "p.append({i} % 99)"),
    *("q[{i} % 3] = {i} % 99", "p += {l}[:2]", "del p[:{i} % 9]", "d[{i} % 5] = {i} % 99"),
    *("d.pop({i} % 5, None)", "s.add({i} % 40)", "s.discard({i} % 40)", "box.items = {l}"),
    *("box = Box({i} % 99)", "box.value = {i} % 99", "q.insert({i}, {i} % 99)", "p, q = q, p"),
    *("log.append({u})", "a, *q = {l}", "if {b}: return log, {u}", "assert {b} or {b} or n"),
]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def fill(self, form, depth):
        first, *rest = form.split("{")
        return first + "".join(self.expression(part[0], depth) + part[2:] for part in rest)

    def expression(self, kind, depth):
        if depth <= 0 or self.rng.random() < 0.3:
            return self.rng.choice(LEAVES[kind])
        return self.fill(self.rng.choice(FORMS[kind]), depth - 1)

    def block(self, count, depth, in_loop=False):
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        def body(looping=in_loop):
            return self.block(self.rng.randint(1, 3), depth - 1, looping)

        kind = self.rng.randrange(10) if depth else 9
        if kind == 0:
            return [self.fill("if {b}:", 2), *body(), "else:", *body()]
        if kind == 1:
            items = self.rng.choice(["{l}[:4]", "range({i} % 4)", "counted({l}, log)"])
            return [self.fill(f"for a in {items}:", 1), *body(True), "else:", *body()]
        if kind == 2:
            test = self.fill("while (turns := turns + 1) < 9 and {b}:", 1)
            return [test, *body(True)]
        if kind in (3, 4):
            caught = self.rng.choice(["LookupError", "ZeroDivisionError", "Exception"])
            return ["try:", *body(), f"except {caught}:", *body()]
        if kind == 5 and in_loop:
            return [self.fill("if {b}: ", 1) + self.rng.choice(["break", "continue"])]
        return [self.fill(self.rng.choice(STATEMENTS), 2)]

    def function(self, name, statements):
        lines = [
            f"def {name}(n, state):",
            "    a, b, x, flag, u, w, turns, log = n, 3, n / 4, n > 2, None, 1, 0, []",
            "    p, q, d, s, box = state.value or ([1, n, 3], [4, 5, 6], {1: n}, {n}, Box(n))",
            "    def inner(v):",
            "        nonlocal b",
            "        b = (b + v) % 17",
            "        return a + b",
        ]
        for _ in range(statements):
            lines += ["    try:", *(f"    {line}" for line in self.block(1, 2))]
            lines += ["    except Exception:", "        log.append('raised')"]
        lines += ["    state.value = p[:] if len(p) % 2 else p, q, d, s, box"]
        return "\n".join([*lines, "    return log, a, b, x, flag, u, w, p, q, p is q, d, list(s)"])


def random_program(seed, folder, statements):
    """A function of a number and a `Box`, and that class."""
    path = folder / f"random_program_{seed}.py"
    path.write_text(f"{PRELUDE}\n{Writer(seed).function('function', statements)}\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.function, module.Box
