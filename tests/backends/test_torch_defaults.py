"""A program's own torch defaults change nothing here, and are left as they were."""

import contextlib
import threading

import gymnasium
import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.backends import verification
from fastdqn.backends.torch import compile_phase, phases
from fastdqn.kernels.torch_defaults import pinned
from tests.cases import CASES
from tests.support import IN_PYTHON, Rig, assert_same_state

BRIEF = {"num_envs": 16, "total_steps": 16 * 24, "learning_starts": 64, "eval_episodes": 4}
BRIEF |= IN_PYTHON | {
    "max_steps": 6,
    "eval_every": 16 * 12,
    "n_step": 2,
    "updates_per_step": 1,
    "device": "cpu",
    "quiet": True,
}
USUAL = ("cpu", torch.float32, "highest", False)
UNUSUAL = ("meta", torch.float64, "medium", True)


def defaults():
    made, precision = torch.ones(1), torch.get_float32_matmul_precision()
    return made.device.type, made.dtype, precision, torch.is_autocast_enabled("cpu")


@contextlib.contextmanager
def unusual():
    """The meta device stands in for a GPU: its tensors cannot be read, or mixed with the CPU's."""
    torch.set_default_device("meta")
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            yield
            assert defaults() == UNUSUAL
    finally:
        torch.set_default_device(None)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def test_the_last_thread_to_leave_restores_the_defaults():
    entered, left, seen = threading.Event(), threading.Event(), []

    @pinned()
    def stay():
        entered.set()
        left.wait(60)
        seen.append(defaults())

    with unusual():
        thread = threading.Thread(target=stay)
        with pinned():
            seen.append(defaults())
            thread.start()
            entered.wait(60)
        left.set()
        thread.join()
    assert seen == [USUAL] * 2


def test_the_newer_switch_for_tf32_is_pinned_too():
    products = torch.backends.cuda.matmul
    products.fp32_precision = "tf32"
    try:
        with pinned():
            assert not products.allow_tf32
        assert products.fp32_precision == "tf32"
    finally:
        products.fp32_precision = "ieee"


def test_the_first_use_check_and_compiled_phases(monkeypatch):
    one, other = (Rig(backend="torch", device="cpu", **CASES["linear"]) for _ in range(2))
    program, sizes = one.plan.program, one.plan.sizes
    monkeypatch.setattr("fastdqn.backends.torch.compile_phase", lambda f: compile_phase(f, "eager"))
    with unusual():
        fault = verification.disagreement(
            program, one.state[None], lambda *given: phases(program, *given, 1, compiled=False)
        )
        phases(program, sizes, one.state[None], 1, compiled=True).step()
    assert not fault
    assert_same_state(one, other.run(1))


def tabled():
    """A new class each time, so that nothing that was traced before is reused."""

    class Walk(fastdqn.Env):
        actions, max_steps = 3, 6

        def reset(self, rng):
            return [rng.uniform(-1, 1)]

        def step(self, state, action, rng):
            place = state[0] + torch.tensor([-0.1, 0.0, 0.1])[action] + action / 30
            return [place], torch.where(place > 0, 0.1, -0.3), place > 1

    return Walk


def everything(backend, env, **settings):
    """What each way in from Python gives."""
    machine = {"backend": backend, "device": "cpu"}
    config = fastdqn.Config(env=env, backend=backend, **BRIEF | settings)
    result = fastdqn.Trainer(config).run()
    run = next(iter(result.runs.values()))
    found = [run.policy.layers, run.eval_return]
    for random in (False, True):
        score = fastdqn.evaluate_policy(run.run_dir, env=env, random=random, episodes=4, **machine)
        found.append(score.played.returns)
    return found


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (tabled, {"prioritized": True, "quantiles": 3}),
        (lambda: "MountainCar-v0", {"shaping": "mountaincar-tutorial", "num_seeds": 2}),
        (lambda: "FrozenLake-v1", {"tabular": True}),
    ],
)
def test_training_and_evaluation_give_the_same_bits(backend, env, settings):
    with unusual():
        found = everything(backend, env(), **settings)
    np.testing.assert_equal(found, everything(backend, env(), **settings))


def test_pictures_and_gymnasiums_interface():
    def results():
        fastdqn.record_video(random=True, env="Flyer-v0", max_steps=3, output=f"{len(made)}.gif")
        envs = gymnasium.make_vec("fastdqn/CartPole-v1", 3, device="cpu")
        envs.reset(seed=0)
        observations = envs.step(np.ones(3, int))[0].numpy()
        with open(f"{len(made)}.gif", "rb") as video:
            return video.read(), observations, envs.close()

    made = []
    with unusual():
        made.append(results())
    np.testing.assert_equal(made[0], results())


def test_callbacks_and_gymnasium_environments_see_their_programs_defaults():
    seen = []

    def watched():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformReward(env, lambda r: seen.append(defaults()) or r)

    with unusual():
        config = fastdqn.Config(env=watched, backend="torch", **BRIEF)
        fastdqn.Trainer(config, lambda _: seen.append(defaults())).run()
    assert set(seen) == {UNUSUAL}
