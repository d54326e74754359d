"""PQN and histories on the paths that a GPU takes."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from fastdqn.kernels.torch.lowering import lower
from tests.algorithms.drift import Traced
from tests.backends.test_torch_graph import CARD
from tests.backends.test_triton import interpreted  # noqa: F401
from tests.support import Rig

PQN = {"env": Traced, "algorithm": "pqn", "history": 3, "rollout_steps": 3, "epochs": 1}
PQN |= {"num_envs": 37, "batch_size": 60, "hidden": (24,), "total_steps": 3700, "max_steps": 4}
PQN |= {"optimizer": "radam", "weight_decay": 0.1, "layer_norm": False}


def test_triton_and_torch_agree(interpreted):  # noqa: F811
    pytest.importorskip("triton")
    interpreted("parity", PQN, 7, False)


def test_no_phase_waits_for_the_device():
    rig = Rig(backend="torch", device="cpu", **PQN)
    program, tensors = rig.plan.program, rig.state.tensors().items()
    with FakeTensorMode():
        state = {name: torch.empty(t.shape, dtype=t.dtype, device=CARD) for name, t in tensors}
        for stages in program.phases.values():
            lower(program, stages, rig.plan.sizes, CARD)(state)
