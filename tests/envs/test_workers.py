"""Worker processes: the same run as without them, and none left over."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import fastdqn
from fastdqn.envs.python import factory
from fastdqn.envs.python.workers import planning, pool, process
from fastdqn.envs.registry import make_task
from tests.envs.cue_game import QUICK, Echo, echo, last_weights
from tests.envs.test_python_simulator import Global, Reseeding
from tests.support import python_command, train

pytestmark = pytest.mark.skipif(not process.AVAILABLE, reason="workers need Linux")
PARENT = os.getpid()


@pytest.fixture(autouse=True)
def _no_worker_is_left(monkeypatch):
    monkeypatch.setattr(planning, "cores", lambda: 3)
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


@pytest.fixture
def all_is_slow(monkeypatch):
    monkeypatch.setattr(planning, "LEAST_SHARE_SECONDS", 1e-9)
    monkeypatch.setattr(planning, "START_SECONDS", 0)


@contextlib.contextmanager
def training(env, workers, count=5):
    task = make_task(env)
    task.reserve(count, workers)
    task.expect_training(10**6, 0)
    with contextlib.closing(task.simulator(count, 7)) as simulator:
        simulator.use_for_training()
        with simulator.running():
            simulator.reset()
            yield task, simulator


def played(env, workers, steps=30):
    """Every field of every step, and how many workers there were."""
    seen = []
    with training(env, workers) as (task, simulator):
        for _ in range(steps):
            simulator.send(simulator.mask.argmax(1) if task.masked else np.ones(5))
            seen.append([np.copy(one) for one in (*simulator.receive(), simulator.mask)])
        return seen, len(task.pool.workers)


class RarelyGlobal(Echo):
    """It draws from `random` later than any probe goes."""

    steps = 0

    def deal(self):
        self.steps += 1
        return random.randrange(3) if self.steps > 28 else 0


def closure():
    rng = np.random.default_rng()
    return echo(deal=lambda self: int(rng.integers(3)))


@pytest.mark.parametrize("env", [Echo, Global, Reseeding, RarelyGlobal, closure(), "Taxi-v4"])
def test_steps_are_the_same_at_any_worker_count(env, all_is_slow):
    if isinstance(env, str):
        env = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    alone, _ = played(env, 0)
    for asked, expected in ((1, 1), (3, 3), (9, 5), (None, 2)):
        seen, workers = played(env, asked)
        np.testing.assert_equal(seen, alone)
        assert workers == expected


def test_a_seed_gives_one_run():
    alone = last_weights(Global, workers=0, eval_every=0)
    np.testing.assert_array_equal(last_weights(Global, workers=3, eval_every=101), alone)


def counting(how):
    total, numbers, log = 0, itertools.count(), [0]

    class Counting(Echo):
        made = late = steps = 0

        if how == "constructor":

            def __init__(self):
                self.number = next(numbers)

            def deal(self):
                return self.number % 3

        elif how == "class":

            def deal(self):
                type(self).made += 1
                return self.made % 3

        elif how == "closure":

            def deal(self):
                nonlocal total
                total += 1
                return total % 3

        elif how == "late item":

            def deal(self):
                self.steps += 1
                if self.steps > 25:
                    log[0] += 1
                return log[0] % 3

        else:

            def deal(self):
                self.steps += 1
                if self.steps > 25:
                    self.__class__.late += 1
                return self.late % 3

    return Counting


@pytest.mark.parametrize("how", ["constructor", "class", "closure", "late item", "late attribute"])
def test_copies_that_share_state_stay_together(how, all_is_slow):
    alone, _ = played(counting(how), 0)
    for asked, expected in ((None, 0), (3, 1)):
        seen, workers = played(counting(how), asked)
        np.testing.assert_equal(seen, alone)
        assert workers == expected


def test_what_a_callback_changes_reaches_the_workers():
    def weights(workers):
        settings = {"shift": 0}

        class Curriculum(Echo):
            level = 0

            def __init__(self):
                self.settings = settings

            def show(self, cue):
                return super().show(cue + self.level + self.settings["shift"])

        def harder(_):
            Curriculum.level += 1
            settings["shift"] += 2

        return last_weights(Curriculum, harder, workers=workers, eval_every=200)

    np.testing.assert_array_equal(weights(2), weights(0))


def test_by_default_a_cheap_step_gets_no_worker_and_a_slow_one_does():
    slow = echo(deal=lambda self: time.sleep(1e-3) or 0)
    assert planning.worth_having(cheap := make_task(Echo).pool.factory, 1, 1e9) == 0
    assert planning.worth_having(cheap, 16, 10) == 0
    assert played(slow, None, steps=2)[1] == 2


def test_by_default_an_environment_that_fails_in_a_fork_stays_here(all_is_slow):
    assert played(echo(deal=lambda self: 0 // (os.getpid() == PARENT)), None)[1] == 0


@pytest.mark.parametrize("value", [lambda: 1 / 0, lambda: np.nan, lambda: "text"])
def test_an_error_reads_the_same(value):
    env = echo(deal=lambda self: value() if self.age == 3 else 0, age=0)
    messages = []
    for workers in (0, 2):
        with pytest.raises(fastdqn.TrainingError) as caught:
            played(env, workers)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_success_is_reported_from_a_worker():
    env = echo(step=lambda self, action: (*Echo.step(self, action)[:4], {"is_success": True}))
    with training(env, 2) as (task, simulator):
        assert not task.has_success
        successes = [simulator.step(np.zeros(5)).success.sum() for _ in range(9)]
        assert task.has_success and successes == [0] * 7 + [5, 0]


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        (lambda: os._exit(3), "died with exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died of signal 9"),
        (lambda: time.sleep(1e4), "hangs"),
    ],
)
def test_a_lost_worker_ends_the_run_with_a_checkpoint(fate, message, monkeypatch):
    monkeypatch.setattr(pool, "LEAST_PATIENCE", 2)
    monkeypatch.setattr(process, "PATIENCE", 1)

    class Doomed(Echo):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 550 and os.getpid() != PARENT:
                fate()
            return super().step(action)

    with pytest.raises(fastdqn.TrainingError, match=rf"\(environment 0\): worker 0 .*{message}"):
        train(env=Doomed, run_dir="run", workers=2, **QUICK)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert fastdqn.load("run", "last").info.env_steps > 2000


SCRIPT = """
import os, pathlib, sys, time
import fastdqn
from tests.envs.cue_game import QUICK, Echo

