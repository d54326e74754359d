"""Gymnasium classes, compiled: equal to the originals, or refused with the line."""

import functools
import inspect
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import fastdqn
from fastdqn.envs.registry import make_task, stepped_as
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.runs.run_folder import STATE
from fastdqn.training.snapshot import simulator_state
from tests.envs.compiled import classes
from tests.support import ROOT, Rig, assert_same_state, train

RUN = {"num_envs": 70, "total_steps": 70 * 200, "learning_starts": 700, "hidden": (16,)}
RUN |= {"buffer_size": 70 * 30, "updates_per_step": 1, "eval_episodes": 8, "eval_every": 7000}


@functools.cache
def compiled(env):
    return stepped_as(make_task(env), "compiled")


@pytest.fixture(autouse=True)
def _compile_walk_once(monkeypatch):
    """Training then takes the cached task."""
    from fastdqn.training import resolve

    def own(task, simulator):
        shared = task.name.endswith(":Walk") and simulator != "python"
        return compiled(classes.Walk) if shared else stepped_as(task, simulator)

    monkeypatch.setattr(resolve, "stepped_as", own)


def named_line(cls):
    lines, first = inspect.getsourcelines(cls)
    return f"classes.py:{first + next(n for n, line in enumerate(lines) if 'is named' in line)}: "


TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))


@pytest.mark.parametrize(
    "env",
    [
        *(f"gymnasium:{name}" for name in ("CartPole-v1", "MountainCar-v0", "Acrobot-v1")),
        *("FrozenLake-v1", "CliffWalking-v1", TAXI),
        *(f"{ROOT}/examples/{name}" for name in ("snake.py:Snake", "game_2048.py:Game2048")),
    ],
    ids=lambda env: env.rpartition(":")[2],
)
def test_it_compiles_unchanged_and_agrees_with_python(env):
    assert compiled(env).kind == "compiled"  # which has compared some hundred steps


def test_steps_are_those_of_the_python_simulator():
    """With no oracle between them: `Parts` draws nothing."""
    task, rng = compiled(classes.Parts), np.random.default_rng(0)
    ours, theirs = task.simulator(3, 0), task.original.simulator(3, 0)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    for _ in range(9):
        np.testing.assert_array_equal(ours.mask, theirs.mask)
        actions = (rng.random(theirs.mask.shape) * theirs.mask).argmax(1)
        for got, expected in zip(ours.step(actions), theirs.step(actions), strict=True):
            np.testing.assert_array_equal(got, expected)


def test_copies_keep_what_their_constructors_drew():
    simulator = compiled(classes.OwnGoal).simulator(500, 0)
    simulator.reset()
    prizes = simulator.step(np.zeros(500, int)).reward
    assert len(set(prizes)) > 50 and abs(prizes.mean() - 0.5) < 0.15


@pytest.mark.parametrize(
    ("cls", "reason"),
    [
        (classes.RarelyWritesAGlobal, "all copies of the environment share"),
        (classes.RarelyWritesItsClass, "state outside the environment"),
        (classes.CallsALibrary, "fft"),
        (classes.Reseeds, "seeded"),
    ],
)
def test_what_cannot_be_compiled_is_named_and_stays_in_python(cls, reason):
    task = stepped_as(make_task(cls), "auto")
    assert task.kind == "python" and "\n" not in (note := task.notes[-1])
    assert named_line(cls) in note and reason in note


def test_an_array_that_copies_share_is_refused():
    with pytest.raises(ConfigError, match="all copies of the environment share"):
        fastdqn.Trainer(fastdqn.Config(env=classes.SharesAnArray, simulator="compiled"))


def test_it_learns_and_the_original_gives_the_score():
    result = train(env=classes.Walk, **RUN | {"total_steps": 70 * 600})
    assert result.summary["simulator"] == "compiled" and result.summary["eval_success_rate"] == 1
    assert result.policy.act(np.array([0, 0.5], np.float32)) == 0


def test_it_resumes_to_the_bit_on_any_threads_and_in_a_group():
    whole = train(env=classes.Walk, run_dir="whole", **RUN | {"threads": 2})
    half = RUN | {"total_steps": 7000, "schedule_steps": RUN["total_steps"], "num_seeds": 2}
    train(env=classes.Walk, run_dir="halves", **half | {"threads": 2})
    train(env=classes.Walk, resume="halves", total_steps=RUN["total_steps"])
    same, other = (fastdqn.load(f"halves/seed-{seed}", "last").layers[0][0] for seed in (0, 1))
    expected = fastdqn.load(whole.run_dir, "last").layers[0][0]
    assert (same == expected).all() and (other != expected).any()
    states = (simulator_state(Path(run, STATE)) for run in ("whole", "halves/seed-0"))
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("more", [{}, {"algorithm": "pqn", "history": 2, "rollout_steps": 4}])
def test_a_learner_that_is_fed_from_the_host_gets_the_same(more):
    names = ("num_envs", "hidden", *(() if more else ("buffer_size", "updates_per_step")))
    settings = {name: RUN[name] for name in names} | more | {"optimizer": "sgd", "device": "cpu"}
    settings |= {"total_steps": 70 * 90, "batch_size": 35}
    rigs = (Rig(env=classes.Walk, backend=b, **settings).run(60) for b in ("numba", "torch"))
    assert_same_state(*rigs, rtol=2e-3, atol=2e-4)


def test_the_replay_holds_true_transitions_after_its_ring_has_turned():
    found = Rig(env=classes.Walk, n_step=1, reward_scale=1, **RUN).run(150).transitions()
    going = found.discount > 0
    moves = (found.next_obs[0] - found.obs[0])[going]
    assert going.sum() > 1500 and (moves == 2 * found.action[going] - 1).all()


def test_an_assert_holds_and_leaves_a_checkpoint():
    with pytest.raises(TrainingError, match=f"{named_line(classes.FailsLate)}.*worn out"):
        train(
            env=classes.FailsLate, run_dir="run", **RUN | {"total_steps": 70_000, "eval_every": 0}
        )
    assert fastdqn.load("run", "last").info.env_steps >= 70 * 599


def test_a_difference_found_later_stops_the_run(monkeypatch):
    def diverge(_evaluation):  # behind the compiler's back
        monkeypatch.setattr(task, "follow_variables", list)
        monkeypatch.setattr(classes.Walk, "reward", lambda self: 7 + np.random.rand())

    trainer = fastdqn.Trainer(fastdqn.Config(env=classes.Walk, quiet=True, **RUN), diverge)
    task = trainer.plan.task
    with pytest.raises(TrainingError, match=r"after 14,000 steps.*step 1 .*the reward is 7"):
        trainer.run()
    compiled.cache_clear()


def test_a_callback_may_change_what_the_class_reads(monkeypatch):
    def harder(_evaluation):
        monkeypatch.setitem(classes.SETTINGS, "goal", 50)

    config = fastdqn.Config(env=functools.partial(classes.Walk), quiet=True, **RUN)
    summary = fastdqn.Trainer(config, harder).run().summary
    assert summary["simulator"] == "compiled" and summary["evaluations"][-1]["eval_return"] < 0.9


def test_python_can_take_over_a_run_but_not_hand_it_back():
    train(env=classes.Walk, run_dir="run", **RUN | {"total_steps": 2100})
    later = train(env=classes.Walk, resume="run", total_steps=2800, simulator="python").summary
    assert (later["simulator"], later["env_steps"]) == ("python", 2800)
    with pytest.raises(ConfigError, match="--simulator cannot change"):
        train(env=classes.Walk, resume="run", total_steps=3500, simulator="compiled")
