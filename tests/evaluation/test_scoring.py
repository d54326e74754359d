import csv
import importlib
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats

import fastdqn
from fastdqn import ConfigError, evaluate, evaluate_policy
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.traced.task import TracedTask
from tests.policies import (
    HostedShortOrLong,
    Nested,
    Offset,
    ShortOrLong,
    linear_policy,
    swinger,
    tiny_run,
)
from tests.support import command, python


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate") / "run"
    return tiny_run(folder, env="CartPole-v1", checkpoint_every=100, keep_checkpoints=3)


def table(path):
    with open(path, newline="") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, np.array(rows, float).T, strict=True))


@pytest.mark.parametrize(
    ("env", "count", "batch", "backend"),
    [
        (ShortOrLong, 3001, 16384, "numba"),
        (ShortOrLong, 3001, 1000, "torch"),
        (HostedShortOrLong, 1001, 1, "auto"),
        (HostedShortOrLong, 1001, 32, "auto"),
    ],
)
def test_short_episodes_are_not_over_counted(monkeypatch, env, count, batch, backend):
    monkeypatch.setattr(TracedTask, "eval_batch", batch)
    monkeypatch.setattr(PythonTask, "eval_batch", batch)
    policy = linear_policy("elsewhere", [[0, 1]])
    score = evaluate_policy(policy, env=env, episodes=count, backend=backend)
    assert score.episodes == len(score.played.returns) == count
    assert score.mean_return == pytest.approx(50.5, abs=4 * 49.5 / count**0.5)
    assert (score.worst_return, score.best_return, score.success_rate) == (1, 100, None)


@pytest.mark.parametrize("count", [2, 3, 5, 6, 30, 2000])
def test_the_interval_is_students(count):
    score = evaluate_policy(random=True, env="CartPole-v1", episodes=count)
    expected = scipy.stats.ttest_1samp(score.played.returns, 0).confidence_interval()
    assert np.ptp(score.interval) == pytest.approx(np.ptp(expected), rel=2e-4)
    assert np.mean(score.interval) == pytest.approx(score.mean_return)


def test_random_flyers_arrive_as_often_as_the_tutorial_says():
    score = evaluate_policy(random=True, env="Flyer-v0", episodes=40_000)
    assert score.success_rate == pytest.approx(0.028, abs=0.004)
    assert score.solved is False


def test_seeds_and_batches_have_their_own_starts(monkeypatch):
    monkeypatch.setattr(TracedTask, "eval_batch", 64)
    one, again, other = (
        evaluate_policy(swinger(), episodes=128, seed=seed).played.returns for seed in (0, 0, 1)
    )
    assert (one == again).all()
    assert (one != other).any()
    assert (one[:64] != one[64:]).any()


def test_stock_gymnasium_agrees_on_return_and_success():
    ours = evaluate_policy(swinger())
    stock = evaluate_policy(swinger(env_params=["gravity=1"]), gymnasium=True, episodes=100)
    assert stock.gymnasium
    assert stock.mean_return == pytest.approx(ours.mean_return, abs=4 * ours.std_return / 10)
    assert min(stock.success_rate, ours.success_rate) > 0.95  # the goal, not the threshold
    assert not stock.solved


def test_parameters_are_laid_over_the_runs_own():
    policy = swinger(env_params=["force=0", "gravity=0.002"], max_steps=150)
    assert evaluate_policy(policy).mean_return == -150
    changed = evaluate_policy(policy, env_params={"force": 0.002})
    assert changed.env_params == ("force=0.002", "gravity=0.002")
    assert changed.mean_return > -100


@pytest.mark.parametrize("random", [False, True])
def test_trajectories_are_the_scored_episodes_and_obey_gymnasium(monkeypatch, random):
    monkeypatch.setattr(TracedTask, "eval_batch", 16)
    policy = linear_policy("CartPole-v1", [[0, 0], [0, 0], [0, 1], [0, 0]], max_steps=40)
    plain = evaluate_policy(policy, random=random, episodes=20)
    assert evaluate_policy(policy, random=random, episodes=20, trajectories="t.csv") == plain
    rows = table("t.csv")
    assert (np.diff(rows["episode"]) >= 0).all()
    assert (np.bincount(rows["episode"].astype(int), rows["reward"]) == plain.played.returns).all()
    assert np.maximum(rows["terminated"], rows["truncated"]).sum() == 20
    before, after = (
        np.array([values for name, values in rows.items() if name.startswith(prefix)]).T
        for prefix in ("observation.", "next_observation.")
    )
    env = gymnasium.make("CartPole-v1").unwrapped
    for seen, action, following in zip(before, rows["action"], after, strict=True):
        env.reset()
        env.state = seen
        np.testing.assert_allclose(env.step(int(action))[0], following, atol=1e-5)


@pytest.mark.parametrize("env", [Offset, Nested])
def test_actions_and_observations_keep_their_offsets(env):
    score = evaluate_policy(tiny_run("run", env=env), episodes=40, trajectories="t.csv")
    rows = table("t.csv")
    assert score.mean_return > 2.5
    assert (rows["action"] == rows["reward"]).all()
    name, values = ("", range(10, 16)) if env is Offset else (".dials.1", range(-2, 2))
    assert set(rows[f"observation{name}"]) == set(values)
    evaluate_policy("run", random=True, trajectories="t.csv")
    assert set(table("t.csv")["action"]) == {-1, 0, 1}


