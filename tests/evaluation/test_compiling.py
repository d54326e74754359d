"""Many episodes of a Gymnasium class are played compiled, if that gives the same score."""

import csv

import gymnasium
import numpy as np
import pytest

import fastdqn
from fastdqn.errors import ConfigError
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve

MANY = 5000


class Guess(gymnasium.Env):
    """Three throws of a die, each of which pays if the action is its parity."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.throws, self.face = 1, int(self.np_random.integers(6))
        return self.face, {}

    def step(self, action):
        reward = float(self.face if action == self.face % 2 else 0)
        self.throws, self.face = self.throws + 1, int(self.np_random.integers(6))
        return self.face, reward, self.throws > 3, False, {"is_success": reward > 0}


class Alternating(Guess):
    odd = False

    def reset(self, *, seed=None, options=None):
        self.odd = not self.odd
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(int(self.odd))


class Opaque(Guess):
    def step(self, action):
        return super().step(eval("action"))


def parity(faces):
    return faces % 2


def even(faces):
    return 0 * faces


@pytest.fixture
def python_steps(monkeypatch):
    """A list with an entry for each batch that Python steps."""
    from fastdqn.envs.python.task import PythonTask

    counts, simulator = [], PythonTask.simulator
    monkeypatch.setattr(
        PythonTask, "simulator", lambda *given: counts.append(given[1]) or simulator(*given)
    )
    return counts


def test_many_episodes_are_compiled_and_paired(python_steps):
    compared = fastdqn.compare_policies(parity, even, env=Guess, episodes=MANY)
    assert not python_steps
    assert compared.mean_return == pytest.approx(3 * 15 / 6, abs=0.15)
    assert compared.baseline_return == pytest.approx(3 * 6 / 6, abs=0.15)
    assert compared.losses == 0  # only if both met the same throws


def test_a_network_plays_the_episodes_of_its_trajectories(tmp_path, python_steps):
    plan = Plan(*resolve(fastdqn.Config(env=Guess, simulator="python")))
    policy = plan.policy(plan.architecture.initial_weights(0), plan.start.scales, 0)
    python_steps.clear()
    score = fastdqn.evaluate_policy(policy, env=Guess, episodes=MANY)
    fastdqn.evaluate_policy(policy, env=Guess, episodes=MANY, trajectories=tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as file:
        rewards = [float(row["reward"]) for row in csv.DictReader(file)]
    np.testing.assert_array_equal(score.played.returns, np.reshape(rewards, (MANY, 3)).sum(1))
    faces = np.arange(6)
    paid = faces * (policy.act(faces) == faces % 2)
    assert score.mean_return == pytest.approx(3 * paid.mean(), abs=0.15)
    assert score.success_rate == pytest.approx((paid > 0).mean(), abs=0.03)
    assert not python_steps


@pytest.mark.parametrize("settings", [{}, {"episodes": 1001, "simulator": "python"}])
def test_python_plays_few_episodes_and_when_asked(settings, python_steps):
    assert fastdqn.evaluate_policy(even, env=Guess, **settings).episodes == sum(python_steps)


@pytest.mark.parametrize(("env", "why"), [(Alternating, "before it"), (Opaque, "be compiled")])
def test_python_plays_what_compiled_code_would_get_wrong(env, why, python_steps, capsys):
    assert fastdqn.evaluate_policy(even, env=env, episodes=1001).episodes == sum(python_steps)
    assert why in capsys.readouterr().err
    with pytest.raises(ConfigError, match=why):
        fastdqn.evaluate_policy(even, env=env, simulator="compiled")
