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
from torch.distributions import Categorical
from torch.nn import functional

import fastdqn
from fastdqn import sweep
from fastdqn.algorithms.user_rules import checking
from fastdqn.experiments.sweeps.search import Search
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
    given = checking.samples(compiled.tracing)
    found = checking.computed(compiled.formula, given).value
    for lane in range(40):
        legal = given.legal[:, lane] > 0
        lists = [list(each[legal]) for each in given.values[:, lane].view(2, -1)]
        more = [list(legal[legal])] if rule is mean_of_legal else []
        expected = rule(*given.singles[:, lane], *lists, *more)
        assert found[lane] == pytest.approx(float(expected), rel=1e-4, abs=1e-5)


def min_max(q, epsilon, rng):
    q = torch.stack(q)
    return rng.choice(torch.softmax(3 * (q - q.amin(0)) / (q.amax(0) - q.amin(0)), 0))


def above_mean(q, epsilon, rng):
    return rng.choice((torch.stack(q) > torch.stack(q).mean(0)).float() + 1e-9)


def by_rank(q, epsilon, rng):
    return rng.choice(1 / (1 + torch.stack(q).argsort(0, descending=True).argsort(0)))


@pytest.mark.parametrize(
    ("rule", "weights"),
    [
        (min_max, np.exp([0, -np.inf, 2, 3])),
        (above_mean, [0, 0, 1, 1]),
        (by_rank, [1 / 3, 0, 1 / 2, 1]),
        (lambda q, epsilon, rng: 3, [0, 0, 0, 1]),
    ],
)
def test_exploration_is_that_of_the_legal_actions_alone(rule, weights):
    compiled, draws = plan_of(env=Doors, explore=rule).rules.explore, 20_000
    rows = [[0.1], [0.0, 9, 2, 3], [1.0, 0, 1, 1]]
    singles, q, legal = (torch.tensor(row)[:, None].expand(-1, draws) for row in rows)
    given = checking.samples(compiled.tracing)._replace(singles=singles, values=q, legal=legal)
    given = given._replace(lane=torch.arange(draws, dtype=torch.int32)[None])
    taken = checking.computed(compiled.formula, given).value.astype(int)
    np.testing.assert_allclose(np.bincount(taken) / draws, weights / np.sum(weights), atol=0.015)
    alone = given._replace(legal=torch.eye(4)[2, :, None].expand(-1, draws))
    assert not checking.computed(compiled.formula, alone).fault.any()


class Expectile(torch.nn.Module):
    def __init__(self, tau=0.5, scale=1.0):
        super().__init__()
        self.tau, self.scale = tau, scale

    def forward(self, target, q):
        return self.scale * expectile(q, target, self.tau)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": lambda target, q: expectile(q, target)},
        {"loss": lambda y_true, y_pred, /: expectile(y_pred, y_true)},
        {"loss": lambda value, goal, q=0.8: expectile(value, goal, q)},
        {"loss": lambda q, target: expectile(q, target).mean() / 2 + expectile(q, target) / 2},
        {"loss": Expectile, "loss_params": "tau=0.8"},
    ],
)
def test_a_loss_may_be_written_in_the_usual_ways(settings):
    plan = plan_of(**settings)
    q, target = (given := checking.samples(plan.rules.loss.tracing)).singles
    (expected,) = torch.autograd.grad(expectile(q := q.clone().requires_grad_(), target).sum(), q)
    found = checking.computed(plan.rules.loss.formula, given).gradient
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert settings["loss"] is not Expectile or plan.config.rule_defaults == ("loss.scale=1.0",)


def test_a_target_with_its_own_gamma_does_not_bootstrap_at_the_end():
    compiled = plan_of(td_target=lambda r, d, q, t: r + 0.9 * t[0]).rules.td_target
    given = checking.samples(compiled.tracing)
    (reward, discount), value = given.singles, given.values[compiled.tracing.actions]
    found = checking.computed(compiled.formula, given).value
    assert (discount == 0).any()
    np.testing.assert_allclose(found, reward + 0.9 * (discount > 0) * value, rtol=1e-4, atol=1e-5)


def test_arguments_are_bound_by_their_names():
    def median(discount, reward, next_target_q, weight=2.0):
        middle = torch.stack(next_target_q).median(0)
        return reward + weight * discount * middle.values + next_target_q[middle.indices]

    compiled = plan_of(env=Doors, action_masks=False, td_target=median).rules.td_target
    given = checking.samples(compiled.tracing)
    (reward, discount), middle = given.singles, given.values[4:].median(0).values
    found = checking.computed(compiled.formula, given).value
    np.testing.assert_allclose(found, reward + (2 * discount + 1) * middle, rtol=1e-4, atol=1e-5)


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
        ({"td_target": lambda r, done, q, t: r}, "has no `done`"),
        ({"td_target": lambda r, d, q, t: r + torch.stack(2 * t).sum(0)}, "is a list"),
        ({"loss": lambda q, t: (q - t).pow(2).mean().sqrt()}, "mean of the batch"),
        ({"loss": lambda q, t: (q - t) ** 2 / t.abs().mean().detach()}, "mean of the batch"),
        ({"loss": lambda q, t: q * t.mean()}, "mean of the batch"),
        ({"loss": lambda q, t: (q - t).pow(2).sum()}, "drop this reduction"),
        ({"loss": expectile, "huber_delta": 5}, "--huber-delta does not combine"),
        ({"explore": lambda q, e, rng: Categorical(logits=torch.stack(q)).sample()}, "rng.choice"),
        ({"explore": min_max, "env": ManyDoors}, "named `legal`"),
        ({"explore": lambda q, e, rng: min_max([*q[:3], q[3] + 9], e, rng), "env": Doors}, "legal"),
        ({"td_target": lambda r, d, q, t: r + d * torch.max(t)}, r"rules.py:\d+: that is a list"),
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


def test_a_sweep_takes_whole_numbers_where_a_rule_needs_them(tmp_path):
    def top(reward, discount, next_q, next_target_q, k=2, weight=1):
        return reward + weight * discount * torch.stack(next_target_q).topk(k, 0).values.mean(0)

    space = ("td_target_params.k=1:2", "td_target_params.weight=0:1")
    own = {"space": space, "run_dir": tmp_path, "td_target": top, "threads": 1}
    found = Search(sweep.Sweep(**TINY, **own))._space
    assert [str(within) for within in found.values()] == ["1:2", "0.0:1.0"]


def test_the_usual_search_leaves_out_what_a_config_files_rule_replaces(tmp_path):
    names = {"td_target": "mellowmax", "explore": "boltzmann"}
    rules = [f"{rule} = '{own_rules.__file__}:{name}'" for rule, name in names.items()]
    (tmp_path / "mine.toml").write_text("\n".join(rules))
    own = {"config": tmp_path / "mine.toml", "run_dir": tmp_path / "out", "threads": 1}
    assert not Search(sweep.Sweep(**TINY, **own))._space.keys() & {"n_step", "max_hold"}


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