def test_an_endless_episode_is_cut_off_and_said_to_be(monkeypatch):
    for module in ("evaluation.episodes", "evaluation.scoring"):
        monkeypatch.setattr(f"fastdqn.{module}.LONGEST_EPISODE", 50)
    stuck = linear_policy("CliffWalking-v1", np.zeros((48, 4)), space={"n": 48, "start": 0})
    score = evaluate_policy(stuck, episodes=1, trajectories="t.csv")
    assert (score.mean_return, score.cut_off, score.interval) == (-50, 1, None)
    assert "cut off" in str(score)
    assert table("t.csv")["truncated"].tolist() == [0] * 49 + [1]


def test_any_checkpoint_plays_alone(run):
    shutil.copy(run / "checkpoints/step-300.safetensors", "alone")
    score = evaluate_policy(run, checkpoint=300)
    assert score.policy_env_steps == 300
    assert evaluate_policy("alone") == score


def test_a_checkpoint_cannot_make_us_run_code():
    Path("mine.py").write_text("open('ran', 'w').close()\nfrom tests.policies import ShortOrLong")
    linear_policy(f"{Path.cwd()}/mine.py:ShortOrLong", [[0, 1]]).save("policy")
    for function in (evaluate_policy, fastdqn.record_video, fastdqn.plot_values):
        with pytest.raises(ConfigError, match="--env"):
            function("policy")
    assert not Path("ran").exists()
    assert evaluate_policy("policy", env="mine.py:ShortOrLong").best_return == 100


def test_the_command_prints_json_and_writes_its_files(run):
    files = ["--video", "out/v.gif", "--show", "best", "--trajectories", "t.csv"]
    done = command("evaluate", run, "--episodes", 5, "--json", "--threads", 1, *files)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["mean_return"] == table("t.csv")["reward"].sum() / 5
    assert Path("out/v.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("", "--random"),
        ("nowhere", "does not exist"),
        ("RUN --episodes 0", "--episodes must be"),
        ("RUN --seed -1", "--seed must be"),
        ("RUN --checkpoint lst", "did you mean 'last'"),
        ("RUN --env Acrobot-v1", "takes 4 observation values"),
        ("RUN --env-params gravty=3", "did you mean 'gravity'"),
        ("RUN --gymnasium --env-params gravity=3", "takes no --env-params"),
        ("--random --env Flyer-v0 --gymnasium", "Gymnasium has no"),
        ("RUN --show best", "need --video"),
        ("RUN --video v.avi", ".gif or .mp4"),
        ("RUN --video v.gif --frames 5000", "write an .mp4"),
        ("RUN --video v.gif --speed 0", "--speed must be"),
        ("RUN --video v.gif --show training --random", "as it was"),
        ("RUN --video v.gif --show training --from-episode 999", "had only"),
        ("RUN --trajectories RUN/episodes.csv", "a run's log"),
        ("RUN --trajectories RUN/checkpoints/best.safetensors", "must end in .csv"),
        ("RUN --trajectories RUN/config.toml/t.csv", "not a folder"),
        ("RUN/summary.json", "not a fastdqn policy"),
        ("RUN --device cuda:99", "not available"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(run, capsys, args, words):
    with pytest.raises(SystemExit, match="2"):
        evaluate.main([arg.replace("RUN", str(run)) for arg in args.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not list(Path().iterdir())


def test_a_failure_part_way_leaves_the_old_file():
    class Fragile(ShortOrLong):
        def step(self, state, action, rng):
            return (state[0] - 1,), 1 / (state[0] - 50), state[0] < 1.5

    Path("t.csv").write_text("mine")
    with pytest.raises(fastdqn.TrainingError, match="non-finite"):
        evaluate_policy(random=True, env=Fragile, trajectories="t.csv")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("t.csv", "mine")]


def test_commands_import_nothing_heavy_and_hide_no_function():
    script = """
import sys, fastdqn, fastdqn.evaluate, fastdqn.export, fastdqn.plot
print(sorted({"torch", "matplotlib", "onnx", "PIL"} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "[]\n"
    for name in ("evaluate", "export", "plot"):
        importlib.import_module(f"fastdqn.{name}")
    assert all(callable(getattr(fastdqn, name)) for name in fastdqn.__all__)


def test_auto_moves_on_from_a_backend_that_cannot_play(run, monkeypatch, capsys):
    def broken(*_):
        raise RuntimeError("no compiler")

    expected = evaluate_policy(run, episodes=5, backend="torch", device="cpu")
    monkeypatch.setattr("fastdqn.backends.numba.run_start", broken)
    assert evaluate_policy(run, episodes=5, device="cpu") == expected
    printed = capsys.readouterr()
    assert "using torch instead" in printed.err and not printed.out  # so that --json stays JSON
    with pytest.raises(ConfigError, match=r"numba backend cannot run here.*no compiler"):
        evaluate_policy(run, episodes=5, backend="numba")
