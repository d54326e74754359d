"""Small vectors and tables in traced code, against eager torch on seeded random programs."""

import random

import pytest
import torch
import torch.nn.functional as F  # noqa: F401 - the programs use it

from fastdqn.kernels.dtypes import DType
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.arrays import entries_of, shape_of
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.symbol import TraceError
from tests.kernels.random_programs import LANES, by_llvm, by_torch

_rng = torch.Generator().manual_seed(0)
W, ROWS, CUBE, LONG = (
    torch.randint(-8, 9, shape, generator=_rng) / 4 for shape in [(3, 3), (9, 3), (3, 5, 3), (99,)]
)
COUNTS, RISING = torch.randint(3, (3, 4), generator=_rng), torch.arange(40.0) / 4 - 5


def put(vector, key, value):
    vector = vector.clone()
    vector[key] = value
    return vector


def whole(i):
    """Torch itself takes only a plain number for a shift."""
    return int(i) if isinstance(i, torch.Tensor) else i


def through_a_view(v, x):
    v = v.clone()
    v[..., 1:][..., 0] = x
    v.roll(1, -1)[..., 0] = 9  # a copy
    return v


# Each line sets one of: floats x and y, indexes i and j, vectors v and w, and a matrix m.
FOR_A_BATCH = """\
v = torch.stack([x, y, x - 1], -1)
w = torch.stack([y, i, x], dim=1)
x = torch.stack([x, y, i]).sum(0)
v = torch.stack([x, y, j]).roll(1, 0).T
v = (W @ torch.stack([x, y, i])).T / 2
y = torch.stack([x, y]).max(0).values + torch.stack([x, y])[1]
x = v.sum(-1) - w.sum(1)
y = v.min(-1).values + torch.max(w, dim=1)[0] + v.amax(-1)
i = v.argmax(-1)
j = torch.argmin(w, 1)
i = (v > 0).long().max(-1).indices
j = (v > w).sum(-1) % 3
y = torch.where((v > 0).any(-1) & ~(w > 0).all(-1), x, v.count_nonzero(-1))
x = (v.norm(dim=-1) ** 2 * 64).round() / 64
y = torch.linalg.norm(w, 1, -1) - torch.norm(v, p=torch.inf, dim=-1)
x = (torch.linalg.vector_norm(w, dim=-1, keepdim=True).squeeze(-1) > 1.3) * 1.0
y = v[..., :2].mean(-1) + w.clamp(-1, 1).prod(-1)
w = v @ W
x = v @ W[0]
v = (m @ w.unsqueeze(-1)).squeeze(-1) / 4
m = m @ W - W @ m.mT
m = v[..., :, None] * w[..., None, :]
m = torch.stack([v, w, v - w], -2)
w = m.sum(-1) + m.amin(-2) + m.diagonal(0, -1, -2)
x = m.sum((-1, -2)) + m.flatten(-2)[..., 5]
v = w.roll(1, -1) + torch.roll(v, -1, 1) + v.flip(-1)
w = torch.cat([v[..., 1:], x[..., None]], -1)
v = torch.cat([y[:, None], w[:, :-1]], dim=1)
w = torch.where(v > w, v, x.unsqueeze(-1)).clamp(min=-2) + W[1]
v = torch.maximum(v, w) - torch.min(v, w).abs() // 1
w = 1 - v * i[..., None]
w = v.cumsum(-1)
v = (F.softmax(w, -1) > 0.3456).to(v.dtype)
x = v.gather(-1, i[..., None])[..., 0]
w = v.gather(1, torch.stack([i, j, i], -1))
v = w.scatter(-1, j.unsqueeze(-1), x.unsqueeze(-1))
w = v.scatter_add(-1, torch.stack([i, j], -1), w)
v = v + F.one_hot(i, 3) - (torch.arange(3) == j[..., None]) * 2
x, y, _ = v.unbind(-1)
v = put(v, (..., 1), y)
w = put(w, w < 0, 0.5)
v = through_a_view(w, x)
v = w[..., [2, 0, 0]]
w = ROWS[i + 3 * j]
v = ROWS[-1 - i, :] + CUBE[i, j + 2]
m = CUBE[i, 1:4]
x = CUBE[i, -1, j] + CUBE[1][j, i]
w = LONG[(7 * i + j)[..., None] + torch.arange(3)]
j = COUNTS[i, j + 1]
v = torch.searchsorted(RISING, w) / 4
""".splitlines()
FOR_ONE = """\
v = torch.stack([x, y, x - 1])
x = v.sum() + w.max() - v.min()
i = v.argmax()
y = (w.norm() ** 2 * 64).round() / 64
x = v @ w + torch.dot(w, W[0])
w = W @ v + m @ w / 4
v = w.roll(1)
m = m.index_select(-2, torch.stack([i, j, j])) + torch.outer(v, W[0])
w = v.roll(whole(i), 0)
x = v[i] + w[-1 - j]
y = m[i, j] + m[j][i] + CUBE[i][j][i]
v = m[i] + m[..., j] + CUBE[:, i, j]
w = v[torch.stack([i, j, i])]
v = v[(torch.arange(3) - i) % 3]
v = put(v, i, x)
m = put(put(m, (i, j), y), j, w)
w = put(w, slice(1, None), v[:2])
m = m.T + torch.stack([v, w, w])
w = torch.cat([v[1:], x[None]])
v = LONG[j + torch.arange(3)]
x, y, _ = w
y = sum(v) / len(v[1:])
""".splitlines()
NAMES = "xyijvwm"


