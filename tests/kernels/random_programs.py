"""Random programs from every supported operation, and their comparison with eager torch.

Rounding would grow along a chain of operations and hide faults. So the result of an operation
that may round differently from torch's is compared, and then replaced by torch's own.
"""

import collections
import ctypes
import math
import operator
import random
import warnings

import numpy as np
import torch
import torch.nn.functional as F

from fastdqn.kernels import dtypes
from fastdqn.kernels.dtypes import INT32, DType
from fastdqn.kernels.llvm.elementwise import compile_formula
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.formula import Argument, symbols, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import TraceError, cast

TYPES = [dtype.in_torch for dtype in dtypes.TYPES]

LANES = 128
EDGES = torch.arange(-70, 70) // 2
REALS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 2.5, -3.0, 0.1, 8.0, 1000.0, 2.0**31, 1e10, -1e20]
EXTREMES = [math.inf, -math.inf, math.nan, 88.9, -89.2, -95.0, 1e-40, 3e38]
WHOLES = [0, 1, -1, 2, 3, -4, 7, 31, 32, 63, 64, 255, 60_000, 2**24 + 1, 2**31 - 1, -(2**31), 2**40]

ROUNDED = set(
    "pow hypot lerp sin cos tan asin acos atan atan2 exp exp2 expm1 log log2 log10 log1p sinh cosh "
    "tanh asinh atanh sigmoid softplus rsqrt sqrt logaddexp logsigmoid xlogy".split()
)
ARITY = {
    1: "neg positive clone detach abs sign square reciprocal sqrt rsqrt floor ceil round trunc "
    "frac relu nan_to_num isnan isinf isfinite bitwise_not logical_not sin cos tan asin acos atan "
    "deg2rad rad2deg exp exp2 expm1 log log2 log10 log1p sinh cosh tanh asinh atanh sigmoid "
    "softplus logsigmoid zeros_like ones_like float double int long bool",
    2: "add sub rsub mul div floor_divide remainder fmod pow copysign hypot minimum maximum min "
    "max clamp_min clamp_max lt le gt ge eq ne heaviside bitwise_and bitwise_or bitwise_xor "
    "logical_and logical_or logical_xor bitwise_left_shift bitwise_right_shift atan2 type_as "
    "logaddexp xlogy",
    3: "lerp clamp",
}
OPERATORS = (
    "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne".split()
)
REFUSALS = ("cannot be viewed", "reductions mix", "rounded to tens")
"""What the tracer may refuse although torch computes it."""


def _values(rng, dtype):
    if dtype == torch.bool:
        return torch.tensor([rng.random() < 0.5 for _ in range(LANES)])
    if dtype.is_floating_point:
        kinds = [
            lambda: rng.choice(REALS + EXTREMES),
            lambda: rng.uniform(-3, 3),
            lambda: float(rng.randint(-9, 9)),
            lambda: rng.choice([-1, 1]) * 10 ** rng.uniform(-8, 12),
        ]
        return torch.tensor([rng.choice(kinds)() for _ in range(LANES)], dtype=dtype)
    kinds = [lambda: rng.choice(WHOLES), lambda: rng.randint(-9, 9), lambda: rng.getrandbits(63)]
    return torch.tensor([rng.choice(kinds)() for _ in range(LANES)]).to(dtype)


def _constant(rng):
    number = rng.choice([rng.choice(REALS), rng.choice(WHOLES), rng.randint(-5, 9), True])
    forms = [
        lambda: number,
        lambda: number,
        lambda: np.asarray(number)[()],
        lambda: torch.tensor(number),
        lambda: torch.tensor(rng.randint(0, 9)).to(rng.choice(TYPES)),
        lambda: torch.tensor([rng.uniform(0, 9)]).to(rng.choice(TYPES)),
    ]
    return rng.choice(forms)()


def _by_name(rng, name):
    function = getattr(torch, name, None) or getattr(F, name, None)
    if function and not isinstance(function, torch.dtype) and rng.random() < 0.5:
        return function
    return lambda x, *rest: getattr(x, name)(*rest) if hasattr(torch.Tensor, name) else function(x)


