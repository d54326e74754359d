"""Factories that define classes, and simulators that are hard to copy or to compare."""

import gymnasium

import fastdqn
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


class Link:
    def __init__(self, before):
        self.before = before


class Chained(Bandit):
    last = None

    def reward(self):
        for _ in range(100):
            self.last = Link(self.last)
        return self.last.before is not None


def test_a_chain_of_objects_that_is_too_long_to_compare():
    assert rewards(Chained).all()


class Priced(Bandit):
    price = 1.0

    def reward(self):
        return self.price


def test_a_change_before_run_is_compiled_in(monkeypatch):
    small = {"num_envs": 70, "total_steps": 700, "hidden": (16,), "eval_episodes": 8}
    trainer = fastdqn.Trainer(fastdqn.Config(env=Priced, quiet=True, **small))
    monkeypatch.setattr(Priced, "price", 5.0)
    summary = trainer.run().summary
    assert (summary["simulator"], summary["eval_return"]) == ("compiled", 5.0)
