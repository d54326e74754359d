"""Each learning rule against its paper's formula through autograd, and `torch.optim`."""

import pytest
import torch
from torch.nn import functional

from fastdqn.envs.random import Random, Stream
from fastdqn.kernels.tracing.layout import Fields
from tests.cases import BASE
from tests.support import Rig

PLAIN = BASE | {"advantage": 0.0, "double": False, "huber_delta": 0.3, "polyak": 0.25}
PLAIN |= {"final_learning_rate": 1.0, "dueling": False, "prioritized": False, "max_grad_norm": 0.0}
PLAIN |= {"loss": "huber", "optimizer": "sgd", "learning_rate": 0.5}


def layers_of(rig, row):
    flat = rig.state.parameters[row].clone().double()
    return [part.clone() for layer in rig.plan.network.layers for part in layer.split(flat)]


def values(config, layers, x):
    """[batch, atoms, actions]"""
    for weights, biases in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        x = torch.relu(x @ weights + biases)
    z = (x @ layers[-2] + layers[-1]).unflatten(1, (config.quantiles or 1, -1))
    if config.dueling:
        return z[..., -1:] + z[..., :-1] - z[..., :-1].mean(-1, keepdim=True)
    return z


def at(z, actions):
    return z[torch.arange(len(z)), ..., actions]


def paper_loss(config, online, target, batch):
    """Each sample's loss, and its mean absolute TD error."""
    now, after, action = batch.obs.T, batch.next_obs.T, batch.action.long()
    with torch.no_grad():
        z_next, q_now = values(config, target, after), values(config, target, now).mean(1)
        q_next = values(config, online if config.double else target, after).mean(1)
        if config.munchausen:
            tau = config.temperature
            log_pi = functional.log_softmax(q_next / tau, 1)[:, None]
            following = (log_pi.exp() * (z_next - tau * log_pi)).sum(2)
            bonus = (tau * at(functional.log_softmax(q_now / tau, 1), action)).clamp(-1, 0)
        else:
            chosen = q_next.argmax(1)
            if config.sarsa:
                chosen = torch.where(batch.next_action >= 0, batch.next_action.long(), chosen)
            following, bonus = at(z_next, chosen), at(q_now, action) - q_now.amax(1)
        goal = (batch.reward + config.advantage * bonus)[:, None] + batch.discount[
            :, None
        ] * following
    u = goal[:, None, :] - at(values(config, online, now), action)[:, :, None]
    if config.loss == "squared":
        loss = u**2 / 2
    else:
        loss = functional.huber_loss(u, 0 * u, reduction="none", delta=config.huber_delta)
    if n := config.quantiles:
        levels = (torch.arange(n) + 0.5)[:, None] / n
        loss = (levels - (u < 0).double()).abs() * loss / config.huber_delta
    return loss.mean(2).sum(1), u.abs().mean((1, 2))


def batch_at(rig, slots):
    return Fields(
        **{name: rows[..., slots].double() for name, rows in vars(rig.transitions()).items()}
    )


def uniform_slots(rig):
    """The slots of the update that has just happened."""
    seed, update = torch.tensor(rig.plan.config.seed), torch.tensor(rig.counters["updates"] - 1)
    index = torch.arange(rig.plan.config.batch_size, dtype=torch.int32)
    return Random(seed, Stream.SAMPLE, update, index).integers(len(rig.transitions().action)).long()


RULES = {
    "dqn": {},
    "squared": {"loss": "squared"},
    "double": {"double": True},
    "advantage": {"double": True, "advantage": 0.6},
    "dueling": {"dueling": True},
    "munchausen": {"munchausen": True, "advantage": 0.9, "temperature": 0.03},
    "quantiles": {"quantiles": 6},
    "sarsa": {"sarsa": True},
    "all": {"double": True, "dueling": True, "munchausen": True, "advantage": 0.9,
            "temperature": 0.1, "quantiles": 4, "env": "CartPole-v1"},
    "wide": {"hidden": (130, 17, 64), "batch_size": 1100},
    "adam": {"optimizer": "adam", "learning_rate": 0.01, "adam_beta1": 0.8},
    "rmsprop": {"optimizer": "rmsprop", "learning_rate": 0.001, "square_decay": 0.9},
    "clipped": {"optimizer": "adam", "learning_rate": 0.01, "max_grad_norm": 0.005},
}  # fmt: skip


def torch_optimizer(c, layers):
    if c.optimizer == "adam":
        return torch.optim.Adam(
            layers, c.learning_rate, (c.adam_beta1, c.square_decay), c.optimizer_epsilon
        )
    if c.optimizer == "rmsprop":
        return torch.optim.RMSprop(layers, c.learning_rate, c.square_decay, c.optimizer_epsilon)
    return torch.optim.SGD(layers, c.learning_rate)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("rule", RULES)
def test_updates_match_autograd_and_torch_optim(rule, backend):
    rig = Rig(backend=backend, device="cpu", **PLAIN | RULES[rule])
    config = rig.plan.config
    rig.run(rig.plan.timetable.first_update - 1)
    rig.state.parameters[1] *= 0.7  # so that the target differs from the online network
    online, target = [p.requires_grad_() for p in layers_of(rig, 0)], layers_of(rig, 1)
    first, optimizer = layers_of(rig, 0), torch_optimizer(config, online)
    for _ in range(5):
        rig.run(1)
        optimizer.zero_grad()
        paper_loss(config, online, target, batch_at(rig, uniform_slots(rig)))[0].mean().backward()
        if config.max_grad_norm:
            assert (
                torch.nn.utils.clip_grad_norm_(online, config.max_grad_norm) > config.max_grad_norm
            )
        optimizer.step()
        target = [t.lerp(o.detach(), config.polyak) for t, o in zip(target, online, strict=True)]
    assert max((a - b).abs().max() for a, b in zip(first, online, strict=True)) > 1e-3
    torch.testing.assert_close(layers_of(rig, 0), online, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(layers_of(rig, 1), target, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_prioritized_update_weights_samples_as_in_the_paper(backend):
    changes = {"prioritized": True, "batch_size": 4, "learning_starts": 37 * 8, "n_step": 1}
    changes |= {"priority_exponent": 0.7, "importance_start": 0.5}
    rig = Rig(backend=backend, device="cpu", **PLAIN | changes).run(7)
    leaves = rig.state.priority_tree[-336:]  # 333 slots, padded to whole vectors
    leaves[: 37 * 7] = 0.5 + torch.rand(37 * 7, generator=torch.Generator().manual_seed(0))
    before = leaves.clone()
    before[37 * 7 : 37 * 8] = 1  # the next row enters at the largest priority so far
    online, target = [p.requires_grad_() for p in layers_of(rig, 0)], layers_of(rig, 1)
    rig.run(1)

    (slots,) = (leaves != before).nonzero().T
    assert len(slots) == 4
    weights = (37 * 8 * before[slots] / before.sum()) ** -0.5
    loss, error = paper_loss(rig.plan.config, online, target, batch_at(rig, slots))
    (loss * weights / weights.max()).mean().backward()
    stepped = [p - 0.5 * p.grad for p in online]
    torch.testing.assert_close(layers_of(rig, 0), stepped, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(leaves[slots].double(), (error + 1e-3) ** 0.7, rtol=1e-4, atol=0)
