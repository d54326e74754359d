"""Action masks and joint actions of single Gymnasium environments."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import fastdqn
from fastdqn.envs.registry import make_task
from tests.envs.cue_game import QUICK, Echo, echo
from tests.support import train

ILLEGAL = []


@pytest.fixture(autouse=True)
def _no_illegal_action_is_taken():
    ILLEGAL.clear()
    yield
    assert not ILLEGAL


class Forbidding(Echo):
    """The action after the cue is illegal. It reuses its mask."""

    def __init__(self):
        self.buffer = np.zeros(3, np.int8)

    def legal(self):
        self.buffer[:] = np.arange(3) != (self.cue + 1) % 3
        return self.buffer

    def step(self, action):
        if not self.legal()[action]:
            ILLEGAL.append(action)
        return super().step(action)


class ByMethod(Forbidding):
    def action_masks(self):
        return self.legal()


class InInfo(Forbidding):
    def given(self):
        return {"action_mask": self.legal()}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.given()

    def step(self, action):
        return *super().step(action)[:4], self.given()


class InObservation(Forbidding):
    observation_space = spaces.Dict(a=Echo.observation_space, action_mask=spaces.MultiBinary(3))

    def show(self, cue):
        return {"a": super().show(cue), "action_mask": self.legal()}


class Passing(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action)


class Rotated(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step((action + 1) % 3)


class RotatedWithMask(Rotated):
    def action_masks(self):
        return np.roll(self.env.action_masks(), -1)


class RotatedWithInfo(Rotated):
    def reset(self, **options):
        return self.rolled(*super().reset(**options))

    def step(self, action):
        return self.rolled(*super().step(action))

    def rolled(self, *result):
        return *result[:-1], {"action_mask": np.roll(result[-1]["action_mask"], -1)}


class Casting(RotatedWithInfo):
    def step(self, action):
        return self.rolled(*self.env.step(action))

    def rolled(self, *result):
        return *result[:-1], {"action_mask": result[-1]["action_mask"].astype(bool).tolist()}


def play(env, steps=20, **options):
    """The task, and each step's (cues, mask, step) under random legal actions."""
    task, rng, seen = make_task(env, **options), np.random.default_rng(0), []
    with contextlib.closing(task.simulator(3, 0)) as simulator:
        obs = simulator.reset()
        for _ in range(steps):
            mask = simulator.mask
            step = simulator.step((rng.uniform(1, 2, mask.shape) * mask).argmax(1))
            seen.append((obs[:, 0].astype(int) - 300, mask, step))
            obs = step.autoreset_obs
    return task, seen


@pytest.mark.parametrize(
    ("env", "meaning"),
    [
        (ByMethod, [0, 1, 2]),
        (InInfo, [0, 1, 2]),
        (InObservation, [0, 1, 2]),
        (lambda: wrappers.NormalizeReward(Passing(wrappers.TimeLimit(ByMethod(), 5))), [0, 1, 2]),
        (lambda: Passing(InObservation()), [0, 1, 2]),
        (lambda: Rotated(ByMethod()), [1, 2, 0]),
        (lambda: Rotated(InInfo()), [1, 2, 0]),
        (lambda: Rotated(InObservation()), [1, 2, 0]),
        (lambda: Casting(Rotated(InInfo())), [1, 2, 0]),
        (lambda: Passing(RotatedWithMask(ByMethod())), [1, 2, 0]),
        (lambda: Passing(RotatedWithInfo(InInfo())), [1, 2, 0]),
        (lambda: wrappers.TransformAction(InInfo(), lambda a: 2 * a, spaces.Discrete(2)), [0, 2]),
    ],
)
def test_the_mask_is_for_the_outermost_actions(env, meaning):
    for cues, mask, step in play(env)[1]:
        np.testing.assert_array_equal(mask, meaning != (cues[:, None] + 1) % 3)
        next_cues = step.next_obs[:, :1] - 300
        np.testing.assert_array_equal(step.next_mask, meaning != (next_cues + 1) % 3)


def test_only_a_mask_that_is_right_as_it_stands_is_read_from_the_observation():
    makers = InObservation, lambda: Rotated(InObservation()), ByMethod
    assert [make_task(maker).mask_start for maker in makers] == [1, None, None]


def flattened():
    return wrappers.FlattenObservation(InObservation())


