"""Which observations get convolutions, and whole runs with them."""

import shutil
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation

import fastdqn
from fastdqn.backends import choice
from fastdqn.experiments.sweeps import space
from fastdqn.experiments.sweeps.options import Sweep
from fastdqn.experiments.sweeps.search import Search
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from fastdqn.training.starting_point import unit_scales
from tests.networks.test_modules import exported_values
from tests.support import train

QUICK = {"simulator": "python", "workers": 0, "threads": 1, "backend": "torch", "num_envs": 4}
QUICK |= {"total_steps": 48, "eval_every": 0, "eval_episodes": 1, "reward_scale": 1.0}


def showing(observed):
    class Showing(gymnasium.Env):
        observation_space, action_space = observed, Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            observed.seed(seed)
            return observed.sample(), {}

        def step(self, action):
            return observed.sample(), 0.0, False, False, {}

    return Showing


def plan_of(env, **settings):
    return Plan(*resolve(fastdqn.Config(env=env, simulator="python", **settings)))


def pixels(*shape):
    return showing(Box(0, 255, shape, np.uint8))


def stacked(observed, **options):
    return lambda: FrameStackObservation(showing(observed)(), 4, **options)


@pytest.mark.parametrize(
    ("env", "layers"),
    [
        (showing(Box(0, 1, (10, 10, 10), bool)), "10x10x10-16k3-128"),
        (showing(Box(0, 2048, (4, 4), int)), "4x4x1-16k3p1-128"),
        (showing(Box(0, 1, (10, 10))), "10x10x1-16k3-128"),
        (showing(MultiBinary([2, 6, 7])), "6x7x2-16k3p1-128"),
        (showing(MultiDiscrete(np.full((3, 3), 3))), "3x3x3-16k3p1-128"),
        (pixels(3, 15, 16), "15x16x3-16k4s2p1x0-32k3-128"),
        (pixels(4, 84, 84), "84x84x4-32k8s4-64k4s2-64k3-512"),
        (pixels(2, 8, 9, 3), "8x9x6-16k3-128"),
        (showing(Dict(a=Discrete(2), b=Box(0, 1, (8, 8, 1)))), "8x8x1+2-16k3-128"),
        (lambda: gymnasium.vector.SyncVectorEnv([pixels(7, 7, 3)] * 2), "7x7x3-16k3-128"),
        (lambda: FrameStackObservation(gymnasium.make("Acrobot-v1"), 6), "36-128-128"),
        (stacked(MultiBinary(6), padding_type="zero"), "24-128-128"),
        (showing(Box(-1, 1, (5, 5))), "25-128-128"),
        (pixels(4, 128), "512-128-128"),
    ],
)
def test_the_default_layers_fit_the_observation(env, layers):
    assert plan_of(env).blank_policy().describe().endswith(f"layers {layers}-3")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"conv": "16x3"}, "--conv takes layers"),
        ({"conv": "8k5 8k5"}, "5x5 kernel does not fit a picture of 4x4"),
        ({"conv": "8k3", "env": "CartPole-v1"}, "needs a picture"),
        ({"conv": "8k3", "tabular": True}, "takes no --conv"),
        ({"conv": "999k3p99999"}, "is free"),
        ({"conv": "8k3", "backend": "triton"}, "cannot run convolutions"),
        ({"network": "a.py:f", "hidden": 8}, "replaces --hidden"),
        ({"network": lambda shape, outputs: 3}, "must give an nn.Module"),
    ],
)
def test_bad_layers_are_refused(settings, words):
    with pytest.raises(fastdqn.ConfigError, match=words):
        fastdqn.Trainer(fastdqn.Config(**{"env": pixels(8, 8), "simulator": "python"} | settings))


class Beside(gymnasium.Env):
    """Two planes, of bits and of numbers up to 8, between two vectors."""

    observation_space = Dict(a=Box(5, 6, (2,)), b=Box(0, 255, (2, 5, 6)), c=Box(0, 1, (1,)))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        planes = random.integers([[[2]], [[9]]], size=(2, 5, 6))
        return {"a": 5 + random.random(2), "b": planes, "c": random.random(1)}, {}

    def step(self, action):
        return self.reset()[0], float(action), self.np_random.random() < 0.3, False, {}


