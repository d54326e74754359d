"""Machines on which the best backend cannot run. The GPU is a mock, and fails as real ones do."""

import contextlib
import warnings
from unittest import mock

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed

import fastdqn
from fastdqn.backends import choice
from fastdqn.backends.choice import candidates, first_that_works
from fastdqn.experiments.ranks import Rank
from fastdqn.kernels.devices import Device
from fastdqn.kernels.state import allocate
from fastdqn.training import memory, seed_batch
from tests.forking import forked
from tests.support import SMALL, train

BRIEF = SMALL | {"total_steps": 64 * 30}
CHAIN = [
    "triton cuda:0",
    "torch cuda:0",
    "uncompiled torch cuda:0",
    "numba cpu",
    "torch cpu",
]


@pytest.fixture
def current(monkeypatch):
    """Makes torch find four GPUs. Gives the stack of the indices that have been made current."""
    stack = []

    @contextlib.contextmanager
    def device_index(index):
        stack.append(index)
        try:
            yield
        finally:
            stack.pop()

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**34, 2**35))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    monkeypatch.setattr(torch.accelerator, "device_index", device_index)
    return stack


def names(choices):
    return [f"{one.label} {one.device}" for one in choices]


@pytest.mark.parametrize(
    ("backend", "device", "expected"),
    [
        ("auto", "auto", CHAIN),
        ("auto", "cuda", CHAIN[:3]),
        ("auto", "cpu", CHAIN[3:]),
        ("torch", "auto", [*CHAIN[1:3], CHAIN[4]]),
        ("torch", "cuda", CHAIN[1:3]),
        ("triton", "auto", CHAIN[:1]),
        ("numba", "auto", CHAIN[3:4]),
    ],
)
def test_nothing_that_was_named_is_given_up(current, backend, device, expected):
    assert names(candidates(backend, device, 1)) == expected


@pytest.mark.parametrize("failures", range(5))
def test_the_choice_that_works_knows_why_each_before_it_failed(current, failures):
    tried, said = [], []

    def attempt(one):
        assert current == ([0] if one.device.type == "cuda" else [])
        tried.append(one)
        if len(tried) <= failures:
            raise RuntimeError(f"fault {len(tried)}\nand details")
        return one

    found = first_that_works(candidates("auto", "auto", 1), attempt, said.append)
    assert names(tried) == CHAIN[: failures + 1] and found is tried[-1]
    story = found.reason.split("; ")
    assert story[0] == "found a GPU" and len(story) == failures + 1 == len(said) + 1
    for number, (part, line) in enumerate(zip(story[1:], said, strict=True)):
        assert part.startswith(f"the {tried[number].label} backend") and line.startswith(part)
        assert part.endswith(f"(RuntimeError: fault {number + 1})")


def test_if_all_fail_each_cause_is_named_without_its_wrapping(current):
    missing = RuntimeError("Failed to find C compiler")
    faults = [BackendCompilerFailed(print, missing, None), RuntimeError("out of memory")]
    with pytest.raises(fastdqn.ConfigError, match=r"find C compiler\); the uncompiled .* memory"):
        first_that_works(candidates("torch", "cuda", 1), mock.Mock(side_effect=faults), print)


def test_a_rank_probes_and_takes_only_its_own_gpu(current, monkeypatch):
    monkeypatch.setattr(choice, "_probe", probe := mock.Mock())
    placed = Rank(6, 8, 6).placed(candidates("auto", "auto", 1), "auto")
    assert names(placed) == [name.replace(":0", ":2") for name in CHAIN]
    probe.assert_called_once_with(Device("cuda", 2))


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("broken", ["kernels", "memory query"])
def test_a_gpu_that_does_not_work_leaves_the_job_to_the_cpu(
    current, broken, seeds, monkeypatch, capsys
):
    ones = torch.ones

    def without_kernels(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernels")
        return ones(*shape, device=device, **options)

    if broken == "kernels":
        monkeypatch.setattr(torch, "ones", without_kernels)
    else:
        failure = RuntimeError("CUDA error: no memory query")
        monkeypatch.setattr(torch.cuda, "mem_get_info", mock.Mock(side_effect=failure))
    result = fastdqn.Trainer(fastdqn.Config(num_seeds=seeds, **BRIEF)).run()
    assert [(run.backend, run.device) for run in result.runs.values()] == [("numba", "cpu")] * seeds
    assert (
        f"cuda:0 cannot be used (RuntimeError: CUDA error: no {broken})" in capsys.readouterr().out
    )


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_gpu_that_fails_every_backend_leaves_the_job_to_numba(current, seeds, monkeypatch):
    def on_the_cpu_only(program, sizes, agents, device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: launch failure")
        return allocate(program, sizes, agents, device)

    monkeypatch.setattr(choice, "_probe", lambda _: None)
    monkeypatch.setattr(memory, "available", lambda _: 2**34)
    monkeypatch.setattr(seed_batch, "allocate", on_the_cpu_only)
    runs = train(num_seeds=seeds, **BRIEF).runs.values()
    assert [(run.backend, run.device) for run in runs] == [("numba", "cpu")] * seeds
    assert all(run.backend_reason.count("launch failure") == 3 for run in runs)


def test_a_named_gpu_that_does_not_work_is_refused(current, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", mock.Mock(side_effect=RuntimeError("busy")))
    with pytest.raises(fastdqn.ConfigError, match=r"cuda:0 cannot be used \(RuntimeError: busy"):
        fastdqn.Trainer(fastdqn.Config(device="cuda"))


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_driver_that_torch_warns_of_is_the_reason(backend, monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: the driver is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    first = candidates(backend, "auto", 1)[0]
    assert first.device.type == "cpu" and "the driver is too old" in first.reason


def test_blocks_that_torch_has_cached_are_free(current, monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 200)
    assert memory.available(Device("cuda", 0)) == 2**34 + 500


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_torch_trains_resumes_and_evaluates_without_llvm(backend):
    ran = forked(
        "-c",
        f"""
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
import fastdqn
from fastdqn.kernels.devices import CPU, Device

machine = dict(backend={backend!r}, device="cpu")
for env in ("CartPole-v1", "FrozenLake-v1"):
    settings = dict(num_envs=4, learning_starts=40, eval_episodes=2, max_steps=9, eval_every=0)
    settings |= dict(env=env, total_steps=120, updates_per_step=1, n_step=2)
    run = fastdqn.Trainer(fastdqn.Config(**settings, **machine)).run()
    run = fastdqn.Trainer(fastdqn.Config(resume=run.run_dir, total_steps=160, **machine)).run()
    assert (run.backend, run.env_steps) == ("torch", 160)
    fastdqn.evaluate_policy(run.run_dir, episodes=2, **machine)
""",
    )
    assert ran.returncode == 0, ran.stderr
    assert ("the numba backend cannot run" in ran.stdout) == (backend == "auto")
