"""Tables over seeds and parameter values, callbacks, trackers, and results in notebooks."""

import csv
import importlib.util
import json
import os
import pickle
import re
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch

import fastdqn
from fastdqn import ConfigError, evaluate, evaluate_policy
from tests.evaluation.test_functions import stay
from tests.forking import forked
from tests.support import ROOT, curves, train
from tests.training.test_held_out import SHORT, Plain, Wage


def in_a_cell():
    class Cell(Wage):
        pass

    Cell.__qualname__ = "Cell<b>"
    return Cell


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    """Two seeds of a class that is in no file, and all that their callback got."""
    seen = []

    def note(e):
        seen.append(e)
        own = {"seed_squared": np.int64(e.seed**2), "loss": torch.tensor(0.5), "episodes": 7}
        return e.metrics | own | {"gap": float("nan"), "text": "left out"}

    settings = {"run_dir": tmp_path_factory.mktemp("studies") / "group", "seed": 2, "num_seeds": 2}
    config = fastdqn.Config(env=in_a_cell(), env_params={"bonus": 1}, **settings, **SHORT)
    return fastdqn.Trainer(config, note).run(), seen


def test_the_callback_gets_the_seed_the_policy_and_the_metrics(group):
    result, seen = group
    for seed, run in result.runs.items():
        own, logged = [e for e in seen if e.seed == seed], curves(run.run_dir)
        assert [e.env_steps for e in own] == [800, 1600, 2400, 3200]
        for e in own:
            for tag in ("losses/td_loss", "charts/epsilon", "eval/episodic_return"):
                assert e.metrics[tag] == pytest.approx(dict(logged[tag])[e.env_steps])
        last = fastdqn.load(run, "last")
        np.testing.assert_array_equal(own[-1].policy.q_values([0.3]), last.q_values([0.3]))


def test_its_numbers_go_to_tensorboard_and_the_summary(group):
    result = fastdqn.Result(group[0].run_dir)
    run = result.runs[3]
    assert curves(run.run_dir)["seed_squared"] == [(800 * n, 9) for n in (1, 2, 3, 4)]
    assert len(curves(run.run_dir)["eval/episodic_return"]) == 4
    assert run.logged == {"seed_squared": 9, "loss": 0.5, "callback/episodes": 7, "gap": None}
    assert (run.evaluations[0]["seed_squared"], result.logged["seed_squared"]) == (9, 6.5)
    own, returned = fastdqn.plot_curves(run, metrics=["losses/td_loss", "loss"]).axes
    assert set(returned.lines[0].get_ydata()) == {0.5} != set(own.lines[0].get_ydata())


def test_a_run_is_saved_if_its_callback_fails():
    config = fastdqn.Config(env=Wage, run_dir="run", **SHORT)
    with pytest.raises(ZeroDivisionError):
        fastdqn.Trainer(config, lambda e: 1 / (1600 - e.env_steps)).run()
    assert fastdqn.Result("run").env_steps == 1600
    assert [e["env_steps"] for e in train(resume="run").evaluations] == [800, 1600, 2400, 3200]


def test_a_result_stands_for_its_folder_and_remembers_its_environment(group):
    result = train(env=in_a_cell(), env_params={"pay": 3}, **SHORT)
    assert evaluate_policy(result).mean_return == evaluate_policy(result.policy).mean_return == 15
    assert evaluate_policy(group[1][0].policy).episodes == 1000
    assert fastdqn.export_policy(result, "policy.h").exists()
    assert fastdqn.plot_values(result).axes and fastdqn.record_video(result, show="training").frames
    assert train(start_from=result, **SHORT).eval_return == 15
    assert train(config=result, seed=1).eval_return == 15
    assert evaluate_policy(train(resume=result, total_steps=4000)).mean_return == 15

    reopened = fastdqn.Result(result.run_dir)
    assert reopened.env_steps == 4000 and pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(ConfigError, match="pass it again"):
        evaluate_policy(reopened)
    assert evaluate_policy(fastdqn.Result(result.run_dir, env=in_a_cell())).mean_return == 15
    with pytest.raises(ConfigError, match=r"no summary\.json"):
        fastdqn.Result(".")
    shown = group[0]._repr_html_()
    assert "Cell&lt;b&gt;" in shown and "<b>" not in shown and "image/png" in shown