def test_a_run_records_its_layers_scales_by_channel_and_exports():
    layers = {"conv": "4K2x3s1x1p1 max2s2", "hidden": 7, "layer_norm": True, "activation": "silu"}
    policy = train(env=Beside, run_dir="run", **QUICK | layers).policy
    assert tomllib.loads(Path("run/config.toml").read_text())["conv"] == ["4k2x3p1", "max2"]
    assert policy.describe().endswith("silu network with layers 5x6x2+3-4k2x3p1-norm-max2-7-norm-3")
    np.testing.assert_array_equal(policy.scale[2:62], np.repeat([1, 1 / 8], 30))
    assert not policy.center[2:62].any() and policy.center[0] > 5
    seen = [Beside().reset(seed=seed)[0] for seed in range(9)]
    feed = {f"observation.{key}": np.float32([one[key] for one in seen]) for key in "abc"}
    for q in exported_values(policy, feed):
        np.testing.assert_allclose(q, policy.q_values(seen), 1e-4, 1e-4)


def test_a_dense_policy_stays_dense_when_it_is_fine_tuned():
    train(env=Beside, run_dir="run", conv="none", **QUICK)
    assert plan_of(Beside, start_from="run").start.policy.describe().endswith("63-64-64-3")


NETWORK = """
from pathlib import Path
from torch import nn

Path("ran").touch()

def make(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 5), nn.Tanh(), nn.Linear(5, outputs))
"""


def test_a_stored_run_runs_its_network_file_only_for_one_who_has_named_it():
    Path("net.py").write_text(NETWORK)
    train(network="net.py:make", run_dir="run", env=Beside, **QUICK)
    assert train(resume="run", total_steps=64).env_steps == 64
    Path("net.py").write_text(NETWORK.replace("Tanh", "ELU"))
    with pytest.raises(fastdqn.ConfigError, match="layers have changed"):
        train(resume="run", total_steps=80)

    Path("ran").unlink()
    shutil.copy("net.py", "other.py")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("net.py", "other.py"))
    assert "tanh" in fastdqn.load("run").describe()
    for opening in ("resume", "config"):
        with pytest.raises(fastdqn.ConfigError, match="name it yourself with --network"):
            train(**{opening: "run"})
    assert not Path("ran").exists()


def test_a_function_makes_each_seeds_own_weights_and_leaves_the_generator_alone():
    def make(shape, outputs):
        layers = torch.nn.Conv2d(shape[-1], 2, 3), torch.nn.Flatten(), torch.nn.LazyLinear(outputs)
        return torch.nn.Sequential(*layers)

    before, made = torch.get_rng_state(), plan_of(pixels(5, 5, 5), network=make).architecture
    one, same, other = map(made.initial_weights, (1, 1, 2))
    assert (one == same).all() and (one != other).any()
    assert made.network.picture.channels_last and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(2, 5, 6), (5, 6, 2)])
def test_a_history_of_pictures_is_stacked_channels(shape):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Conv2d(6, 2, 3), torch.nn.Flatten(), torch.nn.Linear(24, 3)
    )
    plan = plan_of(pixels(*shape), network=module, history=3, advantage=0.0)
    policy = plan.policy(plan.architecture.initial_weights(0), unit_scales(plan.task), 0)
    assert policy.network.picture == plan_of(pixels(*shape), history=3).network.picture
    frames, history = torch.randn(3, *shape), policy.history()
    history.reset(frames[0]), history.step(2, frames[1])
    window = history.step(0, frames[2])[None]
    planes = frames.movedim(1 + shape.index(2), 1).reshape(1, 6, 5, 6)
    for q in (policy.q_values(window), *exported_values(policy, {"observation": window})):
        np.testing.assert_allclose(q, module(planes).detach(), 1e-4, 1e-5)
    with pytest.raises(fastdqn.ConfigError, match=r"policy\.history"):
        policy.act(frames[0])


def test_convolutions_can_be_searched():
    found = space.read(["conv=16k3+max2,8k3x5,none"])
    assert list(found["conv"].values()) == [("16k3", "max2"), ("8k3x5",), ()]
    assert space.read(space.to_text(found).split()) == found
    small = {"num_seeds": 1, "trials": 1, "final_seeds": 1, "quiet": True}
    sweep = Sweep(env=Beside, space=("conv=2k3+max2",), **QUICK | small)
    assert Search(sweep).run()["settings"] == {"conv": ("2k3", "max2")}


def test_a_gpu_gets_convolutions_through_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    best, *_ = choice.candidates("auto", "auto", 1, **plan_of(pixels(8, 8)).backend_needs)
    assert (best.name, best.device.type) == ("torch", "cuda") and "cuDNN" in best.reason
