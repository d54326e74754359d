"""Every form of mask, against a brute-force listing and Gymnasium's own sampling."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from fastdqn.policy import actions
from fastdqn.policy.actions import MaskError, joint_mask


def read(space, mask, **known):
    description = actions.describe(space)
    return joint_mask(mask, actions.count(description), description, **known)


def sampled(space, mask):
    """Which joint actions Gymnasium draws under `mask`."""
    space.seed(0)
    seen = {space.sample(mask).tobytes() for _ in range(400)}
    return [one.tobytes() in seen for one in actions.elements(actions.describe(space))]


@pytest.mark.parametrize(
    "form",
    [
        *(np.bool_, np.int8, np.uint8, np.int64, np.float16, np.float32, list, tuple),
        lambda mask: np.array(mask, object),
        lambda mask: torch.tensor(mask).bool(),
        lambda mask: torch.tensor(mask).bfloat16().requires_grad_(),
    ],
)
def test_a_discrete_mask_of_any_type(form):
    for mask in ([1, 0, 1], [[1, 0, 1]], [[1, 0, 1], [0, 0, 0], [0, 1, 1]]):
        legal = joint_mask(form(mask), 3, None)
        assert legal.dtype == bool
        assert legal.tolist() == mask


def test_a_mask_in_the_shape_of_a_board():
    for board in (np.eye(3), np.eye(3).tolist()):
        assert np.flatnonzero(joint_mask(board, 9, None)).tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    "mask",
    [
        *map(np.float32, ([0, -np.inf, 0], [0, -1e9, 0], [1, np.nan, 1], [1, 1], [[1, 1]] * 3)),
        *(np.int8([1, -1, 1]), [[1, 0, 1], [1]], None, "abc", {"a": 1}, 1, []),
    ],
)
def test_what_is_no_mask_is_refused(mask):
    with pytest.raises(MaskError):
        joint_mask(mask, 3, None)


@pytest.mark.parametrize("nvec", [[2, 2], [3, 3], [2, 3, 4], [1, 2, 3], [3, 3, 3], [4, 4], [5]])
def test_masks_of_the_parts(nvec):
    space, rng = spaces.MultiDiscrete(nvec, start=[-1] * len(nvec)), np.random.default_rng(0)
    for count in (1, 2, 3):
        batch = [tuple(np.int8(rng.permutation(n) % 3 != 1) for n in nvec) for _ in range(count)]
        expected = [sampled(space, parts) for parts in batch]
        rows = np.array([np.concatenate(parts) for parts in batch])
        for single in (batch[0], list(batch[0]), rows[0], rows[0].tolist()):
            assert read(space, single).tolist() == expected[0]
        by_part = tuple(map(np.stack, zip(*batch, strict=True)))
        objects = np.fromiter(batch, object)
        for several in (batch, tuple(batch), rows, torch.tensor(rows), by_part, objects):
            assert read(space, several, batched=True).tolist() == expected
            assert read(space, several).reshape(count, -1).tolist() == expected


def test_nested_masks_for_a_space_with_a_shape():
    space = spaces.MultiDiscrete([[2, 3], [1, 2]])
    mask = (np.int8([0, 1]), np.int8([1, 0, 1])), (np.int8([1]), np.int8([1, 1]))
    assert read(space, mask).tolist() == sampled(space, mask)


def test_a_joint_mask_is_flat_or_has_an_axis_for_each_part():
    space, joint = spaces.MultiDiscrete([3, 4]), np.arange(12) % 5 == 0
    for mask in (joint, joint.reshape(3, 4), joint.reshape(3, 4).tolist()):
        assert read(space, mask).tolist() == joint.tolist()
        assert read(space, np.array([mask] * 3)).tolist() == [joint.tolist()] * 3


@pytest.mark.parametrize("mask", [[2], [0, 2], [2, 1, 2], [[2, 0], [1, 2]], [[2, 2, 0], [1, 2, 0]]])
def test_masks_of_bits(mask):
    mask = np.int8(mask)
    space = spaces.MultiBinary(mask.shape)
    expected = sampled(space, mask)
    assert read(space, mask).tolist() == expected
    assert read(space, np.array([mask] * 2), batched=True).tolist() == [expected] * 2
    assert read(space, np.stack([mask != 1, mask != 0], -1).ravel()).tolist() == expected
    with pytest.raises(MaskError, match="must be off"):
        read(space, mask > 0)
