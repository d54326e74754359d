"""Groups of seeds: each equals its lone run, and the whole resumes and is reported."""

import csv
import gc
import json
import os
import signal
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.stats

import fastdqn
from fastdqn.backends import numba
from fastdqn.experiments.seeds import pool
from fastdqn.training import initial_state, memory, seed_batch
from tests.support import IN_PYTHON, SMALL, train

QUICK = SMALL | {"env": "CartPole-v1", "updates_per_step": 1.0, "buffer_size": 4096, "threads": 2}
QUICK |= {"eval_every": 64 * 100, "backend": "numba", "device": "cpu", "n_step": 8}
TORCH = QUICK | {"backend": "torch", "threads": 1, "total_steps": 64 * 30, "eval_every": 64 * 15}
TORCH |= {"max_steps": 12, "hidden": (16,), "batch_size": 32}


def stored(run):
    """Everything that a run has learned, and what it scored."""
    files = {
        name: safetensors.numpy.load_file(Path(run, "checkpoints", f"{name}.safetensors"))
        for name in ("best", "last", "state")
    }
    summary = json.loads(Path(run, "summary.json").read_text())
    return files, [summary[key] for key in ("eval_return", "episodes", "updates", "env_steps")]


def assert_same_run(one, other):
    np.testing.assert_equal(stored(one), stored(other))


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def interrupt_group(at_evaluation, **settings):
    calls = []

    def press_ctrl_c(_):
        calls.append(None)
        if len(calls) == at_evaluation:
            os.kill(os.getpid(), signal.SIGINT)
            while not signal.getsignal(signal.SIGINT).__self__.stopping:  # the main thread's turn
                time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        fastdqn.Trainer(fastdqn.Config(quiet=True, **settings), press_ctrl_c).run()


@pytest.fixture(autouse=True)
def _two_cores_and_no_plot(monkeypatch, request):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    if not request.node.originalname.endswith("plot"):
        monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, allocate = [], seed_batch.allocate
    monkeypatch.setattr(
        seed_batch, "allocate", lambda *args: sizes.append(args[2]) or allocate(*args)
    )
    return sizes


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        (QUICK, [1, 1, 1]),
        (
            QUICK | IN_PYTHON | {"env": "FrozenLake-v1", "num_envs": 4, "total_steps": 1600},
            [1, 1, 1],
        ),
        (TORCH, [3]),
        (TORCH | {"total_episodes": 70}, [1, 1, 1]),
        (TORCH | {"episode_table": True, "total_steps": 64 * 14}, [1, 1, 1]),
    ],
    ids=["threads", "gymnasium", "one-loop", "by-episodes", "episode-table"],
)
def test_each_seed_equals_its_lone_run(settings, sizes, batch_sizes):
    group = train(**settings, seed=5, num_seeds=3, run_dir="group")
    assert batch_sizes == sizes
    assert list(group.runs) == [5, 6, 7]
    for seed in (5, 7):
        lone = train(**settings | {"threads": 1}, seed=seed)
        assert_same_run(f"group/seed-{seed}", lone.run_dir)
    np.testing.assert_equal(group.runs[7].policy.layers, lone.policy.layers)


def test_the_report_and_its_plot(capsys):
    settings = QUICK | {"env": "Flyer-v0", "total_steps": 64 * 20, "learning_rate": 3e-3}
    result = fastdqn.Trainer(fastdqn.Config(**settings, num_seeds=8)).run()
    folder, printed = result.run_dir, capsys.readouterr().out
    seeds = [json.loads((folder / f"seed-{i}/summary.json").read_text()) for i in range(8)]
    returns = [seed["eval_return"] for seed in seeds]
    assert [float(row["eval_return"]) for row in table(folder / "seeds.csv")] == returns
    (row,) = table(folder / "summary.csv")
    expected = scipy.stats.trim_mean(returns, 0.25)
    assert float(row["eval_return"]) == result.eval_return == pytest.approx(expected)
    assert (
        min(returns) <= result.eval_return_low < expected < result.eval_return_high <= max(returns)
    )
    assert float(row["solved_share"]) == np.mean([seed["solved"] for seed in seeds])
    assert f"interquartile mean {expected:.5g}" in printed and "solved: " in printed
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_only_the_picture_is_missing(capsys):
    fastdqn.Trainer(fastdqn.Config(**QUICK, num_seeds=2, run_dir="group")).run()
    assert 'pip install ".[plot]"' in capsys.readouterr().out.splitlines()[0]
    assert Path("group/seeds.csv").exists() and not Path("group/curves.png").exists()


@pytest.mark.parametrize("settings", [QUICK, TORCH], ids=["threads", "one-loop"])
def test_a_seed_that_diverges_stops_neither_the_rest_nor_the_plot(settings, monkeypatch):
    lone, initialize = train(**settings, seed=2), initial_state.initialize

    def spoil_the_first(plan, state, seed):
        initialize(plan, state, seed)
        state.parameters[1] += float("nan") if seed == 0 else 0

    monkeypatch.setattr(initial_state, "initialize", spoil_the_first)
    result = train(**settings, num_seeds=3, run_dir="group")
    assert [row["status"] for row in result.seeds] == ["failed", "finished", "finished"]
    assert (result.scored, result.failed) == (2, 1) and Path("group/curves.png").exists()
    assert_same_run("group/seed-2", lone.run_dir)


