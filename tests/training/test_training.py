"""Whole runs, as a user sees them."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastdqn
from fastdqn.config import config_file
from fastdqn.training.resolve import resolve
from tests import probes
from tests.forking import forked
from tests.support import (
    IN_PYTHON,
    ROOT,
    SMALL,
    Rig,
    command,
    curves,
    python,
    python_command,
    train,
)


def gymnasium_return(policy, name, episodes=30):
    env, total = gymnasium.make(name), 0.0
    for seed in range(episodes):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, done = total + reward, terminated or truncated
    return total / episodes


def test_the_default_command_solves_mountain_car():
    ran = python("-m", "fastdqn.train", "--num-envs", 4096, "--run-dir", "run", "--device", "cpu")
    assert ran.returncode == 0 and not ran.stderr
    # 1,600 iterations, with 8 updates in each from the 100th on; 2^19 transitions of 28 bytes.
    lines = ran.stdout.splitlines()
    assert "budget: 6,553,600 steps and 12,008 updates of batch 256 (replay ratio 0.5)" in lines
    megabytes = re.search(r"^memory: ([\d.]+) MB, with a replay of 524,288 ", ran.stdout, re.M)[1]
    assert 2**19 * 28 < float(megabytes) * 1e6 < 2 * 2**19 * 28
    assert any(line.startswith("backend numba on cpu") for line in lines)
    assert re.fullmatch(r"greedy return .*: solved \(threshold -110\)", lines[-2])
    assert "\r" not in ran.stdout and "\033" not in ran.stdout
    assert gymnasium_return(fastdqn.load("run"), "MountainCar-v0") > -105

    summary, logged = json.loads(Path("run/summary.json").read_text()), curves("run")
    assert (summary["env_steps"], summary["updates"]) == (6_553_600, 12_008)
    assert f"ready in {summary['compile_seconds']:.1f} s" in lines
    assert summary["eval_return"] > -102 and summary["first_success_episode"] >= 1
    assert {"env", "backend", "device", "env_steps", "updates", "episodes"} < summary.keys()
    assert min(summary[f"{part}_seconds"] for part in ("train", "compile", "eval")) > 0
    charts = "episodic_return episodic_length success_rate epsilon learning_rate SPS max_position"
    tags = {f"charts/{name}" for name in charts.split()} | {"losses/td_loss", "losses/q_values"}
    assert tags | {"eval/episodic_return"} < logged.keys()
    assert (
        logged["charts/success_rate"][-1][1] > 0.9 and logged["charts/max_position"][-1][1] >= 0.5
    )
    assert -100 < logged["losses/q_values"][-1][1] < -10  # in the environment's own reward
    (text,) = EventAccumulator("run").Reload().Tensors("hyperparameters")
    assert b"num_envs = 4096" in text.tensor_proto.string_val[0]


@pytest.mark.parametrize("env", ["Flyer-v0", "CartPole-v1", "Acrobot-v1"])
def test_each_preset_solves_its_task(env):
    result = train(env=env, seed=1000, save_state=False)
    assert result.solved
    if env != "Flyer-v0":
        assert gymnasium_return(result.policy, env, 10) >= result.threshold


@pytest.mark.parametrize("num_envs", [7, 64])
def test_few_environments_solve_it_too(num_envs):
    assert train(num_envs=num_envs, seed=1000, save_state=False).solved


def test_progress_is_redrawn_on_a_terminal():
    ours, theirs = pty.openpty()
    flags = ["--num-envs", 64, "--eval-every", 0, "--total-steps", 3_000_000, "--threads", 1]
    process = subprocess.Popen(**python_command("-m", "fastdqn.train", *flags), stdout=theirs)
    os.close(theirs)
    shown = b""
    while b"saved in" not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert any(line.count(b"\r\033[K") > 1 for line in shown.split(b"\n"))


def test_evaluating_logging_and_threads_do_not_change_training():
    settings = {"num_envs": 300, "total_steps": 90_000, "batch_size": 200, "updates_per_step": 1.5}
    settings |= {"device": "cpu", "max_grad_norm": 0.1, "prioritized": True}
    variants = [
        {"threads": 1, "eval_every": 0},
        {"threads": 2, "eval_every": 7000, "log_every": 999},
    ]
    same, again, other = (
        fastdqn.load(train(**settings | variant).run_dir, "last").trained
        for variant in (*variants, {"seed": 1})
    )
    np.testing.assert_equal(same, again)
    assert not np.allclose(same[0][0], other[0][0])


def test_stopping_at_a_return_and_by_patience():
    reached = train(stop_at_return=-120, eval_every=50_000)
    assert reached.status == "reached the return" and reached.evaluations[-1]["eval_return"] >= -120
    assert all(earlier["eval_return"] < -120 for earlier in reached.evaluations[:-1])
    stuck = train(env=probes.Endless, patience=3, eval_every=1000, **SMALL)
    assert (stuck.status, len(stuck.evaluations)) == ("out of patience", 4)


def test_only_the_learner_sees_a_shaped_reward():
    def double(step, factor=2.0):
        return factor * step.reward + step.steps

    settings = SMALL | {"num_envs": 2, "total_steps": 3000, "gamma": 0.0, "advantage": 0.0}
    result = train(
        env=probes.Corridor,
        shaping=double,
        shaping_params={"factor": 10},
        updates_per_step=1,
        **settings,
    )
    assert result.eval_return == 6
    np.testing.assert_allclose(result.policy.q_values([[0], [2]])[:, 0], [10, 32], atol=0.5)
    with open(result.run_dir / "episodes.csv") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["episode"]) for row in rows] == list(range(1, 1001))
    assert {(row["return"], row["shaped_return"], row["length"]) for row in rows} == {
        ("6.0", "63.0", "3")
    }


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"env": probes.Explodes},
            "non-finite state or reward between steps 6,144 and 6,400, in environment 0",
        ),
        (
            {"optimizer": "sgd", "loss": "squared", "learning_rate": 1e4},
            "loss or the weights became non-finite between",
        ),
    ],
)
def test_a_non_finite_value_stops_the_run_and_keeps_a_good_policy(backend, settings, message):
    with pytest.raises(fastdqn.TrainingError, match=message):
        train(run_dir="run", backend=backend, log_every=256, eval_every=0, **SMALL | settings)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert all(np.isfinite(part).all() for layer in fastdqn.load("run").trained for part in layer)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.5}, "--gamma must be from 0 to 1"),
        ({"learning_rate": float("nan")}, "--learning-rate must be"),
        ({"num_envs": 0}, "--num-envs must be"),
        ({"num_envs": 2.5}, "--num-envs must be a whole number"),
        ({"hidden": (64, -1)}, "--hidden must be"),
        ({"backend": "jax"}, "one of auto, numba"),
        ({"env": "MountainCar-v1"}, "did you mean 'MountainCar-v0'"),
        ({"env_params": ["gravty=1"]}, "did you mean 'gravity'"),
        ({"preset": "flyer"}, "unknown preset"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "unknown device"),
        ({"buffer_size": 10**12}, r"needs [\d,.]+ GB .* but [\d,.]+ .B is free"),
        ({"hidden": (10**6, 10**6)}, "is free"),
        ({"total_steps": 1000}, "no update would happen"),
        ({"total_steps": 10**6, "learning_starts": 2 * 10**6}, "no update would happen"),
        ({"updates_per_step": 1e-9}, "no update would happen"),
        (
            {"preset": "mountaincar-tutorial", "total_episodes": 2, "learning_starts": 1000},
            "no update",
        ),
        ({"eval_every": 0, "patience": 2}, "need evaluations"),
        ({"schedule_steps": 1000, "learning_starts": 5000}, "must be above --learning-starts"),
        ({"sarsa": True, "munchausen": True}, "different targets"),
        ({"tabular": True, "bins": (3, 3, 3)}, "--bins needs"),
        ({"shaping": "mountaincar-tutorial", "shaping_params": ["sped=1"]}, "did you mean 'speed'"),
        ({"shaping": "swing.py"}, "name the function as well"),
        ({"resume": "nowhere"}, "not a run folder"),
        ({"config": "nowhere.toml"}, "cannot read"),
        ({"start_from": "nowhere"}, "does not exist"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(fastdqn.ConfigError, match=message) as caught:
        fastdqn.Trainer(fastdqn.Config(**settings))
    assert "\n" not in str(caught.value) and not os.listdir()


@pytest.mark.parametrize("env", ["MountainCar-v0", "gymnasium:MountainCar-v0"])
def test_a_shorter_time_limit_does_not_solve_a_task(env):
    result = train(env=env, max_steps=50, **SMALL | IN_PYTHON | {"total_steps": 2000})
    assert (result.eval_return, result.threshold, result.solved) == (-50, None, None)
    for limit, threshold in ((199, None), (200, -110), (300, -110), (None, -110)):
        score = fastdqn.evaluate_policy(random=True, env=env, max_steps=limit, episodes=2)
        assert score.threshold == threshold and not score.solved


def test_a_budget_with_an_exponent_and_a_name_with_no_version():
    ran = command("train", "--env", "MountainCar", "--total-steps", "4.096e5", "--run-dir", "run")
    assert "4,096 environments, a dueling network with layers 2-64-64-3" in ran.stdout
    policy = fastdqn.load("run", "last")
    assert (policy.info.env, policy.info.env_steps) == ("MountainCar-v0", 409_600)
    with pytest.raises(fastdqn.ConfigError, match="NaN"):
        policy.act([[0, 0], [float("nan"), 0]])
    with pytest.raises(fastdqn.ConfigError, match=r"3 for MountainCar-v0, but .* layers 4-64-64-2"):
        train(env="CartPole-v1", start_from="run")


def test_an_existing_run_is_never_overwritten():
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    ran = command("train", "--run-dir", "run")
    assert ran.returncode == 2 and ran.stderr.count("\n") == 1 and "already exists" in ran.stderr
    assert os.listdir("run") == ["notes.txt"]
    assert train(**SMALL).run_dir != train(**SMALL).run_dir


def test_help_and_loading_do_not_import_torch():
    train(run_dir="run", **SMALL)
    code = (
        "import sys, fastdqn.train; fastdqn.load('run').act([0, 0]); print('torch' in sys.modules)"
    )
    assert python("-c", code).stdout == "False\n"
    assert "--num-envs" in python("-m", "fastdqn", "train", "--help").stdout


def test_config_files():
    text = 'env = "Flyer-v0"\nnum-envs = 64\ntotal_steps = 1e4\nhidden = [8]\nseed = 3\n'
    text += "[env_params]\ngravity = [0.1, 0.3]\njump = 0.25\n"
    Path("mine.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    first = train(config="mine.toml", seed=4)
    saved = config_file.read(first.run_dir)
    assert (saved.seed, saved.total_steps, saved.hidden) == (4, 10_000, (8,))
    assert saved.env_params == ("gravity=0.1:0.3", "jump=0.25")
    again = train(config=first.run_dir / "config.toml")
    assert config_file.read(again.run_dir) == saved
    np.testing.assert_equal(again.policy.trained, first.policy.trained)

    for text, message in [("gama = 0.9", "did you mean 'gamma'"), ("gamma = ", "mine.toml: .*")]:
        Path("mine.toml").write_text(text)
        with pytest.raises(fastdqn.ConfigError, match=message):
            train(config="mine.toml")


@pytest.mark.parametrize(
    "first", [{}, {"preset": "mountaincar-tutorial"}, {"gamma": 0.9, "num_envs": 64}]
)
@pytest.mark.parametrize(
    "flags",
    [
        {"seed": 1},
        {"quantiles": 8, "loss": "huber"},
        {"sarsa": True},
        {"polyak": 0.5},
        {"total_steps": 600_000},
        {"num_envs": 8192},
        {"preset": "cartpole-tutorial"},
        {"env": "Flyer-v0"},
    ],
)
def test_flags_over_a_saved_config_act_as_if_added_to_its_command(first, flags):
    Path("saved.toml").write_text(config_file.dumps(resolve(fastdqn.Config(**first))[0]))
    over_the_file = resolve(fastdqn.Config(config="saved.toml", **flags))[0]
    assert over_the_file == resolve(fastdqn.Config(**first | flags))[0]


def test_episodes_that_end_before_the_first_update_are_an_error():
    with pytest.raises(fastdqn.TrainingError, match="before the first update"):
        train(env="CartPole-v1", total_episodes=1000)


def test_a_mountain_car_transition_takes_at_most_32_bytes():

    state = Rig().state
    assert (state.replay.nbytes + state.window.nbytes) / len(state.replay) <= 32


def test_a_closed_pipe_does_not_cost_the_run():
    flags = python_command("-m", "fastdqn.train", "--run-dir", "run", "--total-steps", 500_000)
    with subprocess.Popen(**flags, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0 and fastdqn.load("run", "last").info.env_steps >= 500_000


def test_a_checkout_without_links_runs():
    shutil.copytree(ROOT / "kernels", "checkout/kernels")
    shutil.copytree(ROOT / "fastdqn", "checkout/fastdqn", ignore=shutil.ignore_patterns("kernels"))
    Path("checkout/fastdqn/kernels").write_text("../kernels")  # as git writes a link on Windows
    code = "import fastdqn.experiments.trainer, fastdqn.kernels as k; print(k.__file__)"
    assert "checkout/kernels" in forked("-c", code, PYTHONPATH="checkout").stdout
