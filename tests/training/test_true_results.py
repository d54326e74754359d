"""Values, returns and verdicts under default settings, against the true ones."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch

import fastdqn
from fastdqn.evaluation import verdict
from fastdqn.training import initial_state
from fastdqn.training.resolve import resolve
from tests import probes
from tests.policies import linear_policy
from tests.support import IN_PYTHON, SMALL, curves, train

SHORT = {"total_steps": 4096 * 300, "save_state": False}


class OneChoice(fastdqn.Env):
    actions, max_steps = 3, 1

    def reset(self, rng):
        return (rng.uniform(),)

    def step(self, state, action, rng):
        return state, torch.tensor([1.0, 5.0, 10.0])[action], True


class Gamble(OneChoice):
    """Action 1 nearly always pays 1, but is worth -1.02."""

    actions = 2

    def step(self, state, action, rng):
        return state, action * torch.where(rng.uniform() < 0.02, -100.0, 1.0), True


def test_a_rare_large_penalty_counts_in_full():
    policy = train(env=Gamble, **SHORT).policy
    np.testing.assert_allclose(policy.q_values([[0.2], [0.8]]), [[0, -1.02]] * 2, atol=0.25)


class LongShot(Gamble):
    def step(self, state, action, rng):
        return state, action * torch.where(rng.uniform() < 1e-4, -3e4, 1.0), True


def test_a_policy_is_not_chosen_because_a_few_episodes_missed_its_penalty():
    reckless = linear_policy("elsewhere", [[0, 0]], [0, 0.01])
    reckless.save("reckless")
    settings = {"save_state": False, "eval_every": 0}
    result = train(env=LongShot, start_from="reckless", **settings)
    assert result.evaluations[0]["eval_return"] == 1 and result.eval_return == 0


def test_the_huber_loss_comes_with_the_settings_that_need_it():
    settings = [{}, {"huber_delta": 2}, {"quantiles": 4}, {"quantiles": 0}]
    losses = [resolve(fastdqn.Config(**given))[0].loss for given in settings]
    assert losses == ["squared", "huber", "huber", "squared"]


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"dueling": True, "advantage": 0.8},
        {"munchausen": True},
        {"munchausen": True, "temperature": 1.0, "reward_scale": 0.1},
        {"quantiles": 3},
    ],
    ids=str,
)
def test_every_action_gets_its_true_value(switches):
    policy = train(env=OneChoice, **SHORT | switches).policy
    np.testing.assert_allclose(policy.q_values([0.5]), [1, 5, 10], atol=0.1)
    np.testing.assert_allclose(policy.quantiles([0.5]).T - [1, 5, 10], 0, atol=0.15)


class Drip(probes.Endless):
    max_steps = 10**6

    def step(self, state, action, rng):
        return state, 0.1, False


def test_a_million_small_rewards_add_up():
    score = fastdqn.evaluate_policy(random=True, env=Drip, episodes=2)
    assert score.mean_return == pytest.approx(100_000, rel=1e-7)
    settings = {"num_envs": 1, "total_steps": 10**6, "updates_per_step": 1e-5, "hidden": ()}
    for limit in (10**6, 1):  # in one episode, and over a million of them
        result = train(
            env=Drip, max_steps=limit, log_every=10**6, eval_every=0, eval_episodes=1, **settings
        )
        ((_, logged),) = curves(result.run_dir)["charts/episodic_return"]
        assert logged == pytest.approx(0.1 * limit, rel=1e-6)


def test_fine_tuning_starts_gently_and_never_reports_a_worse_policy():
    first = train(env="Flyer-v0", run_dir="first", save_state=False)
    usual, tuned = (
        resolve(fastdqn.Config(config="first", start_from=start))[0] for start in (None, "first")
    )
    assert tuned.epsilon_start == 0.1 and tuned.learning_rate < usual.learning_rate / 2

    ruinous = SMALL | {"env": "Flyer-v0", "learning_rate": 5.0, "final_learning_rate": 1.0}
    ruinous |= {"eval_every": 9600}
    second = train(start_from="first", run_dir="second", **ruinous)
    assert second.evaluations[0]["env_steps"] == 0 and second.evaluations[-1]["eval_return"] < 0
    assert second.policy_env_steps == 0 and second.solved
    np.testing.assert_equal(second.policy.q_values([0, 0]), first.policy.q_values([0, 0]))
    shutil.rmtree("first")
    assert train(resume="second", total_steps=64 * 400).policy_env_steps == 0


class Unreliable(OneChoice):
    """Pays 500, or nothing with chance `failure`."""

    actions, threshold, failure = 1, 475.0, 0.088

    def step(self, state, action, rng):
        return state, torch.where(state[0] < self.failure, 0.0, 500.0), True


def test_a_verdict_gets_the_episodes_that_it_needs(capsys):
    settings = SMALL | {"total_steps": 64 * 20, "eval_episodes": 4, "save_state": False}
    group = train(env=Unreliable, num_seeds=20, **settings)  # worth 456
    assert group.solved_share == 0
    for run in group.runs.values():
        assert run.eval_return_low < run.eval_return < run.eval_return_high
    sound = train(env=Unreliable(failure=0.0), **settings)
    assert sound.solved and sound.eval_episodes == 100
    fastdqn.Trainer(fastdqn.Config(env=Unreliable(failure=0.05), **settings)).run()
    assert "): too close to call (threshold 475)" in capsys.readouterr().out


def test_a_few_lucky_episodes_solve_nothing():
    policy = linear_policy("elsewhere", [[0]])
    few, many = (
        fastdqn.evaluate_policy(policy, env=Unreliable(failure=0.0), episodes=n) for n in (16, 100)
    )
    assert few.solved is False and "more --episodes" in str(few) and many.solved is True
    assert verdict.solved(np.array([400.0] * 22 + [500.0] * 78), 475) is False


def test_failed_seeds_count_as_the_worst(monkeypatch):
    initialize = initial_state.initialize

    def spoil_half(plan, state, seed):
        initialize(plan, state, seed)
        state.parameters[1] += float("nan") if seed % 2 else 0

    monkeypatch.setattr(initial_state, "initialize", spoil_half)
    result = train(env=OneChoice, num_seeds=4, **SMALL)
    assert result.failed_return == result.worst_return == pytest.approx(16 / 3, abs=2.5)
    counted = [10, 10, result.failed_return, result.failed_return]
    assert result.eval_return == pytest.approx(scipy.stats.trim_mean(counted, 0.25))
    assert result.median_return == pytest.approx(np.median(counted))
    (line,) = fastdqn.plot_curves(result.run_dir, metrics="return").axes[0].lines
    assert line.get_ydata()[-1] < 9


class Shop(OneChoice):
    actions, rent = 1, 1.0

    def __init__(self, demand=5.0, prices=(1.0,)):
        self.demand, self.takings, self.prices = demand, 10 * demand, torch.tensor(prices)

    def step(self, state, action, rng):
        return state, self.takings * self.prices[action] - self.rent, True


def test_a_run_records_every_parameter_and_is_scored_with_them():
    shop = Shop(demand=7)
    shop.rent = 2.0
    run = train(env=shop, run_dir="run", **SMALL)
    assert run.env_params == {"demand": 7, "takings": 70, "rent": 2} and run.eval_return == 68

    def score(**settings):
        return fastdqn.evaluate_policy("run", episodes=2, **settings)

    assert score(env=Shop).mean_return == score(env=shop).mean_return == 68
    assert score(env=Shop, env_params={"demand": 3}).mean_return == 28
    other = score(env=Shop(demand=9))
    assert other.mean_return == 89 and {"demand=9", "rent=1.0"} <= set(other.env_params)
    assert train(config="run", env=Shop).eval_return == 68
    assert train(config="run", env=Shop, env_params={"demand": 3}).eval_return == 28
    with pytest.raises(fastdqn.ConfigError, match="demand was 7, and is now 5"):
        train(resume="run", env=Shop)


def test_a_class_cannot_stand_in_for_an_object_with_other_data():
    train(env=Shop(prices=(3.0,)), run_dir="run", **SMALL)
    with pytest.raises(fastdqn.ConfigError, match="another `prices`"):
        fastdqn.evaluate_policy("run", env=Shop)


@pytest.mark.parametrize("kind", ["traced", "gymnasium"])
def test_an_edited_default_does_not_change_what_a_run_is_scored_on(kind):
    source = {
        "traced": "from tests.training.test_true_results import Shop\nclass Mine(Shop): rent = {}",
        "gymnasium": "from tests.training.test_true_results import Toll\n"
        "def Mine(rent={}): return Toll(50 - rent)",
    }[kind]
    Path("mine.py").write_text(source.format(1.0))
    train(env="mine.py:Mine", run_dir="run", **SMALL | IN_PYTHON | {"total_steps": 2000})
    Path("mine.py").write_text(source.format(9.0))
    score = fastdqn.evaluate_policy("run", episodes=2)
    assert (score.mean_return, score.env_params) == (49, ("rent=1.0",))


class Toll(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


@pytest.mark.parametrize("answer", [{"loss": 1}, 1, "stop", True, np.True_], ids=repr)
def test_only_true_stops_a_run(answer):
    config = fastdqn.Config(quiet=True, eval_every=6400, **SMALL)
    result = fastdqn.Trainer(config, lambda _: answer).run()
    assert (result.status == "finished") != isinstance(answer, bool | np.bool_)
    assert json.loads((result.run_dir / "summary.json").read_text())["status"] == result.status