def _operation(rng):
    """A name, a function, and its number of arguments."""
    dtype, number, mode = rng.choice(TYPES), rng.randint(-2, 3), rng.choice(["floor", "trunc"])
    table = _values(rng, dtype)[:12]
    arity = rng.choice([1, 1, 2, 2, 2, 3])
    name, symbol = rng.choice(ARITY[arity].split()), rng.choice(OPERATORS)
    special = [
        ("where", lambda c, a, b: torch.where(c > 0, a, b), 3),
        ("where_self", lambda a, c, b: a.where(c > 0, b), 3),
        ("masked_fill", lambda x, c: x.masked_fill(c > 0, number), 2),
        ("full_like", lambda x: torch.full_like(x, number * 1.5, dtype=dtype), 1),
        ("to", lambda x: x.to(dtype), 1),
        ("view", lambda x: x.nan_to_num().abs().view(dtype), 1),
        ("round", lambda x: x.round(decimals=number), 1),
        ("div", lambda a, b: torch.div(a, b, rounding_mode=mode), 2),
        ("clamp", lambda x: x.long().clamp(number, 40), 1),
        ("nan_to_num", lambda x: x.nan_to_num(number, neginf=-7), 1),
        ("softplus", lambda x: F.softplus(x, beta=2, threshold=3), 1),
        ("is_floating_point", lambda x: x * torch.is_floating_point(x), 1),
        ("getitem", lambda x: table[x.long() % 24 - 12], 1),
        ("getitem", lambda x: table[x.long()], 1),
        ("searchsorted", lambda x: torch.searchsorted(torch.arange(-3.0, 4), x.float()), 1),
        ("searchsorted", lambda x: torch.searchsorted(EDGES, x.long(), right=True), 1),
        ("getitem", lambda x: table.repeat(5)[x.long()], 1),
        ("getitem", lambda a, b: table.repeat(2, 7, 1)[1, a.long() % 7, b.int()], 2),
        ("getitem", lambda a, b: table.view(3, 4)[a.int() % 3, b.long().clamp(-4, 3)], 2),
    ]
    usual = [(name, _by_name(rng, name), arity), (symbol, getattr(operator, symbol), 2)]
    return rng.choices([*usual, rng.choice(special)], [4, 3, 2])[0]


def by_llvm(formula, inputs):
    outputs = [torch.full((LANES,), 77, dtype=group.dtype.in_torch) for group in formula.outputs]
    arguments = [LANES, *(tensor.data_ptr() for tensor in (*inputs, *outputs))]
    arguments += [table.entries.data_ptr() for table in formula.tables]
    ctypes.CFUNCTYPE(None)(compile_formula(formula))(*map(ctypes.c_int64, arguments))
    return outputs


def by_torch(formula, inputs):
    results = to_torch(formula, torch.device("cpu"))(*([x] for x in inputs))
    return [value.expand(LANES) for (value,) in results]


def _stored(dtype):
    """Memory holds no booleans or short integers."""
    return dtype if dtype.itemsize >= 4 else torch.int32


Step = collections.namedtuple("Step", "name args expected symbol stopped")


