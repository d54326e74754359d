"""The flyer: keep a falling point inside a square until it has crossed it."""

from fastdqn.envs.env import Canvas, Env, Random, State, Value
from fastdqn.kernels.lazy_torch import torch


class Flyer(Env):
    """A point crosses [-1, 1]^2 from the left. It sees its height and vertical speed only."""

    actions = 2
    threshold = 0.99
    observation_names = ("height", "vertical speed")
    action_names = ("fall", "jump")

    speed = 0.05
    gravity = 0.2
    jump = 0.2
    start_deviation = 0.1

    def reset(self, rng: Random) -> State:
        return 0.0, 0.0, rng.normal(0.0, self.start_deviation)

    def step(self, state: State, action: Value, rng: Random) -> tuple[State, Value, Value]:
        # Steps are counted in place of x: a running sum would round to either side of the edge.
        steps, height, velocity = state
        steps, height = steps + 1, height + velocity
        arrived = steps * self.speed > 2 - 1e-5
        crashed = height.abs() > 1
        reward = torch.where(arrived, 1.0, torch.where(crashed, -1.0, 0.0))
        velocity = torch.where(action == 1, self.jump, velocity - self.gravity)
        return (steps, height, velocity), reward, arrived | crashed

    def observe(self, state: State) -> State:
        return state[1:]

    def success(self, state: State, reward: Value, terminated: Value) -> Value:
        return reward > 0

    def draw(self, canvas: Canvas, state: State) -> None:
        canvas.view(-1.08, 1.08, -1.2, 1.2)
        canvas.box(-1, 1, -1, 1, "mist")
        for edge in (-1, 1):
            canvas.line([(-1, edge), (1, edge)], "red", 3)
        canvas.line([(1, -1), (1, 1)], "green", 3)
        canvas.dot(state[0] * self.speed - 1, state[1].clip(-1.1, 1.1))
