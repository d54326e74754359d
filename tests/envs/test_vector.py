"""Vector environments, against the single environments in them and Gymnasium's own flattening."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers import vector as wrappers

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.envs.vector.batches import BatchFlattener
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.trainer import choices_for
from fastdqn.policy.spaces import describe
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from tests.envs import vector_games as games
from tests.support import train

MODES = list(AutoresetMode)
QUICK = {"total_steps": 800, "hidden": (8,), "batch_size": 16}


def steps_of(task, count, steps, seed=0, training=True):
    """The (observations, step) of each step, with the first legal action."""
    with contextlib.closing(task.simulator(count, seed)) as simulator:
        if training:
            simulator.use_for_training()
        with simulator.running() if training else contextlib.nullcontext():
            seen, taken = simulator.reset(), []
            for _ in range(steps):
                simulator.send(simulator.mask.argmax(1) if task.masked else np.zeros(count, int))
                taken.append((seen, step := simulator.receive()))
                seen = step.autoreset_obs
    return taken


def real(step):
    return np.ones(len(step.reward), bool) if step.idle is None else ~step.idle


def assert_ages_follow(taken):
    """Each real step adds one to the age in column 0, and each episode starts from zero."""
    ages, ends = np.zeros(len(taken[0][0])), []
    for seen, step in taken:
        live, over = real(step), step.terminated | step.truncated
        np.testing.assert_array_equal(np.asarray(seen)[live, 0], ages[live])
        np.testing.assert_array_equal(np.asarray(step.next_obs)[live, 0], ages[live] + 1)
        assert not (over | (step.reward != 0))[~live].any()
        ends += (ages + 1)[over].tolist()
        ages = np.where(over | ~live, 0, ages + 1)
    return ends


@pytest.mark.parametrize("max_steps", [None, 4])
@pytest.mark.parametrize("game", [games.Walk, games.ByMethod, games.InInfo, games.InObservation])
@pytest.mark.parametrize("mode", MODES)
def test_no_transition_spans_a_reset(mode, game, max_steps):
    task = make_task(
        lambda num_envs: SyncVectorEnv([game] * num_envs, copy=False, autoreset_mode=mode),
        max_steps=max_steps,
    )
    taken = steps_of(task, 6, 40)
    assert set(assert_ages_follow(taken)) == set(range(3, (max_steps or 5) + 1))
    assert task.masked == (game is not games.Walk) and task.has_success
    for _, step in taken:
        live, age = real(step), step.next_obs[:, 0]
        over = step.terminated | step.truncated
        np.testing.assert_array_equal(step.episode_return[live], (age * (age + 1) / 2)[live])
        np.testing.assert_array_equal(step.success, over & (age == 4))
        assert not step.terminated[age != 4].any()
        if task.masked:
            np.testing.assert_array_equal(
                step.next_mask[live], (np.arange(3) != age[:, None] % 3)[live]
            )


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_processes_give_the_same_steps(mode):
    def taken(kind):
        task = make_task(lambda: kind([games.ByMethod] * 2, autoreset_mode=mode), max_steps=4)
        return [tuple(step) for _, step in steps_of(task, 2, 15)]

    np.testing.assert_equal(taken(AsyncVectorEnv), taken(SyncVectorEnv))


def variant(base=games.Cues, mode=None, **attributes):
    metadata = {"autoreset_mode": mode} if mode else {}
    return type("Variant", (base,), {"metadata": metadata, **attributes})


@pytest.mark.parametrize("base", [games.Cues, games.TorchCues])
@pytest.mark.parametrize("declared", [None, "NextStep", AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("same_step", [False, True])
def test_a_missing_or_wrong_mode_is_found_out(base, declared, same_step):
    env = variant(base, declared, same_step=same_step)
    if declared is AutoresetMode.SAME_STEP and not same_step:
        with pytest.raises(fastdqn.ConfigError, match="declares SameStep"):
            make_task(env)
        return
    taken = steps_of(make_task(env), 8, 20)
    assert set(assert_ages_follow(taken)) == {5}
    assert torch.is_tensor(taken[-1][1].next_obs) == (base is games.TorchCues)


def test_a_real_step_after_an_end_is_refused():
    with pytest.raises(fastdqn.ConfigError, match="real step after"):
        make_task(variant(mode="NextStep", same_step=True, gives_final=False))


@pytest.mark.parametrize("declares", [False, True])
@pytest.mark.parametrize("takes_mask", [False, True])
def test_an_environment_that_waits_for_a_reset(declares, takes_mask, monkeypatch):
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.SAME_STEP)

    class Waiting(VectorEnv):
        num_envs, ages = 2, np.zeros((2, 1))
        single_observation_space, single_action_space = games.Walk.observation_space, Discrete(2)

        def __init__(self):
            if declares:  # in the dict that all classes share, as ALE does
                self.metadata["autoreset_mode"] = AutoresetMode.DISABLED

        def reset(self, *, seed=None, options=None):
            which = options["reset_mask"][:, None] if options and takes_mask else True
            self.ages = np.where(which, 0, self.ages)
            return self.ages, {}

        def step(self, actions):
            self.ages = self.ages + 1
            return self.ages, np.zeros(2), self.ages[:, 0] >= [3, 4], np.zeros(2, bool), {}

    if takes_mask:
        assert set(assert_ages_follow(steps_of(make_task(Waiting), 2, 12))) == {3, 4}
    else:
        with pytest.raises(fastdqn.ConfigError, match="ignores reset_mask"):
            make_task(Waiting)


def test_a_time_limit_holds_without_reset_mask():
    assert set(assert_ages_follow(steps_of(make_task(games.Cues, max_steps=3), 8, 20))) == {3}
    task = make_task(lambda: gymnasium.make_vec("CartPole-v1", 32), max_steps=9)
    ages = np.zeros(32)
    for seen, step in steps_of(task, 32, 60):
        assert (abs(seen[(ages == 0) & real(step)]) <= 0.05).all()
        ages = np.where(real(step), ages + 1, 0)
        np.testing.assert_array_equal(step.truncated, ages == 9)
        ages[step.terminated | step.truncated] = 0


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_batches_flatten_as_gymnasium_does(device):
    space = games.Nested.observation_space
    (batched := batch_space(space, 7)).seed(0)
    batch = batched.sample()
    expected = [gymnasium.spaces.flatten(space, one) for one in iterate(batched, batch)]
    flatten = BatchFlattener(describe(space))
    np.testing.assert_allclose(flatten(batch, 7, device), expected)
    batch["a"][3, 1] = 4  # a counter may end one past its space
    assert flatten(batch, 7, device, np.arange(7) == 3)[3, -1] == 1
    batch["a"][3] = 0
    with pytest.raises(fastdqn.ConfigError, match=r"observation\.a holds 0"):
        flatten(batch, 7, device)


def test_compound_actions_arrive_as_elements():
    game = type("Knobs", (games.Walk,), {"action_space": games.Nested.action_space})
    task = make_task(lambda: SyncVectorEnv([game] * 2))
    assert task.actions == 6 and assert_ages_follow(steps_of(task, 2, 8))


class Standardizing(VectorWrapper):
    running_var = 1.0

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        self.running_var += observations.var()
        return observations / self.running_var, *rest


def test_learning_wrappers_are_left_out_or_refused():
    def normalized():
        env = wrappers.NormalizeObservation(games.fixed_walks())
        return wrappers.ClipReward(wrappers.NormalizeReward(env), -1, 1)

    task = make_task(normalized)
    taken = steps_of(task, 5, 12)
    assert "NormalizeObservation" in task.notes[0] and assert_ages_follow(taken)
    assert (taken[1][1].reward == 2).all()
    for make in (
        lambda: Standardizing(games.fixed_walks()),
        lambda: SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeObservation(games.Walk())]),
    ):
        with pytest.raises(fastdqn.ConfigError, match="learns statistics"):
            make_task(make)


def test_a_single_environment_is_made_no_more_often_by_a_function():
    made = []

    class Counted(games.Walk):
        def __init__(self):
            made.append(1)

    make_task(Counted)
    by_class = len(made)
    assert make_task(lambda: Counted()).kind == "python" and len(made) == 2 * by_class


def test_a_fixed_size_is_the_runs(tmp_path):
    with pytest.raises(fastdqn.ConfigError, match="has 5 environments, not 8"):
        train(env=games.fixed_walks, num_envs=8)
    with pytest.raises(fastdqn.ConfigError, match="cannot film"):
        make_task(games.fixed_walks).renderable()
    run = train(env=games.fixed_walks, run_dir=tmp_path / "run", **QUICK)
    assert run.summary["simulator"] == "vector" and run.summary["env_steps"] == 800
    assert train(resume=run.run_dir, total_steps=1000).summary["env_steps"] == 1000
    score = fastdqn.evaluate_policy(run.run_dir, episodes=203)
    assert score.episodes == 203 and score.mean_length == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("env", [games.Cues, games.TorchCues])
def test_it_learns(env, tmp_path):
    run = train(env=env, total_steps=6000, run_dir=tmp_path / "run")
    assert run.eval_return == 5


class OnlyInside(games.InInfo):
    """It gives no mask at an episode's start and end."""

    def legal(self):
        return super().legal() | (self.age == 0)

    def info(self):
        return super().info() if 0 < self.age < self.length else {}


