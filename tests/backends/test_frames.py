"""The compact replay of simulators that Python steps."""

import shutil

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium import spaces

import fastdqn
from fastdqn.backends.frame_pool import referred_to
from fastdqn.envs.frames import FrameFormat, parts_of
from fastdqn.errors import TrainingError
from fastdqn.kernels.state import allocate
from fastdqn.policy import encoding
from fastdqn.runs.run_folder import STATE
from fastdqn.training import memory, snapshot
from tests.support import IN_PYTHON, ROOT, Rig, assert_same_state, train, transitions_in

SPACES = {
    "bits": spaces.Box(0, 1, (10, 10, 4), bool),
    "bytes": spaces.Box(0, 255, (50,), np.uint8),
    "places": spaces.Tuple([spaces.Discrete(70, start=3), spaces.MultiDiscrete([2, 5])]),
    "mixed": spaces.Dict(
        a=spaces.Discrete(40),
        b=spaces.Box(-128, 127, (4,), np.int8),
        c=spaces.Box(-1, 1, (37,)),
        d=spaces.MultiBinary(3),
    ),
}
QUICK = {"num_envs": 3, "buffer_size": 30, "n_step": 1, "learning_starts": 0, "batch_size": 20}
QUICK |= {"total_steps": 3000, "hidden": (20,), "device": "cpu", "updates_per_step": 1}
QUICK |= {"optimizer_epsilon": 1e-3, "learning_rate": 1e-3, "workers": 0} | IN_PYTHON


