"""A batch, in any form and of any size, gives what its observations give one by one."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from fastdqn import ConfigError
from fastdqn.policy import inference
from fastdqn.policy.spaces import describe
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
