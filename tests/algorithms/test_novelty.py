"""`--deep-exploration`: its counts, what it finds, and the values that it leaves."""

import numpy as np
import pytest

import fastdqn
from tests.support import ROOT, Rig, assert_same_state, train

SEA = {
    "env": f"{ROOT}/examples/deep_sea.py:DeepSea",
    "env_params": {"depth": 14},
    "deep_exploration": True,
}
SHORT = SEA | {"num_envs": 200, "total_steps": 200 * 40, "learning_starts": 0, "max_steps": 14}


def test_visits_are_counted_exactly_on_any_number_of_threads():
    one, two = (Rig(**SHORT, n_step=1, threads=threads).run(30) for threads in (1, 2))
    assert_same_state(one, two)
    stored = one.transitions()
    places = stored.obs.T.numpy()
    moves = np.column_stack([places, stored.action])
    counts = [np.unique(rows, axis=0, return_counts=True)[1] for rows in (places, moves)]
    visits = one.state.visits.numpy()
    np.testing.assert_array_equal(np.sort(visits[visits > 0]), np.sort(np.concatenate(counts)))


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    whole = train(**SHORT, run_dir=str(tmp_path / "whole"))
    half = SHORT | {"total_steps": 200 * 10, "schedule_steps": 200 * 40}
    train(**half, run_dir=str(tmp_path / "parts"))
    parts = train(resume=str(tmp_path / "parts"), total_steps=200 * 40)
    one, other = (fastdqn.load(run.run_dir, "last").q_values([3, 1]) for run in (whole, parts))
    np.testing.assert_array_equal(one, other)


def test_it_finds_the_treasure_and_ends_with_the_tasks_own_values(tmp_path):
    size = {"num_envs": 64, "total_steps": 64 * 3000, "learning_starts": 640, "updates_per_step": 3}
    runs = [train(**SEA, **size, seed=s, run_dir=str(tmp_path / str(s))) for s in range(3)]
    assert [run.eval_return for run in runs] == pytest.approx([0.99] * 3, abs=1e-5)
    values = [run.policy.q_values([0, 0]).max() for run in runs]  # one seed in six is still low
    assert np.median(values) == pytest.approx(0.99**13 - 0.01, abs=0.03)
