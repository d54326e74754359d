"""The memory that each backend states is the memory that it takes."""

import types
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastdqn
from fastdqn.backends import numba as numba_backend
from fastdqn.backends import torch as torch_backend
from fastdqn.kernels.devices import CPU
from fastdqn.kernels.state import allocate
from fastdqn.training import initial_state, memory
from tests.cases import CASES
from tests.networks.modules import ON_CART_POLE

SIZES = {
    "many-envs": {"num_envs": 8192, "batch_size": 64},
    "large-batch": {"num_envs": 64, "batch_size": 8192},
}
MEASURED = {
    f"{name}-{size}": CASES[name] | SIZES[size]
    for name in ("default", "deep", "linear", "rainbow", "table")
    for size in SIZES
} | {
    "wide": CASES["default"] | {"hidden": (700, 700)},
    "wide-large-batch": CASES["default"] | {"hidden": (256, 256), "batch_size": 4096},
    "every-layer": ON_CART_POLE | SIZES["large-batch"],
    "many-quantiles": CASES["quantiles"] | {"quantiles": 51, "batch_size": 256},
    "long-window": CASES["deep"] | SIZES["many-envs"] | {"n_step": 16, "hidden": (8,)},
}


def plan_of(**settings):
    settings |= {"total_steps": 10**6, "buffer_size": 2**14, "device": "cpu"}
    return fastdqn.Trainer(fastdqn.Config(**settings)).plan


def bytes_in(tensors):
    return sum(tensor.nbytes for tensor in tensors)


class Peak(TorchDispatchMode):
    """The most bytes that the tensors made under it held at once."""

    def __init__(self):
        super().__init__()
        self.held = self.most = 0

    def add(self, size):
        self.held += size
        self.most = max(self.most, self.held)

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not any(value.alias_info for value in operation._schema.returns):
            for storage in (
                tensor.untyped_storage() for tensor in tree_leaves(result) if tensor is not None
            ):
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result


@pytest.mark.parametrize("name", MEASURED)
def test_torch_states_a_close_bound_on_its_temporaries(name):
    plan = plan_of(backend="torch", **MEASURED[name])
    state = allocate(plan.program, plan.sizes, 2, CPU)
    for agent in range(2):
        initial_state.make_valid(plan, state[agent], 0)
    phases = torch_backend.phases(plan.program, plan.sizes, state, 1, compiled=False)
    with Peak() as peak:
        for phase in (phases.start, *[phases.step] * plan.sizes.window, phases.update):
            phase()
    stated = memory.needed(plan, CPU, seeds=2) - bytes_in(state.tensors().values())
    assert 1 <= stated / peak.most < 2.5


@pytest.mark.parametrize("name", ["rainbow-many-envs", "wide-large-batch"])
def test_triton_states_its_scratch_memory(name, monkeypatch):
    launch = pytest.importorskip("fastdqn.kernels.gpu.launch")
    card = launch.DeviceProperties("H100", 132, 227 * 1024)
    monkeypatch.setattr(launch.DeviceProperties, "of", lambda _: card)
    # This lets the backend be chosen. Were Triton to see it, later tests would get its interpreter.
    interpreting = types.SimpleNamespace(environ={"TRITON_INTERPRET": "1"})
    monkeypatch.setattr("fastdqn.backends.choice.os", interpreting)
    plan = plan_of(backend="triton", **MEASURED[name])
    state = allocate(plan.program, plan.sizes, 3, CPU)
    found = launch.launches(launch.Build.of(plan.program, plan.sizes, card), plan.sizes, state)
    passed = [v for each in found.values() for one in each for v in one.arguments.values()]
    taken = {id(v): v for v in (*passed, *state.tensors().values()) if torch.is_tensor(v)}
    stated = memory.needed(plan, CPU, seeds=3) - memory.needed(plan, CPU, seeds=0)
    assert stated == bytes_in(taken.values())


def test_numba_states_its_scratch_memory():
    plan = plan_of(backend="numba", **MEASURED["wide-large-batch"])
    loop = numba_backend.build(
        plan.program, plan.sizes, allocate(plan.program, plan.sizes, 1, CPU), 1
    )
    taken = bytes_in([*loop._executable._memory, *loop._executable._state.memory.values()])
    assert memory.needed(plan, CPU) == pytest.approx(taken, rel=0.05)


def test_as_many_agents_are_let_in_as_fit(monkeypatch):
    plan = plan_of(backend="torch", **MEASURED["wide-large-batch"])
    free = memory.needed(plan, CPU, seeds=7) / memory.USABLE_SHARE
    for change, expected in ((100, 7), (-100, 6)):
        monkeypatch.setattr(memory, "available", lambda _, change=change: free + change)
        assert memory.room_for(plan, CPU) == expected
