"""What test_triton.py runs in a process that has Triton's interpreter switched on."""

import contextlib
import io
import itertools
import os
from unittest import mock

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import fastdqn
from fastdqn.algorithms import replay
from fastdqn.algorithms.counters import COUNTERS
from fastdqn.backends import torch as eager_backend
from fastdqn.backends import triton as backend
from fastdqn.backends import verification
from fastdqn.backends.choice import candidates
from fastdqn.evaluation import episodes
from fastdqn.kernels import TILE, tree
from fastdqn.kernels.gpu import formulas, lowering, network
from fastdqn.kernels.gpu.launch import Build
from fastdqn.kernels.gpu.spec import DeviceProperties
from fastdqn.kernels.state import TrainState, allocate
from fastdqn.terminal.console import Console
from fastdqn.training import initial_state
from fastdqn.training.seed_batch import SeedBatch
from tests.backends.triton_watch import watched
from tests.cases import BASE, NETWORK_CASES
from tests.kernels import random_programs, test_operations
from tests.support import Rig, assert_same_state

torch.set_num_threads(1)

CPU = torch.device("cpu")
SMALL_CARD = DeviceProperties("small", processors=3, shared_bytes=48 * 1024)
CLOSE = {"rtol": 2e-3, "atol": 2e-4}


@contextlib.contextmanager
def on_card(card=None):
    """Watched launches with that card's block sizes, and no first-use trial."""
    with (
        watched(),
        mock.patch.object(DeviceProperties, "of", return_value=card or DeviceProperties.of(CPU)),
        mock.patch.object(backend, "_verify"),
    ):
        yield


def plan_of(**settings):
    return fastdqn.Trainer(fastdqn.Config(**settings)).plan


def begun(plan, seeds):
    state = allocate(plan.program, plan.sizes, len(seeds), CPU)
    for agent, seed in enumerate(seeds):
        initial_state.initialize(plan, state[agent], seed)
    return state


def parity(settings, iterations, small_card):
    with on_card(SMALL_CARD if small_card else None):
        fused, eager = (Rig(backend=b, device="cpu", **settings) for b in ("triton", "torch"))
        for tensor in (fused.state.env_state, fused.state.actions, fused.state.episode_totals):
            tensor[-1, :, fused.plan.sizes.num_envs % TILE :] = torch.nan
        fused.state.replay.fill_(torch.nan)
        eager.state.replay.fill_(torch.nan)
        assert_same_state(fused.run(iterations), eager.run(iterations), equal_nan=True, **CLOSE)
    assert fused.counters["updates"] > 0 and fused.counters["episodes"] > 0
    assert fused.state.parameters.isfinite().all()


def agents_equal_their_lone_runs():
    plan = plan_of(**NETWORK_CASES["rainbow"] | {"num_envs": 70, "n_step": 2, "max_steps": 2})
    build = Build.of(plan.program, plan.sizes, DeviceProperties.of(CPU))
    together, *alone = states = [begun(plan, seeds) for seeds in ([4, 5], [4], [5])]
    for state in states:
        phases = backend.phases(build, plan.sizes, state)
        with watched():
            for phase in (phases.start, phases.step, phases.step, phases.update, phases.step):
                phase()
    for agent, state in enumerate(alone):
        torch.testing.assert_close(together[agent].tensors(), state[0].tensors(), rtol=0, atol=0)
    assert not torch.equal(together.replay[0], together.replay[1])


def a_deep_tree_is_summed_level_by_level():
    sizes = {"num_envs": 300, "batch_size": 280, "buffer_size": 300 * 300, "total_steps": 3000}
    plan = plan_of(**BASE | sizes | {"prioritized": True, "hidden": (), "n_step": 1})
    state = begun(plan, [0])
    state.counters[0, COUNTERS.places["iteration"]] = 217  # this row straddles 65536 = 16^4
    phases = backend.phases(
        Build.of(plan.program, plan.sizes, DeviceProperties.of(CPU)), plan.sizes, state
    )
    with watched():
        for phase in (phases.start, phases.step, phases.step, phases.update):
            phase()
    starts = tree.level_starts(plan.sizes.capacity)
    levels = state.priority_tree[0].tensor_split(starts[:-1])[1:]
    assert len(levels) == 5 and len(levels[-1].unique()) > 100
    for above, below in itertools.pairwise(levels):
        sums = below.view(-1, 16).sum(1)
        torch.testing.assert_close(above[: len(sums)], sums)


