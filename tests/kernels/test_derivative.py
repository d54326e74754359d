"""Symbolic derivatives against autograd, and the operations that rules use against torch."""

import math

import pytest
import torch
from torch.nn import functional as F  # noqa: F401 - the texts use it

from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.derivative import derivative
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.source import to_torch

LOSSES = [
    *("F.mse_loss(x, y)", "F.l1_loss(x, y)", "F.huber_loss(x, y, delta=0.7)"),
    *("F.smooth_l1_loss(x, y, beta=0.4)", "F.smooth_l1_loss(x, y, beta=0.0)"),
    *("torch.cosh(x - y).log()", "F.softplus(-2 * (x - y))", "torch.log1p((x - y) ** 2)"),
    *("(x - y).abs() ** 1.5", "torch.maximum(0.3 * (y - x), 0.7 * (x - y))", "x.clamp(-1, y)"),
    *("x.detach() * (x - y)", "(x.tanh() - y.asinh()) * x.asinh()", "x.sinh() / x.sigmoid()"),
    *("x.sin() * x.cos() + x.atan()", "torch.atan2(y, x)", "x.expm1() + x.double().exp()"),
    *("(x * x + 1).rsqrt()", "torch.hypot(x, y)", "x % 1.5 + x.floor()", "torch.lerp(y, x, 0.3)"),
    *("torch.logaddexp(x, y)", "F.logsigmoid(x)", "torch.xlogy(x, y * y + x * x)", "2**x"),
    *("v.logsumexp(0)", "F.log_softmax(v, 0)[1]", "v.softmax(-1) @ v", "v.std()"),
    *("v.sort().values[1]", "v.topk(2).values.mean()", "x * v.sort(0, descending=True)[1][1]"),
    *("F.mse_loss(v, v.flip(0), reduction='sum')", "v.var(0, False)"),
    *("v.median()", "x * v.argsort(descending=True)[0]", "v.outer(v).median(-1).values.sum()"),
]  # fmt: skip


def evaluate(text, x, y):
    return eval(text, globals(), {"x": x, "y": y, "v": torch.stack([x, y, x * y, 1 - x])}).float()


def compiled(text, x, y):
    def both(x, y):
        with checks.recording():
            value = evaluate(text, *x, *y)
        return [[value, derivative(value, x[0])]]

    formula = trace("both", both, [Argument()] * 2, [Argument(2)])
    (results,) = to_torch(formula, torch.device("cpu"))([x], [y])
    return torch.stack(torch.broadcast_tensors(*results), -1)


@pytest.mark.parametrize("text", LOSSES)
def test_value_and_derivative_are_torchs(text):
    x, y = 2 * torch.randn(2, 40, generator=torch.Generator().manual_seed(0))
    expected = []
    for one, other in zip(x, y, strict=True):
        value = evaluate(text, one := one.clone().requires_grad_(), other)
        expected.append([value.item(), torch.autograd.grad(value, one)[0].item()])
    torch.testing.assert_close(compiled(text, x, y), torch.tensor(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("(x - y).abs() ** 1.5", 0.0, [0, 0]),
        ("((x - y) ** 2).sqrt()", 0.0, [0, 0]),
        ("x.tanh()", 0.0, [0, 1]),
        ("torch.cosh(x - y).log()", -500.0, [500 - math.log(2), -1]),
    ],
)
def test_no_error_and_a_huge_one_have_finite_derivatives(text, x, expected):
    found = compiled(text, torch.tensor([x]), torch.zeros(1))
    assert found[0].tolist() == pytest.approx(expected)
