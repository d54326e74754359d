"""Where layers, histories and algorithms meet the commands that reuse a run."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import fastdqn
from fastdqn.config import config_file
from fastdqn.config.renamed import ADDED
from fastdqn.experiments.sweeps import space
from fastdqn.experiments.sweeps.options import Sweep
from fastdqn.experiments.sweeps.search import Search
from fastdqn.experiments.sweeps.study import SPACE_KEY, Study
from fastdqn.training.resolve import resolve
from tests.networks.test_pictures import plan_of, showing

GRID = Box(0, 1, (5, 7, 2))


@pytest.mark.parametrize("observed", [Discrete(4), GRID, Dict(a=Discrete(3), b=Box(0, 1, (2,)))])
def test_the_loop_for_a_history_also_serves_a_policy_without_one(observed):
    plan = plan_of(showing(observed))
    policy = plan.policy(plan.architecture.initial_weights(0), plan.start.scales, 0)
    observed.seed(0)
    first, second, history = observed.sample(), observed.sample(), policy.history()
    for window, seen in ((history.reset(first), first), (history.step(1, second), second)):
        assert np.array_equal(policy.q_values(window), policy.q_values(seen))


@pytest.mark.parametrize("own", [{"algorithm": "pqn"}, {"quantiles": 3, "dueling": False}])
def test_fine_tuning_takes_the_whole_shape_of_its_policy(own):
    env = showing(GRID)
    shape = {"conv": "4k2p1 max2", "hidden": (7,), "activation": "elu", "history": 2}
    first = plan_of(env, **shape, **own).blank_policy()
    first.save("first.safetensors")
    assert plan_of(env, start_from="first.safetensors").start.policy.network == first.network


@pytest.mark.parametrize(
    ("own", "other"),
    [({"n_step": 2, "quantiles": 3}, "pqn"), ({"algorithm": "pqn", "epochs": 5}, "dqn")],
)
def test_a_config_can_be_run_with_the_other_algorithm(own, other, tmp_path):
    shared, path = {"env": "CartPole-v1", "gamma": 0.9}, tmp_path / "earlier.toml"
    path.write_text(config_file.dumps(resolve(fastdqn.Config(**shared, **own))[0]))
    found = resolve(fastdqn.Config(config=str(path), algorithm=other))[0]
    assert found == resolve(fastdqn.Config(**shared, algorithm=other))[0]


@pytest.mark.parametrize(
    "settings", [{"conv": "1k3"}, {"hidden": (8, 1)}, {"tabular": True, "bins": (1,)}]
)
def test_layer_norm_is_refused_where_it_cannot_work(settings):
    with pytest.raises(fastdqn.ConfigError, match="layer-norm"):
        plan_of(showing(GRID), layer_norm=True, **settings)


def test_a_minibatch_is_no_larger_than_the_rollout():
    plan = plan_of("CartPole-v1", algorithm="pqn", num_envs=4, rollout_steps=3, batch_size=10**9)
    assert plan.sizes.batch_size == 12


def test_a_sweep_refuses_the_other_algorithms_setting_before_it_begins():
    with pytest.raises(fastdqn.ConfigError, match="--q-lambda needs --algorithm pqn"):
        Search(Sweep(space=("q_lambda=0:1",)))


def test_a_sweep_tries_every_point_of_a_small_space(tmp_path):
    searched = space.read(["algorithm=dqn,pqn", "activation=relu,elu,tanh"])
    definition = {name: value for name, value in ADDED.items() if name not in searched}
    definition[SPACE_KEY] = space.to_text(searched)
    study = Study(tmp_path / "sweep", None, "a", definition, searched)
    with study.joined("maximize", False, {"activation": "elu", "algorithm": "dqn"}):
        assert len({tuple(study.ask(6, 0).params.values()) for _ in range(6)}) == 6
