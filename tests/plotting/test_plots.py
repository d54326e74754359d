import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from PIL import Image

import fastdqn
from fastdqn import plot, plot_curves, plot_values
from fastdqn.runs.events import EventFile
from tests.policies import Nested, Pair, ShortOrLong, linear_policy, swinger, tiny_run
from tests.support import curves, python


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots") / "run"
    return tiny_run(folder, env="CartPole-v1", total_steps=2000, eval_every=500, log_every=200)


def logged(folder, returns):
    Path(folder).mkdir(parents=True)
    events = EventFile(Path(folder))
    for step, value in enumerate(returns, 1):
        events.scalars(step * 100, {"eval/episodic_return": value})
    events.close()


def test_curves_are_tensorboards_against_steps_or_seconds(run):
    stored = curves(run)
    greedy, training = plot_curves(run).axes
    np.testing.assert_allclose(greedy.lines[0].get_xydata(), stored["eval/episodic_return"])
    np.testing.assert_allclose(training.lines[0].get_xydata(), stored["charts/episodic_return"])
    assert greedy.lines[1].get_ydata()[0] == 475
    clock = dict(stored["charts/train_seconds"])
    (loss,) = plot_curves(run, x="seconds", metrics=["loss"]).axes
    expected = [(clock[step], value) for step, value in stored["losses/td_loss"]]
    np.testing.assert_allclose(loss.lines[0].get_xydata(), expected)


def test_episodes_get_a_mean_of_ten(run):
    with open(run / "episodes.csv") as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    each, mean, _ = plot_curves(run, x="episodes").axes[0].lines
    assert each.get_ydata().tolist() == returns
    expected = [np.mean(returns[max(0, end - 10) : end]) for end in range(1, len(returns) + 1)]
    np.testing.assert_allclose(mean.get_ydata(), expected)
    assert plot_curves(run, x="episodes", lowest=-0.5).axes[0].get_ylim()[0] == -0.5


def test_seeds_become_an_interquartile_mean_in_a_band():
    scores = np.random.default_rng(0).integers(100, size=(8, 5)).astype(float)
    scores[0], scores[1, 3:] = 1e6, scores[1, 2]
    for seed, returns in enumerate(scores):
        logged(f"group/seed-{seed}", returns[: 3 if seed == 1 else None])
    figure = plot_curves("group")
    (line,), (band,) = figure.axes[0].lines, figure.axes[0].collections
    np.testing.assert_allclose(line.get_ydata(), scipy.stats.trim_mean(scores, 0.25))
    assert all(band.get_paths()[0].contains_points(line.get_xydata()[1:-1]))
    assert figure.legends[0].texts[0].get_text() == "group (8 seeds)"


def test_labels_stay_text_and_tell_runs_apart():
    for folder in ("a/run", "_b$^$/run"):
        logged(folder, [1, 2])
    figure = plot_curves(["a/run", "_b$^$/run"], "c.svg", title="$\\x$")
    assert [text.get_text() for text in figure.legends[0].texts] == ["a/run", "_b$^$/run"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_run_that_is_still_being_written_plots(run):
    shutil.copytree(run, "live", ignore=shutil.ignore_patterns("summary.json"))
    for path in [*Path("live").glob("events*"), Path("live/episodes.csv")]:
        path.write_bytes(path.read_bytes()[:-7])
    for x in ("steps", "episodes"):
        whole, cut = (plot_curves(r, x=x).axes[0].lines[0].get_ydata() for r in (run, "live"))
        assert cut.tolist() == whole[:-1].tolist()


def test_maps_put_each_observation_on_its_axis():
    value, action = (axes.images[0] for axes in plot_values(swinger()).axes[:2])
    assert value.get_extent() == pytest.approx([-1.2, 0.6, -0.07, 0.07])
    speeds = abs(np.linspace(-0.07, 0.07, 401)[1::2])
    np.testing.assert_allclose(value.get_array(), np.tile(speeds, (200, 1)).T, atol=1e-7)
    assert (action.origin, action.get_array()[0, 0], action.get_array()[-1, 0]) == ("lower", 0, 2)
    assert value.axes.lines[0].get_xdata()[-1] >= 0.5


def test_other_observations_are_held_where_asked():
    policy = linear_policy("CartPole-v1", [[0, 0], [1, 1], [0, 0], [0, 0]])
    figure = plot_values(policy, axes=["angular_velocity", 2], at={"velocity": 0.25})
    assert (figure.axes[0].images[0].get_array() == 0.25).all()
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == (
        "angular velocity",
        "angle",
    )


def test_a_grid_world_is_drawn_as_its_board():
    run = tiny_run("run", env="CliffWalking-v1", tabular=True, max_steps=50, learning_rate=0.5)
    values = plot_values(run).axes[0].images[0].get_array()
    assert values.shape == (4, 12)
    assert values.mask[3, 1:11].all()  # nobody stands on the cliff
    assert values[3, 0] == fastdqn.load(run).q_values(36).max()


def test_compound_observations_are_mapped_by_their_own_values():
    policy = fastdqn.load(tiny_run("pair", env=Pair))
    expected = [[policy.q_values((a, b)).max() for a in range(2, 6)] for b in range(2)]
    image = plot_values(policy).axes[0].images[0]
    np.testing.assert_allclose(image.get_array(), expected, rtol=1e-5)
    nested = plot_values(tiny_run("nested", env=Nested), axes=["dials.1", "pair.1.0"])
    assert nested.axes[0].images[0].get_array().shape == (200, 4)


def test_one_observation_makes_a_strip():
    figure = plot_values(linear_policy("elsewhere", [[0, 1]]), env=ShortOrLong)
    assert figure.axes[0].images[0].get_array().shape == (1, 200)


def test_the_command_draws_curves_without_torch_and_spares_files(run):
    Path("curves.png").write_text("mine")
    script = "import sys, fastdqn.plot as p; p.main(); print('torch' in sys.modules)"
    assert python("-c", script, run).stdout == "wrote curves-2.png\nFalse\n"
    plot.main([str(run), "--values", "--checkpoint", "last"])
    assert Path("curves.png").read_text() == "mine"
    assert Image.open("curves-2.png").width == Image.open("values.png").width


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("", "at least one run"),
        ("nowhere", "does not exist"),
        (".", "not a run folder"),
        ("RUN --metrics lenght", "did you mean 'length'"),
        ("RUN --labels a b", "one label for each"),
        ("RUN --smooth 0", "--smooth must be"),
        ("RUN --output c.txt", "must end in"),
        ("RUN --axes 0 1", "needs --values"),
        ("RUN RUN --values", "takes one run"),
        ("RUN --values --axes 0 0", "two different"),
        ("RUN --values --axes 0 angel", "did you mean 'angle'"),
        ("RUN --values --at position=1", "is an axis"),
        ("RUN --values --at angle=up", "cannot be"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(run, capsys, args, words):
    with pytest.raises(SystemExit, match="2"):
        plot.main([arg.replace("RUN", str(run)) for arg in args.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not list(Path().iterdir())