@pytest.mark.parametrize("mode", MODES)
def test_a_mask_may_be_missing_around_an_end(mode):
    task = make_task(lambda num_envs: SyncVectorEnv([OnlyInside] * num_envs, autoreset_mode=mode))
    assert task.masked
    steps = [step for _, step in steps_of(task, 4, 30)]
    last_masks = np.concatenate([step.next_mask[step.truncated] for step in steps])
    assert len(last_masks) and last_masks.all()


def test_a_mask_in_the_observation_comes_before_one_in_the_info():
    class Both(games.InObservation, games.InInfo):
        pass

    assert make_task(lambda num_envs: SyncVectorEnv([Both] * num_envs)).mask_start == 1


@pytest.mark.parametrize("mode", MODES)
def test_only_a_truncation_bootstraps(mode, tmp_path):
    class Once(gymnasium.Env):
        observation_space, action_space = Discrete(2), Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cut = int(self.np_random.integers(2))
            return self.cut, {}

        def step(self, action):
            return self.cut, 1.0, not self.cut, bool(self.cut), {}

    def env(num_envs):
        return SyncVectorEnv([Once] * num_envs, autoreset_mode=mode)

    settings = {"total_steps": 6000, "learning_starts": 400, "gamma": 0.5, "polyak": 0.05}
    run = train(env=env, run_dir=tmp_path / "run", hidden=(16,), **settings)
    values = fastdqn.load(run.run_dir, "last").q_values([0, 1])
    np.testing.assert_allclose(values, [[1, 1], [2, 2]], atol=0.15)


