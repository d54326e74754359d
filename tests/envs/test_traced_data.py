"""Tables as data, and states of whole numbers, conditions and vectors."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.backends.choice import candidates
from fastdqn.envs.registry import make_task
from fastdqn.envs.traced import eager
from fastdqn.evaluation import episodes
from fastdqn.gym.single import SingleEnv
from fastdqn.kernels.llvm import jit
from tests.support import SMALL, python, train

TEMPLATE = """\
import collections, functools, types, numpy as np, torch, fastdqn
{before}
class Mine(fastdqn.Env):
    actions, max_steps, gain = 3, 6, 1.0
    def reset(self, rng):
        return {first}
    def step(self, state, action, rng):
        a, b = state
        reward = 0
        {line}
        return (a, b), reward, False
    {member}
"""


def written(line, first="0, 0", before="", member=""):
    Path("mine.py").write_text(TEMPLATE.format(**locals()))
    return "mine.py:Mine"


def rewards(env, count=1, parameters=()):
    """For each step, those of the actions 0, 1 and 2."""
    simulator = make_task(env, parameters).simulator(3, seed=0)
    simulator.reset()
    return [simulator.step(np.arange(3)).reward.tolist() for _ in range(count)]


def played(env, backend):
    return episodes.play(None, make_task(env), 3, 0, candidates(backend, "cpu", 1)[0]).returns


@pytest.fixture
def compared(monkeypatch):
    """Filled if the comparison with eager torch ran to its end and found nothing."""
    agreed, difference = [], eager._difference

    def spy(*args):
        return difference(*args) or agreed.append(True)

    monkeypatch.setattr(eager, "_difference", spy)
    return agreed


def test_numpy_tables_are_read_wherever_they_are_kept(compared):
    before = """
