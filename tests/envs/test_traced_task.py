"""Writing an `Env`: what may go in one, and what is said about mistakes."""

import functools
import linecache
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.networks import scaling
from tests.support import SMALL, command, train

TEMPLATE = """\
import math, random, numpy as np, torch, fastdqn

class Mine(fastdqn.Env):
    actions = 2
    gain = 1.0
    def reset(self, rng):
        return rng.uniform(), 0.0
    def step(self, state, action, rng):
        x, v = state
        {}
        return (x, v), 1.0, x > 2
    {}
"""


def written(line="pass", member=""):
    Path("mine.py").write_text(TEMPLATE.format(line, member))
    return "mine.py:Mine"


def steps(env, *parameters, count=1, length=1, max_steps=None):
    """The first observations, and the steps of action 1 that follow."""
    simulator = make_task(env, parameters, max_steps).simulator(count, seed=0)
    return simulator.reset(), *(simulator.step(np.ones(count)) for _ in range(length))


MISTAKES = {
    "if x > 0: v = 1.0": "torch.where",
    "v = x > 0 and v > 0": "&",
    "v = 0 < x < 1": "&",
    "v = max(x, 0)": "torch.clamp",
    "v = x > 0 & v < 1": "parentheses",
    "v = math.sin(x)": "torch.sin(x)",
    "v = [0.1, 0.2][action]": "torch.tensor([...])[action]",
    "v = {0: 0.1, 1: 0.2}[action]": "torch.tensor([...])[action]",
    "v = torch.tensor([0.1, 0.2])[x]": "x.long()",
    "v = torch.tensor([0.1, 0.2])[action, 0]": "too many indexes",
    "v = torch.tensor([x, v])": "tuple",
    "v = x[0]": "torch.stack",
    "v[x > 0] = 0": "torch.where(mask",
    "v = x.sum()": "torch.stack",
    "v = x.max()": "torch.maximum(a, b)",
    "v = x.item()": "keep working",
    "v.clamp_(0, 1)": "x = x.clamp(...)",
    "v = torch.randn_like(x)": "rng.normal()",
    "v = torch.zeros(x.shape)": "plain number",
    "v = x.to('cuda')": "leave out",
    "v = torch.lgamma(x)": "`lgamma` is not a supported",
    "v = torch.add(x, v, alpha=2)": "does not take alpha",
    "v = x + typo": "NameError",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_shown_with_its_line_and_what_to_write(line):
    with pytest.raises(fastdqn.ConfigError) as caught:
        make_task(written(line))
    first, second = str(caught.value).splitlines()
    assert "mine.py:10: " in first and MISTAKES[line] in first and second.strip() == line


@pytest.mark.parametrize(
    ("line", "member", "message"),
    [
        ("v += torch.rand(())", "", "draw noise from `rng`"),
        ("v += random.random()", "", "draw noise from `rng`"),
        ("self.gain += 1", "", "step sets self.gain"),
        ("pass", "def reset(self, rng): self.gain = rng.uniform(); return 0, 0", "sets self.gain"),
        ("return (x, v), 1.0", "", r"\(state, reward, terminated\)"),
        ("return (x,), 1.0, False", "", "reset returns 2 state values, but step 1"),
        ("return (x, v), None, False", "", "the reward: .*NoneType"),
        ("pass", "def reset(self, rng): return rng.uniform()", r"reset returns must be a tuple"),
        ("pass", "def observe(self, state): return ()", "observe returns must be a tuple"),
        ("pass", "del reset", r"needs reset\(self, rng\)"),
        ("pass", "del actions", "needs `actions`"),
        ("pass", "max_steps = 0.5", "max_steps must be"),
        ("pass", "threshold = 'high'", "threshold must be"),
        ("pass", "bounds = [(0, 1)]", "each of 2 values"),
        ("pass", "bounds = [(0, 1), (1, 0)]", "low to high"),
        ("pass", "action_names = ['one']", "each of 2 actions"),
        ("v = (", "", "SyntaxError"),
    ],
)
def test_a_malformed_env_is_refused(line, member, message):
    with pytest.raises(fastdqn.ConfigError, match=message):
        make_task(written(line, member))


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ("mine.py", [], "name the class"),
        ("mine.py:Mien", [], "did you mean 'Mine'"),
        ("absent.py:Mine", [], "cannot load .*absent.py"),
        ("absent:Mine", [], "No module named 'absent'"),
        ("mine.py:Mine", ["gian=2"], "did you mean 'gain'"),
        ("mine.py:Mine", ["gian=2:3"], "did you mean 'gain'"),
        ("mine.py:Mine", ["gain=big"], "must be a number"),
    ],
)
def test_a_wrong_name_is_refused(env, parameters, message):
    written()
    with pytest.raises(fastdqn.ConfigError, match=message):
        make_task(env, parameters)


