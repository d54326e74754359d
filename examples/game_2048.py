"""2048, as an ordinary Gymnasium class with an action mask. fastdqn compiles it as it is.

    python -m fastdqn.train --env examples/game_2048.py:Game2048

The return is the game's score: the sum of all merged tiles. Run this file to score a heuristic that
keeps the large tiles in a corner: left if that moves anything, or else up, right, or down.
"""

import gymnasium as gym
import numpy as np

SIDE, LARGEST_POWER = 4, 17


def slide_left(row):
    """The row after a move, and the points that it earns. A tile is kept as its power of two."""
    tiles, merged, points = [power for power in row if power], [], 0
    while tiles:
        power = tiles.pop(0)
        if tiles and tiles[0] == power:
            power = tiles.pop(0) + 1
            points += 2**power
        merged.append(power)
    return merged + [0] * (SIDE - len(merged)), points


class Game2048(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([LARGEST_POWER + 1] * SIDE**2)
    action_space = gym.spaces.Discrete(4)  # left, up, right, down

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((SIDE, SIDE), int)
        self.add_tile()
        self.add_tile()
        return self.board.flatten(), {}

    def add_tile(self):
        row, column = self.np_random.choice(np.argwhere(self.board == 0))
        self.board[row, column] = 1 if self.np_random.random() < 0.9 else 2

    def can_move(self, action):
        turned = np.rot90(self.board, action)
        left, right = turned[:, :-1], turned[:, 1:]
        return bool(np.any((right > 0) & ((left == 0) | (left == right))))

    def action_masks(self):
        return [self.can_move(action) for action in range(4)]

    def step(self, action):
        turned, reward = np.rot90(self.board, action), 0  # a view, so the board changes with it
        for index, row in enumerate(turned.tolist()):
            turned[index], points = slide_left(row)
            reward += points
        if (self.board == 0).any():
            self.add_tile()
        is_stuck = not any(self.can_move(action) for action in range(4))
        return self.board.flatten(), reward, is_stuck, False, {}


def heuristic(boards, mask):
    """The first of left, up, right and down that moves a tile."""
    return mask.argmax(1)


if __name__ == "__main__":
    import fastdqn

    print(fastdqn.evaluate_policy(heuristic, env=Game2048, episodes=200))
