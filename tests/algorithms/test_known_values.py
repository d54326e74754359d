"""Small problems whose answers are known."""

import numpy as np
import pytest
import torch

from fastdqn.algorithms import priorities
from fastdqn.algorithms.counters import COUNTERS, settings_layout
from fastdqn.kernels import tree
from tests import probes
from tests.support import Rig, curves, train

BACKENDS = ["numba", "torch"]
QUICK = {"num_envs": 16, "total_steps": 16 * 400, "learning_starts": 160, "updates_per_step": 1}
QUICK |= {"hidden": (16,), "batch_size": 64, "gamma": 0.9, "polyak": 0.5, "learning_rate": 0.03}
QUICK |= {"advantage": 0.0, "eval_every": 0, "eval_episodes": 4, "device": "cpu", "n_step": 2}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_time_limit_is_not_termination(backend):
    policy = train(env=probes.Endless, backend=backend, **QUICK).policy
    np.testing.assert_allclose(policy.q_values([0.0]), 10, atol=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_terminating_on_the_last_allowed_step_does_not_bootstrap(backend):
    result = train(env=probes.Corridor, max_steps=3, backend=backend, **QUICK)
    expected = [[1 + 0.9 * 2 + 0.81 * 3] * 2, [2 + 0.9 * 3] * 2, [3] * 2]
    np.testing.assert_allclose(result.policy.q_values([[0], [1], [2]]), expected, atol=0.1)
    assert {length for _, length in curves(result.run_dir)["charts/episodic_length"]} == {3}
    assert {score for _, score in curves(result.run_dir)["charts/episodic_return"]} == {6}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("length", "limit"), [(5, 50), (50, 5), (1, 50)])
def test_n_step_returns_stop_at_the_end_of_the_episode(backend, length, limit):
    settings = QUICK | {"n_step": 3, "cut_returns": False, "buffer_size": 16 * 7}
    settings |= {"env_params": {"length": length}, "max_steps": limit}
    rig = Rig(
        env=probes.Corridor, backend=backend, scale_observations=False, reward_scale=1, **settings
    )
    records, end = rig.run(23).transitions(), min(length, limit)
    assert set(records.obs[0].tolist()) == set(range(end))
    for start, after, reward, discount in zip(
        *records.obs, *records.next_obs, records.reward, records.discount, strict=True
    ):
        steps = range(int(start) + 1, min(int(start) + 3, end) + 1)
        assert after == steps[-1]  # the episode's own, never the reset one
        assert reward == pytest.approx(sum(step * 0.9**k for k, step in enumerate(steps)))
        assert discount == pytest.approx(0 if after == length else 0.9 ** len(steps))


def test_returns_are_cut_before_an_action_that_is_not_greedy():
    settings = QUICK | {
        "n_step": 4,
        "learning_starts": 6000,
        "max_hold": 1,
        "env_params": {"length": 99},
    }
    rig = Rig(env=probes.Corridor, scale_observations=False, **settings)
    rig.state.parameters.zero_()  # all values tie, so action 0 is the greedy one
    records = rig.run(40).transitions()
    actions = records.action.view(-1, 16)
    lengths = (records.next_obs - records.obs).view(-1, 16)
    expected = 1 + torch.stack([actions[k : k - 4] == 0 for k in (1, 2, 3)]).cumprod(0).sum(0)
    assert torch.equal(lengths[:-4].long(), expected) and len(expected.unique()) == 4


def test_sarsa_stores_the_action_that_was_taken_next():
    settings = QUICK | {"n_step": 1, "sarsa": True, "max_steps": 4, "env_params": {"length": 99}}
    records = Rig(env=probes.Corridor, scale_observations=False, **settings).run(30).transitions()
    action, following, state = (
        rows.view(-1, 16) for rows in (records.action, records.next_action, records.obs)
    )
    assert torch.equal(following[:-1], torch.where(state[:-1] == 3, -1, action[1:]))


@pytest.mark.parametrize("max_hold", [1, 12])
def test_epsilon_is_the_share_of_exploratory_steps(max_hold):
    settings = {"num_envs": 512, "epsilon_start": 0.3, "learning_starts": 512 * 500, "n_step": 1}
    rig = Rig(env=probes.Endless, max_steps=10_000, max_hold=max_hold, **settings)
    rig.state.parameters.zero_()
    actions = rig.run(400).transitions().action.view(-1, 512)[50:]
    assert actions.mean() == pytest.approx(0.3 / 2, abs=0.01)  # half of them are the greedy one
    repeated = (actions[1:] * actions[:-1]).sum() / actions[:-1].sum()
    assert repeated == pytest.approx(0.15 if max_hold == 1 else 0.85, abs=0.03)
    assert abs(np.corrcoef(actions[:, :-1].flatten(), actions[:, 1:].flatten())[0, 1]) < 0.03


def test_quantiles_of_a_uniform_return():
    settings = QUICK | {"updates_per_step": 8, "learning_rate": 0.01, "epsilon_end": 1.0}
    policy = train(env=probes.Lottery, quantiles=8, **settings).policy
    levels = (np.arange(8) + 0.5) / 8
    np.testing.assert_allclose(policy.quantiles([0.0]), [levels, levels + 1], atol=0.03)
    np.testing.assert_allclose(policy.q_values([0.0]), [0.5, 1.5], atol=0.02)


def test_sampling_follows_priorities_after_millions_of_updates():
    settings = QUICK | {"buffer_size": 16 * 300, "total_steps": 16 * 10_000, "batch_size": 512}
    settings |= {"n_step": 1, "hidden": (), "prioritized": True, "priority_exponent": 1.0}
    rig = Rig(env=probes.Tickets, **settings)
    starts, index = tree.level_starts(4800), torch.arange(1_000_000, dtype=torch.int32)
    for iterations, filled in ((120, 1920), (5000, 4800)):  # 2.6 million new priorities
        sums = rig.run(iterations).state.priority_tree
        levels = [sums[a:b] for a, b in zip(starts, starts[1:], strict=False)]  # noqa: RUF007
        clock = COUNTERS.unpack(rig.state.counters)
        settings_, node = (
            settings_layout(1).unpack(rig.state.settings),
            torch.zeros_like(index),
        )
        for number, level in enumerate(levels):
            assert float(level.double().sum() / levels[-1].double().sum()) == pytest.approx(1, 1e-6)
            node, _ = priorities.descend(
                clock, settings_, index, number, level.view(-1, 16)[node].T, node
            )
        drawn, leaves = torch.bincount(node, minlength=4800).double(), levels[-1].double()
        assert drawn[filled:].sum() == 0 and leaves[:filled].min() > 0
        assert leaves[:filled].max() > 10 * leaves[:filled].min()
        expected = (leaves / leaves.sum() * len(index))[:filled]
        assert ((drawn[:filled] - expected) ** 2 / expected).mean() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_simulator_reads_a_large_table(backend):
    settings = QUICK | {"gamma": 0.0, "n_step": 1, "eval_episodes": 500, "dueling": False}
    result = train(env=probes.Market, backend=backend, **settings)
    best = float((probes.PRICES - 0.5).clamp(min=0).sum(1).mean())
    assert result.eval_return == pytest.approx(best, abs=0.1)
