"""`Env.legal`, in the simulator and behind Gymnasium's interfaces."""

import copy
import random

import gymnasium
import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.gym.single import SingleEnv
from fastdqn.gym.vector import VectorEnv


class Shelf(fastdqn.Env):
    """Take 0 to 2 items, but no more than there are. An illegal action stops the run."""

    actions, max_steps = 3, 20

    def reset(self, rng):
        return (torch.floor(rng.uniform(1.0, 6.0)),)

    def step(self, state, action, rng):
        left = state[0] - action
        reward = torch.ones(6)[torch.where(left < 0, 99, 0)] * action
        return (left,), reward, left == 0

    def legal(self, state):
        return state[0] > 0, state[0] >= 1, state[0] >= 2


def expected(obs):
    return (np.asarray(obs) >= [1, 1, 2]).tolist()


def test_the_simulator_gives_both_masks():
    simulator = make_task(Shelf).simulator(50, 0)
    obs = simulator.reset()
    for _ in range(6):
        assert simulator.mask.tolist() == expected(obs)
        step = simulator.step(simulator.mask.sum(1) - 1)
        assert step.next_mask.tolist() == expected(step.next_obs)
        obs = step.autoreset_obs
    assert not make_task(Shelf, masks=False).masked


def test_an_empty_mask_before_the_end_is_an_error():
    class Stuck(Shelf):
        def legal(self, state):
            return False, state[0] > 1, False

    simulator = make_task(Stuck).simulator(50, 0)
    with pytest.raises(TrainingError, match=r"no action is legal in state \[1.\]"):
        simulator.reset()


def test_legal_may_be_out_of_range_only_in_a_terminal_state():
    class Table(Shelf):
        size = 5

        def legal(self, state):
            there = torch.ones(self.size)[torch.where(state[0] > 0, state[0] - 1, 99).long()]
            return [False, there, False]

    simulator = make_task(Table).simulator(50, 0)
    simulator.reset()
    assert simulator.step(np.ones(50, int)).terminated.any()
    with pytest.raises(TrainingError, match="test_traced_masks"):
        make_task(Table, ["size=3"]).simulator(50, 0).reset()


@pytest.mark.parametrize(
    ("legal", "words"),
    [
        (lambda self, state: (True, True), "3 conditions"),
        (lambda self, state: state[0] > 0, "3 conditions"),
        (lambda self, state: (True, random.random() < 0.5, True), "would be frozen"),
        (lambda self, state: (True, "Symbol" in str(type(state[0])), False), "when compiled"),
    ],
)
def test_a_faulty_legal_is_refused(legal, words):
    with pytest.raises(ConfigError, match=words):
        make_task(type("Faulty", (Shelf,), {"legal": legal})).verify()


@pytest.mark.parametrize(
    ("legal", "use"),
    [
        (2.0, lambda self, state, action: action < self.legal),
        (lambda self, state, action: action <= state[0], lambda self, *args: self.legal(*args)),
        (lambda self, action: action < 2, lambda self, state, action: self.legal(action)),
        (lambda self, state: state[0] > 2, lambda self, state, action: self.legal(state)),
    ],
)
def test_a_helper_called_legal_is_no_mask(legal, use):
    class Own(Shelf):
        def step(self, state, action, rng):
            return state, self.use(state, action), False

    task = make_task(type("Own", (Own,), {"legal": legal, "use": use}))
    task.verify()
    assert not task.masked


def test_a_mask_that_step_uses_too_is_one():
    class Checking(Shelf):
        def step(self, state, action, rng):
            return state, self.legal(state)[2], False

    assert make_task(Checking).masked


def test_an_edit_of_legal_changes_the_digest():
    edits = lambda self, state: (True, True, True), lambda self, state: (True, True, False)
    tasks = [make_task(type("Edited", (Shelf,), {"legal": legal})) for legal in edits]
    assert tasks[0].source_digest() != tasks[1].source_digest()


def test_the_single_gymnasium_environment_shows_the_mask():
    env = SingleEnv(Shelf)
    obs, info = env.reset(seed=0)
    for _ in range(20):
        assert info["action_mask"].tolist() == env.action_masks().tolist() == expected(obs)
        obs, _, ended, _, info = env.step(env.action_space.sample(info["action_mask"]))
        if ended:
            obs, info = env.reset()
    twin = copy.deepcopy(env)
    twin.state = [0]
    assert not twin.action_masks().any()
    assert env.action_masks().any()
    assert not hasattr(SingleEnv("CartPole-v1"), "action_masks")


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_environment_shows_the_mask(mode, device):
    env = VectorEnv(Shelf, 9, autoreset_mode=gymnasium.vector.AutoresetMode(mode), device=device)
    obs, info = env.reset(seed=0)
    for _ in range(8):
        assert info["action_mask"].tolist() == env.action_masks().tolist() == expected(obs)
        obs, *_, info = env.step((info["action_mask"].sum(1) - 1).clip(0))
        if "final_info" in info:
            assert info["final_info"]["action_mask"].tolist() == expected(info["final_obs"])