A = np.arange(60).reshape(20, 3)
D, L, N = {"a": A.astype(">f8")}, [A[::-1]], types.SimpleNamespace(a=A.astype(np.uint16))
P = collections.namedtuple("P", "a")(np.broadcast_to(A[1], (5, 3)))
closed = (lambda a: lambda i: a[2, i])(A + 0)
"""
    tables = "A[1]", 'D["a"][1]', "L[0][18]", "N.a[1]", "P.a[4]", "self.own[1]", "self.shared[1]"
    line = " + ".join(f"{table}[action]" for table in (*tables, "np.array([3, 4, 5])"))
    line = f"reward = {line} + closed(action) + A[action].sum(-1) + A.max()"
    env = written(
        line, before=before, member="shared = A\n    def __init__(self): self.own = A + 0"
    )
    assert rewards(env) == [[8 * (3 + i) + (6 + i) + (9 * i + 3) + 59 for i in range(3)]]
    task = make_task(env)
    assert compared and type(task.env.own) is type(task.env.shared) is np.ndarray


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("rows", [10, 100_000])
def test_changed_values_are_used_and_compile_nothing(backend, rows, monkeypatch):
    prices, counts = np.zeros(rows, np.float32), torch.zeros(rows, 2, dtype=torch.int64)

    class Market(fastdqn.Env):
        actions, max_steps = 2, 2

        def reset(self, rng):
            return (0,)

        def step(self, state, action, rng):
            (t,) = state
            return (t + 1,), prices[t + torch.arange(3)].sum() + counts[t][1], False

    assert not played(Market, backend).any()
    monkeypatch.setattr(jit, "_emit", None)
    prices[2], counts.numpy()[1, 1], counts[-1, 0] = 1.5, 7, 2**40
    assert played(Market, backend).tolist() == [10] * 3


def test_a_run_does_not_resume_on_changed_data():
    np.save("data.npy", data := np.ones(100_000))
    env = written("reward = DATA[action]", before="DATA = np.load('data.npy')")
    train(env=env, run_dir="run", threads=1, **SMALL | {"total_steps": 2000})
    assert train(resume="run", total_steps=3000).status == "finished"
    data[77_777] = 2
    np.save("data.npy", data)
    with pytest.raises(fastdqn.ConfigError, match="has changed since"):
        train(resume="run", total_steps=4000)


def test_a_large_table_that_step_changes_is_refused():
    with pytest.raises(fastdqn.ConfigError, match=r"changes A.*\n +A\[777\] \+= 1"):
        make_task(written("A[777] += 1", before="A = np.zeros(100_000)"))


GENERATOR = {
    "first": "torch.tensor([2**24 - 2, 2**32 - 2, 2**63 - 2, -(2**63), 12345]), False",
    "line": "a = torch.cat([a[..., :4] + 1, a[..., 4:] * 6364136223846793005 + 1], -1); b = ~b; "
    "reward = torch.where(b, (a ^ (a >> 45)) & 1023, TABLE[a % 11]).sum(-1)",
    "before": "TABLE = np.arange(11) * 3",
}


def generators_return():
    """In Python's own integers."""
    a, total = [2**24 - 2, 2**32 - 2, 2**63 - 2, -(2**63), 12345], 0
    for step in range(6):
        a = [n + 1 for n in a[:4]] + [a[4] * 6364136223846793005 + 1]
        a = [(n + 2**63) % 2**64 - 2**63 for n in a]
        total += sum(n % 11 * 3 if step % 2 else (n ^ (n >> 45)) & 1023 for n in a)
    return total


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_whole_numbers_stay_exact(backend):
    assert played(written(**GENERATOR), backend).tolist() == [generators_return()] * 3


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_whole_numbers_and_tables_under_triton(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    code = f"from {__name__} import played; print(played({written(**GENERATOR)!r}, 'triton')[0])"
    done = python("-c", code)
    assert done.stdout.strip() == str(float(generators_return())), done.stderr


@pytest.mark.parametrize(
    ("first", "line", "types"),
    [
        ("0, False", "a += 1; b = ~b", (torch.int64, torch.bool)),
        ("0, 0", "a += b; b += 0.5", (torch.float32, torch.float32)),
        ("0.0, False", "a = action; b += action", (torch.float32, torch.int64)),
        ("rng.integers(5).int(), 1", "a <<= 1; b = b.double()", (torch.int32, torch.float32)),
    ],
)
def test_a_value_has_the_widest_type_that_it_is_given(first, line, types):
    found = make_task(written(line, first)).format.dtypes
    assert tuple(dtype.in_torch for dtype in found) == types


@pytest.mark.parametrize(
    ("first", "line", "expected"),
    [
        ("1, 0", "reward = torch.full_like(a, 0.5)", 0.5),
        ("1, 0", "reward = a.masked_fill(a > 0, 0.25) + (b + 0.5).type_as(a)", 0.75),
        ("True, True", "reward = a + b", 2),
        ("True, True", "reward = (action * 0 + 3).to(a.dtype)", 3),
        ("2, 0", "reward = 2**-a", 0.25),
        ("2**10, 0", "reward = a**7 / 2.0**70", 1),
        ("4, 0", "reward = torch.where(b > 0, a // b, 7)", 7),
        ("14, 0", "reward = a.round(decimals=-1)", 10),
        ("torch.tensor(0, dtype=torch.uint8), 0", "reward = a - 1", -1),
        ("torch.zeros(1), 0", "a = a + 1; reward = a + rng.integers(a)", 1),
    ],
)
def test_code_written_for_a_state_of_floats_keeps_its_meaning(first, line, expected):
    assert rewards(written(line, first)) == [[expected] * 3]


def test_only_the_value_concerned_stays_a_float():
    env = written("b += 1; reward = torch.full_like(a, 0.5) + b % 2", "0, 2**30")
    assert [step[0] for step in rewards(env, 2)] == [1.5, 0.5]
    assert "value 0 as float32" in (note := make_task(env).notes[0]) and "mine.py:10" in note


@pytest.mark.parametrize(
    "line",
    [
        "b = b + 1; a = a.roll(1, -1) + (torch.arange(3) == action[:, None]); reward = a[:, 0]",
        "b = b + 1; a = a.roll(1); a[action] += 1; reward = a[0]",
    ],
    ids=["for a batch", "for one"],
)
def test_a_vector_in_the_state(line, compared):
    member = "def legal(self, state): return state[0] >= 0"
    env = written(line, "torch.tensor([0, 0, 5]), 2**40", member=member)
    assert rewards(env, 3, ["gain=1:2"]) == [[6, 5, 5], [1, 0, 1], [1, 1, 1]] and compared


def test_each_entry_of_a_vector_gets_its_own_draw(compared):
    line = "a = rng.normal(a, torch.tensor([1.0, 2.0])); b = rng.choice(CHAIN[b])"
    before = "CHAIN = np.roll(np.eye(4), 1, 1)"
    simulator = make_task(written(line, "torch.zeros(2), 0", before)).simulator(4000, seed=0)
    simulator.reset()
    seen = simulator.step(np.zeros(4000)).next_obs
    np.testing.assert_allclose(np.cov(seen[:, :2].T), [[1, 0], [0, 4]], atol=0.2)
    assert (seen[:, 2] == 1).all() and compared


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("a = a[1:]", fastdqn.ConfigError, r"shape \(3,\) from reset, but \(2,\)"),
        ("reward = a", fastdqn.ConfigError, r"reward: .* shape \(3,\)"),
        ("old = a[0]; a[0] = old + 1; reward = old", fastdqn.ConfigError, "clone"),
        ("a[action + 1] = 1", fastdqn.TrainingError, "mine.py:10: an index is out of range"),
    ],
)
def test_a_mistake_with_a_vector_is_named(line, error, message):
    with pytest.raises(error, match=message):
        rewards(written(line, "torch.zeros(3), 0"))


def test_gymnasium_sets_a_state_exactly():
    env = SingleEnv(written("a += 1; reward = a % 1000", "2**40 + 1, 0.0"))
    env.reset(seed=0)
    assert env.step(0)[1] == (2**40 + 2) % 1000 and env.state.shape == (2,)
    env.state = [10**15 + 7, 0.0]
    assert env.step(0)[1] == 8
