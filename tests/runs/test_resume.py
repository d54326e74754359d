import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fastdqn
from fastdqn.config import config_file
from fastdqn.files import storage
from tests.forking import Forked
from tests.support import ROOT, SMALL, command, curves, train

STORED = ROOT / "tests" / "stored"
ENDLESS = ["--num-envs", 64, "--total-steps", 10**12, "--learning-starts", 640, "--threads", 1]
ENDLESS += ["--buffer-size", 20_000, "--run-dir", "run", "--log-every", 640, "--eval-every", 0]


def state_of(run):
    arrays = safetensors.numpy.load_file(Path(run, "checkpoints/state.safetensors"))
    return {
        k: v
        for k, v in arrays.items()
        if k in ("parameters", "env_state", "replay", "priority_tree", "window")
    }


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"backend": "torch", "device": "cpu", "updates_per_step": 0.3, "n_step": 3},
        {"prioritized": True, "quantiles": 3, "dueling": True, "munchausen": True},
        {"tabular": True},
    ],
)
def test_half_a_run_and_a_new_process_equal_the_whole_run(settings):
    half = 64 * 30
    settings = SMALL | {"buffer_size": 64 * 21, "total_steps": 2 * half, "max_steps": 17} | settings
    whole = train(run_dir="whole", **settings)
    train(run_dir="halves", **settings | {"total_steps": half, "schedule_steps": 2 * half})
    resumed = command("train", "--resume", "halves", "--total-steps", 2 * half)
    assert resumed.returncode == 0, resumed.stderr
    np.testing.assert_equal(state_of("halves"), state_of("whole"))
    for name in ("env_steps", "updates", "episodes", "first_success_episode", "backend"):
        assert summary_of("halves")[name] == whole.summary[name]


def test_a_run_continues_on_another_backend():
    first = train(run_dir="run", **SMALL)
    more = train(resume="run", backend="torch", device="cpu", total_steps=first.env_steps + 640)
    assert (more.backend, more.env_steps) == ("torch", first.env_steps + 640)
    assert more.updates > first.updates and more.train_seconds > first.train_seconds


def test_a_budget_in_episodes_can_be_extended():
    train(run_dir="run", preset="flyer-tutorial", total_episodes=10)
    assert train(resume="run", total_episodes=25).episodes == 25
    assert len(Path("run/episodes.csv").read_text().splitlines()) == 26


def test_a_budget_in_steps_can_grow_by_episodes_but_not_shrink():
    first = train(run_dir="run", **SMALL)
    with pytest.raises(fastdqn.ConfigError, match="19,200 steps already"):
        train(resume="run", total_steps=1920)
    assert train(resume="run", total_episodes=first.episodes + 200).episodes >= first.episodes + 200


def test_resuming_five_times_changes_nothing():
    first = train(run_dir="run", env_params={"gravity": (0.002, 0.003)}, **SMALL)
    before = config_file.read("run"), state_of("run")
    for _ in range(5):
        assert train(resume="run").eval_return == first.eval_return
    np.testing.assert_equal((config_file.read("run"), state_of("run")), before)


@contextlib.contextmanager
def started(*args):
    with Forked("-m", "fastdqn.train", *ENDLESS, *args) as process:
        process.wait_until(lambda: any(p.stat().st_size > 20_000 for p in Path().glob("run/ev*")))
        yield process


def assert_resumes_as_if_never_stopped():
    with storage.opened(Path("run/checkpoints/state.safetensors"), "state") as (_, info, _):
        total = (info["counters"]["iteration"] + 50) * 64
    train(resume="run", total_steps=total)
    train(config="run", run_dir="straight", checkpoint_every=0)
    np.testing.assert_equal(state_of("run"), state_of("straight"))
    steps = [step for step, _ in curves("run")["charts/epsilon"]]
    assert steps == sorted(set(steps)) and set(range(640, total, 640)) <= set(steps)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(number):
    with started() as process:
        with pytest.raises(fastdqn.ConfigError, match="being written by another process"):
            train(resume="run")
        os.kill(process.pid, number)
        ended = process.result()
    assert (ended.returncode, ended.stderr) == (128 + number, "")
    assert summary_of("run")["status"] == "interrupted"
    assert_resumes_as_if_never_stopped()


