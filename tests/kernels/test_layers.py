"""Convolutions, pooling, LayerNorm and the activations on the CPU and in numpy, against torch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fastdqn.kernels import TILE
from fastdqn.kernels.llvm import jit, network
from fastdqn.kernels.network import Network
from fastdqn.kernels.pictures import Picture
from tests.kernels.test_products import call


def layer(kind, activation=None, **rest):
    return {"kind": kind, "activation": activation, **rest}


CASES = {
    "minatar": (
        600,
        Picture(10, 10, 6),
        layer("conv", outputs=16, kernel=3),
        layer("layer_norm", "relu"),
        layer("dense", outputs=128),
        layer("layer_norm", "relu"),
    ),
    "grid-beside-vectors": (
        2 * 76,
        Picture(5, 7, 2, channels_last=False, start=3, pieces=2, spacing=76),
        layer("conv", "gelu", outputs=19, kernel=(2, 3), stride=(1, 2), padding=1),
        layer("dense", "tanh", outputs=150, bias=False),
    ),
    "history-beside-vectors": (
        2 * 206,
        Picture(11, 9, 2, channels_last=False, start=3, pieces=2, spacing=206),
        layer("conv", "relu", outputs=19, kernel=(4, 3), stride=(2, 1), padding=(2, 0, 1, 4)),
        layer("conv", "gelu", outputs=5, kernel=2, stride=3, padding=1, bias=False),
        layer("conv", outputs=3, kernel=1),
        layer("max_pool", "silu", kernel=3, stride=(1, 2), padding=1),
    ),
    "normalized-first": (
        7 * 6 * 3 + 1,
        Picture(7, 6, 3, channels_last=False),
        layer("layer_norm", whole=True, bias=False),
        layer("avg_pool", kernel=(2, 3), stride=1, padding=1),
        layer("conv", "elu", outputs=4, kernel=2),
        layer("layer_norm", "tanh", affine=False, eps=0.1),
    ),
    "dense": (
        5,
        None,
        layer("layer_norm", affine=False),
        layer("dense", "silu", outputs=33, bias=False),
        layer("layer_norm", "gelu"),
    ),
}


def in_torch(model, descriptions, flat, x):
    """The outputs by torch's own functions. A picture is `[batch, channels, height, width]`."""
    others = x[:, :0]
    if p := model.picture:
        size, taken = p.height * p.width * p.channels, torch.zeros(x.shape[1], dtype=torch.bool)
        pieces = [slice(s, s + size) for s in p.start + p.spacing * np.arange(p.pieces)]
        for piece in pieces:
            taken[piece] = True
        if p.channels_last:
            parts = [x[:, s].view(-1, p.height, p.width, p.channels).movedim(3, 1) for s in pieces]
        else:
            parts = [x[:, s].view(-1, p.channels, p.height, p.width) for s in pieces]
        x, others = torch.cat(parts, 1), x[:, ~taken]
    for given, built in zip(descriptions, model.layers, strict=True):
        (w, b), kind = built.split(flat), given["kind"]
        b = b if given.get("bias", True) and len(b) else None
        if kind == "dense":
            x = torch.cat([x.movedim(1, 3).flatten(1), others], 1) if x.ndim == 4 else x
            x = functional.linear(x, w.T, b)
        elif kind == "layer_norm":
            last = x.movedim(1, -1)
            runs = last.flatten(1) if given.get("whole") else last
            gains, eps = w[0] if w.numel() else None, given.get("eps", 1e-5)
            runs = functional.layer_norm(runs, runs.shape[-1:], gains, b, eps)
            x = runs.reshape(last.shape).movedim(-1, 1)
        elif kind == "conv":
            top, left, bottom, right = np.resize(given.get("padding", 0), 4)
            w = w.reshape(*np.resize(given["kernel"], 2), x.shape[1], -1).permute(3, 2, 0, 1)
            x = functional.pad(x, (left, right, top, bottom))
            x = functional.conv2d(x, w, b, given.get("stride", 1))
        else:
            x = getattr(functional, f"{kind}2d")(
                x, *map(given.get, ("kernel", "stride", "padding"))
            )
        x = getattr(functional, given["activation"])(x) if given["activation"] else x
    return x


def on_cpu(model, lanes, flat, x, gradients):
    """The outputs and the gradient. Lanes that hold nothing, and scratch memory, are poisoned."""
    x, gradients = (
        functional.pad(rows.T, (0, TILE - lanes), value=torch.nan).contiguous()
        for rows in (x, gradients)
    )
    hidden, outputs, scratch = (
        torch.full((rows + 1, TILE), torch.nan)
        for rows in (network.hidden_rows(model), model.outputs, network.scratch_rows(model))
    )
    gradient = torch.ones(model.size)
    call(network.forward_module(model), lanes, flat, x, hidden, outputs, scratch)
    call(network.backward_module(model), lanes, flat, x, hidden, gradients, scratch, gradient)
    assert all(rows[-1].isnan().all() for rows in (hidden, outputs, scratch))  # past their ends
    return outputs[:-1, :lanes].T, gradient - 1


@pytest.mark.parametrize("wide", [True, False], ids=["avx512", "avx2"])
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_match_autograd(name, wide, monkeypatch):
    monkeypatch.setattr(jit, "has_wide_registers", lambda: wide)  # so that any CPU tests both
    inputs, picture, *descriptions = *CASES[name], layer("dense", outputs=3)
    model = Network.build(inputs, descriptions, picture)
    torch.manual_seed(0)
    parameters = [
        (torch.randn(w.shape).numpy() / max(len(w), 1) ** 0.5, torch.randn(b.shape).numpy() * on)
        for (w, b), on in zip(
            model.unflatten(np.zeros(model.size)),
            (0.3 * each.bias for each in model.layers),
            strict=True,
        )
    ]
    flat = torch.from_numpy(model.flatten(parameters))
    for lanes, density in ((64, 0.03), (37, 1), (21, 0.01)):
        x = torch.randn(lanes, inputs) if density == 1 else torch.rand(lanes, inputs) < density
        x = x.float()
        x[1] = x[0]
        gradients, weights = torch.randn(lanes, 3), flat.double().requires_grad_()
        y = in_torch(model, descriptions, weights, x.double())
        y.backward(gradients.double())
        outputs, gradient = on_cpu(model, lanes, flat, x, gradients)
        in_numpy = torch.from_numpy(model.apply(x.numpy(), parameters))
        blocks = [slice(each.offset, each.end) for each in model.layers if each.pitch]
        pairs = [(outputs, y), (in_numpy, y), *((gradient[s], weights.grad[s]) for s in blocks)]
        for found, expected in pairs:
            assert (found - expected).abs().max() <= 3e-5 * expected.abs().max()
        assert not gradient[flat == 0].any()  # padding, and biases that are left out


@pytest.mark.parametrize(
    ("first", "picture", "message"),
    [
        (layer("conv", outputs=2, kernel=5), Picture(4, 6, 1), "5x5 kernel does not fit"),
        (layer("conv", outputs=2, kernel=1, stride=0), Picture(4, 6, 1), "strides must be 1"),
        (layer("max_pool", kernel=2, padding=2), Picture(4, 6, 1), "half its kernel"),
        (layer("max_pool", kernel=2), None, "need a picture"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(first, picture, message):
    with pytest.raises(ValueError, match=message):
        Network.build(24, [first, layer("dense", outputs=3)], picture)