@pytest.mark.parametrize(
    ("given", "devices"),
    [
        ({}, ["cuda:1", "cuda:1", "cpu", "cpu"]),
        ({"device": "cuda:0"}, ["cuda:0", "cuda:0"]),
        ({"device": "cpu"}, ["cpu", "cpu"]),
        ({"backend": "numba"}, ["cpu"]),
    ],
)
def test_auto_follows_the_tensors_and_may_fall_back(given, devices, monkeypatch):
    plan = Plan(*resolve(fastdqn.Config(env=games.TorchCues, **given)))
    plan.task.device = "cuda:1"
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr("fastdqn.backends.choice._probe", lambda device: None)
    choices = choices_for(plan, Rank())
    assert [str(choice.device) for choice in choices] == devices
    assert ("tensors" in choices[0].reason) == (not given)


def test_a_failure_leaves_a_checkpoint(tmp_path):
    class Failing(games.Cues):
        calls = 0

        def step(self, actions):
            self.calls += 1
            rows, *rest = super().step(actions)
            return rows * (np.nan if self.calls > 600 else 1), *rest

    with pytest.raises(fastdqn.TrainingError, match="non-finite observation"):
        train(env=Failing, run_dir=tmp_path / "run", **QUICK | {"total_steps": 8000})
    assert fastdqn.load(tmp_path / "run", "last").info.env_steps > 0


def pool(name, **options):
    envpool = pytest.importorskip("envpool")
    return lambda num_envs: envpool.make_gymnasium(name, num_envs=num_envs, **options)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_is_seeded_and_cut_off():
    task = make_task(pool("CartPole-v1"))
    assert (task.max_steps, task.threshold) == (500, 475)
    starts = [steps_of(task, 4, 1, seed)[0][0] for seed in (7, 7, 10**6)]
    assert (starts[0] == starts[1]).all() and (starts[0] != starts[2]).all()
    for seen, step in steps_of(make_task(pool("CartPole-v1"), max_steps=9), 16, 40):
        first = (step.episode_return == 1) & real(step)
        assert (abs(seen[first]) <= 0.05).all()
        np.testing.assert_array_equal(step.truncated, step.episode_return == 9)
    with pytest.raises(fastdqn.ConfigError, match="batch_size"):
        make_task(pool("CartPole-v1", batch_size=2))
    with pytest.raises(fastdqn.ConfigError, match="2 players"):
        make_task(pool("TicTacToe-v1"))


@pytest.mark.parametrize("name", ["Snake-v1", "Game2048-v1", "Play2048-v1"])
def test_envpools_masks_are_found(name):
    task = make_task(pool(name))
    masks = [step.next_mask[real(step)] for _, step in steps_of(task, 4, 40)]
    assert task.masked and 0.3 < np.concatenate(masks).mean() < 1
    assert not make_task(pool(name), masks=False).masked


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ale_gives_its_own_last_frames(mode):
    ale = pytest.importorskip("ale_py.vector_env")
    small = {"img_height": 16, "img_width": 16, "max_num_frames_per_episode": 40, "noop_max": 0}
    make = functools.partial(ale.AtariVectorEnv, "pong", 1, **small)
    taken = steps_of(make_task(functools.partial(make, autoreset_mode=mode)), 1, 10)
    reference = make()
    reference.reset(seed=0)
    for _, step in taken:
        frames, _, _, truncated, _ = reference.step(np.zeros(1, int))
        np.testing.assert_array_equal(step.next_obs, frames.reshape(1, -1))
        assert step.truncated == truncated
    assert truncated.all()


def test_batches_of_array_lanes_grow_with_the_episodes():
    sizes = []

    def cart_poles(num_envs):
        sizes.append(num_envs)
        return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")

    score = fastdqn.evaluate_policy(random=True, env=cart_poles, episodes=10_001)
    assert (score.episodes, max(sizes)) == (10_001, 1024)
    assert score.mean_return == pytest.approx(22.2, abs=0.5)  # that of Gymnasium's single class
    singles = make_task(lambda num_envs: SyncVectorEnv([games.Walk] * num_envs))
    assert next(singles.batches(10_001, 0))[0] == singles.eval_batch
