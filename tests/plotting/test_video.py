import base64
import csv
import io
import re
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageColor, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fastdqn import ConfigError, evaluate_policy, record_video
from fastdqn.envs import BUILT_IN
from fastdqn.envs.colors import BLUE
from fastdqn.envs.registry import make_task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.experiments.filming import frames_of
from fastdqn.experiments.studies import Study
from fastdqn.plotting import Filming, movie, video
from fastdqn.plotting.frames import STRIP
from tests.policies import HostedShortOrLong, Offset, ShortOrLong, swinger, tiny_run


def where(picture, color=BLUE):
    """The columns and rows of the pixels of about this colour."""
    near = abs(picture.astype(int) - ImageColor.getrgb(color)).max(-1) < 30
    return np.nonzero(near)[::-1]


def decoded(data):
    return [
        np.array(im.convert("RGB")) for im in ImageSequence.Iterator(Image.open(io.BytesIO(data)))
    ]


def captions(run=None, filming=None, **settings):
    spec = Study(run, **settings).only_spec("a video")
    return [frame.caption for frame in frames_of(spec, run, filming)]


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("ranged", [False, True])
def test_each_built_in_draws_one_or_many(name, ranged):
    usual = make_task(name).env.parameters()
    ranges = [f"{k}={min(v, v * 1.1)}:{max(v, v * 1.1)}" for k, v in usual.items() if ranged]
    task = make_task(name, ranges)
    simulator = task.simulator(300, 0)
    simulator.reset()
    start = task.draw(simulator.state[:, :1])
    for _ in range(2):
        simulator.step(np.ones(300))
    one, many = task.draw(simulator.state[:, :1]), task.draw(simulator.state)
    assert (one.shape, one.dtype) == ((320, 480, 3), np.uint8)
    assert len(where(one)[0]) > 100
    assert (one != start).any()
    assert (one != many).any()


def test_a_users_drawing_is_in_its_own_coordinates_and_its_errors_name_their_line():
    class Drawn(ShortOrLong):
        def draw(self, canvas, state):
            canvas.view(0, 120, 0, 80)
            canvas.dot(state[0], 60, "#ff00ff")

    class Wrong(ShortOrLong):
        def draw(self, canvas, state):
            canvas.dot(0, 0, "blurple")

    x, y = where(make_task(Drawn).draw(np.array([[30.0]])), "#ff00ff")
    assert (x.mean(), y.mean()) == pytest.approx((120, 80), abs=1)
    assert (make_task(Drawn).draw(np.array([[np.nan]])) == 255).all()
    with pytest.raises(ConfigError, match=r"test_video\.py:\d+: .*blurple"):
        video.check(make_task(Wrong))


def test_an_environment_with_no_drawing_shows_its_observations():
    task = make_task(ShortOrLong)
    places = [where(task.draw(np.array([[value]])))[0].mean() for value in (-50, 0, 1, 100)]
    assert (np.diff(places) > 20).all()


def test_a_gif_runs_from_the_valley_to_the_flag_and_plays_in_a_notebook():
    filmed = record_video(swinger(), "v.gif")
    frames = decoded(Path("v.gif").read_bytes())
    assert len(frames) == filmed.frames == evaluate_policy(swinger()).played.lengths[0] + 1
    first, last = (where(frames[end])[0].mean() / 480 * 2 - 1.3 for end in (0, -1))
    assert -0.62 < first < -0.38
    assert 0.48 < last < 0.58
    assert (frames[0][STRIP + 5] == 255).all()
    assert len(filmed.data) < 200_000
    assert base64.b64decode(re.search('base64,(.*)"', filmed._repr_html_())[1]) == filmed.data


def test_speed_keeps_the_last_step_and_frames_cuts():
    whole = record_video(random=True, env=Offset, speed=2)
    assert [picture[-1, 9, 0] for picture in decoded(whole.data)] == [0, 128, 192]
    cut = record_video(random=True, env=Offset, frames=2)
    assert (whole.cut, cut.cut, len(decoded(cut.data))) == (False, True, 2)
    assert not list(Path().iterdir())


def test_an_mp4_of_an_odd_size_decodes():
    record_video(random=True, env=Offset, output="-v.mp4", fps=5)
    reader = imageio_ffmpeg.read_frames(Path("-v.mp4").absolute())
    assert next(reader)["fps"] == 5
    greys = [data[-30_000] for data in reader]
    assert greys == pytest.approx([0, 64, 128, *[192] * 6], abs=4)


def test_an_encoder_that_fails_is_reported():
    with pytest.raises(OSError, match="ffmpeg failed"):
        movie.write_mp4(iter(np.zeros((99, 200, 200, 3), np.uint8)), 25, Path("no/folder.mp4"))


@pytest.mark.parametrize("env", ["CartPole-v1", Offset])
def test_the_episodes_shown_are_the_ones_scored(monkeypatch, env):
    monkeypatch.setattr(TracedTask, "eval_batch", 16)
    settings = {"random": True, "env": env, "episodes": 70}
    returns, lengths, _ = evaluate_policy(**settings).played
    ends = [f"episode {n}   step {lengths[n]}   return {returns[n]:g}" for n in range(70)]
    assert captions(filming=Filming("best"), **settings)[-1] == ends[returns.argmax()]
    assert captions(filming=Filming("worst"), **settings)[-1] == ends[returns.argmin()]
    assert set(ends) <= set(captions(filming=Filming("each"), **settings))
    many = captions(filming=Filming("many"), **settings | {"episodes": 8})
    assert many[-1] == f"8 episodes   step {lengths[:8].max()}   mean {returns[:8].mean():.4g}"


@pytest.mark.parametrize("env", ["Flyer-v0", Offset])
def test_training_is_shown_as_it_happened(env):
    tiny_run("run", env=env, num_envs=1, seed=3, episode_table=True)
    before = sorted(Path().rglob("*"))
    shown = [int(text.split()[1]) for text in captions("run", Filming("training", from_episode=4))]
    with open("run/episodes.csv") as file:
        lengths = [int(row["length"]) for row in csv.DictReader(file)]
    assert [shown.count(number) for number in range(4, len(lengths) + 1)] == lengths[3:]
    assert shown[0] == 4
    assert record_video("run", show="training", frames=5).frames == 5
    assert sorted(Path().rglob("*")) == before


def test_stock_gymnasium_is_filmed_with_its_own_renderer():
    frames = decoded(record_video(swinger(), gymnasium=True, frames=3).data)
    assert frames[0].shape == (400 + STRIP, 600, 3)


def test_an_environment_that_cannot_render_is_refused():
    with pytest.raises(ConfigError, match="no render mode 'rgb_array'"):
        video.check(make_task(HostedShortOrLong))


def test_videos_during_training_reach_the_folder_and_tensorboard():
    run = tiny_run("run", env="Flyer-v0", video_every=200)
    images = EventAccumulator(str(run)).Reload().Images("eval/video")
    assert [image.step for image in images] == [200, 400]
    for image in images:
        assert image.encoded_image_string == (run / f"videos/step-{image.step}.gif").read_bytes()
        assert len(decoded(image.encoded_image_string)) > 2
