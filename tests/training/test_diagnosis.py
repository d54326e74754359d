"""A run that has not worked says so, and one that has says nothing."""

import numpy as np
import pytest

import fastdqn
from fastdqn.evaluation.episodes import Episodes
from fastdqn.training import diagnosis, messages
from tests.support import SMALL, train


class Lever(fastdqn.Env):
    actions, max_steps = 2, 5
    pay, cost, noise = 0.0, 0.0, 0.0

    def reset(self, rng):
        return (rng.uniform(),)

    def step(self, state, action, rng):
        return state, self.pay * action - self.cost + self.noise * rng.normal(), False


def _run(tmp_path, parameters, **more):
    return train(env=Lever, env_params=parameters, run_dir=str(tmp_path), **SMALL | more)


@pytest.mark.parametrize(
    ("parameters", "found", "words"),
    [
        ({}, "no_reward", "--deep-exploration"),
        ({"cost": 1.0}, "no_better_than_random", "which score -5"),
        ({"cost": 2.0, "pay": 1.0, "noise": 1.0}, None, "saved in"),
    ],
)
def test_a_run_says_what_it_found(tmp_path, parameters, found, words):
    summary = _run(tmp_path, parameters).summary
    lines = list(messages.closing_lines(summary, False))
    assert summary["diagnosis"] == found and any(words in line for line in lines)
    assert sum(line.startswith("this run") for line in lines) == bool(found)


def test_a_group_counts_its_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr("fastdqn.experiments.seeds.group._can_plot", lambda _: False)
    group = _run(tmp_path, {}, num_seeds=2)
    assert group.diagnoses == {"no_reward": 2} and group.advice == group.runs[0].advice


@pytest.mark.parametrize(
    ("gain", "steps", "least", "most"),
    [(0.0, 2000, 0.93, 1), (0.3, 2000, 0, 0.01), (0.3, 20, 0, 0.03), (-3.0, 20, 0.93, 1)],
)
def test_how_often_noisy_returns_are_called_random(gain, steps, least, most):
    rng = np.random.default_rng(0)

    def player(mean):
        return lambda n: Episodes(rng.normal(mean - 100, 1, n), np.ones(n), np.zeros(n))

    ours, theirs = player(gain), player(0)
    calls = [diagnosis.against_random(ours(64), ours, theirs, steps, 1)[0] for _ in range(300)]
    assert least <= np.mean(calls) <= most


@pytest.mark.parametrize(
    ("scores", "spread", "improving"),
    [
        (range(-10, 0), 1, True),
        (range(-10, 0), 20, False),  # within the noise
        ([0, 50, 80, 90, 95, 97, 98, 99, 99.5, 100], 0, False),
        ([0, 0, 0, 0, 0, 0, 0, 0, 9, 9], 0, False),
        ([0, 9, 0, 0, 1, 2, 3, 4, 5, 6], 0, False),
    ],
)
def test_only_a_clear_late_gain_is_still_improving(scores, spread, improving):
    evaluations = [{"env_steps": i, "eval_return": s} for i, s in enumerate(scores, 1)]
    assert diagnosis.is_improving(evaluations, spread, 100) == improving
