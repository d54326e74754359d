import itertools

import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.backends.choice import candidates
from fastdqn.envs.built_in.cart_pole import CartPole
from fastdqn.errors import ConfigError
from fastdqn.evaluation import episodes
from fastdqn.kernels.state import by_lane
from fastdqn.policy.history import History
from tests.algorithms.drift import FROZEN, TASKS, played, q_values
from tests.support import Rig, train

ROWS, BATCH = 4, 600
DQN = FROZEN | {"buffer_size": 7 * ROWS, "batch_size": BATCH, "updates_per_step": 1.0}
DQN |= {"double": False, "advantage": 0.0, "cut_returns": False, "learning_starts": 0}


def loss_and_value(rig, steps):
    """Of the n-step transition that begins with the first of one environment's `steps`."""
    target = 0.0
    for n, step in enumerate(steps):
        target += 0.9**n * step.reward
        if step.ended:
            break
    q = q_values(rig, steps[0].window)[steps[0].action]
    return (q - target - 0.9 ** (n + 1) * step.value) ** 2 / 2, q


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("traced", {"n_step": 1}),
        ("traced", {"n_step": 4}),
        ("traced", {"n_step": 2, "backend": "torch"}),
        ("hosted", {"n_step": 3, "prioritized": True, "priority_exponent": 0.0}),
    ],
)
def test_batches_hold_the_windows_of_just_the_stored_transitions(task, settings):
    rig, n = Rig(**DQN | TASKS[task] | settings, history=3), settings["n_step"]
    past = []
    for steps in itertools.islice(played(rig), 60 if task == "hosted" else 20):
        past.append(steps)
        found = by_lane(rig.state.loss_totals, BATCH).T.numpy().copy()
        rig.state.loss_totals.zero_()
        if starts := range(len(past) + 1 - n)[-ROWS:]:
            each = [own for first in starts for own in zip(*past[first : first + n], strict=True)]
            distances = abs(found[:, None] - [loss_and_value(rig, own) for own in each]).max(-1)
            assert distances.min(0).max() < 1e-5 and distances.min(1).max() < 1e-5


def test_a_history_repeats_the_first_observation_and_forgets_at_a_restart():
    history = History(3, np.array([5, 6]))
    assert history.reset([[1], [2]]).tolist() == [[1, 1, 1, 0, 0, 0, 0], [2, 2, 2, 0, 0, 0, 0]]
    history.step([5, 6], [[3], [4]])
    found = history.step([6, 6], [[7], [8]], restarted=[False, True])
    assert found.tolist() == [[1, 3, 7, 1, 0, 0, 1], [8, 8, 8, 0, 0, 0, 0]]
    with pytest.raises(ConfigError, match="no such action"):
        history.step([0, 6], [[7], [8]])


class BlindCartPole(CartPole):
    bounds, observation_names = None, ()

    def observe(self, state):
        return state[0], state[2]


def test_it_balances_a_pole_without_velocities_and_plays_alike_step_by_step():
    run = train(env=BlindCartPole, history=4, eval_episodes=32, eval_every=0)
    assert run.summary["eval_return"] > 400
    task = fastdqn.Trainer(fastdqn.Config(env=BlindCartPole, max_steps=60)).plan.task
    policy = fastdqn.load(run.run_dir)
    policy.layers[0][0][:] += torch.randn(14, 1, generator=torch.Generator().manual_seed(0)).numpy()
    fused = episodes.play_fused(policy, task, 50, 1, candidates("numba", "cpu", 1)[0])
    stepwise = episodes.play_stepwise(policy, task, 50, 1, lambda _: None)
    assert len(set(fused.lengths)) > 1 and (fused.lengths == stepwise.lengths).mean() > 0.9
