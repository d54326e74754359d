"""Flags, objects, callbacks and environments, given as a newcomer would give them."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.cli import command
from fastdqn.envs.registry import make_task
from fastdqn.policy.exporters.metadata import facts_of
from fastdqn.training import callbacks
from tests.support import train

TINY = {"num_envs": 4, "total_steps": 200, "learning_starts": 20, "hidden": (), "eval_episodes": 2}
TINY |= {"updates_per_step": 1, "batch_size": 8, "n_step": 1}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Wage(fastdqn.Env):
    actions, pay, tip = 2, 1.0, 0.0

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return state, self.pay + self.tip, True


class Filed(Wage):
    def __init__(self, file="a.json"):
        self.prices = torch.tensor(json.loads(Path(file).read_text()))

    def step(self, state, action, rng):
        return state, self.prices[action], True


class Market(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    observation_names, action_names = ("price", "stock"), ["hold", "sell"]

    def __init__(self, file, log=None):
        self.prices = json.loads(Path(file).read_text())
        if log:
            with open(log, "a") as opened:
                opened.write("made\n")

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        price = self.prices[action]
        assert price < 50, f"too dear: {price}"
        return np.zeros(2, np.float32), price, True, False, {}


def test_repeats_of_a_list_flag_add_up():
    args = "--env-params a=1 b=2 --hidden 3 4 --env_params=c=3 --gamma .5 --env-params a=4".split()
    config = command.parse("train", fastdqn.Config, args)
    assert (config.env_params, config.hidden, config.gamma) == (("b=2", "c=3", "a=4"), (3, 4), 0.5)


def test_an_object_keeps_its_own_values():
    run = train(env=Wage(pay=5.0), env_params={"tip": 2}, **TINY)
    objects = None, Wage(), Wage(pay=3.0), Wage(tip=0.5)
    scores = [fastdqn.evaluate_policy(run, env=env, episodes=2).mean_return for env in objects]
    assert scores == [7, 1, 3, 1.5]


def test_a_callbacks_nested_numbers_are_logged():
    answer = {"val": {"a": np.float32(1), "b": {"c": 2}, "text": "x"}}
    assert callbacks.numbers_in(answer, {}) == ({"val/a": 1, "val/b/c": 2}, ["val/text"])


def test_a_network_may_take_the_length_of_a_vector():
    def network(obs_dim, n_actions):
        return torch.nn.Linear(obs_dim, n_actions)

    plan = fastdqn.Trainer(fastdqn.Config(env="CartPole-v1", network=network)).plan
    assert [(layer.inputs, layer.outputs) for layer in plan.architecture.network.layers] == [(4, 2)]


@pytest.mark.parametrize("env", [Filed, Market])
def test_a_run_does_not_resume_on_edited_validation_data(env):
    for name in ("a.json", "b.json"):
        Path(name).write_text("[1.0, 2.0]")
    settings = {"env_params": "file=a.json", "eval_env_params": ["file=b.json"]}
    if env is Market:
        settings |= {"eval_env_params": ["file=b.json", "log=log"], "simulator": "python"}
    run = train(env=env, **settings, **TINY)
    assert train(resume=run, total_steps=300).env_steps == 300
    Path("b.json").write_text("[1.0, 3.0]")
    with pytest.raises(fastdqn.ConfigError, match="--eval-env-params environment has changed"):
        train(resume=run, total_steps=400)
    if env is Market:
        facts = facts_of(run.policy)
        assert facts["observation_names"] + facts["action_names"] == "price stock hold sell".split()


def test_a_missing_parameter_and_a_huge_table_get_advice():
    with pytest.raises(fastdqn.ConfigError, match=r"needs --env-params file=\.\.\.$"):
        make_task(Market)
    with pytest.raises(fastdqn.ConfigError, match=r"99\^4 cells .* use --bins 64 or fewer"):
        train(env="CartPole-v1", tabular=True, bins=99)
