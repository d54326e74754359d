"""A user's own loss, target and exploration: against autograd, known values and bad input."""

import dataclasses
import functools
import random
import re
import runpy
import shutil
import tomllib

import numpy as np
import pytest
import torch
from torch.nn import functional

import fastdqn
from fastdqn import sweep
from fastdqn.algorithms.user_rules import checking
from tests import probes
from tests.algorithms import own_rules
from tests.algorithms.own_rules import boltzmann, expectile, mellowmax
from tests.algorithms.test_gradients import at, batch_at, layers_of, uniform_slots, values
from tests.cases import BASE
from tests.support import ROOT, Rig, train

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text(), re.DOTALL)
exec(BLOCKS[1], PAGE := {})
TINY = {"num_envs": 16, "total_steps": 640, "learning_starts": 64, "eval_episodes": 2}
TINY |= {"env": probes.Lottery, "hidden": (), "batch_size": 64, "updates_per_step": 1}


class Doors(fastdqn.Env):
    """One step that pays the action's number. Every third action is illegal."""

    actions = 4

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return state, action, True

    def legal(self, state):
        return [action % 3 != 1 for action in range(self.actions)]


class ManyDoors(Doors):
    actions = 34


def plan_of(**settings):
    return fastdqn.Trainer(fastdqn.Config(**TINY | settings)).plan


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_an_update_is_that_of_the_rules_in_the_tasks_own_units(backend):
    settings = {"loss": functional.smooth_l1_loss, "loss_params": {"beta": 3}, "reward_scale": 0.1}
    settings |= {"td_target": functools.partial(mellowmax, omega=0.5), "optimizer": "sgd"}
    rig = Rig(backend=backend, device="cpu", **BASE | settings | {"learning_rate": 0.5})
    config = rig.run(rig.plan.timetable.first_update - 1).plan.config
    rig.state.parameters[1] *= 0.7
    online, target = [p.requires_grad_() for p in layers_of(rig, 0)], layers_of(rig, 1)
    batch = batch_at(rig.run(1), uniform_slots(rig))
    following = values(config, target, batch.next_obs.T)[:, 0] / 0.1
    goal = mellowmax(batch.reward / 0.1, batch.discount, None, following.unbind(1), omega=0.5)
    q = at(values(config, online, batch.obs.T)[:, 0], batch.action.long()) / 0.1
    (functional.smooth_l1_loss(q, goal, beta=3) * 0.1**2).backward()
    stepped = [p - 0.5 * p.grad for p in online]
    torch.testing.assert_close(layers_of(rig, 0), stepped, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("more", [{"prioritized": True}, {"algorithm": "pqn"}])
def test_the_pinball_loss_learns_a_quantile(more):
    def pinball(q, target):
        return torch.maximum(0.8 * (target - q), 0.2 * (q - target))

    settings = {"env": probes.Lottery, "num_envs": 64, "total_steps": 64 * 1500, "hidden": (8,)}
    settings |= {"epsilon_end": 1, "batch_size": 100, "learning_rate": 0.01} | more
    settings |= {"importance_start": 1, "updates_per_step": 1} if "prioritized" in more else {}
    policy = train(loss=pinball, **settings).policy
    np.testing.assert_allclose(policy.q_values([0.0]), [0.8, 1.8], atol=0.04)


@pytest.mark.parametrize("table", [{}, {"tabular": True, "bins": 1, "learning_rate": 0.05}])
def test_boltzmann_follows_the_true_values_of_the_legal_actions(table):
    settings = {"env": Doors, "num_envs": 64, "total_steps": 64 * 2000, "reward_scale": 0.3}
    settings |= {"advantage": 0.5, "buffer_size": 64 * 300, "hidden": (), "learning_rate": 0.02}
    settings |= {"explore": boltzmann, "explore_params": {"temperature": 2}, "batch_size": 64}
    rig = Rig(**TINY | settings | {"polyak": 0.1} | table).run(2000)
    shares = torch.bincount(rig.transitions().action.long()) / (64 * 300)
    expected = torch.softmax(torch.tensor([0, -torch.inf, 2, 3]) / 2, 0)
    assert shares[1] == 0
    torch.testing.assert_close(shares, expected, atol=0.015, rtol=0)


def test_a_blind_random_action_is_uniform_over_the_legal_ones():
    settings = {"env": ManyDoors, "explore": PAGE["epsilon_greedy"], "epsilon_end": 1}
    rig = Rig(**TINY | settings | {"num_envs": 1024, "total_steps": 50_000, "n_step": 1})
    counts = torch.bincount(rig.run(45).transitions().action.long())
    legal = torch.tensor(ManyDoors().legal(None))
    assert not counts[~legal].any() and (counts[legal] / 2000 - 1).abs().max() < 0.1


def mean_of_legal(reward, discount, next_q, next_target_q, legal):
    total = sum(torch.where(ok, value, 0.0) for ok, value in zip(legal, next_target_q, strict=True))
    return reward + discount * total / sum(ok.float() for ok in legal)


@pytest.mark.parametrize(
    ("rule", "env"),
    [
        *((rule, Doors) for rule in (mellowmax, PAGE["expected_sarsa"], PAGE["double_dqn"])),
        *((rule, ManyDoors) for rule in (PAGE["double_dqn"], mean_of_legal)),
    ],
)
def test_a_target_is_that_of_the_legal_actions_alone(rule, env):
    compiled = plan_of(env=env, td_target=rule).rules.td_target
    given = checking._samples(compiled.tracing)
    found = checking._computed(compiled.formula, given).value
    for lane in range(40):
        legal = given.legal[:, lane] > 0
        lists = [list(each[legal]) for each in given.values[:, lane].view(2, -1)]
        more = [list(legal[legal])] if rule is mean_of_legal else []
        expected = rule(*given.singles[:, lane], *lists, *more)
        assert found[lane] == pytest.approx(float(expected), rel=1e-4, abs=1e-5)


def test_a_mean_over_legal_actions_is_backed_up_until_termination():
    class Twice(Doors):
        def step(self, state, action, rng):
            return (state[0] + 1,), action * state[0], state[0] > 0

        def legal(self, state):
            return [allowed & (state[0] < 2) for allowed in super().legal(state)]

    settings = {"env": Twice, "td_target": PAGE["expected_sarsa"], "gamma": 0.9, "hidden": (16,)}
    settings |= {"td_target_params": "epsilon=1", "epsilon_end": 1, "total_steps": 16 * 3000}
    policy = train(**TINY | settings).policy
    np.testing.assert_allclose(policy.q_values([0.0])[[0, 2, 3]], 0.9 * 5 / 3, atol=0.03)


def test_numeric_settings_are_data_unless_python_needs_them():
    def top(reward, discount, next_q, next_target_q, k=1, weight=1):
        return reward + weight * discount * torch.stack(next_target_q).topk(k, 0).values.mean(0)

    usual, weighed, two = (
        plan_of(td_target=top, td_target_params=p) for p in ({}, {"weight": 0.5}, {"k": 2})
    )
    assert usual.program == weighed.program and usual.program != two.program
    assert two.config.rule_defaults == ("td_target.weight=1",)


def counting(q, target, calls=[]):  # noqa: B006
    calls.append(1)
    return (q - target) ** 2 / len(calls)


def without_grad(q, target):
    with torch.no_grad():
        weight = (q - target).abs()
    return weight * (q - target) ** 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"td_target": lambda r, d, q, t: r + d * max(t)}, r"rules.py:\d+: .*amax"),
        ({"td_target": lambda r, d, q, t: r + torch.stack(t)}, "one number for each"),
        ({"td_target": lambda r, d, q, t: r + t[1], "env": Doors}, "named `legal`"),
        ({"td_target": mellowmax, "env": ManyDoors}, "named `legal`"),
        ({"td_target": mellowmax, "advantage": 0.5}, "--advantage does not combine"),
        ({"td_target": mellowmax, "td_target_params": "omga=1"}, "did you mean 'omega'"),
        ({"td_target": mellowmax, "td_target_params": "omega=big"}, "must be a number"),
        ({"td_target": lambda r, d, q, t: r + hasattr(r, "op")}, "on plain tensors"),
        ({"td_target": expectile}, r"a function of \(reward, discount"),
        ({"loss": mellowmax}, "next_q needs a default"),
        ({"loss": "l1"}, "one of huber, squared, or file.py:function"),
        ({"loss": counting}, "would be frozen"),
        ({"loss": without_grad}, "by autograd"),
        ({"loss": lambda q, target: (q.detach() - target) ** 2}, "always 0"),
        ({"loss_params": "tau=1"}, "--loss-params needs --loss"),
        ({"explore": lambda q, epsilon, rng: rng.integers(len(q) + 1)}, "other than an action"),
        ({"explore": lambda q, epsilon, rng: random.randrange(2)}, "draw noise from `rng`"),
        ({"explore": lambda q, epsilon, rng: rng.choice([-abs(v) for v in q])}, "weights"),
    ],
)
def test_a_rule_that_cannot_be_right_is_refused_at_once(settings, message):
    with pytest.raises(fastdqn.ConfigError, match=message):
        plan_of(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda q, target: torch.exp(200 * target - q)}, "--loss .* infinity or NaN"),
        ({"explore": lambda q, epsilon, rng: (epsilon == 0.25) * 7}, "other than an action"),
    ],
)
def test_a_fault_in_training_names_the_rule(settings, message):
    with pytest.raises(fastdqn.TrainingError, match=message):
        train(**TINY | settings, epsilon_start=0.25)