@pytest.mark.parametrize(
    ("env", "start"),
    [
        (flattened, 1),
        (lambda: Passing(wrappers.NormalizeObservation(flattened())), 1),
        (lambda: wrappers.FrameStackObservation(flattened(), 2), 5),
        (lambda: wrappers.FrameStackObservation(InObservation(), 2), 5),
        (lambda: wrappers.DelayObservation(InObservation(), 1), None),
        (lambda: Rotated(flattened()), None),
    ],
)
def test_an_observed_mask_survives_wrappers_that_reshape_it(env, start):
    task, seen = play(env)
    assert task.mask_start == start and all((mask.sum(1) == 2).all() for _, mask, _ in seen)


def test_a_policy_finds_the_mask_in_a_flattened_observation(tmp_path):
    train(env=flattened, run_dir=str(tmp_path), **QUICK | {"total_steps": 500})
    policy = fastdqn.load(tmp_path)
    assert [policy.act([300, *legal]) for legal in np.eye(3)] == [0, 1, 2]


def test_a_mask_that_cannot_be_translated_is_named_and_left_out():
    class Relative(gymnasium.Wrapper):
        def step(self, action):
            return self.env.step((action + self.unwrapped.cue) % 3)

    task = make_task(lambda: Relative(ByMethod()))
    assert not task.masked and "Relative" in task.notes[0]
    ILLEGAL.clear()


def test_sticky_actions_keep_their_mask_and_masks_can_be_turned_off():
    assert make_task(lambda: wrappers.StickyAction(ByMethod(), 0.25)).masked
    assert not make_task(ByMethod, masks=False).masked
    ILLEGAL.clear()


@pytest.mark.parametrize(("last", "expected"), [({}, True), ({"action_mask": [0, 0, 0]}, False)])
def test_the_last_mask_may_be_missing_or_empty(last, expected):
    class Ending(InInfo):
        def given(self):
            return last if self.age == 8 else super().given()

    _, seen = play(Ending)
    assert (seen[7][2].next_mask == expected).all() and (seen[8][1].sum(1) == 2).all()


def test_without_a_mask_from_reset_all_is_legal():
    class Late(InInfo):
        def given(self):
            return super().given() if self.age else {}

    _, seen = play(Late)
    assert [int(mask.sum()) for _, mask, _ in seen[:9]] == [9, *[6] * 7, 9]
    ILLEGAL.clear()


@pytest.mark.parametrize(
    ("given", "message"),
    [({"action_mask": np.zeros(3, bool)}, "no action is legal"), ({}, "mask is missing")],
)
def test_inside_an_episode_it_may_not(given, message):
    class Stuck(InInfo):
        def given(self):
            return given if self.age == 5 else super().given()

    with pytest.raises(fastdqn.TrainingError, match=rf"environment 0.*{message}"):
        play(Stuck)
    ILLEGAL.clear()


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(fastdqn.ConfigError, match=r"mask.*\(4,\).*--no-action-masks"):
        make_task(echo(action_masks=lambda self: [True] * 4))


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_whole_run_takes_no_illegal_action(num_envs):
    settings = QUICK | {"num_envs": num_envs, "total_steps": 1200, "eval_every": 203}
    assert train(env=lambda: Passing(InInfo()), **settings).eval_return == 8


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]), spaces.MultiBinary([2, 1])]
)
def test_joint_actions_arrive_as_elements_that_the_environment_may_change(space):
    taken = []

    def step(self, action):
        assert action in space
        taken.append(action.tolist())
        action += 100
        return Echo.step(self, 0)

    task = make_task(lambda: Passing(echo(action_space=space, step=step)()))
    with contextlib.closing(task.simulator(1, 0)) as simulator:
        simulator.reset()
        taken.clear()
        for number in [*range(task.actions)] * 2:
            simulator.step(np.array([number]))
    assert taken == task.action_elements.tolist() * 2


def test_a_mask_for_each_part_is_not_taken_for_a_joint_one_of_the_same_size():
    def step(self, action):
        assert action[0] == 1
        return Echo.step(self, 0)

    members = {"action_masks": lambda self: np.array([False, True, True, True]), "step": step}
    _, seen = play(echo(action_space=spaces.MultiDiscrete([2, 2]), **members))
    assert all((mask == [False, False, True, True]).all() for _, mask, _ in seen)


def test_frames_of_bytes_are_seen_to_be_bytes():
    space = spaces.Box(0, 255, (2,), np.uint8)
    honest, loose = (echo(space, lambda cue, t=t: np.full(2, cue, t)) for t in (np.uint8, float))
    assert [make_task(env).parts[0].kind for env in (honest, loose)] == ["uint8", "float32"]
