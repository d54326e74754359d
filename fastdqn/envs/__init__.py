"""Environments: the public `Env` interface, the built-in ones, and adapters for training."""

BUILT_IN = {
    "MountainCar-v0": "mountain_car:MountainCar",
    "Flyer-v0": "flyer:Flyer",
    "CartPole-v1": "cart_pole:CartPole",
    "Acrobot-v1": "acrobot:Acrobot",
}
"""Each built-in id, and its module and class in `built_in`."""

ENTRY_POINT = "fastdqn.gym.single:SingleEnv"
"""How Gymnasium makes a `fastdqn.Env` that was registered with it."""
