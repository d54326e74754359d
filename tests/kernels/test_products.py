"""The CPU passes that skip zeros or round: against autograd, and to the bit against each other."""

import ctypes

import pytest
import torch

from fastdqn.kernels import TILE
from fastdqn.kernels.llvm import fixed_point as fixed
from fastdqn.kernels.llvm import jit, network, sparse
from fastdqn.kernels.network import Network

fixed_point = pytest.mark.skipif(not jit.integer_bits(), reason="needs AVX2")

SHAPES = [
    (2, 128, 128, 3),
    (4, 65, 64, 2),
    (5, 33, 97, 130, 7),
    (3, 70, 300, 100),
    (1, 40, 1024, 2),
]


def call(module, lanes, *tensors):
    numbers = map(ctypes.c_int64, (lanes, *(tensor.data_ptr() for tensor in tensors)))
    ctypes.CFUNCTYPE(None)(jit.load(module))(*numbers)


def inputs(model, lanes, bias):
    """Weights, features and output gradients. Lanes that hold nothing are poisoned."""
    torch.manual_seed(lanes)
    sizes = [(layer.inputs, layer.outputs) for layer in model.layers]
    layers = [(torch.randn(a, b) / a**0.5, torch.randn(b) + bias) for a, b in sizes]
    x, gradients = torch.randn(model.inputs, TILE), torch.randn(model.outputs, TILE)
    if lanes % 2:  # as without a dueling head, one action has a gradient
        gradients *= torch.arange(model.outputs)[:, None] == torch.randint(model.outputs, (TILE,))
    x[:, lanes:] = gradients[:, lanes:] = torch.nan
    return torch.from_numpy(model.flatten(layers)), x, gradients


def passes(model, rounds=False):
    """A function that gives the outputs, and the gradient added to `start`."""
    forward, backward = (
        make(model, rounds) for make in (network.forward_module, network.backward_module)
    )
    sizes = (
        model.hidden_rows,
        model.outputs,
        network.scratch_rows(model),
        *[network.copy_rows(model)] * 2,
    )

    def run(lanes, flat, x, gradients, start=1.0):
        memory = [torch.full((rows + 1, TILE), torch.nan) for rows in sizes]
        hidden, outputs, scratch, *copies = memory
        gradient = torch.full((model.size,), float(start))
        call(forward, lanes, flat, x, hidden, outputs, scratch, flat, copies[0], flat)  # any but 0
        call(backward, lanes, flat, x, hidden, gradients, scratch, gradient, copies[1], flat)
        assert all(rows[-1].isnan().all() for rows in memory)  # past their ends
        return outputs[:-1, :lanes], gradient

    return run


def autograd(model, lanes, flat, x, gradients, start=1.0):
    """The same, in float64."""
    weights, y = flat.double().requires_grad_(), x[:, :lanes].T.double()
    for layer in model.layers:
        w, b = layer.split(weights)
        y = (
            getattr(torch.nn.functional, layer.activation)(y @ w + b)
            if layer.activation
            else y @ w + b
        )
    y.backward(gradients[:, :lanes].T.double())
    return y.detach().T, weights.grad + start


@pytest.mark.parametrize("widths", SHAPES, ids=str)
def test_skipping_zeros_changes_no_bit_and_matches_autograd(widths, monkeypatch):
    model = Network.of(widths)
    monkeypatch.setattr(jit, "has_wide_registers", lambda: True)  # so that any CPU tests it
    skipping = passes(model)
    monkeypatch.setattr(sparse, "FEWEST_TERMS", 10**6)
    not_skipping = passes(model)
    for lanes, bias in ((64, 0), (1, 0), (37, -1), (16, -99), (63, 9)):  # to all dead, or all alive
        flat, x, gradients = inputs(model, lanes, bias)
        outputs, gradient = skipping(lanes, flat, x, gradients)
        dense = not_skipping(lanes, flat, x, gradients)
        assert torch.equal(outputs, dense[0]) and torch.equal(gradient, dense[1])

        for found, expected in zip(
            (outputs, gradient), autograd(model, lanes, flat, x, gradients), strict=True
        ):
            assert (found - expected).abs().max() <= 1e-5 * expected.abs().max()


@fixed_point
@pytest.mark.parametrize("widths", [(2, 24, 64, 3), (5, 33, 97, 130, 21), (3, 300, 26, 1)], ids=str)
def test_fixed_point_is_near_autograd_at_any_scale_and_alike_on_every_cpu(widths, monkeypatch):
    model = Network.of(widths, "elu")  # a ReLU's gradient jumps where rounding crosses zero
    rounding = passes(model, rounds=True)
    monkeypatch.setattr(jit, "integer_bits", lambda: 256)
    monkeypatch.setattr(fixed, "_uses_winograd", lambda: False)
    elsewhere = passes(model, rounds=True)
    for lanes, scale in ((64, 1), (1, 1), (37, 1e9), (18, 1e-9)):
        flat, x, gradients = inputs(model, lanes, 0)
        given = lanes, flat, x, gradients * scale
        found = rounding(*given, start=0)
        assert all(map(torch.equal, found, elsewhere(*given, start=0)))
        outputs, gradient = autograd(model, *given, start=0)
        parts = [slice(layer.offset, layer.end) for layer in model.layers]
        for ours, exact in ((found[0], outputs), *((found[1][p], gradient[p]) for p in parts)):
            assert 0 < (ours - exact).norm() < 5e-3 * exact.norm()


@fixed_point
def test_a_huge_sample_costs_the_others_no_precision():
    model = Network.of((2, 24, 64, 3), "elu")
    flat, x, gradients = inputs(model, TILE, 0)
    x[:, 0] *= 500
    gradients[:, 0] = 0  # so that the others' gradient shows
    found = passes(model, rounds=True)(TILE, flat, x, gradients, start=0)
    outputs, gradient = autograd(model, TILE, flat, x, gradients, start=0)
    assert (found[0] - outputs)[:, 1:].norm() < 1e-3 * outputs[:, 1:].norm()
    assert (found[1] - gradient).norm() < 5e-3 * gradient.norm()


@fixed_point
def test_fixed_point_does_not_overflow_where_one_unit_or_all_are_large():
    model = Network.of((2, 64, 64, 1))
    one, x = torch.eye(64)[:1], torch.eye(2).repeat(1, TILE // 2)
    first, sign = torch.cat([one, torch.ones(1, 64)]), torch.tensor([1, -1] * 16)
    second = torch.cat([one.T * sign, torch.ones(64, 1) * sign], 1)
    flat = torch.from_numpy(model.flatten([(first, 0), (second, 0), (torch.ones(64, 1), 0)]))
    outputs, _ = passes(model, rounds=True)(TILE, flat, x, x)
    assert outputs[0, :2].tolist() == pytest.approx([32, 16 + 16 * 64], rel=1e-3)


@pytest.mark.parametrize("rounds", [False, True])
def test_a_nan_is_not_lost(rounds):
    model = Network.of(SHAPES[0])
    flat, x, gradients = inputs(model, 9, 0)
    x[0, 4] = torch.nan
    outputs, _ = passes(model, rounds)(9, flat, x, gradients)
    assert outputs.isnan().all(0).tolist() == [lane == 4 for lane in range(9)]
