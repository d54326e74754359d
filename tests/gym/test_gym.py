"""Our environments through `gymnasium.make` and `make_vec`."""

import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import fastdqn
from fastdqn.envs import BUILT_IN
from fastdqn.envs.registry import make_task
from fastdqn.gym import vector
from tests.support import python

MODES = [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]
CAR = "fastdqn/MountainCar-v0"


class Counter(fastdqn.Env):
    """Has nothing random in it, so that Gymnasium's own vectorizer must give the same steps."""

    actions, max_steps, threshold = 3, 5, 2.5
    goal = 6.0

    def reset(self, rng):
        return 0.0, 1.0

    def step(self, state, action, rng):
        total = state[0] + action
        return (total, -state[1]), total / 2, total >= self.goal


@pytest.fixture
def counter():
    fastdqn.register("Counter-v0", Counter)
    yield "Counter-v0"
    del gymnasium.registry["Counter-v0"]


def test_importing_registers_the_ids_without_torch_or_numba():
    code = "import fastdqn, gymnasium, sys; gymnasium.spec('fastdqn/Flyer-v0'); print(*sys.modules)"
    loaded = set(python("-c", code).stdout.split())
    assert "fastdqn" in loaded and not loaded & {"torch", "numba", "llvmlite"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_gymnasiums_checker_passes(name):
    env, task = gymnasium.make(f"fastdqn/{name}"), make_task(name)
    assert (env.spec.max_episode_steps, env.spec.reward_threshold) == (
        task.max_steps,
        task.threshold,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*space m..imum value is -?infinity")
        check_env(env.unwrapped)


@pytest.mark.parametrize("mode", MODES)
def test_autoreset_is_that_of_gymnasiums_own_vectorizer(counter, mode):
    ours = gymnasium.make_vec(counter, 19, autoreset_mode=mode)
    theirs = gymnasium.make_vec(counter, 19, "sync", vector_kwargs={"autoreset_mode": mode})
    assert isinstance(ours, vector.VectorEnv) and ours.metadata["autoreset_mode"] is mode
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset()[0])
    endings = set()
    for actions in np.random.default_rng(0).integers(3, size=(60, 19)):
        (*got, info), (*expected, their_info) = ours.step(actions), theirs.step(actions)
        for one, other in zip(got, expected, strict=True):
            np.testing.assert_array_equal(one, other)
        assert [x.dtype for x in got] == [np.float32, np.float32, bool, bool]
        assert info.keys() == their_info.keys()
        if info:
            np.testing.assert_array_equal(ended := info["_final_obs"], their_info["_final_obs"])
            np.testing.assert_array_equal(
                info["final_obs"][ended], [*their_info["final_obs"][ended]]
            )
        endings |= set(zip(got[2], got[3], strict=True))
    assert len(endings) == 4


def test_next_step_is_the_default():
    assert gymnasium.make_vec(CAR, 2).metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


@pytest.mark.parametrize("mode", MODES)
def test_vector_wrappers_count_episodes(mode):
    envs = gymnasium.make_vec(CAR, 5, max_episode_steps=3, autoreset_mode=mode.value)
    envs = wrappers.vector.RecordEpisodeStatistics(envs)
    listed = wrappers.vector.DictInfoToList(wrappers.vector.ClipReward(envs, -0.5, 0))
    listed.reset(seed=0)
    for _ in range(12):
        _, rewards, _, _, infos = listed.step(listed.action_space.sample())
        assert len(infos) == 5 and rewards.min() >= -0.5
    assert set(envs.length_queue) == {3} and set(envs.return_queue) == {-3}
    assert len(envs.length_queue) == (15 if mode == AutoresetMode.NEXT_STEP else 20)


def test_observation_wrappers():
    envs = wrappers.vector.NormalizeObservation(gymnasium.make_vec(CAR, 512))
    assert abs(envs.reset(seed=0)[0][:, 0].std() - 1) < 0.05
    env = wrappers.FrameStackObservation(gymnasium.make(CAR), 3)
    first = env.reset(seed=0)[0][-1]
    stack = env.step(2)[0]
    assert (stack[1] == first).all() and (stack[2] != first).all()


@pytest.mark.parametrize("limit", [7, 300])
def test_the_time_limit_can_be_changed(limit):
    env, envs = (
        make(CAR, max_episode_steps=limit) for make in (gymnasium.make, gymnasium.make_vec)
    )
    env.reset(), envs.reset()
    expected = [False] * (limit - 1) + [True]
    assert [env.step(1)[3] for _ in range(limit)] == expected
    assert [envs.step([1])[3][0] for _ in range(limit)] == expected


def test_parameters_are_keyword_arguments():
    env = gymnasium.make("fastdqn/Flyer-v0", jump=0.25)
    env.reset()
    assert env.step(1)[0][1] == 0.25
    envs = gymnasium.make_vec("fastdqn/Flyer-v0", 1000, jump=(0.3, 0.4))
    envs.reset(seed=0)
    speeds = envs.step(np.ones(1000, int))[0][:, 1]
    assert 0.3 <= speeds.min() < 0.305 and 0.395 < speeds.max() <= 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gravty": 1}, "did you mean 'gravity'"),
        ({"gravity": "high"}, "must be a number"),
        ({"num_envs": 0}, "from 1 up"),
        ({"autoreset_mode": AutoresetMode.DISABLED}, "autoreset mode"),
        ({"device": "cuda:99"}, "not available"),
        ({"render_mode": "ansi"}, "render mode"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(fastdqn.ConfigError, match=message):
        gymnasium.make_vec(CAR, **options)


def test_a_seed_fixes_all_that_follows():
    def starts(envs, seed):
        return np.stack([envs.reset(seed=seed)[0], envs.reset()[0]])[..., 0]

    envs, other = gymnasium.make_vec(CAR, 50), gymnasium.make_vec(CAR, 50)
    np.testing.assert_array_equal(starts(envs, 0), starts(other, 0))
    assert len(np.unique([starts(envs, 0), starts(envs, 1)])) == 200


@pytest.mark.parametrize("action", [3, -1, 2**70, 1.0, float("nan"), None, "1", [0, 1]])
def test_one_environment_refuses_a_bad_action(action):
    env = gymnasium.make(CAR)
    before = env.reset()[0]
    with pytest.raises(ValueError, match="from 0 to 2"):
        env.step(action)
    np.testing.assert_array_equal(env.unwrapped.state, before)


def on_a_device(name, count, mode, **options):
    """The path that a GPU takes, on the CPU."""
    envs = gymnasium.make_vec(name, count, autoreset_mode=mode, **options)
    envs._steps = vector._Tensors(envs.task, count, mode, torch.device("cpu"))
    return envs


@pytest.mark.parametrize("actions", [[0, 3], [-1, 0], [0, 2**32], [0.0, 1.0], [0], 1, [[0], [1]]])
def test_many_environments_refuse_bad_actions(actions):
    for envs in gymnasium.make_vec(CAR, 2), on_a_device(CAR, 2, MODES[0]):
        before = envs.reset()[0]
        with pytest.raises(ValueError, match=r"from 0 to 2|needs 2 actions"):
            envs.step(actions)
        np.testing.assert_array_equal(envs._steps.simulator.state.T, before)


def test_a_step_needs_a_reset_and_a_reset_takes_no_options():
    for env, action in (gymnasium.make(CAR), 0), (gymnasium.make_vec(CAR, 1), [0]):
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(action)
        with pytest.raises(ValueError, match="no options"):
            env.reset(options={"low": 0})


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make(CAR),
        lambda: gymnasium.make_vec(CAR, 1),
        lambda: gymnasium.make_vec(CAR, 16, max_episode_steps=2, autoreset_mode="SameStep"),
        lambda: gymnasium.make_vec(CAR, 16, device="cpu"),
        lambda: on_a_device(CAR, 16, MODES[1], max_episode_steps=2),
    ],
)
def test_what_was_returned_is_the_callers_own(make):
    env, twin, kept = make(), make(), []
    env.reset(seed=0)[0][...] = 9
    twin.reset(seed=0)
    for _ in range(5):
        action = env.action_space.sample()
        result, spoilt = twin.step(action), env.step(action)
        torch.testing.assert_close(spoilt, result, rtol=0, atol=0)
        spoilt[0][...] = 9
        kept.append((result, copy.deepcopy(result)))
    twin.reset()
    torch.testing.assert_close(*zip(*kept, strict=True), rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", ["cpu", None, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_follow_the_arrays(mode, device):
    name, options = "fastdqn/Flyer-v0", {"max_episode_steps": 6}
    arrays = gymnasium.make_vec(name, 37, autoreset_mode=mode, **options)
    if device:
        tensors = gymnasium.make_vec(name, 37, autoreset_mode=mode, device=device, **options)
    else:
        tensors = on_a_device(name, 37, mode, **options)
    np.testing.assert_allclose(tensors.reset(seed=3)[0].cpu(), arrays.reset(seed=3)[0], atol=1e-6)
    for actions in np.random.default_rng(0).integers(2, size=(20, 37)):
        (*got, info), (*expected, their_info) = (
            tensors.step(torch.tensor(actions)),
            arrays.step(actions),
        )
        got, expected = (
            [*got, info.get("final_obs", got[0])],
            [*expected, their_info.get("final_obs", expected[0])],
        )
        assert {x.device.type for x in got} == {device or "cpu"}
        torch.testing.assert_close([x.cpu() for x in got], [*map(torch.from_numpy, expected)])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_a_copy_goes_on_by_itself(make, clone):
    env = make("fastdqn/Flyer-v0")
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    other = clone(env)
    ahead = [other.step(action)[0] for _ in range(12)]
    np.testing.assert_array_equal(ahead, [env.step(action)[0] for _ in range(12)])


def test_pictures_show_each_environment():
    env = gymnasium.make(CAR, render_mode="rgb_array")
    envs = gymnasium.make_vec(CAR, 3, render_mode="rgb_array")
    env.reset(), envs.reset(seed=0)
    env.unwrapped.state = envs.reset(seed=0)[0][1]
    picture, pictures = env.render(), envs.render()
    assert picture.dtype == np.uint8 and picture.shape[2] == 3
    assert [np.array_equal(picture, other) for other in pictures] == [False, True, False]


def test_a_registered_env_keeps_its_limits_and_trains_on_the_fast_path(counter):
    env = gymnasium.make(counter, goal=2, render_mode="rgb_array")
    assert (env.spec.max_episode_steps, env.spec.reward_threshold) == (5, 2.5)
    env.reset()
    assert env.step(2)[1:3] == (1.0, True) and env.render().ndim == 3
    assert not make_task(counter).hosted
    with pytest.raises(fastdqn.ConfigError, match=r"not a fastdqn\.Env"):
        fastdqn.register("Other-v0", "FrozenLake-v1")
