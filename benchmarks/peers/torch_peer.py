"""The network's share of PQN on MinAtar's Breakout, in eager PyTorch, with no simulator.

No trainer that is built on PyTorch's own layers can be faster than this.
"""

import torch
from torch import nn

from benchmarks.peers.jobs import Result, rate, thread_counts

ENVS, STEPS, EPOCHS, BATCH, SIDE, CHANNELS, ACTIONS = 128, 32, 2, 128, 10, 4, 6


class _ChannelsLast(nn.Conv2d):
    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        return super().forward(grids.movedim(-1, 1)).movedim(1, -1)


def throughput(seconds: float) -> Result:
    """Steps a second on the best count of threads, with the fused Adam that torch is fastest at."""
    network = nn.Sequential(
        *(_ChannelsLast(CHANNELS, 16, 3), nn.LayerNorm(16), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * (SIDE - 2) ** 2, 128), nn.LayerNorm(128), nn.ReLU()),
        nn.Linear(128, ACTIONS),
    )
    network[0].to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.Adam(network.parameters(), 5e-4, fused=True)
    rollout = torch.full((STEPS * ENVS, SIDE, SIDE, CHANNELS), 0.08).bernoulli()
    targets = torch.rand(BATCH)

    def advance(rollouts: int) -> None:
        for _ in range(rollouts):
            with torch.no_grad():
                for grids in rollout.split(ENVS):
                    network(grids).argmax(1)
            for grids in rollout.split(BATCH) * EPOCHS:
                optimizer.zero_grad()
                nn.functional.mse_loss(network(grids)[:, 0], targets).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 10.0)
                optimizer.step()

    def speed(threads: int) -> float:
        torch.set_num_threads(threads)
        advance(1)
        return STEPS * ENVS * rate(advance, seconds)

    return {"steps_per_second": max(map(speed, thread_counts()))}
