"""A user's code gives torch's result, or is refused or stopped with its line."""

import importlib.util
import random
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import fastdqn
from fastdqn.backends.choice import candidates
from fastdqn.envs.built_in.mountain_car import MountainCar
from fastdqn.envs.registry import make_task
from fastdqn.envs.traced import eager
from fastdqn.envs.traced.simulator import TensorSimulator
from fastdqn.evaluation import episodes
from fastdqn.gym.single import SingleEnv
from fastdqn.gym.vector import VectorEnv
from tests.forking import forked
from tests.support import SMALL, Rig, train

TEMPLATE = """\
import collections, functools, itertools, math, os, random, types
import types

import numpy as np, torch, torch.nn.functional as F, fastdqn
TABLE = torch.tensor([1.0, 5.0, 9.0])
{before}
class Mine(fastdqn.Env):
    actions, max_steps, gain = 3, 20, 1.0
    def reset(self, rng):
        return rng.uniform(), 0.0
    def step(self, state, action, rng):
        x, t = state
        reward, done = 0.0, False
        {line}
        return (x, t + 1), reward, done
    {member}
"""


def written(line="pass", before="", member=""):
    Path("mine.py").write_text(TEMPLATE.format(line=line, before=before, member=member))
    return "mine.py:Mine"


def at(line):
    """A pattern for a message that shows `line`."""
    return rf"mine\.py:\d+: .*\n +{re.escape(line)}(\n|$)"


def rewards(env, *parameters):
    simulator = make_task(env, parameters).simulator(3, seed=0)
    simulator.reset()
    return simulator.step(np.arange(3)).reward


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("torch.tensor([10_000, 60_000, 7])[action] * 50_000 / 1e9", [0.5, 3, 0.00035]),
        ("action * 2**31 // 2**30", [0, 2, 4]),
        ("rng.integers(1) + (action << 40 >> 39)", [0, 2, 4]),
        ("torch.tensor(10.0).where(action == 1, -1.0)", [-1, 10, -1]),
        ("TABLE[action - 3] + 10 * TABLE[-1 - action]", [91, 55, 19]),
        ("torch.tensor([0, 1, 200], dtype=torch.uint8)[action] - 1", [255, 0, 199]),
        ("action * (2 if torch.is_tensor(x) and isinstance(t, torch.Tensor) else 3)", [0, 2, 4]),
        ("action * (2 if hasattr(x, 'kind') else 3)", [0, 3, 6]),
        ("(action.to(torch.float64) + 1e12).log() * 1e12 - math.log(1e12) * 1e12 > 0.5", [0, 1, 1]),
        ("torch.from_numpy(np.array([0.1, 0.2, 0.3]))[action].exp()", np.exp([0.1, 0.2, 0.3])),
        ("torch.round(action / 3, decimals=1)", [0, 0.3, 0.7]),
        ("2**action + rng.integers(t + 1)", [1, 2, 4]),
        ("1 - (action > 0)", [1, 0, 0]),
        ("torch.exp(-95.0 - action) > 0", [1, 1, 1]),
    ],
)
def test_the_result_is_torchs(expression, expected):
    np.testing.assert_allclose(rewards(written(f"reward = {expression}")), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "line",
    [
        "F.relu(x, inplace=True)",
        "F.relu(x, True)",
        "torch.add(x, 1, out=t)",
        "np.add(x, 1, where=x > 0)",
        "np.multiply(x, 2, out=t)",
        "np.add.reduce(x)",
        "reward = x.ndim == 0",
        "reward = x.half()",
        "reward = action // 0",
        "reward = TABLE[action + 3]",
        "reward = rng.integers(0)",
        "reward = rng.integers(2.5)",
    ],
)
def test_what_cannot_be_honoured_is_refused(line):
    with pytest.raises(fastdqn.ConfigError, match=at(line)):
        make_task(written(line))


