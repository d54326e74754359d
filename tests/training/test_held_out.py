"""`eval_env_params`: evaluations, `best` and the score come from another environment."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import fastdqn
from tests.support import curves, train

SHORT = {"num_envs": 16, "total_steps": 3200, "eval_every": 800, "eval_episodes": 4}
SHORT |= {"learning_starts": 0, "updates_per_step": 0.25, "batch_size": 32, "buffer_size": 3200}


class Wage(fastdqn.Env):
    actions, max_steps = 2, 5
    pay, bonus, width = 1.0, 0.0, 1

    def reset(self, rng):
        return [rng.uniform(0, 1) for _ in range(self.width)]

    def step(self, state, action, rng):
        return state, self.pay + self.bonus * torch.where(action == 1, 1.0, 0.0), False


class Plain(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 5, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, file=None):
        self.pay = float(Path(file).read_text()) if file else pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), self.pay * 1.0, self.steps == 5, False, {}


def vector(num_envs, pay=1.0):
    return gymnasium.vector.SyncVectorEnv([lambda: Plain(pay)] * num_envs)


class Shared(Plain):
    def __init__(self, pay=1.0):
        Shared.pay = pay


class Sole(Plain):
    opened = 0

    def __init__(self, pay=1.0):
        assert not Sole.opened
        self.pay, Sole.opened = pay, 1

    def close(self):
        Sole.opened = 0


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Wage, {}),
        (Plain, {"simulator": "python"}),
        (Plain, {"simulator": "compiled"}),
        (vector, {}),
        (Sole, {"num_envs": 1}),
    ],
)
def test_training_and_evaluation_each_have_their_parameters(env, settings):
    result = train(env=env, env_params={"pay": 2}, eval_env_params={"pay": 3}, **SHORT | settings)
    logged = curves(result.run_dir)
    assert {value for _, value in logged["charts/episodic_return"]} == {10}
    assert {value for _, value in logged["eval/episodic_return"]} == {15} == {result.eval_return}
    assert (result.env_params["pay"], result.eval_env_params["pay"]) == (2, 3)
    assert result.policy.info.score["env_params"]["pay"] == 3


def test_best_is_chosen_there_also_after_resuming():
    """Training teaches the action that evaluation punishes, so the starting policy stays best."""
    quick = SHORT | {"updates_per_step": 1, "gamma": 0, "learning_rate": 0.01}
    first = train(env=Wage, env_params={"bonus": -1}, **quick)
    settings = {"env_params": {"pay": 2, "bonus": 1}, "eval_env_params": {"bonus": -1}}
    run = train(env=Wage, start_from=first.run_dir, **settings, **quick).run_dir
    result = train(resume=run, total_steps=4800)
    assert (result.eval_return, result.evaluations[-1]["eval_return"]) == (10, 5)
    with pytest.raises(fastdqn.ConfigError, match="--eval-env-params cannot change"):
        train(resume=run, eval_env_params={"bonus": 0})


def test_a_group_is_scored_on_another_file():
    Path("may,june.txt").write_text("4")
    settings = {"eval_env_params": {"file": "may,june.txt"}, "simulator": "python"}
    result = train(env=Plain, num_seeds=2, **settings, **SHORT)
    assert (result.eval_return, result.eval_env_params["file"]) == (20, "may,june.txt")


@pytest.mark.parametrize(
    ("env", "text", "message"),
    [
        (Wage, "pai=2", "did you mean 'pay'"),
        (Wage, "width=2", "change the number of observation values"),
        (Plain, "file=missing.txt", "FileNotFoundError"),
        (Plain, "pay=high", "TypeError"),
        (Shared, "pay=2", "keeps a parameter in Shared.pay"),
    ],
)
def test_bad_ones_are_refused_before_anything_is_written(env, text, message):
    with pytest.raises(fastdqn.ConfigError, match=f"(?s)--eval-env-params: .*{message}"):
        train(env=env, eval_env_params=[text], simulator="python", **SHORT)
    assert not any(Path().iterdir())
