"""Stable-Baselines3's DQN, and sb3-contrib's QR-DQN."""

import importlib
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from benchmarks.peers.jobs import Goal, Race, Result, UnsupportedError, Work, rate, thread_counts

# RL Baselines3 Zoo 2.9.2, hyperparams/dqn.yml. Every task has two hidden layers of 256.
_LANDER = {
    "n_timesteps": 100_000,
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.99,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
_CARTPOLE = {
    "n_timesteps": 50_000,
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
ZOO: dict[str, dict[str, Any]] = {
    "MountainCar-v0": {
        "n_timesteps": 120_000,
        "learning_rate": 4e-3,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "target_update_interval": 600,
        "train_freq": 16,
        "gradient_steps": 8,
        "exploration_fraction": 0.2,
        "exploration_final_eps": 0.07,
    },
    "CartPole-v1": _CARTPOLE,
    "Acrobot-v1": _LANDER,
    "LunarLander-v3": _LANDER,
    "fastdqn/Flyer-v0": _CARTPOLE,  # the Zoo has none for it
}


def greedy_return(model: DQN, env: str, episodes: int, seed: int) -> float:
    """Return the mean over the first episode of each of `episodes` environments."""
    envs = gymnasium.make_vec(env, num_envs=episodes)
    obs, _ = envs.reset(seed=seed)
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        obs, reward, terminated, truncated, _ = envs.step(model.predict(obs, deterministic=True)[0])
        returns += reward * running
        running &= ~(terminated | truncated)
    envs.close()
    return float(returns.mean())


def solve(eval_every: int = 2000, threads: int = 1, device: str = "cpu", **args: Any) -> Result:
    """Train with the Zoo's settings, evaluating every `eval_every` steps."""
    goal = Goal(**args)
    if goal.env not in ZOO:
        raise UnsupportedError(f"no settings for {goal.env}")
    if goal.env.startswith("fastdqn/"):
        importlib.import_module("fastdqn")
    if goal.env.startswith("LunarLander"):
        for package in ("Box2D", "pygame"):  # Gymnasium's error would not name the missing one
            importlib.import_module(package)
    torch.set_num_threads(threads)
    settings: dict[str, Any] = dict(ZOO[goal.env], seed=goal.seed, device=device)
    total_steps = settings.pop("n_timesteps")
    env = gymnasium.make(goal.env)
    model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]}, **settings)
    race = Race(goal, lambda episodes, seed: greedy_return(model, goal.env, episodes, seed))

    def go_on(*_: object) -> bool:
        steps = model.num_timesteps
        due = steps % eval_every == 0 or steps == total_steps
        return not (due and race.check(steps))

    model.learn(total_steps, callback=go_on)
    return {**race.result(), "threads": threads, "device": device}


def throughput(
    quantiles: int = 0, device: str = "cpu", env: str = "MountainCar-v0", **args: Any
) -> Result:
    """Time training at each thread count, and report the best.

    Neither algorithm has Double DQN, so an update here is one forward pass short of equal work.
    """
    work = Work(**args)
    steps, updates = work.cycle
    algorithm = importlib.import_module("sb3_contrib").QRDQN if quantiles else DQN
    network = {"net_arch": list(work.hidden)} | ({"n_quantiles": quantiles} if quantiles else {})
    model = algorithm(
        "MlpPolicy",
        make_vec_env(lambda: gymnasium.make(env), work.num_envs),
        policy_kwargs=network,
        batch_size=work.batch_size,
        buffer_size=work.buffer_size,
        learning_starts=0,
        train_freq=steps,
        gradient_steps=updates,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        seed=0,
        device=device,
    )

    def advance(cycles: int) -> None:
        model.learn(cycles * work.cycle_steps, reset_num_timesteps=False)

    def speed(threads: int) -> float:
        torch.set_num_threads(threads)
        return work.cycle_steps * rate(advance, work.seconds)

    best, threads = max((speed(threads), threads) for threads in thread_counts())
    return {"steps_per_second": best, "threads": threads, "device": device}


class _GridFeatures(BaseFeaturesExtractor):
    """MinAtar's own convolution: 16 channels of 3x3."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.convolution = torch.nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        return self.convolution(grids.permute(0, 3, 1, 2)).relu().flatten(1)


def minatar(game: str, seconds: float, episodes: int = 32) -> Result:
    """Train fastdqn's network, batch and replay ratio for this long. Epsilon follows the clock."""
    base = importlib.import_module("minatar.gym").BaseEnv
    torch.set_num_threads(max(thread_counts()))
    model = DQN(
        "MlpPolicy",
        make_vec_env(lambda: base(game), 16, seed=0),
        policy_kwargs={"features_extractor_class": _GridFeatures, "net_arch": [128]},
        learning_rate=1e-3,
        batch_size=128,
        buffer_size=100_000,
        learning_starts=5000,
        train_freq=8,
        n_steps=3,
        target_update_interval=10_000,
        seed=0,
        device="cpu",
    )
    began = time.perf_counter()
    model.exploration_schedule = lambda _: max(
        0.02, 1 - 5 * (time.perf_counter() - began) / seconds
    )
    model.learn(10**9, callback=lambda *_: time.perf_counter() - began < seconds)
    envs = make_vec_env(lambda: gymnasium.wrappers.TimeLimit(base(game), 5000), episodes, seed=1)
    return {
        "return": float(evaluate_policy(model, envs, episodes)[0]),
        "steps": model.num_timesteps,
    }
