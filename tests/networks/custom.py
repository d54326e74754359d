"""Modules as users write them, with a `forward` of their own."""

import torch
from torch import nn
from torch.nn import functional


class Plain(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.fc1, self.unused = nn.Linear(shape[0], 12), nn.Linear(2, 2)
        self.rest = nn.Sequential(nn.Linear(12, 9), nn.LayerNorm(9), nn.GELU())
        self.head = nn.Linear(9, outputs)

    def forward(self, x):
        assert torch.isfinite(x).all()
        x = functional.relu(self.fc1(x.float().view(x.size(0), -1)))
        return self.head(self.rest(x))


class Atari(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 3, 3, padding=1), nn.LazyLinear(outputs)

    def forward(self, x):
        x = functional.max_pool2d(torch.tanh(self.conv(x / 255.0)), 2)
        return self.head(torch.flatten(x, 1))


class Residual(nn.Module):
    """It also has shared, frozen and fixed tensors."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.first, self.twice = nn.Linear(shape[0], 8), nn.Linear(8, 8)
        self.prior = nn.Linear(shape[0], outputs).requires_grad_(False)
        self.head, self.gain = nn.Linear(8, outputs), torch.rand(8) + 0.5
        self.register_buffer("order", torch.arange(8).flip(0))

    def forward(self, x):
        h = self.first(x) * self.gain
        for _ in range(2):
            h = h + functional.leaky_relu(self.twice(h[..., self.order]))
        with torch.no_grad():
            size = h.norm(dim=1, keepdim=True) + torch.tensor([1.0])
        return self.head(h / size) + self.prior(x)


class Attention(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.embed, self.token = nn.Linear(1, 8), nn.Parameter(torch.randn(1, 1, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.gru, self.head = nn.GRU(8, 6, batch_first=True), nn.Linear(6, outputs)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(shape[0] + 1))

    def forward(self, x):
        tokens = torch.cat([self.embed(x.unsqueeze(-1)), self.token.expand(len(x), -1, -1)], 1)
        return self.head(self.gru(self.block(tokens, self.mask), torch.zeros(1, len(x), 6))[1][0])


class Embedded(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.table, self.head = nn.Embedding(3, 4), nn.Linear(4 * shape[0], outputs)

    def forward(self, x):
        return self.head(self.table(x.long()).flatten(1))


class NoisyLinear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.sigma = nn.Parameter(torch.full((outputs, inputs), 0.3))
        self.register_buffer("epsilon", torch.zeros(outputs, inputs))

    def reset_noise(self):
        self.epsilon.normal_()

    def forward(self, x):
        weight = self.weight + self.sigma * self.epsilon if self.training else self.weight
        return functional.linear(x, weight, self.bias)


def stochastic(shape, outputs):
    body = nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*body, NoisyLinear(8, outputs))


def with_statistics(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 6), nn.BatchNorm1d(6), Residual((6,), outputs))


def normed(shape, outputs):
    first = nn.utils.parametrizations.spectral_norm(nn.Linear(shape[0], 8))
    last = nn.utils.parametrizations.weight_norm(nn.Linear(8, outputs))
    return nn.Sequential(first, nn.RMSNorm(8), nn.PReLU(), last)


class Ending(nn.Linear):
    """A layer whose outputs go through `ending`."""

    def __init__(self, ending):
        super().__init__(4, 3)
        self.ending = ending
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.ending(self, super().forward(x))
