"""Deep Sea: python -m fastdqn.train --env examples/deep_sea.py:DeepSea --deep-exploration

A diver sinks one row with each step, and moves left or right (Osband et al. 2020). Moving right
costs a little, and only `depth` such moves in a row reach the treasure, for a return of 0.99. Which
action moves right differs from cell to cell, so random actions find it once in a million dives.
"""

import torch

import fastdqn


class DeepSea(fastdqn.Env):
    actions = 2
    threshold = 0.9

    def __init__(self, depth=20, layout=0):
        generator = torch.Generator().manual_seed(layout)
        self.depth, self.rightward = depth, torch.randint(2, (depth, depth), generator=generator)

    def reset(self, rng):
        """The row and the column."""
        return 0, 0

    def step(self, state, action, rng):
        row, column = state
        right = action == self.rightward[row, column]
        column = torch.where(right, column + 1, column - 1).clamp(min=0)
        reward = torch.where(column == self.depth, 1.0, 0.0) - right * (0.01 / self.depth)
        return (row + 1, column), reward, row + 1 == self.depth
