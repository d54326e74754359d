"""Learning with action masks, against value iteration; and with very many actions."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import fastdqn
from fastdqn.errors import TrainingError
from fastdqn.kernels.program import Apply, walk
from fastdqn.kernels.tracing import vectors
from tests.cases import BASE, NETWORK_CASES
from tests.probes import JustWide, Wide
from tests.support import IN_PYTHON, Rig, assert_same_state, train

GAMMA = 0.8
REWARDS = np.array([[-1.0, -2.0, 9.0], [9.0, -1.5, -0.5], [-2.0, 9.0, -1.0]])
LEGAL = REWARDS < 9
FOLLOWING = np.array([[1, 2, 0], [0, 0, 2], [0, 1, 1]])
"""Every legal value is negative, so an illegal action looks best to a new network too."""

QUICK = {"num_envs": 16, "total_steps": 16 * 500, "learning_starts": 160, "updates_per_step": 1}
QUICK |= {"hidden": (16,), "batch_size": 64, "gamma": GAMMA, "polyak": 0.5, "learning_rate": 0.03}
QUICK |= {"advantage": 0.0, "eval_every": 0, "eval_episodes": 4, "device": "cpu", "n_step": 2}
QUICK |= {"epsilon_end": 0.3, "max_steps": 6, "max_hold": 4, "dueling": False, "threads": 1}
QUICK |= IN_PYTHON


def value_iteration():
    q = np.zeros((3, 3))
    for _ in range(200):
        q = REWARDS + GAMMA * np.where(LEGAL, q, -np.inf).max(1)[FOLLOWING]
    return q


class Traced(fastdqn.Env):
    actions = 3

    def reset(self, rng):
        return (rng.integers(3).float(),)

    def step(self, state, action, rng):
        place = state[0].long(), action
        return (torch.tensor(FOLLOWING)[place].float(),), torch.tensor(REWARDS)[place], False

    def legal(self, state):
        return [state[0] != 1, state[0] != 2, state[0] != 0]

    def observe(self, state):
        return [(state[0] == place).float() for place in range(3)]


class Hosted(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(3)
        return self.place, {"action_mask": LEGAL[self.place]}

    def step(self, action):
        assert LEGAL[self.place, action]
        reward, self.place = REWARDS[self.place, action], FOLLOWING[self.place, action]
        return self.place, reward, False, False, {"action_mask": LEGAL[self.place]}


SWITCHES = {
    "plain": {"double": False},
    "dueling": {"dueling": True, "advantage": 0.5, "prioritized": True},
    "munchausen": {"munchausen": True, "advantage": 0.5},
    "quantiles": {"quantiles": 3, "huber_delta": 0.1, "updates_per_step": 2},
    "table": {"tabular": True, "bins": (2,), "optimizer": "sgd", "learning_rate": 2.0},
}


@pytest.mark.parametrize("env", [Traced, Hosted])
@pytest.mark.parametrize(
    ("backend", "switches"), [*(("numba", name) for name in SWITCHES), ("torch", "dueling")]
)
def test_values_are_those_of_value_iteration_over_legal_actions(env, backend, switches):
    shorter = {"total_steps": 16 * 200} if backend == "torch" else {}
    result = train(env=env, backend=backend, **QUICK | SWITCHES[switches] | shorter)
    observations = np.eye(3) if env is Traced else np.arange(3)
    found = result.policy.q_values(observations, mask=LEGAL)
    np.testing.assert_allclose(found[LEGAL], value_iteration()[LEGAL], atol=0.1)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_random_actions_are_uniform_over_the_legal_ones_and_holds_end(backend):
    settings = QUICK | {"num_envs": 256, "learning_starts": 256 * 400, "total_steps": 256 * 500}
    settings |= {"epsilon_end": 1.0, "n_step": 1, "scale_observations": False}
    for max_hold in (1, 9):
        found = Rig(env=Traced, backend=backend, **settings | {"max_hold": max_hold}).run(40)
        counts, taken = np.zeros((3, 3)), found.transitions()
        np.add.at(counts, (taken.obs[:3].argmax(0), taken.action.long()), 1)
        assert not counts[~LEGAL].any()
        if max_hold == 1:
            np.testing.assert_allclose(counts / counts.sum(1, keepdims=True), LEGAL / 2, atol=0.03)


class Stuck(fastdqn.Env):
    """No action is legal from step `stuck` on."""

    actions, max_steps, stuck = 2, 3, 3

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return (state[0] + 1,), -1.0, False

    def legal(self, state):
        return [state[0] < self.stuck] * 2


@pytest.mark.parametrize("switches", ["plain", "munchausen"])
def test_nothing_is_backed_up_from_an_empty_mask_at_a_time_limit(switches):
    result = train(env=Stuck, **QUICK | SWITCHES[switches] | {"max_steps": 3})
    found = result.policy.q_values([[0], [1], [2]], mask=np.ones((3, 2)))[:, 0]
    np.testing.assert_allclose(found, [-1 - GAMMA - GAMMA**2, -1 - GAMMA, -1], atol=0.1)


def test_an_empty_mask_before_the_end_stops_the_run():
    settings = QUICK | {"scale_observations": False, "reward_scale": 1, "max_steps": 900}
    with pytest.raises(TrainingError, match="no legal action"):
        train(env=Stuck, env_params={"stuck": 300}, **settings)


@pytest.mark.parametrize(
    ("case", "env"), [("default", Wide), ("sarsa", JustWide), ("rainbow", JustWide)]
)
def test_loops_agree_with_unrolled_code_and_with_torch(case, env, monkeypatch):
    settings = NETWORK_CASES[case] | {"env": env, "device": "cpu", "hidden": (8,)}
    looped, on_torch = Rig(**settings).run(8), Rig(**settings, backend="torch").run(8)
    assert_same_state(looped, on_torch, rtol=2e-3, atol=2e-3)
    monkeypatch.setattr(vectors, "LONGEST_UNROLLED", 1000)
    assert_same_state(looped, Rig(**settings).run(8), rtol=1e-5, atol=1e-5)


class Sized(gymnasium.Env):
    def __init__(self, size):
        self.action_space = spaces.Discrete(size)
        self.observation_space = spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.action_space.n), {"action_mask": np.ones(self.action_space.n)}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, self.reset()[1]


def test_the_code_does_not_grow_with_the_actions_or_the_observations():
    def operations(size):
        config = fastdqn.Config(
            env=Sized, env_params={"size": size}, **BASE | IN_PYTHON, munchausen=True
        )
        passes = walk(fastdqn.Trainer(config).plan.program.stages)
        return sum(len(each.formula.nodes) for each in passes if isinstance(each, Apply))

    assert operations(4096) == operations(1000) < 3000