def a_replay_past_two_to_the_31(folder):
    plan = plan_of(**BASE | {"n_step": 1})
    sizes, size = plan.sizes._replace(replay_rows=2**24), plan.algorithm.replay.size
    count = sizes.capacity * size
    assert count > 2**32
    sparse = torch.from_file(os.path.join(folder, "replay"), shared=True, size=count)
    ours, theirs = (
        TrainState(begun(plan, [0]).tensors() | {"replay": sparse.view(1, -1, size)})
        for _ in range(2)
    )
    for state in (ours, theirs):
        state.counters[0, COUNTERS.places["replay_rows"]] = sizes.replay_rows
        state.counters[0, COUNTERS.places["iteration"]] = 300 * sizes.replay_rows - 1  # past 2^32
    phases = backend.phases(Build.of(plan.program, sizes, DeviceProperties.of(CPU)), sizes, ours)
    eager = eager_backend.phases(plan.program, sizes, theirs, 1, compiled=False)
    last_row = ours.replay[0, -sizes.num_envs :]
    with watched():
        phases.start(), phases.step()
        written = last_row.clone()
        eager.start(), eager.step()
        torch.testing.assert_close(written, last_row, **CLOSE)
        slots = replay.sample_uniformly(
            COUNTERS.unpack(theirs.counters[0]), None, torch.arange(sizes.batch_size).int()
        ).long()
        assert (slots * size > 2**31).any()
        ours.replay[0, slots] = written[: len(slots)]
        phases.update(), eager.update()
    torch.testing.assert_close(ours.parameters, theirs.parameters, **CLOSE)
    assert torch.equal(ours.counters, theirs.counters)


def play(env, count, max_steps):
    plan = plan_of(env=env, hidden=(70, 9), max_steps=max_steps)
    policy = plan.policy(begun(plan, [3]).parameters[0, 0].numpy(), plan.start.scales, 0)
    with on_card(SMALL_CARD):
        return [
            episodes.play(policy, plan.task, count, 5, candidates(name, "cpu", 1)[0])
            for name in ("triton", "torch")
        ]


