"""The tutorial presets, and Q-tables."""

import csv
import itertools
import statistics

import numpy as np
import pytest

import fastdqn
from tests import probes
from tests.support import IN_PYTHON, Rig, curves, train


def episodes_of(result):
    with open(result.run_dir / "episodes.csv") as file:
        return [{name: float(text) for name, text in row.items()} for row in csv.DictReader(file)]


def test_mountaincar_tutorial():
    result = train(preset="mountaincar-tutorial", seed=1)
    rows = episodes_of(result)
    assert len(rows) == result.episodes == 100
    arrivals = [row["episode"] for row in rows if row["success"]]
    assert (result.first_success_episode, result.successes) == (arrivals[0], len(arrivals))
    assert all(row["return"] == -row["length"] for row in rows)  # the last step counts too
    assert all((row["max_position"] >= 0.5) == row["success"] for row in rows)
    assert result.statistics["max_position"] == pytest.approx(max(r["max_position"] for r in rows))
    assert len(curves(result.run_dir)["charts/shaped_return"]) == 100
    assert len(list(result.run_dir.glob("checkpoints/step-*"))) == -(-result.env_steps // 500)
    assert [biases.size for _, biases in result.policy.trained] == [128, 128, 24, 3]


def test_the_tutorial_s_shaped_reward():
    settings = {"shaping_params": {"speed": 100}, "num_envs": 1, "learning_starts": 5000}
    records = Rig(preset="mountaincar-tutorial", **settings).run(300).transitions()
    (x, v), t = records.next_obs.numpy(), np.arange(300) % 200
    expected = 40 * (x + 0.5) ** 2 + 100 * np.maximum(v, 0) - t / 400
    np.testing.assert_allclose(records.reward, expected, atol=1e-5)


def test_the_flyer_tutorial_learns_from_each_transition_as_it_happens():
    results = [train(preset="flyer-tutorial", seed=seed) for seed in range(7)]
    assert {(result.env_steps, result.updates) for result in results} == {(2048, 2048)}
    late = [[row["success"] for row in episodes_of(r) if row["env_steps"] > 1024] for r in results]
    assert statistics.median(map(statistics.mean, late)) > 0.3  # random actions: 0.028


def test_cartpole_tutorial():
    assert sum(train(preset="cartpole-tutorial", seed=seed).solved for seed in range(3)) >= 2


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("preset", ["q-learning", "sarsa"])
def test_a_table_follows_the_textbook_update(preset, backend):
    class Walk(probes.Corridor):
        bounds = ((0, 4),)

        def step(self, state, action, rng):
            state, reward, terminated = super().step(state, action, rng)
            return state, reward - 2 * action, terminated

    settings = {"bins": 4, "epsilon_start": 0.5, "epsilon_end": 0.5, "device": "cpu"}
    rig, taken = Rig(env=Walk, preset=preset, backend=backend, **settings), []
    for step in range(90):
        taken.append((step % 3, int(rig.run(1).state.actions[0, 0, 0])))
    q, sarsa = np.zeros((4, 2)), preset == "sarsa"
    for (state, action), (_, following) in itertools.pairwise(taken + [(0, 0)] * (not sarsa)):
        value = q[state + 1, following] if sarsa else q[state + 1].max()
        q[state, action] += 0.1 * (state + 1 - 2 * action + 0.99 * value - q[state, action])
    assert q[:3].all()
    np.testing.assert_allclose(rig.state.parameters[0, :8].view(4, 2), q, rtol=1e-5)


def test_cliff_walking_as_in_sutton_and_barto():
    """Example 6.6: Q-learning finds the edge; SARSA keeps away and earns more on the way."""
    greedy, training = {}, {}
    for preset in ("q-learning", "sarsa"):
        settings = IN_PYTHON | {"preset": preset, "env": "CliffWalking-v1"}
        settings |= {"eval_every": 0, "eval_episodes": 1}  # the greedy path is always the same
        run = train(**settings)
        greedy[preset] = run.eval_return
        training[preset] = np.mean([row["return"] for row in episodes_of(run)[100:]])
    assert -25 < greedy["sarsa"] < greedy["q-learning"] == -13
    assert training["sarsa"] > training["q-learning"] + 10


def test_a_table_breaks_ties_at_random():
    result = train(
        preset="q-learning", env="FrozenLake-v1", total_steps=20_000, eval_episodes=25, **IN_PYTHON
    )
    assert result.successes > 20  # always taking the first action would give none


@pytest.mark.parametrize("env", ["Flyer-v0", "MountainCar-v0"])
def test_a_table_solves(env):
    result = train(preset="q-learning", env=env)
    assert result.solved
    assert fastdqn.evaluate_policy(result.run_dir).mean_return == pytest.approx(
        result.eval_return, 0.02
    )
