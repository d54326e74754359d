"""Modules on awkward shapes, and autograd's gradients in our layout."""

import copy

import torch
from torch import nn

from fastdqn.kernels.network import Network
from fastdqn.networks.modules import Inputs
from fastdqn.networks.user_network import UserNetwork
from tests.cases import BASE


class ChannelsFirst(nn.Module):
    def forward(self, x):
        return x.permute(0, 3, 1, 2)


def norm(*shape, **options):
    layer = nn.LayerNorm(shape, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


def first(shape, outputs):
    body = nn.Sequential(nn.Conv2d(3, 5, (3, 2), (2, 1), (1, 2)), nn.MaxPool2d(3, 2, 1), nn.GELU())
    head = nn.Sequential(nn.Flatten(), nn.LazyLinear(19), norm(19), nn.SiLU())
    return nn.Sequential(body, norm(5, 3, 6), nn.ELU(), head, nn.Linear(19, outputs, bias=False))


def last(shape, outputs):
    return nn.Sequential(
        *(ChannelsFirst(), nn.AvgPool2d(2, 1, 1), nn.Conv2d(2, 17, 4, 3, bias=False), nn.Tanh()),
        *(nn.Conv2d(17, 3, 2, padding="same"), nn.ReLU(), nn.Flatten(), nn.LazyLinear(outputs)),
    )


def row(shape, outputs):
    layers = nn.Unflatten(1, (2, 7)), nn.Conv1d(2, 4, 3, 2, 1), nn.MaxPool1d(2), nn.Flatten()
    return nn.Sequential(*layers, norm(8, elementwise_affine=False), nn.Linear(8, outputs))


def dense(shape, outputs):
    return nn.Sequential(
        *(nn.Flatten(), norm(shape[0]), nn.Linear(shape[0], 70), nn.GELU(), norm(70, bias=False)),
        *(nn.SiLU(), nn.Linear(70, 9, bias=False), nn.ELU(), norm(9, elementwise_affine=False)),
        *(nn.Tanh(), nn.Linear(9, outputs)),
    )


SHAPES = {first: (3, 9, 8), last: (7, 9, 2), row: (14,), dense: (4,)}


def translated(module, shape, outputs=3):
    """The translation, and its network."""
    found = UserNetwork(module, Inputs.of(shape), outputs).translation(0)
    return found, Network.build(torch.Size(shape).numel(), found.layers, found.picture)


def flat_gradient(module, shape):
    """The gradients that autograd has left in `module`, as our flat vector."""
    twin = copy.deepcopy(module)
    for mine, theirs in zip(twin.parameters(), module.parameters(), strict=True):
        mine.data = theirs.grad
    return translated(twin, shape)[0].weights


def on_cart_pole(shape, outputs):
    """Every kind of layer, for a traced task."""
    sliding = nn.Conv2d(1, 3, 2, padding=1), nn.GELU(), nn.MaxPool2d(2, 1), nn.Conv2d(3, 2, 1)
    head = nn.AvgPool2d(2, 1, 1), nn.Flatten(), norm(18), nn.Tanh(), nn.Linear(18, outputs)
    return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), *sliding, *head)


ON_CART_POLE = BASE | {"env": "CartPole-v1", "hidden": (), "network": on_cart_pole}