@triton.jit
def _apply(inputs, out, formula: tl.constexpr, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    tl.store(out + lanes, formula(*[(tl.load(x + lanes),) for x in inputs])[0][0])


def _by_triton(formula, inputs):
    out = torch.full((test_operations.LANES,), 77, dtype=formula.outputs[0].dtype.in_torch)
    with np.errstate(all="ignore"):
        _apply[(1,)](tuple(inputs), out, formulas.to_triton(formula), len(out))
    return out


@triton.jit
def _apply_all(inputs, tables, outputs, formula: tl.constexpr, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    results = formula(*[(tl.load(x + lanes),) for x in inputs], *tables)
    for number in tl.static_range(len(outputs)):
        tl.store(outputs[number] + lanes, results[number][0])


def _all_by_triton(formula, inputs):
    lanes = random_programs.LANES
    outputs = [torch.full((lanes,), 77, dtype=group.dtype.in_torch) for group in formula.outputs]
    with np.errstate(all="ignore"):
        tables = tuple(table.entries for table in formula.tables)
        _apply_all[(1,)](tuple(inputs), tables, tuple(outputs), formulas.to_triton(formula), lanes)
    return outputs


def operations():
    """The checks of the other printers, with Triton's in the place of LLVM's."""
    t = test_operations
    with mock.patch.object(t, "by_llvm", side_effect=_by_triton) as used:
        for name in f"{t.BOTH_1} {t.FLOAT_1}".split():
            t.test_one_float(name)
        for name in f"{t.BOTH_2} {t.FLOAT_2}".split():
            t.test_two_floats(name)
        for name in t.EXPRESSIONS:
            t.test_float_expressions(name)
        for name in f"{t.BITWISE} add minimum eq".split():
            t.test_conditions(name)
        t.test_pow(), t.test_sine_and_cosine_far_from_zero("sin")
        t.test_integers(torch.int32), t.test_integers(torch.int64)
    assert used.call_count > len(t.EXPRESSIONS)  # or LLVM was checked again, in Triton's name
    for seed in range(8):
        random_programs.Program(seed).check(_all_by_triton)


def _one_update():
    plan = plan_of(**BASE | {"n_step": 1})
    state = begun(plan, [0])
    phases = backend.phases(Build.of(plan.program, plan.sizes, SMALL_CARD), plan.sizes, state)
    with watched():
        phases.start(), phases.step(), phases.update()


def the_watch_sees_races():
    """The kernels pass as they are, and fail once printed with a fault."""
    _one_update()
    line = lowering.Kernel.line
    faults = {
        "lacks a barrier": ("tl.debug_barrier()", "pass"),
        "blocks of act race": (
            "workspaces + (seed * tl.num_programs(0) + block)",
            "workspaces + 0",
        ),
    }
    for message, (right, wrong) in faults.items():

        def spoilt(self, text, right=right, wrong=wrong):
            line(self, text.replace(right, wrong))

        Build.kernels.cache_clear()
        with (
            mock.patch.object(lowering.Kernel, "line", spoilt),
            pytest.raises(Exception, match=message),
        ):
            _one_update()
    Build.kernels.cache_clear()


def _truncated(left, right, total, P):
    """A product as tensor cores take it in TF32, which the interpreter does not imitate."""
    left, right = (
        (x.to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
        for x in (left, right)
    )
    return tl.dot(left, right, total)


def trial_under_rounding(name, seed, tied):
    """The trial's verdict on right kernels that round differently from torch."""
    plan = plan_of(**NETWORK_CASES[name] | {"hidden": (24, 20)})
    state = allocate(plan.program, plan.sizes, 1, CPU)
    initial_state.make_valid(plan, state[0], seed)
    if tied:  # all actions are equal but for rounding
        for values in plan.network.layers[-1].split(state.parameters[0, 0]):
            values[:] = values[..., :1] * (
                1 + 1e-4 * torch.randn(values.shape, generator=torch.Generator().manual_seed(seed))
            )
    build = Build.of(plan.program, plan.sizes, DeviceProperties.of(CPU))
    with (
        watched(),
        mock.patch.object(network, "_dot", _truncated),
        mock.patch.object(verification, "ATTEMPTS", verification.ATTEMPTS if tied else 1),
    ):
        return verification.disagreement(plan.program, state, lambda *a: backend.phases(build, *a))


def first_uses(folder):
    """What `auto` picks and says, and how often it runs the trial, as kernels go wrong."""
    plan = plan_of(**BASE | {"hidden": (8,), "n_step": 1})
    choices = [*candidates("triton", "cpu", 1), *candidates("torch", "cpu", 1)]
    right = network.backward

    def swapped(flat, gradient, again, features, *rest):
        right(flat, gradient, again, features + 1, *rest)

    def use(cache, backward):
        said = io.StringIO()
        with (
            mock.patch.dict(os.environ, FASTDQN_CACHE_DIR=os.path.join(folder, cache)),
            mock.patch.object(network, "backward", backward),
            mock.patch.object(
                verification, "disagreement", wraps=verification.disagreement
            ) as trials,
            watched(),
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
        ):
            name = SeedBatch(plan, choices, 1, Console(quiet=False)).choice.name
        return name, trials.call_count, said.getvalue()

    broken = mock.Mock(side_effect=OSError("no room"))
    uses = [("a", broken), ("a", right), ("a", right), ("b", swapped), ("b", swapped)]
    return [use(*each) for each in uses]
