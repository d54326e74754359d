"""Schedules, counters and random numbers."""

import numpy as np
import pytest
import scipy.stats
import torch

from fastdqn.algorithms.counters import COUNTERS
from fastdqn.envs.random import Random, Stream
from tests import probes
from tests.cases import BASE
from tests.support import Rig, assert_same_state, curves, train

INDEX = torch.arange(100_000, dtype=torch.int32)


def rng(seed=0, stream=Stream.RESET, step=0):
    return Random(torch.tensor(seed), stream, torch.tensor(step), INDEX)


def test_distributions():
    source = rng()
    assert scipy.stats.kstest(source.uniform(-2, 3), "uniform", (-2, 5)).pvalue > 0.01
    assert scipy.stats.kstest(source.normal(1, 2), "norm", (1, 2)).pvalue > 0.01
    assert scipy.stats.chisquare(np.bincount(source.integers(7))).pvalue > 0.01
    large = source.integers(3 * 2**29)  # 32 random bits would favour a third of these
    assert scipy.stats.chisquare(np.bincount(large % 3)).pvalue > 0.01


def test_seeds_streams_steps_and_draws_share_nothing():
    steps = [1, 2**24, 2**24 + 1, 2**31, 2**32, 2**32 + 1]
    first = rng()
    draws = [first.uniform(), first.uniform(), rng(seed=1).uniform(), rng(seed=2**32).uniform()]
    draws += [rng(stream=Stream.NOISE).uniform(), *(rng(step=step).uniform() for step in steps)]
    shifted = torch.stack([*(d[1:] for d in draws), *(d[:-1] for d in draws)])
    assert (torch.corrcoef(shifted) - torch.eye(len(shifted))).abs().max() < 0.015


@pytest.mark.parametrize("start", [2**24 - 2, 2**31 - 2, 2**32 - 2])
def test_counts_stay_exact_past_narrow_integers(start):
    rigs = [Rig(backend=backend, device="cpu", **BASE).run(12) for backend in ("numba", "torch")]
    for rig in rigs:
        before = rig.counters
        for name in ("iteration", "updates", "episodes"):
            rig.state.counters[COUNTERS.places[name]] = start
        rig.run(7)
        assert rig.counters == before | {
            "iteration": start + 7,
            "updates": start + 7,
            "episodes": start + 37,
        }
    assert_same_state(*rigs, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("num_envs", [1, 7, 4096])
def test_schedules_count_steps_whatever_the_number_of_environments(num_envs):
    settings = {
        "total_steps": 100_000,
        "learning_starts": 10_000,
        "eval_every": 25_000,
        "n_step": 1,
    }
    settings |= {
        "log_every": 10_000,
        "epsilon_end": 0.1,
        "exploration_fraction": 0.5,
        "hidden": (8,),
    }
    settings |= {
        "updates_per_step": num_envs / 1000,
        "learning_rate": 0.01,
        "final_learning_rate": 0,
    }
    result = train(num_envs=num_envs, episode_table=False, eval_episodes=1, **settings)
    logged, slack = curves(result.run_dir), num_envs / 100_000
    evaluated = [step for step, _ in logged["eval/episodic_return"]]
    assert evaluated == [-(-k * 25_000 // num_envs) * num_envs for k in (1, 2, 3, 4)]
    assert result.updates == pytest.approx(90, abs=1 + num_envs / 1000)
    for step, epsilon in logged["charts/epsilon"]:
        assert epsilon == pytest.approx(
            np.interp(step, [1e4, 5.5e4], [1, 0.1]), abs=1e-3 + 2 * slack
        )
    for step, rate in logged["charts/learning_rate"]:
        assert rate / 0.01 == pytest.approx(np.interp(step, [1e4, 1e5], [1, 0]), abs=1e-3 + slack)


def syncs(rig, iterations):
    """The steps at which the target became equal to the weights."""
    found = []
    for _ in range(iterations):
        if torch.equal(*rig.run(1).state.parameters[:2]):
            found.append(rig.counters["iteration"] * rig.plan.config.num_envs)
    return found


@pytest.mark.parametrize(("num_envs", "every"), [(1, 10), (7, 100), (4096, 10_000)])
def test_the_target_is_copied_once_in_each_period(num_envs, every):
    settings = {"updates_per_step": 1, "learning_starts": 0, "n_step": 1, "target_every": every}
    found = syncs(Rig(num_envs=num_envs, **settings), -(-4 * every // num_envs))
    assert found == [-(-k * every // num_envs) * num_envs for k in (1, 2, 3, 4)]


def test_the_target_can_be_copied_at_the_end_of_each_episode():
    settings = {"updates_per_step": 1, "learning_starts": 0, "n_step": 1, "num_envs": 1}
    rig = Rig(env=probes.Corridor, target_every=1, target_unit="episodes", **settings)
    assert syncs(rig, 10) == [3, 6, 9]


def test_epsilon_can_fall_by_a_factor_with_each_update():
    settings = {"epsilon_decay": 0.99, "epsilon_end": 0.1, "log_every": 50, "total_steps": 400}
    settings |= {"eval_every": 0}
    logged = curves(train(preset="flyer-tutorial", **settings).run_dir)["charts/epsilon"]
    assert logged == [(n, pytest.approx(max(0.99**n, 0.1), rel=1e-4)) for n in range(50, 401, 50)]