class Listed(gymnasium.Env):
    """Shows one of a fixed list, and pays 1000 times its number plus that of the next."""

    action_space = spaces.Discrete(2)

    def __init__(self, space="bits", truncation=0.3):
        self.observation_space, self.truncation = SPACES[space], truncation
        self.observation_space.seed(0)
        self.shown = [self.observation_space.sample() for _ in range(50)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.integers(50)
        return self.shown[self.number], {}

    def step(self, action):
        before, self.number = self.number, self.np_random.integers(50)
        truncated = self.np_random.random() < self.truncation
        return self.shown[self.number], 1000.0 * before + self.number, False, truncated, {}


@pytest.mark.parametrize("truncation", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("space", SPACES)
def test_every_transition_keeps_its_own_observations_as_frames_are_reused(space, truncation):
    parameters = {"space": space, "truncation": truncation}
    rig, env = Rig(env=Listed, env_params=parameters, reward_scale=1, **QUICK), Listed(space)
    flat = np.array([spaces.flatten(env.observation_space, one) for one in env.shown], np.float32)
    for _ in range(6):
        found = rig.run(23).transitions()
        before, after = np.divmod(found.reward.long().numpy(), 1000)
        np.testing.assert_array_equal(found.obs.T, flat[before])
        np.testing.assert_array_equal(found.next_obs.T, flat[after])
    if not truncation:
        assert referred_to(rig.plan.algorithm, rig.state).sum() <= 30 + 3 + 1


@pytest.mark.parametrize("space", SPACES)
def test_backends_agree_and_act_as_the_saved_policy_does(space):
    settings = QUICK | {"env": Listed, "env_params": {"space": space}}
    one, other = (Rig(**settings, backend=backend).run(12) for backend in ("numba", "torch"))
    assert_same_state(one, other, rtol=1e-3, atol=1e-4)

    greedy = {"epsilon_start": 0, "epsilon_end": 0, "learning_starts": 900, "buffer_size": 300}
    rig = Rig(**settings | greedy | {"dueling": False, "hidden": ()})
    taken = rig.run(90).transitions()
    policy = rig.plan.policy(rig.state.parameters[0].numpy(), rig.plan.start.scales, 0)
    np.testing.assert_array_equal(taken.action, policy.flat_q_values(taken.obs.T.numpy()).argmax(1))
    assert len(taken.action.unique()) == 2


@pytest.mark.parametrize("space", SPACES)
def test_tensors_are_encoded_as_arrays_are(space):
    env = Listed(space)
    frames = FrameFormat(tuple(parts_of(env.observation_space, env.shown)), 30)
    flat = np.array([spaces.flatten(env.observation_space, one) for one in env.shown], np.float32)
    masks, words = np.random.default_rng(0).random((50, 30)) < 0.5, np.zeros((50, frames.words))
    frames.encoder(np.asarray)(flat, masks, words)
    tensors = torch.tensor(flat), torch.tensor(masks).float(), torch.zeros(words.shape)
    frames.encoder(torch.tensor)(*tensors)
    np.testing.assert_array_equal(tensors[2], words)
    assert frames.observation_words == {"bits": 17, "bytes": 17, "places": 3, "mixed": 42}[space]


class TurnsFractional(Listed):
    steps = 0

    def step(self, action):
        observation, *rest = super().step(action)
        self.steps += 1
        return observation / 7 if self.steps > 700 else observation, *rest


def test_a_value_that_a_frame_cannot_hold_stops_the_run():
    with pytest.raises(TrainingError, match="only uint8; declare that space as float32"):
        train(env=TurnsFractional, env_params={"space": "bytes"}, **QUICK)


def test_taxi_needs_little_memory():
    config = fastdqn.Config(env="Taxi-v4", device="cpu", **IN_PYTHON)
    assert memory.needed(fastdqn.Trainer(config).plan) < 20e6


def loaded(run):
    plan = fastdqn.Trainer(fastdqn.Config(resume=run, device="cpu")).plan
    state = allocate(plan.program, plan.sizes, 1, torch.device("cpu"))[0]
    return plan, state, *snapshot.load(ROOT.cwd() / run / STATE, plan, state, 0)


def test_a_resumed_run_keeps_the_frames_of_its_old_transitions():
    settings = QUICK | {"total_steps": 300, "buffer_size": 240, "reward_scale": 1}
    train(env=Listed, env_params={"space": "bytes"}, run_dir="run", **settings)
    train(resume="run", total_steps=420)
    found, flat = transitions_in(*loaded("run")[:2], 240), np.array(Listed("bytes").shown)
    before, after = np.divmod(found.reward.long().numpy(), 1000)
    np.testing.assert_array_equal([found.obs.T, found.next_obs.T], [flat[before], flat[after]])


@pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")
@pytest.mark.parametrize("run", ["gymnasium", "gymnasium-table", "one-hot", "one-hot-table"])
def test_a_state_of_format_1_keeps_its_transitions_and_its_values(run):
    shutil.copytree(ROOT / "tests/stored/format-1" / run, run)
    old, (plan, state, scales, history) = safetensors.numpy.load_file(f"{run}/{STATE}"), loaded(run)
    found, size = transitions_in(plan, state, len(old["replay"])), old["replay"].shape[1] // 2 - 1
    for flat, inputs in zip(
        (found.obs, found.next_obs), np.hsplit(old["replay"], [size, 2 * size]), strict=False
    ):
        scaled = encoding.scaled(flat.T.numpy(), old["center"], old["scale"])
        expected = encoding.cell(list(scaled.T), plan.grid)[:, None] if plan.grid else scaled
        np.testing.assert_allclose(inputs, expected, atol=1e-5)
    np.testing.assert_array_equal(state.replay[:, 2:], old["replay"][:, 2 * size :])
    assert referred_to(plan.algorithm, state).sum() > 2 * len(old["replay"]) + plan.sizes.num_envs

    flat = found.obs.T.numpy()
    for weights in (state.parameters[0].numpy(), history.best_weights):
        values = plan.policy(weights, scales, 0).flat_q_values(flat)
        stored = fastdqn.load(run, "last")
        np.testing.assert_allclose(values.max(1), stored.flat_q_values(flat).max(1), atol=1e-5)
    assert train(resume=run, total_steps=720).env_steps == 720


def test_fine_tuning_takes_scaled_one_hots_into_the_weights():
    old, settings = ROOT / "tests/stored/format-1/one-hot", QUICK | {"hidden": (4,)}
    plan = fastdqn.Trainer(fastdqn.Config(env="FrozenLake-v1", start_from=old, **settings)).plan
    before, after = fastdqn.load(old), plan.start.policy
    assert (before.scale != 1).any() and (after.scale == 1).all()
    np.testing.assert_allclose(after.q_values(range(16)), before.q_values(range(16)), atol=1e-5)
