import pytest
import torch

from tests.algorithms.drift import FROZEN, TASKS, played
from tests.support import Rig

ONE_BATCH = {"algorithm": "pqn", "rollout_steps": 1, "epochs": 1, "batch_size": 7}


@pytest.mark.parametrize(
    ("optimizer", "square_decay"),
    [("adam", 0.999), ("radam", 0.999), ("radam", 0.9), ("radam", 0.9999)],
)
def test_steps_with_weight_decay_match_torch_optim(optimizer, square_decay):
    settings = {"optimizer": optimizer, "square_decay": square_decay, "weight_decay": 0.3}
    settings |= {"learning_rate": 0.02, "final_learning_rate": 1.0, "optimizer_epsilon": 1e-4}
    rig = Rig(**FROZEN | TASKS["traced"] | ONE_BATCH | settings)
    flat = rig.state.parameters[0].double().requires_grad_()
    kind = torch.optim.Adam if optimizer == "adam" else torch.optim.RAdam
    reference = kind([flat], 0.02, (0.9, square_decay), 1e-4, 0.3, decoupled_weight_decay=True)
    for steps, _ in zip(played(rig), range(20), strict=False):
        (w1, b1), (w2, b2) = (layer.split(flat) for layer in rig.plan.network.layers)
        stored = rig.plan.algorithm.replay.unpack(rig.state.replay.T)
        q = (stored.obs[:2].T.double() @ w1 + b1).relu() @ w2 + b2
        taken = q[range(7), [step.action for step in steps]]
        reference.zero_grad()
        ((taken - stored.td_target) ** 2 / 2).mean().backward()
        reference.step()
        torch.testing.assert_close(rig.state.parameters[0], flat.float(), rtol=1e-4, atol=1e-5)
