"""Importing torch takes longer than many runs, so those that do not need it leave it out."""

import itertools
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from fastdqn.kernels import devices, dtypes

WALK = """
import gymnasium, numpy as np

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += 2 * int(action) - 1
        return np.array([self.x], np.float32), self.noise(), abs(self.x) == 3, False, {}

    def noise(self):
        return self.np_random.random()

class Late(Walk):
    def noise(self):
        import torch

        return torch.rand(()).item()
"""
BRIEF = {"total_steps": 240, "num_envs": 4, "learning_starts": 40, "max_steps": 9}
BRIEF |= {"n_step": 2, "updates_per_step": 1, "eval_episodes": 2, "device": "cpu"}


def run(program):
    """What `program` prints last, in a new process."""
    Path("walk.py").write_text(WALK)
    start = f"import sys, fastdqn\nBRIEF = {BRIEF}\n"
    done = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_training_resuming_and_evaluating_on_a_cpu_do_not_import_torch():
    program = """
from fastdqn import evaluate, train

flags = [f"--{name}={value}".replace("_", "-") for name, value in BRIEF.items()]
train.main([*flags, "--run-dir=main"])
train.main(["--resume=main", "--total-steps=480"])
evaluate.main(["main", "--episodes=2", "--device=cpu"])
for simulator in ("compiled", "python"):
    train.main([*flags, "--env=walk.py:Walk", f"--simulator={simulator}"])
print("torch" in sys.modules)
"""
    assert run(program) == "False"


def test_an_environment_that_imports_torch_late_is_seeded_all_the_same():
    program = """
config = fastdqn.Config(env="walk.py:Late", simulator="python", **BRIEF)
print(*(fastdqn.Trainer(config).run().eval_return for _ in range(2)))
"""
    late, loaded = run(program).split()
    assert late == loaded


@pytest.mark.parametrize(
    ("build", "driver", "expected"),
    [
        ("cuda = hip = None", True, False),
        ("cuda, hip = '13.0', None", False, False),
        ("cuda, hip = '13.0', None", True, True),
        ("cuda, hip = None, '6.4'", False, True),
        ("unusual = True", False, True),
    ],
)
def test_a_gpu_is_ruled_out_only_if_torch_could_not_find_one(build, driver, expected, monkeypatch):
    Path("torch").mkdir()
    Path("torch/__init__.py").touch()
    Path("torch/version.py").write_text(build)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        patch.delitem(sys.modules, "torch")
        patch.setattr("ctypes.CDLL", mock.Mock(side_effect=None if driver else OSError))
        assert devices.may_have_gpu() == expected


def test_types_are_promoted_as_in_torch():
    for a, b in itertools.product(dtypes.TYPES, repeat=2):
        assert dtypes.promote(a, b).in_torch == torch.promote_types(a.in_torch, b.in_torch)


def test_torch_does_not_take_a_users_file_for_one_of_pythons():
    Path("own").mkdir()
    Path("own/pickletools.py").write_text("raise ImportError('not this one')")
    Path("own/env.py").write_text("import torch\n" + WALK)
    program = """
trainer = fastdqn.Trainer(fastdqn.Config(env="own/env.py:Walk", simulator="python", **BRIEF))
print(trainer.plan.task.actions)
"""
    assert run(program) == "2"
