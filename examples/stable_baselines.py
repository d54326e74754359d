"""Another library learns the flyer through Gymnasium. It needs: pip install stable-baselines3"""

import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import fastdqn  # noqa: F401 - registers fastdqn/Flyer-v0

settings = {"gamma": 0.9, "learning_rate": 1e-3, "target_update_interval": 250}
model = DQN("MlpPolicy", gymnasium.make("fastdqn/Flyer-v0"), seed=0, **settings)
model.learn(20_000)
mean, _ = evaluate_policy(model, Monitor(gymnasium.make("fastdqn/Flyer-v0")), 200)
print(f"mean return {mean:.3f}; arriving every time gives 1")
