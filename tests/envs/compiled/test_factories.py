"""Factories that define classes, and simulators that can be open only once."""

import gymnasium

from fastdqn.envs.registry import make_task, stepped_as
from tests.envs.compiled.test_generators import Bandit, rewards


def paying(amount=3):
    class Paying(Bandit):
        def reward(self):
            return amount

    class Doubled(gymnasium.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    return Doubled(Paying())


def counting():
    calls = []

    class Counting(Bandit):
        def reward(self):
            return len(calls)

    return Counting()


class Exclusive(Bandit):
    is_open = False

    def __init__(self):
        assert not Exclusive.is_open
        Exclusive.is_open = True

    def reward(self):
        return 0

    def close(self):
        Exclusive.is_open = False


def test_classes_that_a_factory_defines_compile():
    assert (rewards(paying) == 6).all()


def test_unless_each_encloses_something_that_can_change():
    task = stepped_as(make_task(counting), "auto")
    assert task.kind == "python" and "test_factories.py:" in task.notes[-1]
    assert "define it outside the function" in task.notes[-1]


def test_a_second_copy_that_cannot_be_made_is_left_to_python():
    assert stepped_as(make_task(Exclusive), "auto").kind == "python"
