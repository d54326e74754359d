"""Every traced operation against torch itself, through the LLVM printer and the torch printer."""

import ctypes
import functools
import math
import operator
import sys
import traceback

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fastdqn.kernels.dtypes import INT32, DType
from fastdqn.kernels.llvm.elementwise import compile_formula
from fastdqn.kernels.tracing import checks, operations
from fastdqn.kernels.tracing.formula import Argument, symbols, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import within
from tests.kernels import random_programs

LANES, PROGRAMS = 4096, 60
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 2.0, -3.0, math.inf, -math.inf, math.nan]
WHOLE = [0, 1, -1, 2, -2, 7, -7, 2**31 - 1, -(2**31)]
TABLE, GRID = torch.tensor([0.5, -2.0, 7.0]), torch.arange(6).reshape(3, 2) * 3


def floats(arity, largest=3):
    """Every combination of special values, then both signs of sizes from 1e-3 to 10**largest."""
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 1], (arity, LANES)) * 10 ** rng.uniform(-3, largest, (arity, LANES))
    return _led_by(SPECIAL, values, torch.float32)


def integers(arity, dtype=torch.int32):
    return _led_by(WHOLE, np.random.default_rng(0).integers(-999, 999, (arity, LANES)), dtype)


def _led_by(special, values, dtype):
    grid = np.reshape(np.meshgrid(*[special] * len(values)), (len(values), -1))
    values[:, : grid.shape[1]] = grid
    return list(torch.tensor(values).to(dtype))


def conditions(arity):
    return list(torch.tensor(np.random.default_rng(0).random((arity, LANES)) < 0.5))


def by_llvm(formula, inputs):
    out = torch.full((LANES,), 77, dtype=formula.outputs[0].dtype.in_torch)
    arguments = [LANES, *(tensor.data_ptr() for tensor in (*inputs, out))]
    arguments += [table.entries.data_ptr() for table in formula.tables]
    ctypes.CFUNCTYPE(None)(compile_formula(formula))(*map(ctypes.c_int64, arguments))
    return out


def by_torch(formula, inputs):
    return to_torch(formula, torch.device("cpu"))(*([x] for x in inputs))[0][0].expand(LANES)


def check(function, inputs, rtol=1e-6, atol=1e-37):
    expected = function(*inputs)
    kinds = [x.dtype for x in inputs]
    stored = [x.int() if x.dtype == torch.bool else x for x in inputs]  # memory holds no booleans
    groups = [Argument(dtype=DType.of(x.dtype)) for x in stored]

    def traced(*groups):
        return [[function(*(x.to(kind) for (x,), kind in zip(groups, kinds, strict=True)))]]

    dtype = traced(*map(symbols, range(len(groups)), groups))[0][0].dtype
    assert dtype == expected.dtype
    kind = torch.float32 if dtype.is_floating_point else torch.int64
    formula = trace("checked", traced, groups, [Argument(dtype=DType.of(kind))])
    tolerance = {"rtol": rtol, "atol": atol} if kind == torch.float32 else {}
    for got in (
        by_llvm(formula, stored),
        by_torch(formula, stored),
        by_torch(formula.expanded(), stored),
    ):
        torch.testing.assert_close(got, expected.to(kind), equal_nan=True, **tolerance)


def named(name):
    return getattr(torch, name, None) or getattr(F, name, None) or getattr(operator, name)


BOTH_1 = "neg abs sign square floor ceil round trunc relu clone zeros_like ones_like isnan isinf"
FLOAT_1 = (
    "reciprocal sqrt rsqrt frac isfinite logical_not sin cos tan asin acos atan deg2rad rad2deg "
    "exp expm1 log log2 log10 log1p sinh cosh tanh asinh atanh sigmoid softplus nan_to_num"
)
BOTH_2 = (
    "add sub rsub mul div minimum maximum min max lt le gt ge eq ne clamp_min clamp_max heaviside "
    "logical_and logical_or logical_xor"
)
FLOAT_2 = "copysign atan2 hypot fmod remainder floor_divide"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
EXPRESSIONS = {
    "exp2": lambda x, y: torch.exp2(x.clamp(-8, 8)),
    "pos detach": lambda x, y: +x.detach(),
    "clamp": lambda x, y: x.clamp(-2, 3) + torch.clip(y, min=0.5) * x.clamp(max=y),
    "where": lambda x, y: torch.where(x > y, 1.0, y) - x.where(y > 0, y),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 3),
    "full_like": lambda x, y: torch.full_like(x, 2.5) * y,
    "rdiv": lambda x, y: 3 / x - torch.tensor(2.0) / y * 0,
    "lerp": lambda x, y: torch.lerp(x.abs().clamp(max=9), y.abs().clamp(max=9), 0.25),
    "view": lambda x, y: x.abs().view(torch.int32),
    "to float int long bool": lambda x, y: (
        x.nan_to_num(0, 9, -9).int() + y.nan_to_num(0, 9, -9).long() + x.bool().float().type_as(x)
    ),
    "angle": lambda x, y: (x + math.pi) % (2 * math.pi),
    "cell": lambda x, y: x // 0.1,
    "rounding_mode": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "small powers": lambda x, y: x**2 * x**-3 * y ** np.int64(3) * y**0 * x ** torch.tensor(2.0),
    "numpy scalars": lambda x, y: x * np.float64(0.5) * np.float32(3) * torch.tensor([2.0]),
}
WHOLE_EXPRESSIONS = {
    "invert": lambda a, b: ~a,
    "lshift rshift": lambda a, b: (a << (b & 15)) ^ (a >> (b & 31)) ^ (1 << (a & 7)),
    "constant divisors": lambda a, b: a // 3 + b % 3 + a // -4 + b % -4 + a.fmod(5),
    "divisors": lambda a, b: (a >> 1) // (b | 1) + (a >> 1) % (b | 1) + (a >> 1).fmod(b | 1),
    "square": lambda a, b: a**2,
    "promotion": lambda a, b: (a - 1) * 0.5,
    "getitem": lambda a, b: TABLE[a % 6 - 3],
    "grid": lambda a, b: GRID[a % 3, b % 2] + GRID[1, b % 2],
}