def test_the_command_reports_a_mistake_briefly_and_writes_nothing():
    done = command("train", "--env", written("if x > 0: v = 1.0"), "--run-dir", "run")
    assert done.returncode and "mine.py:10" in done.stderr and len(done.stderr.splitlines()) == 2
    assert [path.name for path in Path().iterdir()] == ["mine.py"]


def run_cell(source, monkeypatch):
    """As IPython does: the code has no file, and its lines are only in `linecache`."""
    name, scope = "<ipython-input-3-5f1c>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    exec(compile(source, name, "exec"), scope)
    return scope["Mine"]


def test_a_mistake_in_a_cell_is_found_inside_its_helper(monkeypatch):
    source = TEMPLATE.format("v = helper(x)", "\ndef helper(x):\n    return 1 if x > 0 else 0")
    with pytest.raises(fastdqn.ConfigError, match=r"input-3-5f1c>:14: .*\n +return 1 if x > 0"):
        fastdqn.Trainer(fastdqn.Config(env=run_cell(source, monkeypatch)))


def test_a_cell_trains_and_running_it_again_takes_effect(monkeypatch):
    for best in (0, 1):
        line = f"return (x, v), self.gain * (action == {best}), True"
        env = run_cell(TEMPLATE.format(line, ""), monkeypatch)(gain=3)
        result = train(env=env, threads=1, **SMALL)
        assert result.eval_return == 3 and result.policy.act([0.5, 0]) == best


@pytest.mark.parametrize("imported", [False, True])
def test_editing_a_helper_changes_the_next_run(imported):
    for reward in (2, 3):  # the files keep their size, and may keep their time too
        helper = f"def pay(action):\n    return {reward} + 0 * action\n"
        Path("payments.py").write_text(helper)
        line = "return (x, v), pay(action), True"
        env = written(line, "\n" + ("from payments import pay" if imported else helper))
        assert train(env=env, threads=1, **SMALL).eval_return == reward


def test_files_in_two_folders_each_get_their_own_helper():
    for reward in (2, 3):
        (folder := Path(f"version{reward}")).mkdir()
        (folder / "payments.py").write_text(f"PAY = {reward}")
        source = TEMPLATE.format("return state, PAY, True", "\nfrom payments import PAY")
        (folder / "mine.py").write_text(source)
    assert [steps(f"version{n}/mine.py:Mine")[1].reward.item() for n in (2, 3, 2)] == [2, 3, 2]


class Spring(fastdqn.Env):
    actions = np.int64(2)
    stiffness, substeps, tilt = 4.0, 3, 0.3

    @functools.cached_property
    def interval(self):
        return 0.3 / self.substeps

    def force(self, x):
        return -self.stiffness * x + np.sin(self.tilt)

    def reset(self, rng):
        return torch.tensor(1.0), 0

    def step(self, state, action, rng):
        x, v = state
        before = x
        for _ in range(self.substeps):
            v += self.interval * (self.force(x) + action)
            x += self.interval * v
        return [x, v], x - before, False