def test_a_group_is_scored_on_a_grid(group):
    result = group[0]
    table = evaluate_policy(result, env_params={"pay": [1, 2, 4]}, grid="bonus=0,2", episodes=20)
    conditions = [(pay, bonus, s) for pay in (1, 2, 4) for bonus in (0, 2) for s in (2, 3, "all")]
    assert [(row["pay"], row["bonus"], row["seed"]) for row in table] == conditions
    assert all(row["mean_return"] == 5 * row["pay"] for row in table if not row["bonus"])
    alone = evaluate_policy(result.runs[3], env_params=["pay=4", "bonus=2"], episodes=20)
    assert table[-2]["mean_return"] == alone.mean_return
    assert table[-1]["mean_return"] == pytest.approx(
        (table[-3]["mean_return"] + alone.mean_return) / 2
    )
    assert table.plot().axes[0].lines[0].get_xydata().tolist() == [[1, 5], [2, 10], [4, 20]]
    assert fastdqn.compare_policies(result, stay, env_params="bonus=0").interval == (0, 0)


class Listed(Plain):
    def __init__(self, parts="1", label="", pay=1.0):
        self.pay = pay * sum(map(float, re.findall(r"\d+", str(parts))))


@pytest.mark.parametrize(
    ("env", "settings", "returns"),
    [
        (Listed, {"env_params": "parts=1,2"}, [15]),
        (Listed, {"env_params": ["parts=1,2", "pay=1,2"]}, [15, 30]),
        (Listed, {"env_params": {"parts": [1, 2, 3]}}, [30]),
        (Listed, {"grid": r"parts=[1,2],4,1\,1"}, [15, 20, 10]),
        (Plain, {"env_params": "file=a,b"}, [15]),
        (Plain, {"env_params": "file=b,a"}, [10, 5]),
    ],
)
def test_a_value_with_commas_stays_whole_where_it_works(env, settings, returns):
    for name, pay in {"a": "1", "b": "2", "a,b": "3"}.items():
        Path(name).write_text(pay)
    found = evaluate_policy(stay, env=env, episodes=2, **settings)
    means = [row["mean_return"] for row in found] if returns[1:] else [found.mean_return]
    assert means == returns


def test_the_command_writes_a_csv_in_which_text_stays_text(capsys):
    args = ["--random", "--env", f"{__name__}:Listed", "--episodes", "2", "--against", "random"]
    args += ["--env-params", "pay=-1,2", "--grid", "label==1+1,<b>$x$"]
    evaluate.main([*args, "--csv", "scores.csv", "--plot", "scores.png"])
    with open("scores.csv", newline="") as file:
        rows = [(row["pay"], row["label"], row["mean_return"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("-1", "'=1+1", "-5.0"), ("-1", "<b>$x$", "-5.0")] and len(rows) == 4
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
    assert "=1+1" in capsys.readouterr().out


def test_the_example_notebook_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", os.path.abspath("ipython"))
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    executed = nbclient.execute(notebook, timeout=300)  # its kernel listens on 127.0.0.1
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    bar, result, table = filter(None, (one.get("data", {}).get("text/html") for one in outputs))
    assert '<progress value="1.000">' in bar
    assert "greedy return" in result and "image/png" in result and "baseline_return" in table


READ_BACK = {
    "mlflow": """
(run,) = mlflow.search_runs(output_format="list")
points = mlflow.MlflowClient().get_metric_history(run.info.run_id, "losses/td_loss")
print([[point.step, point.value] for point in points])
""",
    "wandb": """
import pathlib, re
(log,) = pathlib.Path("wandb").glob("offline-run-*/*.wandb")
values = re.findall(rb"losses/td_loss\\x82\\x01.([-+.e0-9]+)", log.read_bytes(), re.DOTALL)
print([[800 * number, float(value)] for number, value in enumerate(values, 1)])
""",
}


@pytest.mark.parametrize("tracker", READ_BACK)
def test_the_manuals_lines_log_to_a_tracker(tracker):
    if not importlib.util.find_spec(tracker):
        pytest.skip(f"needs {tracker}")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tracking.md").read_text(), re.DOTALL)
    (lines,) = (block for block in blocks if f"import {tracker}" in block)
    lines = lines.replace("Config()", f"Config(**{SHORT})")
    Path("track.py").write_text(lines + READ_BACK[tracker])
    done = forked("track.py", WANDB_CACHE_DIR="cache", WANDB_CONFIG_DIR="config")
    assert done.returncode == 0, done.stderr
    (run,) = Path("runs").iterdir()
    logged = [point for point in curves(run)["losses/td_loss"] if not point[0] % 800]
    np.testing.assert_allclose(json.loads(done.stdout.splitlines()[-1]), logged, rtol=1e-6)
