"""The defaults and scales of a task that has no preset follow what random actions show of it."""

import pytest
import torch

import fastdqn
from fastdqn.config import presets
from fastdqn.envs.registry import make_task
from fastdqn.networks import scaling
from fastdqn.training.resolve import resolve
from tests.support import train


class Walk(fastdqn.Env):
    """The only reward is at the end of a corridor."""

    actions, max_steps = 2, 200

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        place = (state[0] + 2 * action - 1).clamp(min=0)
        return (place,), place >= 10, place >= 10


class Tank(Walk):
    """About 3 units leave in each step, and up to 15 come in. What stays or lacks costs."""

    actions = 16

    def __init__(self, capacity=1e6):
        self.capacity = capacity

    def step(self, state, action, rng):
        spare = state[0] + action - rng.uniform(0, 6)
        return (spare.clamp(0, self.capacity),), -torch.maximum(spare, -4 * spare), False


def settings(**given):
    return resolve(fastdqn.Config(**given))[0]


def test_holds_and_discounts_follow_the_rewards_and_a_flag_wins():
    sparse, dense = settings(env=Walk), settings(env=Tank, env_params=("capacity=8",))
    runaway, fixed = settings(env=Tank), settings(env=Tank, gamma=0.9, epsilon_end=0.8)
    assert sparse.max_hold > dense.max_hold > runaway.max_hold == 1
    assert sparse.gamma > presets.GENERAL["gamma"] > dense.gamma
    assert sparse.epsilon_start > dense.epsilon_start > runaway.epsilon_start
    assert (fixed.gamma, fixed.epsilon_start, fixed.max_hold) == (0.9, 0.8, 1)


class Offers(Walk):
    """Take today's offer, or wait for a better one until the last day."""

    def __init__(self, days=40, fine=0.0):
        self.days, self.fine = days, fine

    def reset(self, rng):
        return 0.0, rng.uniform()

    def step(self, state, action, rng):
        day, offer = state
        taken = (action == 1) | (day >= self.days)
        return (day + 1, rng.uniform()), taken * offer - self.fine * (offer < 5e-4), taken


def test_a_deadline_lifts_the_discount_and_rare_extremes_lengthen_adams_memory():
    endless, due = settings(env=Offers, env_params=("days=1e6",)), settings(env=Offers)
    assert due.gamma > endless.gamma == settings(env=Walk).gamma
    fined = settings(env=Offers, env_params=("fine=1000",))
    assert fined.square_decay > due.square_decay == presets.GENERAL["square_decay"]


def test_scales_ignore_what_piles_up_only_under_random_actions():
    task = make_task(Tank)
    center, scale = scaling.for_observations(task)
    assert scaling.sample(task).observations.mean() > 300
    assert center[0] < 10 and 1 / scale[0] < 20
    # A good policy costs about 3 a step, and so about 30 at this discount.
    assert 10 < 30 * scaling.for_rewards(task, None, 0.9) < scaling.RESTRAINED_RETURN


def test_a_complete_config_steps_nothing(monkeypatch):
    saved = settings(env=Tank).given() | {"env": Tank}
    monkeypatch.setattr(scaling, "traits", lambda task: pytest.fail("it was measured again"))
    assert settings(**saved).max_hold == 1


def test_fine_tuning_keeps_the_layers_of_a_run_that_had_other_defaults():
    short = train(env=Walk, total_steps=2000, num_envs=8, hidden=(8,))
    assert settings(env=Walk).dueling and not short.policy.info.dueling
    plan = fastdqn.Trainer(fastdqn.Config(env=Walk, start_from=str(short.run_dir))).plan
    assert plan.start.policy.q_values([3.0]) == pytest.approx(short.policy.q_values([3.0]))