def test_a_run_resumes_with_its_rules_and_with_no_others(tmp_path, monkeypatch):
    file, whole, half = tmp_path / "mine.py", tmp_path / "whole", tmp_path / "half"
    shutil.copy(own_rules.__file__, file)
    rules = {"loss": f"{file}:expectile", "td_target": f"{file}:mellowmax", "explore": boltzmann}
    settings = TINY | rules | {"loss_params": {"tau": 0.6}, "schedule_steps": 640}
    train(**settings, run_dir=whole)
    train(**settings | {"total_steps": 320}, run_dir=half)
    saved = tomllib.loads((half / "config.toml").read_text())
    assert saved["loss_params"] == ["tau=0.6"] and "td_target.omega=2.0" in saved["rule_defaults"]

    resume = functools.partial(train, resume=half, total_steps=640)
    with pytest.raises(fastdqn.ConfigError, match=r"it was tau=0\.6"):
        resume(loss_params={"tau": 0.7})
    with pytest.raises(fastdqn.ConfigError, match="it was not set"):
        resume(max_steps=5)
    text = file.read_text()
    for old, new in (("- math.log", "+ math.log"), ("omega=2.0", "omega=3.0")):
        file.write_text(text.replace(old, new))
        with pytest.raises(fastdqn.ConfigError, match="--td-target has changed"):
            resume()
    file.write_text("# A comment.\n" + text)
    with monkeypatch.context() as patch, pytest.raises(fastdqn.ConfigError, match="file's word"):
        patch.setattr(fastdqn.kernels.cache, "read", lambda key: None)  # as for another user
        resume(env=probes.Lottery, explore=boltzmann)
    resume(td_target_params="omega=2")
    ours, theirs = (fastdqn.load(run, "last").q_values([0.0]) for run in (half, whole))
    np.testing.assert_array_equal(ours, theirs)


