"""Training on Gymnasium environments, which Python steps."""

import functools
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.policy.spaces import describe, each, is_batch
from fastdqn.terminal.console import Console
from fastdqn.training import snapshot
from fastdqn.training.seed_batch import SeedBatch
from tests.support import IN_PYTHON, Rig, command, train, transitions_in

QUICK = {"num_envs": 4, "total_steps": 3000, "learning_starts": 200, "updates_per_step": 1}
QUICK |= IN_PYTHON | {
    "hidden": (32,),
    "learning_rate": 5e-3,
    "batch_size": 64,
    "eval_episodes": 8,
    "threads": 1,
}


class Counting(gymnasium.Env):
    """Shows (episode, step, last action) in one array that it reuses. Odd episodes terminate."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, truncates=True):
        self.seen, self.truncates = np.zeros(3, np.float32), truncates

    def reset(self, *, seed=None, options=None):
        self.seen[:] = self.seen[0] + 1, 0, 0
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space
        self.seen[1:] = self.seen[1] + 1, action
        last, odd = self.seen[1] == 3, self.seen[0] % 2 == 1
        return self.seen, self.seen[1], last and odd, last and self.truncates, {}


def replay_after(iterations, **settings):
    raw = {"scale_observations": False, "reward_scale": 1, "gamma": 0.5, "cut_returns": False}
    rig = Rig(device="cpu", **QUICK | raw | settings).run(iterations)
    rig.loop.close()
    return Fields(**{name: rows.numpy() for name, rows in vars(rig.transitions()).items()})


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    "settings",
    [
        {"env": Counting, "n_step": 1, "num_envs": 70},
        {"env": Counting, "n_step": 2},
        {"env": functools.partial(Counting, truncates=False), "max_steps": 3, "n_step": 1},
        {"env": lambda: gymnasium.wrappers.Autoreset(Counting()), "n_step": 1},
    ],
)
def test_the_replay_holds_each_episodes_own_transitions(backend, settings):
    shaping = {"shaping": lambda step: step.next_observation[1]}  # so the last state is kept too
    records, n = replay_after(20, backend=backend, **settings | shaping), settings["n_step"]
    (episode, step, _), (next_episode, next_step, taken) = records.obs, records.next_obs
    assert set(episode) == {1, 2, 3, 4, 5, 6, 7} and set(step) == {0, 1, 2}
    np.testing.assert_array_equal(next_episode, episode)
    np.testing.assert_array_equal(next_step, np.minimum(step + n, 3))
    length, terminated = next_step - step, (next_step == 3) & (episode % 2 == 1)
    np.testing.assert_array_equal(records.discount, np.where(terminated, 0, 0.5**length))
    np.testing.assert_array_equal(records.reward, step + 1 + (length - 1) * 0.5 * (step + 2))
    np.testing.assert_array_equal(taken[length == 1], records.action[length == 1] - 1)
    assert set(taken) == {-1, 0, 1}


BIT = spaces.Discrete(2, start=7)
CUES = {  # a space, and the observation in it that shows a bit
    "box": (spaces.Box(0, 1, (2,), np.float64), lambda bit: np.array([0.5, bit])),
    "scalar": (spaces.Box(0, 1, ()), lambda bit: np.array(bit, np.float32)),
    "image": (spaces.Box(0, 255, (2, 2), np.uint8), lambda bit: np.uint8([[9, 255 * bit], [0, 0]])),
    "discrete": (BIT, lambda bit: 7 + bit),
    "multi": (spaces.MultiDiscrete([3, 2], start=[1, 1]), lambda bit: np.array([3, 1 + bit])),
    "binary": (spaces.MultiBinary(2), lambda bit: np.int8([bit, 1])),
    "tuple": (spaces.Tuple([BIT, spaces.Discrete(3)]), lambda bit: (7 + bit, 2)),
    "dict": (
        spaces.Dict(z=spaces.Tuple([spaces.Box(0, 1, (2,)), BIT]), a=spaces.Discrete(3)),
        lambda bit: {"a": 1, "z": (np.float32([0.2, 0.4]), 7 + bit)},
    ),
}


class Cue(gymnasium.Env):
    """One step, which pays for action 5 + the bit that was shown."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, kind):
        self.observation_space, self.show = CUES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit), {}

    def step(self, action):
        assert action in self.action_space
        right = action == 5 + self.bit
        return self.show(self.bit), float(right), True, False, {"is_success": right}


@pytest.mark.parametrize("kind", CUES)
def test_each_kind_of_observation_trains_and_is_taken_raw(kind):
    result = train(env=Cue, env_params={"kind": kind}, episode_table=False, **QUICK)
    assert result.eval_return == result.eval_success_rate == 1
    policy, shown = fastdqn.load(result.run_dir), [CUES[kind][1](bit) for bit in (0, 1, 1)]
    assert [policy.act(one) for one in shown] == policy.act(shown).tolist() == [5, 6, 6]
    np.testing.assert_allclose(policy.q_values(shown).max(1), 1, atol=0.05)


