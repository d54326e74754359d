"""Snake, as an ordinary Gymnasium class. fastdqn compiles it as it is.

    python -m fastdqn.train --env examples/snake.py:Snake

The return is the food eaten, less 1 for a crash. Run this file to score a heuristic: take the move
that comes nearest to the food, among those that do not crash at once.
"""

from collections import deque

import gymnasium as gym
import numpy as np

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]  # up, right, down, left
BODY, HEAD, NECK, FOOD = range(4)


class Snake(gym.Env):
    def __init__(self, size=8):
        self.size = size
        self.observation_space = gym.spaces.Box(0, 1, (size, size, 4), bool)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        middle = self.size // 2
        self.body = deque([(middle, middle), (middle, middle - 1)])  # the head comes first
        self.hunger = 0
        self.place_food()
        return self.observe(), {}

    def place_food(self):
        while True:
            self.food = tuple(int(n) for n in self.np_random.integers(self.size, size=2))
            if self.food not in self.body:
                break

    def ahead(self, action):
        (row, column), (down, right) = self.body[0], MOVES[action]
        return row + down, column + right

    def crashes(self, cell):
        inside = 0 <= cell[0] < self.size and 0 <= cell[1] < self.size
        leaves = cell == self.body[-1] and len(self.body) > 2  # the tail moves on in time
        return not inside or (cell in self.body and not leaves)

    def step(self, action):
        head = self.ahead(action)
        if self.crashes(head):
            return self.observe(), -1.0, True, False, {}
        self.body.appendleft(head)
        ate = head == self.food
        full = ate and len(self.body) == self.size**2
        self.hunger = 0 if ate else self.hunger + 1
        if not ate:
            self.body.pop()
        elif not full:
            self.place_food()
        return self.observe(), float(ate), full, self.hunger >= 2 * self.size**2, {}

    def observe(self):
        grid = np.zeros(self.observation_space.shape, bool)
        for row, column in self.body:
            grid[row, column, BODY] = True
        for channel, cell in ((HEAD, self.body[0]), (NECK, self.body[1]), (FOOD, self.food)):
            grid[cell[0], cell[1], channel] = True
        return grid


def toward_the_food(env):
    def cost(action):
        row, column = cell = env.ahead(action)
        return env.crashes(cell), abs(row - env.food[0]) + abs(column - env.food[1])

    return min(range(len(MOVES)), key=cost)


def heuristic_return(episodes=1000):
    env, total = Snake(), 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(toward_the_food(env))
            total, ended = total + reward, terminated or truncated
    return total / episodes


if __name__ == "__main__":
    print(f"toward the food: {heuristic_return():.1f}")
