"""What the `torch` backend needs in order to be replayed as a CUDA graph, shown without a GPU."""

import contextlib
import math
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch._inductor import config as inductor_config
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastdqn.backends import launching, uncompiled
from fastdqn.backends import torch as torch_backend
from fastdqn.backends.torch import compile_phase
from fastdqn.kernels.network import Network
from fastdqn.kernels.torch.lowering import lower
from fastdqn.kernels.torch.network import Passes
from tests.cases import BASE, CASES
from tests.networks.custom import stochastic, with_statistics
from tests.networks.modules import ON_CART_POLE
from tests.support import Rig, assert_same_state

CASES = CASES | {"every-layer": ON_CART_POLE, "module": ON_CART_POLE | {"network": with_statistics}}
CPU = torch.device("cpu")
# A build of torch without CUDA cannot index even a fake CUDA tensor.
CARD = torch.device("cuda:0" if torch.version.cuda else "meta")


SOONER = {
    "fx_graph_cache": False,
    "cpp.vec_isa_ok": False,  # scalar code
    "realize_opcount_threshold": 8,  # inlining a long hash takes time exponential in its rounds
}


def rig(settings):
    return Rig(backend="torch", device="cpu", **settings)


def lowered(one, device=CPU, names=("step", "update")):
    program = one.plan.program
    return [lower(program, program.phases[name], one.plan.sizes, device) for name in names]


def drive(one, act, update, iterations):
    """Run these phases by the rig's own timetable."""
    for updates in one.plan.timetable.updates_in(0, iterations):
        act(one.state.tensors())
        for _ in range(updates):
            update(one.state.tensors())
    return one


@pytest.mark.parametrize("name", CASES)
def test_no_phase_waits_for_the_device(name):
    """Fake tensors raise on a value read by the host, a shape that needs one, or mixed devices."""
    real = rig(CASES[name])
    with FakeTensorMode():
        tensors = real.state.tensors().items()
        state = {k: torch.empty(t.shape, dtype=t.dtype, device=CARD) for k, t in tensors}
        for phase in lowered(real, CARD, ("start", "step", "update")):
            phase(state)
        for misuse in (lambda x: int(x[0]), torch.nonzero, lambda x: x + torch.ones(len(x))):
            with pytest.raises(RuntimeError):
                misuse(state["counters"])


@pytest.mark.parametrize("name", ["default", "rainbow", "table", "every-layer"])
def test_each_phase_is_one_graph_for_all_iterations_and_agents(name):
    graphs, one = [], rig(CASES[name])

    def backend(graph, _inputs, **_options):
        graphs.append(graph)
        return graph

    phases = [compile_phase(phase, backend=backend) for phase in lowered(one)]
    assert_same_state(drive(one, *phases, 12), rig(CASES[name]).run(12))
    drive(rig(CASES[name] | {"seed": 1}), *phases, 4)
    assert len(graphs) == 2


def test_a_modules_step_is_one_graph():
    graphs, one = [], rig(CASES["module"])
    step, update = lowered(one)
    step = compile_phase(step, backend=lambda graph, _inputs, **_: graphs.append(graph) or graph)
    assert_same_state(drive(one, step, update, 6), rig(CASES["module"]).run(6))
    assert len(graphs) == 1


def indexing(index):
    class Indexing(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x[:, index]).sin()

    return lambda _shape, outputs: Indexing(2, outputs)


@pytest.mark.parametrize(
    "network", [stochastic, indexing([0, 2]), indexing(torch.tensor([True, False, True, False]))]
)
def test_a_module_that_needs_the_host_is_never_captured(network, monkeypatch):
    one = rig(CASES["module"] | {"network": network})
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(launching, "Graphs", None)
    for backend in (torch_backend, uncompiled):
        assert not backend.build(one.plan.program, one.plan.sizes, one.state[None], 1)._graphs


@pytest.mark.parametrize("name", ["clipped", "rainbow"])
def test_nothing_is_frozen_at_capture(name):
    """Like a CUDA graph, a trace keeps only the operations, with any Python value baked in."""
    settings = CASES[name] | {"total_steps": 37 * 16}
    one, traced_on = rig(settings), rig(settings | {"seed": 1, "learning_rate": 0.1}).run(3)

    def captured(phase):
        return make_fx(phase)(traced_on.state.tensors())

    # All schedules run to their ends, and the ring fills and wraps.
    drive(one, *map(captured, lowered(one)), 16)
    assert_same_state(one, rig(settings).run(16))


