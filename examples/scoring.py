"""Scores a hand-written rule on a traced environment, through Gymnasium's vector interface."""

import gymnasium
import numpy as np

import fastdqn.gym


def mean_return(env, rule, episodes=10_000, seed=0):
    """That of `rule`, which maps a batch of observations to a batch of actions."""
    fastdqn.gym.register("Scored-v0", env)
    envs = gymnasium.make_vec("Scored-v0", episodes)
    del gymnasium.registry["Scored-v0"]
    observations, returns, playing = envs.reset(seed=seed)[0], 0.0, np.ones(episodes, bool)
    while playing.any():
        observations, reward, terminated, truncated, _ = envs.step(rule(observations))
        returns = returns + playing * reward
        playing &= ~(terminated | truncated)
    return float(np.mean(returns))
