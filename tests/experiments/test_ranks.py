"""Groups of seeds under torchrun."""

import json
import socket
import sys
from pathlib import Path

import pytest
import torch

import fastdqn
from fastdqn.backends.choice import BackendChoice
from fastdqn.config import config_file
from fastdqn.experiments.ranks import Rank
from fastdqn.kernels.devices import Device
from tests.experiments.test_seeds import QUICK, assert_same_run, files_in
from tests.forking import Forked
from tests.support import ROOT, train

GROUP = QUICK | {"threads": 1, "num_seeds": 4}


@pytest.fixture(autouse=True)
def _no_plot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def be_rank(monkeypatch, number, size=2):
    monkeypatch.setenv("RANK", str(number))
    monkeypatch.setenv("WORLD_SIZE", str(size))


def flags(settings):
    Path("settings.toml").write_text(config_file.dumps(fastdqn.Config(**settings)))
    return ["--config", "settings.toml"]


def two_launchers(*args):
    """Run a module as on two machines, and return what each printed."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--master-port={port}"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    launchers = (
        Forked(*torchrun, f"--node-rank={node}", "-m", *args, PYTHONPATH=str(ROOT))
        for node in range(2)
    )
    return printed_by(*launchers)


def two_ranks(*args):
    """As `two_launchers`, with only the variables that torchrun sets."""
    return printed_by(*(Forked("-m", *args, RANK=rank, WORLD_SIZE="2") for rank in "01"))


def printed_by(one, other):
    with one, other:
        results = one.result(), other.result()
    assert [result.returncode for result in results] == [0, 0], results
    return [result.stdout + result.stderr for result in results]


def kill_when(ready, *args, **env):
    """Start Python with `args`, and kill it without warning once `ready()`."""
    with Forked(*args, **env) as worker:
        worker.wait_until(ready)


def test_two_launchers_give_the_results_of_one_process():
    printed = two_launchers("fastdqn.train", *flags(GROUP), "--run-dir", "shared")
    alone = train(**GROUP, run_dir="alone")
    for seed in range(4):
        assert_same_run(f"shared/seed-{seed}", f"alone/seed-{seed}")
        assert [f"seed {seed}: finished" in text for text in printed] == [not seed % 2, seed % 2]
    assert json.loads(Path("shared/summary.json").read_text())["eval_return"] == alone.eval_return


def test_a_killed_worker_loses_no_finished_seed_and_repeats_none(monkeypatch):
    settings = GROUP | {"num_seeds": 6, "total_steps": 64 * 2000, "checkpoint_every": 64 * 200}
    midway = Path("shared/seed-3/checkpoints/state.safetensors").exists
    args = "-m", "fastdqn.train", *flags(settings), "--run-dir", "shared"
    kill_when(midway, *args, RANK="1", WORLD_SIZE="2")
    assert not Path("shared/seed-5/summary.json").exists()
    finished = files_in("shared/seed-1")

    be_rank(monkeypatch, 1)
    assert train(**settings, run_dir="shared").unfinished == 3
    be_rank(monkeypatch, 0)
    assert train(**settings, run_dir="shared").scored == 6
    assert files_in("shared/seed-1") == finished
    monkeypatch.delenv("RANK")
    assert_same_run("shared/seed-3", train(**settings | {"num_seeds": 1, "seed": 3}).run_dir)


def test_ranks_join_only_a_group_of_their_own_settings(monkeypatch):
    train(**QUICK, run_dir="lone")
    train(**GROUP, run_dir="group")
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    before = files_in(".")
    be_rank(monkeypatch, 1)
    for folder, change, message in [
        ("lone", {}, "another --num-seeds"),
        ("group", {"gamma": 0.5}, "another --gamma"),
        ("mine", {}, "not empty"),
        (None, {}, "give --run-dir"),
    ]:
        with pytest.raises(fastdqn.ConfigError, match=message):
            train(**GROUP | change, run_dir=folder)
    assert files_in(".") == before


def test_a_folder_that_another_rank_is_just_creating_is_not_an_old_run(monkeypatch):
    Path("shared").mkdir()
    for name in (".lock", ".partial-config.toml"):
        Path("shared", name).touch()
    be_rank(monkeypatch, 1)
    assert list(train(**GROUP, run_dir="shared").runs) == [1, 3]
    be_rank(monkeypatch, 7, size=8)  # more ranks than seeds
    assert list(train(**GROUP, run_dir="shared").runs) == [1, 3]


def test_each_local_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    found = [BackendChoice("triton", Device("cuda", 0), 1, "")]
    indices = [Rank(9, 16, local).placed(found, "auto")[0].device.index for local in range(6)]
    assert indices == [0, 1, 2, 3, 0, 1]
    assert Rank(9, 16, 3).placed(found, "cuda:0") == found


@pytest.mark.parametrize("number", ["2", "-1", "one"])
def test_a_senseless_rank_is_refused(number, monkeypatch):
    be_rank(monkeypatch, number)
    with pytest.raises(fastdqn.ConfigError, match="RANK below WORLD_SIZE"):
        train(**GROUP, run_dir="shared")


def test_ranks_that_share_one_seed_train_it_once():
    printed = two_ranks("fastdqn.train", *flags(QUICK), "--run-dir", "shared")
    assert sorted("finished" in text for text in printed) == [False, True]
    assert_same_run("shared", train(**QUICK).run_dir)