@inductor_config.patch(SOONER)
def test_inductor_agrees_and_leaves_the_replay_in_place():
    settings = BASE | {"buffer_size": 4000, "prioritized": True, "n_step": 1, "hidden": ()}
    settings |= {"env": "Flyer-v0", "advantage": 0.0, "optimizer": "sgd"}  # a small graph
    one = rig(settings)
    phases = [compile_phase(phase) for phase in lowered(one)]
    generate, options = GraphLowering.codegen, []

    def watched(graph):
        options.append((inductor_config.deterministic, TritonKernel.triton_meta_common()))
        return generate(graph)

    with mock.patch.object(GraphLowering, "codegen", watched):
        _, sources = run_and_get_code(drive, one, *phases, 9)
    assert [(fixed, meta["enable_fp_fusion"]) for fixed, meta in options] == [(True, False)] * 2
    assert_same_state(one, rig(settings).run(9), rtol=2e-3, atol=2e-4)
    assert len(sources) == 2
    for source in sources:
        buffers = re.findall(r"= empty_strided_cpu\(\(([\d, ]*)\)", source)
        sizes = [math.prod(map(int, re.findall(r"\d+", shape))) for shape in buffers]
        loops = [int(end) for end in re.findall(r"for\(.*?<static_cast<int64_t>\((\d+)", source)]
        assert max(sizes) < 4000 and max(loops) < 4000


@pytest.mark.parametrize(
    ("name", "expected"), [("default", 2), ("table", 1), ("every-layer", 1), ("module", 1)]
)
def test_a_tables_gradient_is_kept_from_inductors_atomics(name, expected, monkeypatch):
    one, compiled = rig(CASES[name]), []
    monkeypatch.setattr(torch_backend, "compile_phase", compiled.append)
    torch_backend.phases(one.plan.program, one.plan.sizes, one.state[None], 1, compiled=True)
    assert len(compiled) == expected


def test_a_tables_gradient_is_summed_in_order_on_any_threads():
    model, rng = Network.of((5, 3), table=True), np.random.default_rng(0)
    cells, gradients = rng.integers(5, size=10**5), rng.normal(size=(3, 10**5)).astype(np.float32)
    expected = np.zeros((5, 3), np.float32)
    np.add.at(expected, cells, gradients.T)
    rows = [torch.tensor(cells[None]).float()]
    with torch_backend._threads(4):
        passes = Passes(model, CPU)
        found = passes.backward(
            passes.state_in(torch.zeros(model.size)), rows, torch.tensor(gradients)
        )
    np.testing.assert_array_equal(model.layers[0].split(found)[0], expected)


class Recording(TorchDispatchMode):
    """Plays a CUDA graph's part: it keeps operations and their tensors, and repeats only those."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        # A value for the host, or a tensor made from the host's, would end a real capture.
        assert operation.overloadpacket.__name__ not in ("_local_scalar_dense", "lift_fresh")
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            for kept, new in zip(
                *map(tree_leaves, (result, operation(*args, **kwargs))), strict=True
            ):
                if kept is not None:  # a gradient that was not asked for
                    kept.copy_(new)


@pytest.mark.parametrize("name", ["clipped", "rainbow", "table", "every-layer", "module"])
def test_uncompiled_phases_give_the_same_bits_when_replayed(name, monkeypatch):
    one, graphs = rig(CASES[name]), []
    first = {key: tensor.clone() for key, tensor in one.state.tensors().items()}

    def capture(launch):
        with Recording() as graph:
            launch()
        graphs.append(graph)
        return graph.replay

    recorder = SimpleNamespace(warm_up=lambda launch: launch(), capture=capture)
    monkeypatch.setattr(launching, "Graphs", lambda _: recorder)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", True)
        patch.delattr(torch, "compile")
        one.loop = uncompiled.build(one.plan.program, one.plan.sizes, one.state[None], 1)
    counts = set(one.plan.timetable.updates_in(0, 14).tolist())
    one.loop.prepare(counts)
    for key, tensor in one.state.tensors().items():  # unlike CUDA's, this capture does the work
        tensor.copy_(first[key])
    assert_same_state(one.run(14), rig(CASES[name]).run(14))
    assert len(graphs) == len(counts) and one.counters["updates"] > 0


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