class Marking(Echo):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 600:
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(float(sys.argv[1]))
        return super().step(action)

settings = QUICK | {"total_steps": 10**9, "buffer_size": 1000}
fastdqn.Trainer(fastdqn.Config(env=Marking, workers=2, run_dir="run", **settings)).run()
"""


@pytest.mark.parametrize(("number", "stuck"), [(signal.SIGINT, 0), (signal.SIGKILL, 1e4)])
def test_a_script_without_a_guard_ends_with_its_workers(number, stuck):
    with subprocess.Popen(**python_command("-c", SCRIPT, stuck), start_new_session=True) as run:
        while len(marks := list(Path().glob("*.pid"))) < 2:
            assert run.poll() is None
            time.sleep(0.05)
        workers = [psutil.Process(int(mark.stem)) for mark in marks]
        os.killpg(run.pid, number)  # as a terminal does
    for worker in psutil.wait_procs(workers, timeout=3)[1]:
        assert worker.status() == psutil.STATUS_ZOMBIE
    if number == signal.SIGINT:
        assert fastdqn.load("run", "last").info.env_steps > 2000


def test_evaluations_share_one_set_of_workers():
    env = echo(space=gymnasium.spaces.Box(0, np.inf, (1,)), show=lambda cue: [os.getpid()])
    with training(env, 2) as (task, trained):
        trained.send(np.zeros(5))
        for count in (7, 3):
            with contextlib.closing(task.simulator(count, 0)) as simulator:
                assert set(simulator.reset()[:, 0]) == {one.pid for one in task.pool.workers}
        assert set(trained.receive().next_obs[:, 0]) == {one.pid for one in task.pool.workers}


def test_costly_environments_are_kept_between_evaluations_with_the_same_episodes(monkeypatch):
    def starts(env):
        task, seen, made = make_task(env), [], set()
        task.reserve(2, 0)
        for count, seed in task.batches(70, 0):
            with contextlib.closing(task.simulator(count, seed)) as simulator:
                seen += [simulator.reset(), simulator.step(np.zeros(count)).next_obs]
                made.update(simulator._own.envs)
        return np.concatenate(seen), len(made)

    fresh, _ = starts("FrozenLake-v1")
    monkeypatch.setattr(factory, "COSTLY_SECONDS", 0)
    reused, made = starts("FrozenLake-v1")
    np.testing.assert_array_equal(reused, fresh)
    assert (made, starts(Echo)[1]) == (32, 70)