def test_it_is_an_error_if_every_seed_diverges():
    with pytest.raises(fastdqn.TrainingError, match=r"every seed failed.*non-finite"):
        train(**QUICK, num_seeds=2, optimizer="sgd", loss="squared", learning_rate=1e20)


def test_ctrl_c_saves_the_running_seeds_and_resume_does_only_the_rest():
    settings = QUICK | {"num_seeds": 8}
    interrupt_group(8, **settings, run_dir="cut")
    statuses = {int(row["seed"]): row["status"] for row in table("cut/seeds.csv")}
    assert set(statuses.values()) == {"finished", "interrupted", "unfinished"}
    for seed, status in statuses.items():
        saved = Path(f"cut/seed-{seed}/checkpoints/state.safetensors").exists()
        assert saved == (status != "unfinished")
    done = [f"cut/seed-{seed}" for seed, status in statuses.items() if status == "finished"]
    before = list(map(files_in, done))

    assert train(resume="cut").scored == 8
    assert list(map(files_in, done)) == before
    train(**settings, run_dir="whole")
    for seed in range(8):
        np.testing.assert_equal(*(stored(f"{n}/seed-{seed}")[0]["last"] for n in ("cut", "whole")))


def test_seeds_at_different_iterations_resume_in_their_own_batches(batch_sizes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "room_for", lambda *_: 2)
        interrupt_group(2, **TORCH, num_seeds=5, run_dir="cut")
    assert batch_sizes == [2]
    train(resume="cut", backend="torch", device="cpu")
    assert batch_sizes == [2, 2, 3]
    for seed in (1, 4):
        assert_same_run(f"cut/seed-{seed}", train(**TORCH, seed=seed).run_dir)


def test_a_larger_budget_extends_every_seed():
    train(**QUICK, num_seeds=2, run_dir="group")
    longer = train(resume="group", total_steps=64 * 400)
    assert [row["env_steps"] for row in longer.seeds] == [64 * 400] * 2
    train(**QUICK, seed=1, run_dir="lone")
    train(resume="lone", total_steps=64 * 400)
    assert_same_run("group/seed-1", "lone")
    before = files_in("group/seed-0")
    train(resume="group")
    assert files_in("group/seed-0") == before


def test_seeds_that_stopped_by_a_rule_stay_stopped():
    train(**QUICK, num_seeds=2, stop_at_return=1, run_dir="group")
    before = files_in("group/seed-0")
    assert train(resume="group").seeds[0]["status"] == "reached the return"
    assert files_in("group/seed-0") == before
    assert train(resume="group", stop_at_return=1e6).seeds[0]["status"] == "finished"


def test_finished_work_is_never_overwritten():
    train(**QUICK, num_seeds=2, save_state=False, run_dir="group")
    before = files_in("group")
    with pytest.raises(fastdqn.ConfigError, match="already exists"):
        train(**QUICK, num_seeds=2, save_state=False, run_dir="group")
    with pytest.raises(fastdqn.ConfigError, match="no saved state"):
        train(resume="group", total_steps=64 * 400)
    assert files_in("group") == before


def test_only_running_seeds_hold_memory(monkeypatch):
    replays, alive, allocate = [], [], seed_batch.allocate

    def watched(*args):
        state = allocate(*args)
        replays.append(weakref.ref(state.replay))
        alive.append(sum(replay() is not None for replay in replays))
        return state

    monkeypatch.setattr(seed_batch, "allocate", watched)
    gc.disable()
    try:
        train(**QUICK, num_seeds=8)
    finally:
        gc.enable()
    assert len(alive) == 8 and max(alive) <= 2


def test_an_error_in_one_thread_saves_the_others_and_is_raised():
    def fail(_):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fastdqn.Trainer(fastdqn.Config(**QUICK, num_seeds=9, run_dir="g", quiet=True), fail).run()
    assert len(list(Path("g").glob("seed-*"))) <= 2
    assert train(resume="g").scored == 9


def test_a_backend_that_cannot_run_gives_way_once_for_all_seeds(monkeypatch, capsys):
    def broken(*_):
        raise RuntimeError("no compiler\nand much more")

    monkeypatch.setattr(numba, "build", broken)
    with pytest.raises(fastdqn.ConfigError, match=r"numba backend cannot run here.*no compiler\)$"):
        train(**TORCH | {"backend": "numba"}, num_seeds=2, run_dir="named")
    assert not Path("named").exists()
    result = fastdqn.Trainer(fastdqn.Config(**TORCH | {"backend": "auto"}, num_seeds=2)).run()
    assert capsys.readouterr().out.count("using torch instead") == 1
    assert [run.backend for run in result.runs.values()] == ["torch", "torch"]