def run(lines, x, y, i, j):
    v, w = torch.stack([x, y, -x], -1), torch.stack([y, x * y, i], -1)
    scope = dict(x=x, y=y, i=i, j=j, v=v, w=w, m=torch.stack([v, w, v], -1))
    for line in lines:
        exec(line, globals(), scope)
        for name in "xyvwm":  # quarters, so that no order of a sum rounds
            scope[name] = (
                (scope[name].clamp(-8, 8) * 4).round() / 4 if name in line[:4] else scope[name]
            )
    return [scope[name] for name in NAMES]


def programs(lines, count):
    """Every line is in some program."""
    for seed in range(count):
        rng = random.Random(seed)
        chosen = lines[seed::count] + rng.sample(lines, 2)
        yield rng.sample(chosen, len(chosen))


def compiled(lines, inputs, printer):
    shapes = []

    def function(*groups):
        with checks.recording():
            values = run(lines, *(value for (value,) in groups))
        shapes.extend((shape_of(value), value.dtype) for value in values)
        return [[entry] for value in values for entry in entries_of(value)]

    arguments = [Argument(dtype=DType.of(x.dtype)) for x in inputs]
    rows = printer(trace("program", function, arguments, [Argument()] * 19), inputs)
    return shapes, torch.stack(rows, 1)


def random_inputs():
    rng = torch.Generator().manual_seed(1)
    x, y = torch.randint(-8, 9, (2, LANES), generator=rng) / 4
    return [x, y, *torch.randint(3, (2, LANES), generator=rng)]


@pytest.mark.parametrize("number", range(10))
def test_code_for_a_batch_gives_torchs_result(number):
    lines, inputs = list(programs(FOR_A_BATCH, 10))[number], random_inputs()
    expected = run(lines, *inputs)
    shapes, got = compiled(lines, inputs, by_torch if number % 3 else by_llvm)
    assert shapes == [(value.shape[1:], value.dtype) for value in expected]
    assert torch.equal(got, torch.cat([v.reshape(LANES, -1).float() for v in expected], 1)), lines


@pytest.mark.parametrize("number", range(4))
def test_code_for_one_environment_gives_torchs_result(number):
    lines, inputs = list(programs(FOR_ONE, 4))[number], random_inputs()
    shapes, got = compiled(lines, inputs, by_torch if number % 3 else by_llvm)
    for lane in range(30):
        expected = run(lines, *(x[lane] for x in inputs))
        assert shapes == [(value.shape, value.dtype) for value in expected]
        assert torch.equal(got[lane], torch.cat([v.flatten().float() for v in expected])), lines


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("v = m.sum(1)", "count from the end"),
        ("v = m[:, 0]", r"write `\.\.\.`"),
        ("x = (torch.stack([x, y, x]) * W[0][:, None]).sum(0)", "leave out"),
        ("v = LONG[i : i + 3]", "torch.arange"),
        ("v = v[v > 0]", "torch.where"),
        ("m[i][j] = 1", r"grid\[i, j\]"),
        ("torch.zeros(3)[i] = 1", "constant cannot be assigned"),
        ("x = (x * torch.ones(10**6)).sum()", "at most 4096"),
        ("x = v[i + 0.5]", "whole number"),
        ("x = v @ W[0, :2]", "cannot multiply"),
    ],
)
def test_what_could_mean_something_else_is_refused(line, advice):
    with pytest.raises(TraceError, match=advice):
        compiled([line], random_inputs(), by_torch)