@pytest.mark.parametrize("kind", CUES)
def test_a_vector_environments_batch_is_taken_apart(kind):
    envs = gymnasium.vector.SyncVectorEnv([lambda: Cue(kind)] * 2)
    batch, description = envs.reset(seed=0)[0], describe(envs.single_observation_space)
    assert is_batch(description, batch)
    for one, env in zip(each(description, batch), envs.envs, strict=True):
        assert not is_batch(description, one)
        np.testing.assert_equal(one, env.show(env.bit))


def odd(**attributes):
    return type("Odd", (Counting,), attributes)


SHARED = Counting()


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ("Pendulum-v1", [], "Pendulum-v1 has continuous actions"),
        (odd(action_space=spaces.Tuple([BIT, BIT])), [], "compound actions"),
        (odd(action_space=spaces.MultiBinary(40)), [], "joint actions.*the limit is"),
        (odd(observation_space=spaces.Text(5)), [], "Text observations"),
        ("FrozenLaek-v1", [], "did you mean 'FrozenLake-v1'"),
        ("FrozenLake-v1", ["slippy=False"], "slippy"),
        ("FrozenLake-v1", ["success_rate=0:1"], "no range"),
        (SHARED, [], "class or function that makes"),
        (lambda: SHARED, [], "a new environment each time"),
        (odd(reset=lambda self, seed=0: (np.zeros(1), {})), [], r"\(1,\), but .* has 3"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_file(env, parameters, message):
    with pytest.raises(fastdqn.FastDQNError, match=message):
        train(env=env, env_params=parameters, **QUICK)
    assert not any(Path().iterdir())


class Failing(Cue):
    def __init__(self, how):
        super().__init__("box")
        self.how, self.steps = how, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps > 600 and self.how == "raises":
            raise OSError("the rig is unplugged")
        if self.steps > 600 and self.how == "observation":
            observation[0] = np.nan
        return observation, np.inf if self.steps > 600 and self.how == "reward" else reward, *rest


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", r"test_python_task.py:\d+: OSError: the rig is unplugged"),
        ("observation", "non-finite observation"),
        ("reward", "non-finite reward"),
    ],
)
def test_a_failing_environment_leaves_a_checkpoint_that_resumes(how, message):
    settings = {"env": Failing, "env_params": {"how": how}}
    with pytest.raises(fastdqn.TrainingError, match=rf"Failing \(environment 0\) .*{message}"):
        train(run_dir="run", **settings, **QUICK)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["env_steps"]) == ("failed", 2400)
    assert fastdqn.load("run", "last").act([[0.5, 0], [0.5, 1]]).tolist() == [5, 6]
    resumed = train(resume="run", **settings)
    assert (resumed.env_steps, resumed.episodes, resumed.eval_return) == (3000, 3000, 1)


def test_resuming_keeps_the_replay_and_starts_new_episodes():
    raw = {"scale_observations": False, "reward_scale": 1, "n_step": 2, "cut_returns": False}
    first = QUICK | raw | {"total_steps": 4 * 101, "buffer_size": 4 * 200}  # it stops mid-episode
    train(env=Counting, run_dir="run", **first)
    trainer = fastdqn.Trainer(fastdqn.Config(resume="run", total_steps=4 * 150, quiet=True))
    assert trainer.run().episodes == 4 * (101 // 3 + 49 // 3)

    plan = trainer.plan
    state = SeedBatch(plan, trainer.choices, 1, Console(quiet=True)).state[0]
    snapshot.load(Path("run/checkpoints/state.safetensors"), plan, state, 0)
    records = transitions_in(plan, state, 4 * 149)
    episodes = [1 + step // 3 for step in [*range(101), *range(48)]]
    assert records.obs[0, ::4].tolist() == episodes
    going_on = records.discount > 0
    assert records.obs[0, going_on].tolist() == records.next_obs[0, going_on].tolist()


def test_a_seed_fixes_the_run_however_often_it_is_evaluated():
    def weights(**settings):
        result = train(env="FrozenLake-v1", **QUICK | {"total_steps": 800} | settings)
        return fastdqn.load(result.run_dir, "last").trained[0][0]

    one = weights(seed=1, eval_every=0)
    np.testing.assert_array_equal(one, weights(seed=1, eval_every=100))
    assert (one != weights(seed=2, eval_every=0)).all()


def test_seeds_share_no_environment():
    task = make_task(lambda: gymnasium.make("MountainCar-v0"))
    assert len(np.unique([task.simulator(8, seed).reset()[:, 0] for seed in (0, 1)])) == 16


@pytest.mark.parametrize("source", ["lakes", "lakes.py"])
def test_an_id_that_a_module_registers(source):
    Path("lakes.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('ice/Pond-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv',\n"
        "                   max_episode_steps=9, kwargs={'desc': ['SF', 'HG']})\n"
    )
    flags = ["--env-params", "is_slippery=False", "--total-steps", 4000, "--threads", 1]
    flags += ["--simulator", "python"]
    done = command("train", "--env", f"{source}:ice/Pond-v0", "--run-dir", "run", *flags)
    assert done.returncode == 0, done.stderr
    assert fastdqn.load("run").act([0, 1]).tolist() == [2, 1]