@pytest.mark.parametrize(
    "line",
    [
        "reward = TABLE[action + 1]",
        "reward = TABLE[action - 4]",
        "reward = TABLE[action * 2**32]",
        "reward = TABLE[(x / t).long()]",
        "reward = 6 % action",
        "reward = torch.sin(action * 1e20)",
        "reward = action * 1e30 % 7",
        "reward = rng.integers(action)",
        "reward = rng.integers(x + 1)",
    ],
)
def test_what_has_no_result_stops_the_run(line):
    with pytest.raises(fastdqn.TrainingError, match=at(line)):
        rewards(written(line))


def test_a_whole_number_that_the_state_would_round_stops_the_run():
    assert not rewards(written("x = action * 2**25")).any()
    with pytest.raises(fastdqn.TrainingError, match=r"mine.py:\d+: value 0 of the state .* 2\^24"):
        rewards(written("x = action + 2**24"))


LATE = "reward = TABLE[(t > 600).long() * 3]"  # beyond the steps that measure the scales


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_late_index_stops_training_and_evaluation(backend):
    env = written(LATE, member="max_steps = 700")
    settings = SMALL | {"num_envs": 2, "total_steps": 2000, "learning_starts": 1300}
    with pytest.raises(fastdqn.TrainingError, match=at(LATE)):
        train(env=env, backend=backend, device="cpu", threads=1, **settings)
    with pytest.raises(fastdqn.TrainingError, match=f"evaluation: .*{at(LATE)}"):
        episodes.play(None, make_task(env), 3, 0, candidates(backend, "cpu", 1)[0])


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_an_index_in_the_first_reset_stops_evaluation(backend):
    member = "def reset(self, rng): return TABLE[rng.integers(4)], 0"
    task = make_task(written("done = True", member=member))
    with pytest.raises(fastdqn.TrainingError, match=at(member)):
        episodes.play(None, task, 50, 0, candidates(backend, "cpu", 1)[0])


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_an_index_stops_the_triton_backend(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    env = written(line := "reward = TABLE[t.long()]")
    code = (
        "from fastdqn.evaluation import episodes; from fastdqn.backends.choice import candidates; "
        "from fastdqn.envs.registry import make_task; "
        f"episodes.play(None, make_task({env!r}), 3, 0, candidates('triton', 'cpu', 1)[0])"
    )
    assert re.search(f"TrainingError: .*{at(line)}", forked("-c", code).stderr)


def test_a_check_has_one_number_whoever_asks_for_the_formula():
    class Steep(MountainCar):
        gravity = 0.003

    task = make_task(Steep)
    task.simulator(1, 0)
    episodes.play(None, task, 1, 0, candidates("torch", "cpu", 1)[0])
    assert len(task.faults._numbers) == 1


def test_gymnasium_wrappers_stop_too():
    env = written(line := "reward = TABLE[action + 1]")
    single, vector = SingleEnv(env), VectorEnv(env, 2)
    tensors = TensorSimulator(vector.task, 2, AutoresetMode.NEXT_STEP, torch.device("cpu"))
    single.reset(), vector.reset(), tensors.start(0)
    assert single.step(1)[1] == 9 and vector.step([0, 1])[1].tolist() == [5, 9]
    for step, action in ((single.step, 2), (vector.step, [0, 2]), (tensors.advance, [2, 0])):
        with pytest.raises(fastdqn.TrainingError, match=at(line)):
            step(torch.tensor(action))


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_steps_that_do_not_count_stop_nothing(backend):
    env = written(
        "reward, done = TABLE[t.long()] + 1 // (x > 0).long(), (t >= 2) | (rng.uniform() < 0.3)",
        member="def success(self, s, reward, done): return TABLE[(~done) * 7] > 0",
    )
    rig = Rig(env=env, backend=backend, device="cpu", **SMALL | {"num_envs": 5}).run(12)
    assert not rig.plan.algorithm.episode_totals.unpack(
        rig.state.episode_totals[0, :, :5]
    ).faults.any()
    played = episodes.play(None, make_task(env), 37, 0, candidates(backend, "cpu", 1)[0])
    assert set(played.lengths) == {1, 2, 3}
    single, vector = SingleEnv(env), VectorEnv(env, 5)
    single.reset(seed=0), vector.reset(seed=0)
    for _ in range(9):
        single.step(0), vector.step(np.zeros(5, int))


def test_a_finished_episodes_environment_stops_nothing():
    task = make_task(written("reward, done = 1 // action, rng.uniform() < 0.5"))

    class Ones:
        info = types.SimpleNamespace(history=1)

        def flat_act(self, observations, legal):
            return np.ones(len(observations), int)

    assert episodes.play_stepwise(Ones(), task, 20, 0, lambda _: None).lengths.max() > 1


STATEFUL = [
    ("D = {'fuel': 10}", "D['fuel'] -= 1"),
    ("SEEN = []", "SEEN.append(x)"),
    ("TANK = types.SimpleNamespace(fuel=10)", "TANK.fuel -= 1"),
    ("class Tank: __slots__ = ['fuel']\nT = Tank(); T.fuel = 9", "T.fuel -= 1"),
    ("count = 0\ndef tick():\n    global count\n    {}", "count += 1", "tick()"),
    (
        "def make(n=0):\n  def f():\n    nonlocal n\n    {}\n  return f\nf = make()",
        "n += 1",
        "f()",
    ),
    ("def f(seen=[]):\n    {}", "seen.append(1)", "f()"),
    ("", "type(self).gain += 1"),
    ("", "TABLE[0] += 1"),
    ("A = np.zeros(3)", "A[1] += 1"),
    ("Q = collections.deque([1, 2, 3])", "Q.rotate()"),
    ("I = itertools.count()", "reward = next(I) > 50"),
    ("I = itertools.cycle([0, 0, 0]); [next(I) for _ in 'abcd']", "reward = next(I)"),
    ("I = iter([0] * 99 + [1])", "reward = next(I)"),
    ("I = (n > 90 for n in range(99))", "reward = next(I)"),
    ("@functools.cache\ndef tank(): return [9]", "tank()[0] -= 1"),
    *(
        (before, f"reward = float({draw} < 1e-9)")
        for before, draw in [
            ("", "random.random()"),
            ("", "np.random.rand()"),
            ("", "torch.rand(())"),
            ("R = random.Random(0)", "R.random()"),
            ("R = {'mine': np.random.default_rng(0)}", "R['mine'].random()"),
            ("draw = np.random.default_rng(0).random", "draw()"),
            ("R = np.random.RandomState(0)", "R.rand()"),
            ("R = torch.Generator()", "torch.rand((), generator=R)"),
            ("", "np.random.default_rng().random()"),
            ("", "random.Random().random()"),
            ("", "random.SystemRandom().random()"),
        ]
    ),
]


@pytest.mark.parametrize("case", STATEFUL, ids=[case[1] for case in STATEFUL])
def test_python_state_and_other_generators_are_refused(case):
    before, line, *caller = case
    env = written(caller[0], before.format(line)) if caller else written(line, before)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    with pytest.raises(fastdqn.ConfigError, match=at(line)):
        make_task(env)
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize(
    "member",
    [
        "def observe(self, state): D['n'] += 1; return state",
        "def success(self, *ending): return random.random() < 1e-9",
        "def statistics(self, state): D['n'] += 1; return {}",
        "def reset(self, rng): self.started = True; return 0, 0",
    ],
)
def test_every_method_is_watched(member):
    with pytest.raises(fastdqn.ConfigError, match=at(member)):
        make_task(written(before="D = {'n': 0}", member=member))


def test_a_cached_draw_is_refused():
    member = "lucky = functools.cached_property(lambda self: random.random() < 1e-9)"
    with pytest.raises(fastdqn.ConfigError, match="draws from `random`"):
        make_task(written("reward = self.lucky", member=member))


def test_state_that_reset_puts_back_is_refused():
    member = "def reset(self, rng): D['first'] = True; return 0, 0"
    with pytest.raises(fastdqn.ConfigError, match=r"changes D.*\n.*D\['first'\] = False"):
        make_task(written("reward = D['first']; D['first'] = False", "D = {}", member))
    member = "tank = functools.cached_property(lambda self: [9])"
    with pytest.raises(fastdqn.ConfigError, match=r"changes self\.tank"):
        make_task(written("self.tank[0] -= 1", member=member))


@pytest.mark.parametrize(
    ("line", "before", "member"),
    [
        ("reward = f(2) + f(0)", "f = functools.lru_cache(1)(lambda n: n * 1.0)", ""),
        ("reward = MEMO.setdefault('k', 2)", "MEMO = {}", ""),
        ("reward = self.two", "", "two = functools.cached_property(lambda self: 2)"),
        ("reward = self.two", "", "def __init__(self): self.two = 2 + np.random.rand() // 1"),
        ("reward = 2 + np.random.default_rng(0).random() // 1", "", ""),
        ("LOG.warning('traced'); reward = 2", "import logging; LOG = logging.getLogger('m')", ""),
        ("reward = 2 * N.cdf(math.inf)", "import scipy.stats; N = scipy.stats.norm()", ""),
        ("seen = []; seen.append(2); reward = seen[0]", "", ""),
    ],
)
def test_caches_and_constants_are_not_state(line, before, member):
    assert rewards(written(line, before, member)).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("return step.reward * (random.random() > 1e-9)", fastdqn.ConfigError),
        ("SEEN.append(1); return step.reward", fastdqn.ConfigError),
        ("return TABLE[step.action + 1]", fastdqn.TrainingError),
        ("return TABLE[(step.steps > 600).long() * 3]", fastdqn.TrainingError),
    ],
)
def test_shaping_is_held_to_the_same(line, error):
    env = written(before=f"SEEN = []\ndef shape(step):\n    {line}", member="max_steps = 700")
    settings = SMALL | {"num_envs": 2, "total_steps": 2000, "learning_starts": 1300}
    with pytest.raises(error, match=at(line)):
        train(env=env, shaping="mine.py:shape", threads=1, **settings)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reward = (t > 15) * (1 if type(x).__name__ == 'Symbol' else 2)", "the reward is 1 "),
        ("try: x.sum()\n        except Exception: done = x > 0.9", "when compiled"),
    ],
)
def test_code_that_differs_from_its_eager_self_is_refused_before_training(line, message):
    with pytest.raises(fastdqn.ConfigError, match=message):
        fastdqn.Trainer(fastdqn.Config(env=written(line)))


