"""The CPU passes that skip zeros: against autograd, and to the bit against those that do not."""

import ctypes

import pytest
import torch

from fastdqn.kernels import TILE
from fastdqn.kernels.layers import Network
from fastdqn.kernels.llvm import jit, network, sparse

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
    x[:, lanes:] = gradients[:, lanes:] = torch.nan
    return torch.from_numpy(model.flatten(layers)), x, gradients


def passes(model):
    """A function that gives the outputs, and the gradient added to ones."""
    forward, backward = network.forward_module(model), network.backward_module(model)
    sizes = model.hidden_rows, model.outputs, network.scratch_rows(model)

    def run(lanes, flat, x, gradients):
        hidden, outputs, scratch = (torch.full((rows + 1, TILE), torch.nan) for rows in sizes)
        gradient = torch.ones(model.size)
        call(forward, lanes, flat, x, hidden, outputs, scratch)
        call(backward, lanes, flat, x, hidden, gradients, scratch, gradient)
        assert all(rows[-1].isnan().all() for rows in (hidden, outputs, scratch))  # past their ends
        return outputs[:-1, :lanes], gradient

    return run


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

        weights, y = flat.double().requires_grad_(), x[:, :lanes].T.double()
        for number, layer in enumerate(model.layers):
            w, b = layer.split(weights)
            y = (y.relu() if number else y) @ w + b
        y.backward(gradients[:, :lanes].T.double())
        for found, expected in ((outputs.T, y.detach()), (gradient - 1, weights.grad)):
            assert (found - expected).abs().max() <= 1e-5 * expected.abs().max()


def test_a_nan_is_not_skipped():
    model = Network.of(SHAPES[0])
    flat, x, gradients = inputs(model, 9, 0)
    x[0, 4] = torch.nan
    outputs, _ = passes(model)(9, flat, x, gradients)
    assert outputs.isnan().all(0).tolist() == [lane == 4 for lane in range(9)]
