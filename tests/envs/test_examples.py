"""The examples learn with no settings, and their compiled steps are what torch computes."""

import numpy as np
import pytest
import torch

from fastdqn.envs.random import Random, Stream
from fastdqn.envs.registry import make_task
from tests.support import ROOT, Rig, assert_same_state, train

NAMES = ["pendulum.py:Pendulum", "courier.py:Courier"]
NAMES += [f"untuned.py:{name}" for name in ("Airliner", "Thermostat", "TwoRooms")]
EXAMPLES = [pytest.param(f"{ROOT}/examples/{name}", id=name) for name in NAMES]


@pytest.mark.parametrize("env", EXAMPLES)
def test_it_learns_with_no_settings(env):
    result = train(env=env, device="cpu", threads=1, save_state=False)
    assert result.eval_return >= result.threshold

    # The saved policy holds the scales: it plays as well from raw observations.
    task = make_task(env)
    simulator, returns, playing = task.simulator(200, seed=5), np.zeros(200), True
    observation = simulator.reset()
    for _ in range(task.max_steps):
        step = simulator.step(result.policy.act(observation))
        returns += playing * step.reward
        observation, playing = step.autoreset_obs, playing & ~step.terminated
    assert returns.mean() >= result.threshold


@pytest.mark.parametrize("env", EXAMPLES)
def test_compiled_steps_are_those_of_plain_tensors(env):
    task, count = make_task(env), 500
    simulator, index = task.simulator(count, seed=7), torch.arange(count, dtype=torch.int32)
    simulator.reset()
    for number, actions in enumerate(
        np.random.default_rng(0).integers(task.actions, size=(60, count))
    ):
        rng = Random(torch.tensor(7), Stream.NOISE, torch.tensor(number), index)
        state, reward, ended = task.env.step(
            [*torch.tensor(simulator.state)], torch.tensor(actions), rng
        )
        step = simulator.step(actions)
        seen = torch.stack([*task.env.observe(state)], 1)
        np.testing.assert_allclose(step.next_obs, seen, rtol=1e-5, atol=1e-4)
        np.testing.assert_allclose(step.reward, reward, rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(step.terminated, ended)


@pytest.mark.parametrize("env", EXAMPLES[:2])
def test_numba_and_torch_train_it_alike(env):
    settings = {"num_envs": 37, "batch_size": 33, "total_steps": 3700, "learning_starts": 0}
    settings |= {"max_steps": 7, "updates_per_step": 1, "optimizer": "sgd", "buffer_size": 999}
    rigs = (Rig(env=env, backend=b, device="cpu", **settings).run(20) for b in ("numba", "torch"))
    assert_same_state(*rigs, rtol=2e-3, atol=2e-4)
