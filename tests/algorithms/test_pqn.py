import itertools

import numpy as np
import pytest
import safetensors.numpy
import torch

import fastdqn
from fastdqn import sweep
from fastdqn.algorithms.rollout import sample_in_epoch
from fastdqn.errors import ConfigError
from fastdqn.kernels.tracing.layout import Fields
from tests.algorithms.drift import FROZEN, TASKS, played, q_values
from tests.probes import Endless
from tests.support import Rig, train

PQN = FROZEN | {"algorithm": "pqn", "rollout_steps": 6, "q_lambda": 0.7, "batch_size": 10}


def lambda_returns(steps, gamma, weight):
    """One environment's, as the weighted mean of all n-step returns."""
    for first in range(len(steps)):
        total, rewards = 0.0, 0.0
        for n, step in enumerate(steps[first:]):
            rewards += gamma**n * step.reward
            last = step.ended or first + n == len(steps) - 1
            total += (
                weight**n * (1 if last else 1 - weight) * (rewards + gamma ** (n + 1) * step.value)
            )
            if last:
                break
        yield total


@pytest.mark.parametrize("history", [1, 3])
@pytest.mark.parametrize(
    ("task", "backend"), [("traced", "numba"), ("hosted", "numba"), ("traced", "torch")]
)
def test_each_epoch_fits_the_lambda_return_of_each_step_once(task, backend, history):
    rig = Rig(**PQN | TASKS[task], backend=backend, history=history, epochs=2)
    play, endings = played(rig), set()
    for _ in range(4):
        rig.state.loss_totals.zero_()
        by_env = list(zip(*itertools.islice(play, 6), strict=True))
        steps = [step for own in by_env for step in own]
        targets = np.array([target for own in by_env for target in lambda_returns(own, 0.9, 0.7)])
        stored = rig.plan.algorithm.replay.unpack(rig.state.replay.T).td_target.numpy()
        assert abs(targets[:, None] - stored).min(1).max() < 1e-5
        q = np.array([q_values(rig, step.window)[step.action] for step in steps])
        wanted = 2 * np.array([((q - targets) ** 2 / 2).sum(), q.sum()])
        np.testing.assert_allclose(rig.state.loss_totals[0, :, :10].sum(1), wanted, 1e-4, 1e-4)
        endings |= {step.value == 0 for step in steps if step.ended}
    assert endings == {True, False} and rig.counters["updates"] == 4 * 2 * 5


@pytest.mark.parametrize(
    ("steps", "envs", "batch"), [(32, 128, 128), (5, 7, 4), (1, 1, 3), (9, 1, 2)]
)
def test_an_epoch_is_a_new_permutation(steps, envs, batch):
    count, lanes = steps * envs, torch.arange(batch + 5, dtype=torch.int32)
    minibatches, epochs = -(-count // batch), []
    for epoch in range(2):
        slots = []
        for update in range(epoch * minibatches, (epoch + 1) * minibatches):
            given = {"window": steps, "num_envs": envs, "batch_size": batch, "updates": update}
            counters = Fields(
                **{name: torch.tensor(n) for name, n in (given | {"seed": 3}).items()}
            )
            found, used = sample_in_epoch(counters, Fields(), lanes)
            assert found.min() >= 0 and found.max() < count and not used[batch:].any()
            slots += found[used].tolist()
        assert sorted(slots) == list(range(count))
        epochs.append(slots)
    if count > 1000:
        assert abs(np.corrcoef([*epochs, np.roll(epochs[0], 1)]) - np.eye(3)).max() < 0.1


def test_values_run_on_past_a_time_limit():
    run = train(env=Endless, algorithm="pqn", gamma=0.9, num_envs=64, total_steps=400_000)
    np.testing.assert_allclose(fastdqn.load(run.run_dir, "last").q_values([0.0]), 10, rtol=0.02)


def test_a_run_resumes_to_the_bit_from_the_middle_of_a_rollout():
    settings = PQN | TASKS["traced"] | {"learning_rate": 0.01, "history": 3, "total_steps": 700}
    train(run_dir="whole", **settings)
    train(run_dir="halves", **settings | {"total_steps": 7 * 50, "schedule_steps": 700})
    train(resume="halves", total_steps=700, env=settings["env"])
    whole, halves = (
        safetensors.numpy.load_file(f"{run}/checkpoints/state.safetensors")
        for run in ("whole", "halves")
    )
    for name in ("parameters", "replay", "window", "next_values", "env_state"):
        np.testing.assert_equal(halves[name], whole[name])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "pqn", "buffer_size": 5}, "--buffer-size is only for --algorithm dqn"),
        ({"algorithm": "pqn", "prioritized": True}, "--prioritized is only for"),
        ({"algorithm": "pqn", "preset": "sarsa"}, "a recipe for --algorithm dqn"),
        ({"epochs": 3}, "--epochs needs --algorithm pqn"),
        ({"algorithm": "pqn", "rollout_steps": 64, "total_steps": 99}, "lower --rollout-steps"),
    ],
)
def test_settings_of_the_other_algorithm_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        fastdqn.Trainer(fastdqn.Config(**settings))


def test_a_sweep_can_search_the_algorithm():
    settings = {"env": Endless, "num_envs": 64, "total_steps": 6400, "num_seeds": 1, "threads": 1}
    search = sweep.Sweep(
        space=("algorithm=dqn,pqn",), trials=2, final_seeds=1, quiet=True, **settings
    )
    assert sweep.run(search)["trials"] == 2