class Program:
    """`length` tries at an operation on earlier values, each made eagerly and on symbols."""

    def __init__(self, seed, length=40):
        self.seed, self.inputs, self.steps, self.pool = seed, [], [], []
        rng = random.Random(seed)
        for dtype in (torch.float32, torch.float32, torch.int64, *rng.sample(TYPES, 3)):
            self._feed(_values(rng, dtype))
        with warnings.catch_warnings(action="ignore"):
            for _ in range(length):
                self._extend(rng)

    def _feed(self, tensor):
        self.inputs.append(tensor.to(_stored(tensor.dtype)).contiguous())
        (symbol,) = symbols(len(self.inputs) - 1, Argument(dtype=DType.of(self.inputs[-1].dtype)))
        self.pool.append((tensor, cast(symbol, DType.of(tensor.dtype))))

    def _extend(self, rng):
        name, function, arity = _operation(rng)
        pairs = [
            rng.choice(self.pool) if rng.random() < 0.6 else (_constant(rng),) * 2
            for _ in range(arity - 1)
        ]
        pairs.insert(rng.randrange(arity), rng.choice(self.pool))
        args, traced = zip(*pairs, strict=True)
        if _traps(name, args):
            return
        try:
            expected = function(*args)
            if not isinstance(expected, torch.Tensor) or expected.shape != (LANES,):
                return
        except Exception as error:
            if not isinstance(error, IndexError) and "ZeroDivision" not in str(error):
                return
            expected = None  # the run must stop, or be refused
        with checks.recording() as made:
            try:
                symbol = function(*traced)
            except TraceError as error:
                if expected is None or any(text in str(error) for text in REFUSALS):
                    return
                raise AssertionError(f"seed {self.seed}: {name} refused {args}") from error
        stopped = cast(sum((check.failed for check in made), 0), INT32)
        self.steps.append(Step(name, args, expected, symbol, stopped))
        if expected is not None:
            assert symbol.dtype == expected.dtype, (self.seed, name, args)
            if expected.is_floating_point() and (name in ROUNDED or made):
                self._feed(expected)
            elif not expected.is_floating_point() or _same_bits(name, expected):
                self.pool.append((expected, symbol))

    def check(self, printer):
        values = [value for step in self.steps for value in (step.symbol, step.stopped)]
        inputs = [Argument(dtype=DType.of(x.dtype)) for x in self.inputs]
        outputs = [Argument(dtype=DType.of(_stored(value.dtype))) for value in values]
        formula = trace("program", lambda *_: [[value] for value in values], inputs, outputs)
        results = printer(formula, self.inputs)
        for step, got, stopped in zip(self.steps, results[::2], results[1::2], strict=True):
            if step.expected is None:
                assert stopped.any(), (self.seed, step.name, step.args)
                continue
            wrong = ~torch.where(stopped > 0, _is_huge(step), _close(step, got))
            if wrong.any():
                lane = int(wrong.nonzero()[0])
                given = [x[lane] if np.shape(x) == (LANES,) else x for x in step.args]
                raise AssertionError(
                    f"seed {self.seed}: {step.name}{given} gave {got[lane].item()}, "
                    f"not {step.expected[lane].item()} (stopped: {stopped[lane]})"
                )


def _traps(name, args):
    """Whether torch might divide the least integer by -1, which ends the process."""
    if name not in ("div", "floor_divide", "floordiv", "mod", "remainder", "fmod"):
        return False
    a, b = map(torch.as_tensor, args)
    if a.is_floating_point() or b.is_floating_point():
        return False
    return bool((((a.int() == -(2**31)) | (a.long() == -(2**63))) & (b.int() == -1)).any())


def _same_bits(name, result):
    """Torch's sign of a zero or a NaN can depend on whether its loop is vectorized."""
    unsure = "minimum maximum min max clamp clamp_min clamp_max relu frac".split()
    return not result.isnan().any() and not (name in unsure and (result == 0).any())


def _is_huge(step):
    """Where a run may be stopped although torch has a result."""
    a, *b = (torch.as_tensor(x).double().abs() for x in step.args)
    if step.name in ("sin", "cos", "tan"):
        return a > 1e9
    return (a / b[0] > 2**51) & step.expected.is_floating_point() if b else torch.tensor(False)


def _close(step, got):
    expected = step.expected.to(got.dtype)
    if not got.is_floating_point() or step.name not in ROUNDED:
        return (got == expected) | (got.isnan() & expected.isnan())
    single = got.dtype == torch.float32
    rtol = 2e-6 if single else 1e-12 if step.name in ("pow", "exp2") else 1e-14
    atol = 3e-45 if single else 1e-322
    if step.name == "lerp":
        a, b, weight = (torch.as_tensor(x).double().abs() for x in step.args)
        atol = rtol * (a + b) * (1 + weight)
        return ~(atol < 1e30) | ((got - expected).abs() <= atol)
    if step.name in ("sinh", "cosh"):  # torch's vectorized ones overflow a little early
        got, expected = (x.clamp(-1e38, 1e38) if single else x for x in (got, expected))
    return torch.isclose(got, expected, rtol, atol, equal_nan=True)
