"""What a program changes between steps reaches the environments, in whichever process."""

import dataclasses
import os
import types

import numpy as np
import pytest
import torch
from gymnasium import spaces

from fastdqn.envs.python.workers import process
from tests.envs.cue_game import Echo
from tests.envs.test_workers import played, training

pytestmark = pytest.mark.skipif(not process.AVAILABLE, reason="workers need Linux")


@dataclasses.dataclass(slots=True)
class Slotted:
    level: int = 1


class Paying(Echo):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.paid(), *rest


def rewards_after(env, change):
    with training(env, 2) as (task, simulator):
        change()
        with simulator.running():
            return set(simulator.step(np.ones(5)).reward.tolist()), len(task.pool.workers)


def test_objects_that_environments_hold_change_in_place():
    inner = types.SimpleNamespace(array=np.ones(1), tensor=torch.ones(1), slotted=Slotted())
    settings = {"inner": inner, "keys": {"a": 0}, "replaced": [1]}

    class Holding(Paying):
        def __init__(self):
            self.held = *vars(settings["inner"]).values(), settings["keys"], settings["replaced"]

        def paid(self):
            array, tensor, slotted, keys, replaced = self.held
            return array[0] * tensor.item() * slotted.level * len(*keys) * replaced[0]

    def change():
        inner.array *= 2
        inner.tensor *= 3
        inner.slotted.level = 5
        settings["keys"]["a" * 7] = settings["keys"].pop("a")
        settings["replaced"] = [11]  # the environments keep the old list

    assert rewards_after(Holding, change) == ({2 * 3 * 5 * 7}, 2)


def test_new_class_attributes_and_environment_variables_arrive(monkeypatch):
    class Reading(Paying):
        def paid(self):
            return getattr(self, "level", 1) * int(os.environ.get("CURRICULUM", 1))

    def change():
        Reading.level = 2
        monkeypatch.setenv("CURRICULUM", "3")

    assert rewards_after(Reading, change) == ({6}, 2)


def test_environments_that_the_program_keeps_stay_within_its_reach():
    envs = []

    class Kept(Paying):
        def __init__(self):
            self.level = 1
            envs.append(self)

        def paid(self):
            return self.level

    assert rewards_after(Kept, lambda: [setattr(env, "level", 2) for env in envs]) == ({2}, 0)


def drawing_at(step):
    class Drawing(Paying):
        noise, steps = spaces.Box(0, 1), 0

        def paid(self):
            self.steps += 1
            return self.noise.sample() if self.steps == step else 0

    return Drawing


def test_a_draw_that_only_the_trial_sees_is_the_same_with_workers():
    env = drawing_at(25)
    np.testing.assert_equal(played(env, 2)[0], played(env, 0)[0])


def test_a_draw_that_nothing_foresaw_is_named():
    with pytest.warns(UserWarning, match="random generator"):
        played(drawing_at(300), 2, steps=300)