@pytest.mark.parametrize("name", f"{BOTH_1} {FLOAT_1}".split())
def test_one_float(name):
    (x,) = floats(1)
    overflowing = (x.abs() > 85) & (x.abs() < 105)  # results are flushed near the ends of float32
    check(named(name), [x.masked_fill(overflowing, 85)])


@pytest.mark.parametrize("name", f"{BOTH_2} {FLOAT_2}".split())
def test_two_floats(name):
    check(named(name), floats(2))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_float_expressions(name):
    check(EXPRESSIONS[name], floats(2))


def test_pow():
    base, exponent = floats(2, largest=1)
    check(torch.pow, [base, exponent])
    check(lambda x: x**1.7 + 2**x + x.abs() ** 0.5, [base], rtol=2e-6)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_far_from_zero(name):
    check(named(name), floats(1, largest=9), rtol=0, atol=2e-7)
    zeros = torch.arange(1, LANES + 1, dtype=torch.float64) * 250.5 * math.pi
    check(named(name), [zeros.float()])


@pytest.mark.parametrize("name", ["log", "sqrt", "atan", "asinh", "tanh", "log1p"])
def test_the_whole_range_of_float32(name):
    check(named(name), [torch.logspace(-37, 38, LANES)])


def test_hypot_does_not_overflow():
    check(torch.hypot, [torch.logspace(-30, 37, LANES), torch.logspace(-29, 36, LANES)])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers(dtype):
    for name in BOTH_1.split():
        check(named(name), integers(1, dtype))
    for name in f"{BOTH_2} {BITWISE}".split():
        check(named(name), integers(2, dtype))
    for function in WHOLE_EXPRESSIONS.values():
        check(function, integers(2, dtype))


@pytest.mark.parametrize("name", f"{BITWISE} add mul minimum maximum eq ne lt".split())
def test_conditions(name):
    check(named(name), conditions(2))
    check(lambda a, b: 2 * ~named(name)(a, b) - 0.5 * a, conditions(2))


def test_integer_division_never_traps():
    groups = [Argument(dtype=INT32)] * 2
    formula = trace("divide", lambda a, b: [[a[0] // b[0]]], groups, groups[:1])
    a, b = integers(2)
    safe = (b != 0) & ((a != -(2**31)) | (b != -1))
    assert torch.equal(by_llvm(formula, [a, b])[safe], a[safe] // b[safe])


def test_numpy_functions_mean_the_same():
    groups, (x, y) = [Argument()] * 2, floats(2)

    def function(x, y):
        return np.where(np.float32(1) == x, np.maximum(x, y), np.clip(np.arctan(y), -1, 0.5))

    formula = trace("numpy", lambda x, y: [[function(*x, *y)]], groups, groups[:1])
    np.testing.assert_allclose(by_llvm(formula, [x, y]), function(x.numpy(), y.numpy()), 1e-6)


@pytest.mark.parametrize("printer", [random_programs.by_llvm, random_programs.by_torch])
def test_random_programs(printer):
    for program in programs():
        program.check(printer)


@functools.cache
def programs():
    return [random_programs.Program(seed) for seed in range(PROGRAMS)]


def test_every_operation_is_in_the_random_programs(monkeypatch):
    """Only the operation that a step itself asks for counts, not those that it is built from."""
    reached, rules = set(), dict(operations.OPERATIONS)

    def recorded(rule, *args, **kwargs):
        callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())]
        if callers[1] in ("_call", "_elementwise") and callers.count("_call") == 1:
            reached.add(rule)
        return rule(*args, **kwargs)

    for name, rule in rules.items():
        monkeypatch.setitem(operations.OPERATIONS, name, functools.partial(recorded, rule))
    programs.__wrapped__()
    assert [name for name, rule in rules.items() if rule not in reached] == []


def test_small_whole_numbers_are_computed_in_32_bits():
    def function(rows):
        action = within(rows[0], 0, 8)
        with checks.recording() as made:
            result = (2 * action - 1) * 0.5 + TABLE[action // 3] * (action % 3 == 1)
        assert not made
        return [[result]]

    formula = trace("small", function, [Argument()], [Argument()])
    assert max(node.dtype.itemsize for node in formula.nodes) == 4


def test_results_that_can_be_exact_are():
    k = (torch.arange(LANES) % 11).float()
    for function in (
        lambda k: 10.0**k,
        lambda k: torch.log10(10.0**k),
        lambda k: torch.log2(torch.exp2(k)),
        lambda k: torch.hypot(5 * k, 12 * k),
    ):
        check(function, [k], rtol=0, atol=0)