@pytest.mark.parametrize(
    "line",
    [
        "for _ in range(60): x = torch.sin(math.pi * x)",
        "x = torch.frac(torch.sin(x * 12.9898 + action).abs() * 43758.5453)",
        "reward = (torch.tanh(torch.atanh(t / 32)) * 32).floor(); done = t.log().exp() > t",
        "reward = (torch.cos(t * math.pi / 3) >= 0.5) & (torch.tan(t * math.pi / 4) <= 1)",
        "old = x; x += 1; x *= 0.5; reward = x - old",
        "reward = np.where(np.sin(x) > 0.5, np.float64(2) * self.gain, np.clip(t, 0, 3))",
    ],
)
def test_chaos_and_thresholds_are_compared_and_pass(line, monkeypatch):
    finished, compare = [], eager.compare

    def spy(compiled, inputs, run):
        compare(compiled, inputs, lambda **given: finished.append(run(**given)) or finished[-1])

    monkeypatch.setattr(eager, "compare", spy)
    make_task(written(line), ["gain=1:2"]).verify()
    assert finished


def test_simulators_need_no_llvm(monkeypatch):
    def steps():
        simulator = make_task(written("reward = TABLE[action] * x")).simulator(5, seed=3)
        return [simulator.reset(), *(simulator.step(np.arange(5) % 3) for _ in range(21))]

    compiled = steps()
    monkeypatch.setitem(sys.modules, "fastdqn.kernels.llvm.elementwise", None)
    np.testing.assert_equal(steps(), compiled)


def test_the_torch_backend_trains_without_llvm():
    settings = SMALL | {"backend": "torch", "device": "cpu", "total_steps": 2000, "quiet": True}
    settings |= {"updates_per_step": 0.2, "n_step": 1}
    code = (
        "import sys; sys.modules['numba'] = sys.modules['llvmlite'] = None; import fastdqn; "
        f"fastdqn.Trainer(fastdqn.Config(env={written()!r}, **{settings})).run()"
    )
    done = forked("-c", code)
    assert done.returncode == 0, done.stderr