@pytest.mark.parametrize(("stiffness", "substeps"), [(4, 3), (2.5, 200)])
def test_helpers_loops_and_augmented_assignment(stiffness, substeps):
    x, v = 1.0, 0.0
    for _ in range(substeps):
        v += 0.3 / substeps * (1 - stiffness * x + math.sin(0.3))
        x += 0.3 / substeps * v
    _, step = steps(Spring, f"stiffness={stiffness}", f"substeps={substeps}", "tilt=0.3:0.3")
    np.testing.assert_allclose([*step.next_obs[0], *step.reward], [x, v, x - 1], rtol=1e-4)


def test_an_init_of_its_own_gets_the_parameters():
    class Heavy(Spring):
        def __init__(self, mass=1.0):
            self.stiffness = 4 / mass

    np.testing.assert_array_equal(steps(Heavy, "mass=2")[1][0], steps(Spring(stiffness=2))[1][0])


def test_noise_is_fresh_and_has_its_distribution():
    source = "return (rng.normal(1, 2), rng.uniform(-1, 3)), rng.integers(5), False"
    first, *taken = steps(written(source), count=5000, length=2)
    for step in taken:
        assert stats.kstest(step.next_obs[:, 0], stats.norm(1, 2).cdf).pvalue > 1e-3
        assert stats.kstest(step.next_obs[:, 1], stats.uniform(-1, 4).cdf).pvalue > 1e-3
        assert stats.chisquare(np.bincount(step.reward.astype(int), minlength=5)).pvalue > 1e-3
    draws = [first[:, 0], *(row for step in taken for row in (*step.next_obs.T, step.reward))]
    assert abs(np.triu(np.corrcoef(draws), 1)).max() < 0.06


def test_a_range_is_drawn_once_for_each_episode_and_stays_hidden():
    env = written("return state, self.gain, False")
    first, *taken = steps(env, "gain=2:4", count=2000, length=4, max_steps=2)
    one, same, other, _ = (step.reward for step in taken)
    assert first.shape == (2000, 2) and (one == same).all() and (one != other).all()
    assert stats.kstest(one, stats.uniform(2, 2).cdf).pvalue > 1e-3


def test_scales_follow_the_units_of_a_task():
    def scales(size, offset, reward):
        source = f"def observe(self, state): return {size} * state[0] + {offset}, 5000.0"
        task = make_task(written(f"return state, {reward}, False", source))
        return *scaling.for_observations(task), scaling.for_rewards(task, None, gamma=0.9)

    center, scale, reward_scale = scales(1000, 30_000, 0.001)
    np.testing.assert_allclose(center, [30_500, 5000], rtol=3e-3)
    np.testing.assert_allclose(scale, [12**0.5 / 1000, 1 / 5000], rtol=0.1)
    assert reward_scale * 0.001 / (1 - 0.9) == pytest.approx(scaling.TYPICAL_RETURN, rel=1e-3)
    assert scales(1, 0, 0)[2] == 1


def test_a_state_that_blows_up_ends_the_run_by_name():
    with pytest.raises(fastdqn.TrainingError, match=r"Mine.*non-finite"):
        train(env=written("v = v * 1e6 + 1"), threads=1, **SMALL)


def test_a_run_resumes_only_with_the_dynamics_that_filled_its_replay():
    train(env=written("x += 0.1 * self.gain"), run_dir="run", **SMALL)
    stored = {path: path.read_bytes() for path in Path("run").glob("**/*.*")}
    written("x += 0.2 * self.gain")
    with pytest.raises(fastdqn.ConfigError, match="has changed since"):
        train(resume="run", total_steps=30_000)
    assert stored == {path: path.read_bytes() for path in stored}
    written("x = x + 0.1  # the same", "def draw(self, canvas, state): canvas.dot(0, 0)")
    ran = command("train", "--resume", "run", "--total-steps", 30_000)
    assert ran.returncode == 0, ran.stderr


def test_an_environment_with_no_time_limit_gets_only_the_one_that_is_given():
    def unlimited():
        return gymnasium.make("MountainCar-v0").unwrapped

    assert [make_task(unlimited, (), limit).max_steps for limit in (None, 300)] == [None, 300]
    assert make_task(written(member="max_steps = None"), (), 30).max_steps == 30
