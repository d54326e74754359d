"""The sweep, with Optuna's and TensorBoard's own readers as witnesses."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import fastdqn
from fastdqn import sweep
from fastdqn.algorithms import choice, playing
from fastdqn.experiments.seeds import pool
from fastdqn.experiments.sweeps import space
from fastdqn.experiments.sweeps.objective import Objective
from fastdqn.kernels.llvm import jit
from tests.experiments.test_ranks import flags, kill_when, two_ranks
from tests.experiments.test_seeds import QUICK, files_in, table
from tests.support import curves, python, train

BASE = QUICK | {"threads": 1, "total_steps": 64 * 150, "eval_every": 64 * 25}
RATE = "learning_rate=1e-5:1e-2:log"


@pytest.fixture(autouse=True)
def _two_cores_and_no_plot(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def search(*items, base=None, **options):
    usual = BASE | {"run_dir": "out", "quiet": True, "trials": 3, "final_seeds": 2}
    return sweep.run(sweep.Sweep(space=items, **usual | (base or {}) | options))


def stored_trials(storage=None):
    storage = storage or optuna.storages.JournalStorage(JournalFileBackend("out/study.log"))
    return optuna.load_study(study_name="fastdqn", storage=storage).trials


def outcomes():
    return [row["outcome"] for row in table("out/trials.csv")]


def test_the_winner_is_the_best_mean_and_is_scored_again_on_new_seeds():
    found = search(RATE, "hidden=16,16x8", trials=12, base={"threads": 2})
    rows = table("out/trials.csv")
    complete = [row for row in rows if row["outcome"] == "complete"]
    assert len(rows) == 12 and {row["seeds"] for row in complete} == {"3"}
    assert {row["seeds"] for row in rows if row["outcome"] == "pruned"} in ({"1"}, {"1", "2"})
    best = max(complete, key=lambda row: float(row["return"]))
    assert found["score"] == float(best["return"])

    again = [train(config="out/best.toml", seed=seed).eval_return for seed in range(5)]
    assert found["score"] == pytest.approx(np.mean(again[:3]))
    rescored = [(row["seed"], row["eval_return"]) for row in found["rescored"]["seeds"]]
    assert rescored == [(3, again[3]), (4, again[4])]
    assert fastdqn.Trainer(fastdqn.Config(config="out/best.toml")).config.save_state
    assert not list(Path("out").rglob("state.safetensors")) + list(Path("out/.workers").iterdir())


def test_hparams_has_each_trial():
    search(RATE, "dueling=true,false", "hidden=16,16x8", prune=False)
    for trial in stored_trials():
        folder = f"out/trials/{trial.number}"
        content = EventAccumulator(folder).Reload().PluginTagToContent("hparams")
        start = metadata.parse_session_start_info_plugin_data(
            content[metadata.SESSION_START_INFO_TAG]
        )
        shown = {name: getattr(v, v.WhichOneof("kind")) for name, v in start.hparams.items()}
        assert shown == trial.params | {"outcome": "complete"}
        assert curves(folder)["sweep/return"] == [(0, pytest.approx(trial.value))]


def test_a_changed_number_compiles_nothing():
    search(RATE, trials=1, base={"run_dir": "warm"})
    caches = jit.load, choice.describe, playing.describe
    before = [cache.cache_info().misses for cache in caches]
    numbers = (
        *(RATE, "gamma=0.9:0.999", "n_step=1:9", "polyak=0.01:0.5", "advantage=0.1:0.9"),
        *("max_hold=1:30", "epsilon_end=0:0.3", "huber_delta=0.1:3", "adam_beta1=0.5:0.95"),
        *("updates_per_step=0.3:3", "buffer_size=1000:9000", "learning_starts=0:999"),
    )
    search(
        *numbers,
        trials=6,
        base=dict.fromkeys(("updates_per_step", "buffer_size", "learning_starts", "n_step")),
    )
    assert [cache.cache_info().misses for cache in caches] == before
    assert len({trial.params["gamma"] for trial in stored_trials()}) == 6


def test_the_usual_space_starts_from_the_preset_and_leaves_given_flags_alone():
    search(trials=2, base={"n_step": 3})
    first, preset = stored_trials()[0].params, fastdqn.Trainer(fastdqn.Config(**BASE)).config
    assert "learning_rate" in first and "n_step" not in first
    assert first == {name: getattr(preset, name) for name in first}


def test_steps_to_a_threshold():
    found = search(RATE, aim="steps", threshold=11.0, trials=4, base={"num_seeds": 1})
    evaluations = train(config="out/best.toml").evaluations
    assert found["score"] == next(e["env_steps"] for e in evaluations if e["eval_return"] >= 11)
    assert found["rescored"]["reached_share"] > 0


def test_a_miss_is_worse_than_any_time_and_a_near_miss_better_than_a_far_one():
    def run(*returns):
        points = [{"train_seconds": 1e5 * i, "eval_return": r} for i, r in enumerate(returns, 1)]
        return Objective("time", -110).score({"evaluations": points})

    assert run(-200, -110, -150) == 2e5
    assert run(-200, -110) < run(-111) < run(-200) < run()


def test_a_trial_of_one_seed_is_pruned_half_way():
    search(RATE, trials=8, base={"num_seeds": 1})
    assert {"pruned", "complete"} == set(outcomes())


def test_refused_and_diverged_trials_do_not_end_it():
    items = "learning_rate=1e-3,1e20", "buffer_size=4096,1e13"
    base = {"optimizer": "sgd", "loss": "squared", "buffer_size": None}
    found = search(*items, trials=10, prune=False, base=base)
    assert set(outcomes()) == {"complete", "refused", "diverged"}
    assert found["settings"] == {"learning_rate": 1e-3, "buffer_size": 4096}
    with pytest.raises(fastdqn.TrainingError, match=r"no trial ran to its end.*needs"):
        search("buffer_size=1e13,1e14", base=base | {"run_dir": "none"})


def test_it_goes_on_after_a_kill_and_repeats_only_the_trial_that_was_cut():
    base = {"total_steps": 64 * 1000, "eval_every": 0}

    def midway():
        return Path("out/trials/1").exists() and any(Path("out/.workers").glob("*/tmp*"))

    args = "--space", RATE, "--run-dir", "out", "--no-prune"
    kill_when(midway, "-m", "fastdqn.sweep", *flags(BASE | base), *args)
    before = stored_trials()
    assert before[-1].state.name == "RUNNING"
    search(RATE, trials=len(before) + 1, prune=False, base=base)
    after = stored_trials()
    assert after[: len(before) - 1] == before[:-1]
    assert [t.state.name for t in after[len(before) - 1 :]] == ["FAIL", "COMPLETE", "COMPLETE"]
    assert after[len(before)].params == before[-1].params
    assert len({t.params["learning_rate"] for t in after}) == len(before) + 1


def test_two_ranks_share_one_database():
    url = "sqlite:///study.db"
    args = "--space", RATE, "--run-dir", "out", "--trials", 16, "--final-seeds", 2, "--storage", url
    printed = two_ranks("fastdqn.sweep", *flags(BASE), *args)
    trials = stored_trials(url)
    assert len({trial.params["learning_rate"] for trial in trials}) == len(trials) == 16
    assert sum(text.count("] trial ") for text in printed) == 16
    assert json.loads(Path("out/summary.json").read_text())["trials"] == 16


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (["learning_rate=1e-5:1e-1:log"], {}, "another search space"),
        ([RATE], {"aim": "steps"}, "another aim"),
        ([RATE], {"base": {"gamma": 0.5}}, "another --gamma"),
        ([RATE], {"base": {"num_seeds": 2}}, "another --num-seeds"),
    ],
)
def test_a_study_is_not_mixed_with_another(items, options, message):
    search(RATE, trials=1)
    before = files_in("out")
    with pytest.raises(fastdqn.ConfigError, match=message + ".*--run-dir"):
        search(*items, **options)
    assert files_in("out") == before
    elsewhere = options | {"base": options.get("base", {}) | {"run_dir": "other"}}
    with pytest.raises(fastdqn.ConfigError, match=message + ".*--study"):
        search(*items, **elsewhere, storage="out/study.log")
    assert len(stored_trials()) == 1


def test_a_file_and_flags_describe_the_same_space():
    Path("space.toml").write_text(
        "learning-rate = { low = 1e-4, high = 1, log = true }\nn_step = { low = 1, high = 8 }\n"
        'hidden = [[64, 64], [32], []]\nloss = ["huber", "squared"]\ndouble = [true, false]\n'
    )
    texts = "learning_rate=1e-4:1:log", "n-step=1:8", "hidden=64x64,32,none", "double=true,false"
    found = space.read(["space.toml"])
    assert found == space.read([*texts, "loss=huber,squared"])
    assert list(found["hidden"].values()) == [(64, 64), (32,), ()]
    assert str(found["learning_rate"]) == "0.0001:1.0:log"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--space learning_rat=1:2", "did you mean 'learning_rate'"),
        ("--space gamma=0.5:2", "--gamma must be from 0 to 1"),
        ("--space gamma=0.9:0.5", "from low to high"),
        ("--space gamma=0:0.5:log", "above 0"),
        ("--space gamma=0:0.5:lin", "low:high:log"),
        ("--space gamma=", "--gamma must be"),
        ("--space n_step=1.5:4", "whole number"),
        ("--space hidden=16:64", "takes choices"),
        ("--space seed=1:9", "cannot be searched"),
        ("--space gamma=0.5:0.9 --gamma 0.7", "both given and searched"),
        ("--space absent.toml", "cannot read"),
        ("--trials 0", "--trials must be"),
        ("--threshold 5", "needs --aim"),
        ("--aim time --env Blackjack-v1", "give --threshold"),
        ("--resume out", "repeat its command"),
        ("--storage notes.txt", "not an Optuna journal"),
        ("--run-dir .", "not empty"),
        ("--storage postgresql:/me:hunter2@127.0.0.1/db", "must be a file, or a URL"),
        ("--storage nodb://me:hunter2@127.0.0.1/db", "must be a file, or a URL"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(args, message, capsys):
    Path("notes.txt").write_text("keep")
    with pytest.raises(SystemExit) as stop:
        sweep.main(args.split())
    error = capsys.readouterr().err
    assert stop.value.code == 2 and message in error and error.count("\n") == 1
    assert "hunter2" not in error
    assert list(Path().iterdir()) == [Path("notes.txt")] and Path("notes.txt").read_text() == "keep"


def test_a_password_stays_out_of_a_drivers_error(monkeypatch):
    class Error(Exception):
        pass

    def connect(**arguments):
        raise Error(f"no entry for {arguments}")

    driver = types.SimpleNamespace(connect=connect, Error=Error, paramstyle="format")
    driver.__version__, driver.InterfaceError = "1.31.0", Error
    monkeypatch.setitem(sys.modules, "pg8000", driver)
    with pytest.raises(fastdqn.ConfigError, match="no entry for") as refusal:
        search(RATE, storage="postgresql+pg8000://me:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(refusal.value) and not list(Path().iterdir())


def test_help_imports_nothing_heavy():
    program = (
        "import contextlib, sys, fastdqn.sweep\n"
        "with contextlib.suppress(SystemExit): fastdqn.sweep.main(['--help'])\n"
        "assert not {'torch', 'optuna', 'numba'} & set(sys.modules)"
    )
    done = python("-c", program)
    assert done.returncode == 0 and "--trials" in done.stdout


def test_without_optuna_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(fastdqn.ConfigError, match=r"\[sweep\]"):
        search(RATE)
