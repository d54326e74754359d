"""What only a card can show. With TRITON_INTERPRET=1, a few of the cases rehearse on the CPU."""

import os
from unittest import mock

import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.backends import uncompiled
from fastdqn.backends.choice import candidates
from fastdqn.evaluation import episodes
from tests.cases import BASE, CASES, NETWORK_CASES
from tests.support import Rig, assert_same_state, train

REHEARSAL = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = [] if REHEARSAL else pytest.mark.gpu

DEVICE = "cpu" if REHEARSAL else "cuda"
CLOSE = {"rtol": 2e-3, "atol": 2e-4}
# On a card: several rounds of blocks, and more iterations than one graph holds.
ENVS, BATCH, ITERATIONS = (5, 5, 4) if REHEARSAL else (40_001, 20_001, 150)
BUSY = BASE | {"num_envs": ENVS, "batch_size": BATCH, "total_steps": ENVS * ITERATIONS}
BUSY |= {"buffer_size": ENVS * 9, "prioritized": True, "max_grad_norm": 1.0, "eval_episodes": 4}
BUSY |= {"backend": "triton", "device": DEVICE, "max_steps": 3, "n_step": 2, "eval_every": 0}


@pytest.fixture(autouse=True)
def _no_trial_is_remembered(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FASTDQN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.mark.skipif(REHEARSAL, reason="too long for the interpreter")
def test_auto_picks_triton_and_solves_mountain_car():
    result = train()
    assert result.backend == "triton" and result.eval_return > -110


def test_a_seed_gives_the_same_bits_with_and_without_graphs():
    replayed, launched = Rig(**BUSY).run(ITERATIONS), Rig(**BUSY)
    for updates in launched.plan.timetable.updates_in(0, ITERATIONS):
        launched.loop._launch(updates, 1)
    assert_same_state(replayed, launched)


def test_a_resumed_run_and_a_seed_of_a_group_equal_the_lone_run():
    half = {"total_steps": BUSY["total_steps"] // 2, "schedule_steps": BUSY["total_steps"]}
    train(**BUSY, run_dir="lone")
    train(**BUSY | half, run_dir="halves")
    train(resume="halves", **{name: BUSY[name] for name in ("total_steps", "backend", "device")})
    train(**BUSY, num_seeds=2, run_dir="group")
    lone, *others = (fastdqn.load(run, "last") for run in ("lone", "halves", "group/seed-0"))
    for other in others:
        np.testing.assert_equal(other.layers, lone.layers)


def test_evaluation_agrees_with_torch():
    plan = Rig(backend="torch", device="cpu", **NETWORK_CASES["plain"] | {"max_steps": 12}).plan
    weights = np.random.default_rng(0).normal(size=plan.network.size).astype(np.float32)
    policy = plan.policy(weights, plan.start.scales, 0)
    fused, eager = (
        episodes.play(policy, plan.task, ENVS, 0, candidates(*where, 1)[0])
        for where in (("triton", DEVICE), ("torch", "cpu"))
    )
    assert np.mean(fused.lengths == eager.lengths) > 0.99


def assert_learns_alike(rig, settings, iterations):
    """`rig` agrees with eager torch on the CPU, in its state and in how far its weights moved."""
    reference = Rig(backend="torch", device="cpu", **settings)
    before = reference.state.parameters[0].clone()
    assert_same_state(rig.run(iterations), reference.run(iterations), **CLOSE)
    # A few updates may move the weights by less than the tolerance of the whole state.
    found, expected = (one.state.parameters[0].cpu() - before for one in (rig, reference))
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("name", ["rainbow"] if REHEARSAL else list(NETWORK_CASES)[::-1])
def test_triton_and_torch_agree_over_whole_iterations(name, monkeypatch):
    from fastdqn.kernels.gpu import launch, spec

    # TF32 would tip some near ties, and the two runs would then part.
    monkeypatch.setattr(spec, "QUICK", spec.EXACT)
    precisions, run = set(), launch.Launch.__call__

    def watched(self):
        precisions.update([self.arguments["NETWORK"].precision])
        run(self)

    monkeypatch.setattr(launch.Launch, "__call__", watched)
    fused = Rig(backend="triton", device=DEVICE, **NETWORK_CASES[name])
    assert precisions == {spec.EXACT}
    assert_learns_alike(fused, NETWORK_CASES[name], min(ITERATIONS, 12))


@pytest.mark.skipif(REHEARSAL, reason="a CPU has no graphs; test_torch_graph.py stands in")
@pytest.mark.parametrize("name", ["default", "table"])
@pytest.mark.parametrize("compiler", ["working", "missing"])
def test_torch_graphs_agree_with_eager_torch_and_repeat_their_bits(name, compiler, monkeypatch):
    if compiler == "missing":
        monkeypatch.setattr(torch, "compile", mock.Mock(side_effect=RuntimeError("no compiler")))
    fallback = mock.Mock(wraps=uncompiled.build)
    monkeypatch.setattr(uncompiled, "build", fallback)
    graphed, again = (Rig(backend="torch", device="cuda", **CASES[name]) for _ in range(2))
    assert fallback.called == (compiler == "missing") and graphed.loop._graphs
    assert_learns_alike(graphed, CASES[name], 20)
    assert_same_state(graphed, again.run(20))


@pytest.mark.skipif(REHEARSAL or torch.cuda.device_count() < 2, reason="needs two cards")
def test_a_second_card_gives_the_same_bits():
    assert_same_state(*(Rig(**BUSY | {"device": f"cuda:{n}"}).run(ITERATIONS) for n in range(2)))