def test_a_killed_run_resumes_from_its_last_whole_checkpoint():
    with started("--checkpoint-every", 3200, "--keep-checkpoints", 3) as process:
        os.kill(process.pid, signal.SIGKILL)
    assert_resumes_as_if_never_stopped()
    assert len(list(Path("run/checkpoints").glob("step-*"))) == 3


def test_a_full_disk_leaves_the_last_checkpoint(monkeypatch):
    train(run_dir="run", log_every=640, **SMALL)
    before, save = state_of("run"), safetensors.numpy.save_file

    def fill_up(arrays, path, metadata):
        save(arrays, path, metadata)
        if "replay" in arrays:
            path.write_bytes(path.read_bytes()[:1000])
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(safetensors.numpy, "save_file", fill_up)
        train(resume="run", total_steps=64 * 400)
    np.testing.assert_equal(state_of("run"), before)
    assert not list(Path("run").rglob(".partial*"))
    assert_resumes_as_if_never_stopped()


def newer(path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | {"version": "99"}
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, metadata)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "damaged": lambda path: path.write_bytes(b"cos\nsystem\n(S'touch ran'\ntR."),
    "not a fastdqn": lambda path: safetensors.numpy.save_file({"a": np.zeros(1)}, path),
    "version 99": newer,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_gets_one_line_and_is_left_alone(message):
    train(run_dir="run", **SMALL)
    for name in ("best", "state"):
        DAMAGE[message](Path(f"run/checkpoints/{name}.safetensors"))
    before = files_in("run")
    for attempt in (lambda: fastdqn.load("run"), lambda: train(resume="run")):
        with pytest.raises(fastdqn.ConfigError, match=message) as caught:
            attempt()
        assert "\n" not in str(caught.value)
    assert files_in("run") == before and not Path("ran").exists()


def test_resume_does_not_run_code_that_only_the_files_name(tmp_path):
    train(run_dir="run", **SMALL)
    Path("trap.py").write_text("open('ran', 'w')")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("MountainCar-v0", f"{tmp_path}/trap.py:Trap"))
    with pytest.raises(fastdqn.ConfigError, match="name it yourself with --env"):
        train(resume="run")
    assert not Path("ran").exists()


def test_settings_that_shape_the_state_cannot_change():
    train(run_dir="run", **SMALL)
    with pytest.raises(fastdqn.ConfigError, match="--hidden cannot change"):
        train(resume="run", hidden=(8, 8))


def test_a_new_run_can_start_from_a_policy():
    first = train(run_dir="a", **SMALL).policy
    second = train(start_from="a", seed=9, learning_rate=1e-12, **SMALL).policy
    np.testing.assert_allclose(
        second.q_values([-0.5, 0.01]), first.q_values([-0.5, 0.01]), rtol=1e-5
    )
    with pytest.raises(fastdqn.ConfigError, match=r"2-64-64-3 .* needs .* 2-8-3"):
        train(start_from="a", hidden=(8,), **SMALL)


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in STORED.glob("*/*/expected.json")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_runs_stored_by_releases_open_and_resume(run):
    expected = json.loads((run / "expected.json").read_text())
    shutil.copytree(run, "run")
    for name, values in expected["q_values"].items():
        found = fastdqn.load("run", name).q_values(expected["observations"])
        np.testing.assert_allclose(found, values, rtol=1e-4, atol=1e-4)
    result = train(resume="run", total_steps=expected["resumed_steps"])
    found = fastdqn.load("run", "last").q_values(expected["observations"])
    learned = np.array(expected["resumed_q_values"])  # with the gaps that format 1 left widened
    gaps = learned.max(1, keepdims=True) - learned
    true = learned + config_file.read("run").advantage * gaps
    np.testing.assert_allclose(found, true, rtol=1e-3, atol=1e-4)
    assert result.episodes == expected["resumed_episodes"]
