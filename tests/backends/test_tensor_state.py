"""On a GPU the state is held in tensors, and not in arrays. Here CPU tensors stand in for them."""

import numpy as np
from safetensors.numpy import load_file

from fastdqn.kernels.state import TrainState, allocate
from fastdqn.runs.run_folder import STATE
from fastdqn.training import seed_batch
from tests.support import train


def test_a_state_of_tensors_trains_and_resumes_as_one_of_arrays(monkeypatch):
    def saved(folder):
        settings = {"env": "FrozenLake-v1", "simulator": "python", "backend": "torch"}
        settings |= {"num_envs": 4, "learning_starts": 40, "n_step": 2, "updates_per_step": 1}
        settings |= {"eval_episodes": 2, "max_steps": 9, "prioritized": True, "device": "cpu"}
        train(run_dir=folder, total_steps=80, **settings)
        return load_file(train(resume=folder, total_steps=160).run_dir / STATE)

    expected = saved("arrays")
    monkeypatch.setattr(seed_batch, "allocate", lambda *args: TrainState(allocate(*args).tensors()))
    found = saved("tensors")
    for name in ("parameters", "replay", "frames", "priority_tree"):
        np.testing.assert_array_equal(found[name], expected[name])
