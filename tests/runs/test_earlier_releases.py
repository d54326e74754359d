"""What release 0.1.0 wrote, with its `--init lecun` and its default Huber loss, still goes on."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import fastdqn
from fastdqn import sweep
from fastdqn import train as train_command
from fastdqn.config import config_file
from tests.experiments.test_ranks import be_rank
from tests.experiments.test_seeds import files_in, table
from tests.support import IN_PYTHON, ROOT, train

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")

STORED = ROOT / "tests/stored/format-1"
COMMAND = {
    **{"env": "CartPole-v0", "num_envs": 8, "total_steps": 480, "hidden": (4,), "n_step": 2},
    **{"buffer_size": 64, "batch_size": 16, "learning_starts": 80, "eval_episodes": 4},
    **{"eval_every": 240, "log_every": 240, "keep_checkpoints": 0, "episode_table": False},
}
"""The settings with which the release wrote `gymnasium`, `group` and the two sweeps."""


@pytest.fixture(autouse=True)
def _stored_copies(_in_a_scratch_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def repeat_sweep(folder, **changes):
    options = {"num_seeds": 1, "trials": 2, "final_seeds": 1, "prune": False, "quiet": True}
    return sweep.run(sweep.Sweep(**COMMAND | options | changes, run_dir=folder))


def init_and_loss(path):
    config = config_file.read(path)
    return config.init, config.loss


def test_the_policies_give_the_values_that_they_gave():
    expected = json.loads(Path("q_values.json").read_text())
    for run, values in expected["q_values"].items():
        found = fastdqn.load(run).q_values(expected["observations"])
        np.testing.assert_allclose(found, values, rtol=1e-5)


@pytest.mark.parametrize("folder", ["gymnasium", "group"])
def test_a_run_and_a_group_resume(folder):
    for seed, run in train(resume=folder, total_steps=720, init="torch").runs.items():
        old = Path(STORED, folder, f"seed-{seed}" if folder == "group" else "", "summary.json")
        before = json.loads(old.read_text())
        assert (run.env_steps, run.updates) == (720, before["updates"] + 60)
        assert run.evaluations[:2] == before["evaluations"]
        assert init_and_loss(run.run_dir) == ("torch", "huber")
    assert "lecun" not in Path(folder, "config.toml").read_text()


@pytest.mark.parametrize("path", ["gymnasium", "group/config.toml", "sweep/best.toml"])
def test_a_stored_config_trains_the_same_again(path):
    shutil.copy(Path(path, "config.toml") if Path(path).is_dir() else path, "copy.toml")
    for file in (path, "copy.toml"):
        config = fastdqn.Trainer(fastdqn.Config(config=file)).config
        assert (config.init, config.loss) == ("torch", "huber")


@pytest.mark.parametrize(("folder", "num_seeds"), [("gymnasium", 1), ("group", 2)])
def test_a_repeated_torchrun_command_goes_on_with_the_stored_defaults(
    folder, num_seeds, monkeypatch
):
    run = Path(folder, "seed-1" if folder == "group" else "")
    shutil.rmtree(run / "checkpoints")  # as if it had been killed before its first checkpoint
    (run / "summary.json").unlink()
    for rank in (1, 0):
        be_rank(monkeypatch, rank)
        assert train(**COMMAND, num_seeds=num_seeds, run_dir=folder).status == "finished"
    assert init_and_loss(run) == ("torch", "huber")
    with pytest.raises(fastdqn.ConfigError, match="another --loss"):
        train(**COMMAND, num_seeds=num_seeds, run_dir=folder, loss="squared")


@pytest.mark.parametrize(
    ("folder", "space"), [("sweep", ()), ("sweep-of-init", ("init=torch,glorot",))]
)
def test_a_repeated_sweep_goes_on_with_the_stored_defaults(folder, space):
    before = [row["return"] for row in table(f"{folder}/trials.csv")]
    for trials in (2, 4, 5):
        summary = repeat_sweep(folder, space=space, trials=trials)
    rows = table(f"{folder}/trials.csv")
    assert [row["outcome"] for row in rows] == ["complete"] * 5
    assert [row["return"] for row in rows[:2]] == before
    assert init_and_loss(summary["config"]) == (summary["settings"].get("init", "torch"), "huber")
    assert rows[0].get("init", "torch") == "torch"
    assert "lecun" not in json.dumps([rows, summary])


def test_a_stored_sweep_is_still_not_mixed_with_another():
    before = files_in("sweep")
    for change in ({"loss": "squared"}, {"init": "glorot"}, {"env": "FrozenLake-v1"}):
        with pytest.raises(fastdqn.ConfigError, match=f"another --{next(iter(change))}"):
            repeat_sweep("sweep", **change)
    assert files_in("sweep") == before


@pytest.mark.parametrize("key", ["loss", "search space"])
def test_a_stored_sweep_cannot_name_code_to_run(key):
    Path("foreign.py").write_text("open('ran', 'w').close()")
    definition = json.loads(Path("sweep/sweep.json").read_text())
    definition[key] = "foreign.py:f" if key == "loss" else "explore=foreign.py:f"
    Path("sweep/sweep.json").write_text(json.dumps(definition))
    with pytest.raises(fastdqn.ConfigError, match="will not run on a file's word"):
        repeat_sweep("sweep")
    assert not Path("ran").exists()


def test_a_new_sweep_does_not_take_over_a_flag_that_was_dropped():
    repeat_sweep("new", trials=1, loss="huber", **IN_PYTHON)
    with pytest.raises(fastdqn.ConfigError, match="another --loss"):
        repeat_sweep("new", **IN_PYTHON)


@pytest.mark.parametrize(
    ("main", "args"),
    [
        (train_command.main, "--init lecun"),
        (train_command.main, "--config mine.toml"),
        (sweep.main, "--init lecun"),
        (sweep.main, "--space init=lecun,glorot"),
    ],
)
def test_the_old_name_written_by_hand_gets_the_new_one(main, args, capsys):
    Path("mine.toml").write_text('init = "lecun"')
    with pytest.raises(SystemExit) as stop:
        main(args.split())
    error = capsys.readouterr().err
    assert stop.value.code == 2 and error.count("\n") == 1 and "write --init torch" in error
