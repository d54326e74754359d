"""A batch, in any form and of any size, gives what its observations give one by one."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from fastdqn import Config, ConfigError
from fastdqn.policy import inference
from fastdqn.policy.spaces import describe
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from tests.policies import Nested, Offset, Pair, linear_policy


def policy_on(space):
    weights = np.random.default_rng(0).normal(size=(spaces.flatdim(space), 3))
    return linear_policy("any", weights, space=describe(space)), weights


@pytest.mark.parametrize("count", [1, 2, 40])
@pytest.mark.parametrize(
    "space", [Nested.SPACE, Offset.SPACE, Pair.SPACE, spaces.Box(0, 1, (2, 2))]
)
def test_batches_are_flattened_as_gymnasium_does(space, count, monkeypatch):
    monkeypatch.setattr(inference, "BLOCK_FLOATS", 1)
    space.seed(0)
    (policy, weights), seen = policy_on(space), [space.sample() for _ in range(count)]
    expected = np.array([spaces.flatten(space, one) for one in seen]) @ weights
    for batch in (seen, concatenate(space, seen, create_empty_array(space, count))):
        np.testing.assert_allclose(policy.q_values(batch), expected, 0, 1e-5)
    assert [policy.act(one) for one in seen] == expected.argmax(1).tolist()
    assert pickle.loads(pickle.dumps(policy)).act(seen[0]) == expected[0].argmax()


@pytest.mark.parametrize("bad", [9, 16, 10.5, np.nan])
def test_a_value_outside_the_space_is_found_in_a_batch(bad):
    with pytest.raises(ConfigError, match="not in its space"):
        policy_on(Offset.SPACE)[0].act(np.array([10, bad, 11]))


@pytest.mark.parametrize(
    "settings", [{}, {"tabular": True}, {"layer_norm": True}, {"activation": "tanh"}]
)
def test_looked_up_rows_give_the_values_of_one_hots(settings, monkeypatch):
    monkeypatch.setattr(inference, "BLOCK_FLOATS", 1)
    plan = Plan(*resolve(Config(env="FrozenLake8x8-v1", simulator="python", **settings)))
    weights = np.random.default_rng(0).normal(size=plan.network.size).astype(np.float32) / 4
    policy, states = plan.policy(weights, plan.start.scales, 0), np.arange(64)
    expected = policy.flat_q_values(np.eye(64, dtype=np.float32))
    assert len(np.unique(expected, axis=0)) == 64
    np.testing.assert_allclose(policy.q_values(states), expected, 1e-4, 1e-4)
    assert [policy.act(state) for state in states] == expected.argmax(1).tolist()
    assert policy.act(states, mask=np.eye(4)[states % 4]).tolist() == (states % 4).tolist()
    assert policy.act([]).shape == (0,)
