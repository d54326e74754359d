"""Gymnasium's own wrappers compile, and agree with the original class, which `Build` checks."""

import gymnasium
import numpy as np
from gymnasium import wrappers

from fastdqn.envs.compiled.task import CompiledTask
from fastdqn.envs.registry import make_task


def wrapped():
    env = wrappers.RecordEpisodeStatistics(gymnasium.make("MountainCar-v0", max_episode_steps=50))
    env = wrappers.ClipReward(wrappers.RescaleObservation(env, -1, 1), -0.5, 0)
    env = wrappers.TimeAwareObservation(wrappers.DtypeObservation(env, np.float32))
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3))


def test_a_stack_of_wrappers_compiles():
    assert CompiledTask(make_task(f"{__name__}:wrapped")).observations == 9