def test_a_sweep_searches_a_rules_setting(tmp_path):
    def biased(q, target, sign=1.0, unused=0):
        return (q - sign * target) ** 2

    settings = TINY | {"loss": biased, "loss_params": "unused=3", "learning_rate": 0.1}
    settings |= {"total_steps": 8000}
    own = {"space": ("loss_params.sign=-1,2",), "trials": 2, "final_seeds": 2, "num_seeds": 1}
    summary = sweep.run(sweep.Sweep(**settings, **own, run_dir=tmp_path, quiet=True, threads=1))
    assert summary["settings"] == {"loss_params.sign": 2}
    best = tomllib.loads((tmp_path / "best.toml").read_text())
    assert best["loss_params"] == ["unused=3", "sign=2"]


def test_the_manuals_study_runs(tmp_path, monkeypatch, capsys):
    assert len(BLOCKS[0].splitlines()) < 25
    small = {"num_seeds": 2, "total_steps": 256 * 20, "eval_episodes": 4, "threads": 1}
    trainer = fastdqn.Trainer
    monkeypatch.setattr(fastdqn, "Trainer", lambda c: trainer(dataclasses.replace(c, **small)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mellow.py").write_text(BLOCKS[0])
    runpy.run_path("mellow.py", run_name="__main__")
    assert re.fullmatch(r"((DQN|Mellowmax): \d+ \(\d+ to \d+\)\n){2}", capsys.readouterr().out)
    assert (tmp_path / "mellowmax.png").exists()
