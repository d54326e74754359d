"""What the `torch` backend needs in order to be replayed as a CUDA graph, shown without a GPU."""

import contextlib
import math
import re
from unittest import mock

import numpy as np
import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from fastdqn.backends import launching
from fastdqn.backends.torch import compile_phase
from fastdqn.kernels.state import State
from fastdqn.kernels.tensors import Iteration

from .cases import BASE, CASES
from .support import Rig, assert_same_state

CPU = torch.device("cpu")
# A build of torch without CUDA cannot index even a fake CUDA tensor.
CARD = torch.device("cuda:0" if torch.version.cuda else "meta")


def rig(settings):
    return Rig(backend="torch", device="cpu", **settings)


def drive(one, act, update, iterations):
    """Run these phases by the rig's own timetable."""
    for updates in one.plan.updates_in(0, iterations):
        act(one.state)
        for _ in range(updates):
            update(one.state)
    return one


@pytest.mark.parametrize("name", CASES)
def test_no_phase_waits_for_the_device(name):
    """Fake tensors raise on a value read by the host, a shape that needs one, or mixed devices."""
    real = rig(CASES[name])
    with FakeTensorMode():
        tensors = real.state.tensors().items()
        state = State(**{k: torch.empty(t.shape, dtype=t.dtype, device=CARD) for k, t in tensors})
        iteration = Iteration(real.plan.program, real.plan.sizes, CARD)
        for phase in (iteration.start, iteration.act, iteration.update):
            phase(state)
        for misuse in (lambda x: int(x[0]), torch.nonzero, lambda x: x + torch.ones(len(x))):
            with pytest.raises(RuntimeError):
                misuse(state.clock)


@pytest.mark.parametrize("name", ["default", "rainbow", "table"])
def test_each_phase_is_one_graph_for_all_iterations_and_agents(name):
    graphs, one = [], rig(CASES[name])
    iteration = Iteration(one.plan.program, one.plan.sizes, CPU)

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    phases = [compile_phase(phase, backend=backend) for phase in (iteration.act, iteration.update)]
    assert_same_state(drive(one, *phases, 12), rig(CASES[name]).run(12))
    drive(rig(CASES[name] | {"seed": 1}), *phases, 4)
    assert len(graphs) == 2


@pytest.mark.parametrize("name", ["clipped", "rainbow"])
def test_nothing_is_frozen_at_capture(name):
    """Like a CUDA graph, a trace keeps only the operations, with any Python value baked in."""
    one, traced_on = rig(CASES[name]), rig(CASES[name] | {"seed": 1, "learning_rate": 0.1}).run(3)
    iteration = Iteration(one.plan.program, one.plan.sizes, CPU)

    def captured(phase):
        graph = make_fx(lambda tensors: phase(State(**tensors)))(traced_on.state.tensors())
        return lambda state: graph(state.tensors())

    # All schedules run to their ends, and the ring fills and wraps.
    drive(one, captured(iteration.act), captured(iteration.update), 40)
    assert_same_state(one, rig(CASES[name]).run(40))


def test_inductor_agrees_and_leaves_the_replay_in_place():
    settings = BASE | {"buffer_size": 2**21, "prioritized": True, "n_step": 2, "hidden": (24,)}
    one = rig(settings)
    iteration = Iteration(one.plan.program, one.plan.sizes, CPU)
    phases = [compile_phase(phase) for phase in (iteration.act, iteration.update)]
    _, sources = run_and_get_code(drive, one, *phases, 9)
    assert_same_state(one, rig(settings).run(9), rtol=2e-3, atol=2e-4)
    assert len(sources) == 2
    for source in sources:
        buffers = re.findall(r"= empty_strided_cpu\(\(([\d, ]*)\)", source)
        sizes = [math.prod(map(int, re.findall(r"\d+", shape))) for shape in buffers]
        loops = [int(end) for end in re.findall(r"for\(.*?<static_cast<int64_t>\((\d+)", source)]
        assert max(sizes) < 10_000 and max(loops) < 10_000


def test_the_loop_replays_few_graphs_for_the_right_work():
    """A list plays CUDA's part: a capture records the launches, and a replay repeats them."""
    one, done, captures = rig(BASE), [], []

    class Graph:
        def replay(self):
            done.extend(self.launches)

    @contextlib.contextmanager
    def capture(graph, *_, **__):
        first = len(done)
        yield
        graph.launches, done[first:] = done[first:], []
        captures.append(graph)

    phases = launching.Phases(*(lambda name=name: done.append(name) for name in "sau"))
    updates = np.array([0] * 300 + [2] * 100 + [2, 3] * 5)
    with mock.patch.object(torch, "cuda", mock.MagicMock(CUDAGraph=Graph, graph=capture)):
        loop = launching.LaunchingLoop(phases, one.plan.sizes, one.state[None], graphs=True)
        loop.prepare({0, 2, 3})
        done.clear()
        count = 0
        while count < len(updates):
            count += loop.run(updates[count:])
    assert "".join(done) == "".join("a" + "u" * number for number in updates)
    assert len(captures) == 6 and max(len(graph.launches) for graph in captures) > 100
