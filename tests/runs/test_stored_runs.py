"""What a stored run may and may not do: resume as something else, load damaged, or run code."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastdqn
from tests.runs.test_resume import files_in
from tests.support import IN_PYTHON, ROOT, SMALL, command, python_command, train

SIMULATOR = """
import fastdqn

class Mine(fastdqn.Env):
    actions, max_steps = 2, 5
    def reset(self, rng): return (rng.uniform(),)
    def step(self, state, action, rng): return state, 1.0 * action, False
"""
GYMNASIUM = """
import gymnasium, numpy as np

def pay(action): return 1.0 * action

class Mine(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return np.zeros(1, np.float32), {}
    def step(self, action): return np.zeros(1, np.float32), pay(action), True, False, {}
"""
TINY = SMALL | IN_PYTHON | {"total_steps": 64 * 30}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def assert_refused(message, **settings):
    before = files_in("run")
    with pytest.raises(fastdqn.ConfigError, match=message):
        train(resume="run", total_steps=64 * 40, **settings)
    assert files_in("run") == before


def a_run(kind):
    if kind == "format 1":
        shutil.copytree(ROOT / "tests/stored/format-1/network", "run")
    else:
        train(run_dir="run", num_seeds=2 if kind == "group" else 1, **TINY)


@pytest.mark.parametrize("kind", ["new", "group", "format 1"])
def test_an_edited_config_is_not_resumed(kind):
    a_run(kind)
    edits = [("dueling = true", "dueling = false"), ("gamma = 0.99", "gamma = 0.9")]
    edits += [("\nseed = 0", "\nseed = 1")] * (kind != "group")
    for old, new in edits:
        edit("run/config.toml", old, new)
        assert_refused(f"edited: .* --{old.split()[0]} ")
        edit("run/config.toml", new, old)
    edit("run/config.toml", "keep_checkpoints = ", "keep_checkpoints = 1")
    assert train(resume="run", total_steps=64 * 40).status == "finished"


@pytest.mark.parametrize("text", ["", "gamma = 0.9\n"])
def test_a_config_that_has_lost_settings_is_named(text):
    a_run("new")
    Path("run/config.toml").write_text(text)
    assert_refused(r"config\.toml is damaged: it lacks")
    with pytest.raises(fastdqn.ConfigError, match="is damaged"):
        train(config="run")


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        (SIMULATOR, "= 2, 5", "= 3, 5", "number of actions was 2"),
        (SIMULATOR, "= 2, 5", "= 2, 6", "its code differs"),
        (GYMNASIUM, "1.0 * action", "2.0 * action", "its code differs"),
        (GYMNASIUM, "Discrete(2)", "Discrete(2, start=1)", "first action was 0"),
    ],
    ids=["actions", "limit", "helper", "offset"],
)
def test_an_edited_simulator_is_not_resumed(source, old, new, message):
    Path("mine.py").write_text(source)
    train(env="mine.py:Mine", run_dir="run", **TINY)
    edit("mine.py", old, new)
    assert_refused(message)
    Path("mine.py").write_text(f"# a remark\n{source}")
    assert train(resume="run", total_steps=64 * 40).status == "finished"


def test_an_edit_is_noticed_after_an_upgrade_too(monkeypatch):
    Path("mine.py").write_text(SIMULATOR)
    train(env="mine.py:Mine", run_dir="run", **TINY)
    monkeypatch.setattr("fastdqn.training.identity._TRACER", "another release")
    edit("mine.py", "1.0 * action", "2.0 * action")
    assert_refused("its code differs")
    Path("mine.py").write_text(SIMULATOR)
    assert train(resume="run", total_steps=64 * 40).status == "finished"


@pytest.mark.parametrize(("kind", "part"), [("new", 2), ("new", 50), ("format 1", 2)])
def test_a_checkpoint_that_ends_in_zeros_is_refused(kind, part):
    a_run(kind)
    for name in ("best", "state"):
        data = (path := Path(f"run/checkpoints/{name}.safetensors")).read_bytes()
        header = 8 + int.from_bytes(data[:8], "little")
        path.write_bytes(data[: -((len(data) - header) // part)].ljust(len(data), b"\0"))
    assert_refused("damaged")
    with pytest.raises(fastdqn.ConfigError, match="damaged"):
        fastdqn.load("run")


@pytest.mark.parametrize("setting", ["env", "shaping"])
@pytest.mark.parametrize("path", ["run", "run/config.toml", "copy.toml"])
def test_config_runs_no_code_that_only_a_stored_run_names(tmp_path, path, setting):
    train(run_dir="run", shaping="mountaincar-tutorial", **TINY)
    Path("trap.py").write_text("open('ran', 'w')")
    old = {"env": "MountainCar-v0", "shaping": "mountaincar-tutorial"}[setting]
    edit("run/config.toml", old, f"{tmp_path}/trap.py:Trap")
    shutil.copy("run/config.toml", "copy.toml")
    with pytest.raises(fastdqn.ConfigError, match=f"name it yourself with --{setting}"):
        train(config=path)
    assert not Path("ran").exists()


def test_a_config_written_by_hand_still_names_its_code():
    Path("mine.py").write_text(SIMULATOR)
    Path("config.toml").write_text('env = "mine.py:Mine"')
    assert train(config="config.toml", **TINY).env.endswith("mine.py:Mine")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_long_compilation_is_announced_and_a_signal_ends_it(number):
    pytest.importorskip("llvmlite")
    script = """
import ctypes, signal, llvmlite.binding, fastdqn.train
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
# As LLVM does, this stays outside Python whatever signal comes.
def stuck(*_):
    print("inside", flush=True)
    ctypes.CDLL(None).pthread_mutex_lock(lock := ctypes.create_string_buffer(64))
    ctypes.CDLL(None).pthread_mutex_lock(lock)
llvmlite.binding.TargetMachine.emit_object = stuck
fastdqn.train.main([])
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    flags = python_command("-c", script, FASTDQN_CACHE_DIR=str(Path("cold").absolute()))
    with subprocess.Popen(**flags, **pipes) as process:
        try:
            lines = sorted(process.stdout.readline().split()[0] for _ in range(2))
            process.send_signal(number)
            assert lines == ["inside", "still"] and process.wait(60) == 128 + number
            assert not process.stderr.read()
        finally:
            process.kill()


def test_a_senseless_number_of_seeds_is_refused():
    for name, flag in (("train", "--num-seeds"), ("sweep", "--final-seeds")):
        ran = command(name, flag, 10**9)
        assert ran.returncode == 2 and "from 1 to 100,000" in ran.stderr


def test_a_quiet_run_records_why_it_changed_backend(monkeypatch):
    def broken(*_):
        raise RuntimeError("no LLVM today")

    monkeypatch.setattr("fastdqn.backends.numba.build", broken)
    train(run_dir="run", device="cpu", updates_per_step=0.1, n_step=1, max_steps=5, **TINY)
    summary = json.loads(Path("run/summary.json").read_text())
    (text,) = EventAccumulator("run").Reload().Tensors("backend")
    assert summary["backend"] == "torch" and "no LLVM today" in summary["backend_reason"]
    assert b"no LLVM today" in text.tensor_proto.string_val[0]


@pytest.mark.parametrize("name", ["train", "evaluate", "sweep"])
def test_help_shows_no_default_that_is_not_one(name):
    shown = command(name, "--help", COLUMNS="400").stdout
    assert "--seed" in shown and "None" not in shown and "env-defaults" not in shown
