"""On a card, a product is fused with a sum only where the formula says so. Read from the PTX."""

import pytest
import torch

from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.symbol import real

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
formulas = pytest.importorskip("fastdqn.kernels.gpu.formulas")
launch = pytest.importorskip("fastdqn.kernels.gpu.launch")


@triton.jit
def _apply(values, formula: tl.constexpr):
    lanes = values + tl.arange(0, 128)
    tl.store(lanes, formula((tl.load(lanes),))[0][0])


def ptx(function):
    formula = trace("checked", lambda x: [[function(*x)]], [Argument()], [Argument()])
    source = triton.compiler.ASTSource(
        _apply,
        {"values": "*fp32", "formula": "constexpr"},
        {"formula": formulas.to_triton(formula)},
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    return triton.compile(source, target, dict(launch.OPTIONS)).asm["ptx"]


@pytest.mark.parametrize(
    "function", [lambda x: torch.round(x * 10), lambda x: torch.frac(x * 10), lambda x: x * 3 + 1]
)
def test_a_users_product_is_rounded(function):
    code = ptx(function)
    assert "fma." not in code and "mul.rn.f32" in code  # without .rn, the assembler might fuse it


def test_the_fma_primitive_is_fused():
    assert "fma.rn.f32" in ptx(lambda x: real("fma", x, 3.0, 1.0))


def test_float64_functions_compile():
    def function(x):
        x = x.double()
        return torch.atan2(x.sin(), x.log()).clamp(-1, 1) ** x % 0.3 + x.sqrt().round().long()

    code = ptx(function)
    assert "fma.rn.f64" in code and ".approx" not in code
