"""Evaluation's share of a run, by the steps that the environments themselves count."""

import tomllib

import gymnasium
import numpy as np
import pytest
import tomli_w
from gymnasium.vector import SyncVectorEnv

import fastdqn
from fastdqn.evaluation.episodes import Episodes
from fastdqn.training.eval_budget import EvalBudget, Lengths
from fastdqn.training.resolve import resolve
from tests.envs.vector_games import Walk
from tests.support import IN_PYTHON, train

QUICK = {"hidden": (8,), "batch_size": 16, "updates_per_step": 0.25, "workers": 0} | IN_PYTHON


def lasting(*lengths):
    class Lasting(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, (1,))
        action_space = gymnasium.spaces.Discrete(2)
        steps = 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.left = self.np_random.choice(lengths)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            Lasting.steps, self.left = Lasting.steps + 1, self.left - 1
            return np.zeros(1, np.float32), 1.0, self.left == 0, False, {}

    return Lasting


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("length", "steps"), [(800, 16_000), (100, 24_000), (10, 8_000)])
def test_evaluation_takes_at_most_a_fifth(vector, length, steps, tmp_path):
    game = lasting(length)
    env = (lambda num_envs: SyncVectorEnv([game] * num_envs)) if vector else game
    config = fastdqn.Config(env=env, total_steps=steps, run_dir=tmp_path / "run", **QUICK)
    trainer = fastdqn.Trainer(config)
    game.steps = 0
    summary = trainer.run().summary
    assert game.steps - steps <= game.steps / 5
    assert summary["eval_return"] == length and summary["eval_episodes"] >= 3
    assert summary["eval_shortened"] == (summary["eval_episodes"] < 64)


@pytest.mark.parametrize("env", ["Taxi-v4", "FrozenLake-v1"])
def test_a_cheap_simulator_gets_ten_evaluations_and_a_full_score(env):
    config, task = resolve(fastdqn.Config(env=env, **IN_PYTHON))
    budget = EvalBudget(config, task, evaluations := [])
    length = {"Taxi-v4": 14, "FrozenLake-v1": 45}[env]
    for steps in range(config.eval_every, config.total_steps + 1, config.eval_every):
        count = budget.for_progress(steps, steps // length)
        assert count >= 3
        evaluations.append(budget.record(Episodes(*np.full((3, count), length))))
    assert len(evaluations) == 10
    assert budget.left(config.total_steps) > budget.cost(100, Lengths(length, 2 * length))


def test_the_score_has_100_episodes_if_they_fit(tmp_path):
    run = train(env=lasting(5), total_steps=32_000, run_dir=tmp_path / "run", **QUICK)
    assert run.summary["eval_episodes"] == 100


def test_given_values_are_followed(tmp_path):
    run = train(env=lasting(100), total_steps=1600, eval_every=800, run_dir=tmp_path / "a", **QUICK)
    assert len(run.summary["evaluations"]) == 2 and run.summary["eval_episodes"] == 64
    for given, share in [({}, 0.2), ({"eval_every": 0}, 0.2), ({"stop_at_return": 0}, 0)]:
        assert resolve(fastdqn.Config(env="Taxi-v4", **IN_PYTHON | given))[0].eval_share == share
    assert resolve(fastdqn.Config())[0].eval_share == 0


def test_a_promising_policy_gets_the_episodes_to_be_solved(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Lasting-v0", lasting(20), reward_threshold=19)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    summary = train(env=spec.id, total_steps=1600, run_dir=tmp_path / "run", **QUICK).summary
    assert summary["solved"] and summary["eval_episodes"] == 100


class Masked(Walk):
    def action_masks(self):
        return [True, False, True]


def test_settings_that_0_1_0_lacked_follow_its_environment_only(tmp_path):
    run = train(env=Masked, total_steps=400, action_masks=False, run_dir=tmp_path / "a", **QUICK)
    path = run.run_dir / "config.toml"

    def settings(**given):
        config, task = resolve(fastdqn.Config(**given))
        return config.action_masks, task.masked, config.eval_share

    assert settings(config=path) == settings(resume=run.run_dir, workers=2) == (False, False, 0.2)
    assert settings(config=path, eval_episodes=16)[2] == 0
    assert settings(resume=run.run_dir, patience=3)[2] == 0
    stored = tomllib.loads(path.read_text())
    path.write_text(tomli_w.dumps(stored | {"action_masks": True}))
    with pytest.raises(fastdqn.ConfigError, match="action-masks"):
        train(resume=run.run_dir, total_steps=800)

    del stored["action_masks"], stored["eval_share"]
    path.write_text(tomli_w.dumps(stored))
    assert settings(config=path) == settings(resume=run.run_dir) == (False, False, 0)
    assert settings(config=path, env="FrozenLake-v1", **IN_PYTHON) == (True, False, 0.2)
