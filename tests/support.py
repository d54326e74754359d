"""Ways to drive fastdqn that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastdqn
from fastdqn.algorithms.counters import counters_of
from fastdqn.algorithms.observations import FIRST_FRAME
from fastdqn.kernels.state import by_lane
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.terminal.console import Console
from fastdqn.training import initial_state
from fastdqn.training.seed_batch import SeedBatch
from tests.forking import forked

ROOT = Path(__file__).parents[1]
SMALL = {"num_envs": 64, "total_steps": 64 * 300, "learning_starts": 640, "eval_episodes": 16}
IN_PYTHON = {"simulator": "python"}
"""For tests of how Python steps a Gymnasium class, and those that need not wait to compile one."""


def train(**settings):
    """A whole quiet run. It has one thread unless told, since other tests share the cores."""
    return fastdqn.Trainer(fastdqn.Config(quiet=True, **{"threads": 1} | settings)).run()


def python_command(*args, **env):
    """Keyword arguments for subprocess that run Python with this checkout importable."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | env
    return {"args": [sys.executable, *map(str, args)], "env": env, "text": True}


def python(*args, **env):
    """The result of a whole new interpreter. `forked` is quicker, if it is to import torch."""
    return subprocess.run(**python_command(*args, **env), capture_output=True, timeout=300)


def command(name, *args, **env):
    return forked("-m", f"fastdqn.{name}", *args, **env)


def curves(run):
    """Each scalar tag's (step, value) points, as TensorBoard's own reader finds them."""
    events = EventAccumulator(str(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def transitions_in(plan, state, count):
    """The first of the replay by field. Frames are shown as flat observations."""
    found = plan.algorithm.replay.unpack(state.replay[:count].cpu().T)
    if frames := plan.task.frame_format:

        def flat(words):
            return [[value for _, values in frames.decode(words) for value in values]]

        formula = trace("flat", flat, [Argument(frames.words)], [Argument(frames.values)])
        decode = to_torch(formula, torch.device("cpu"))
        for name in ("obs", "next_obs"):
            words = state.frames[getattr(found, name)[0].view(torch.int32) - FIRST_FRAME]
            setattr(
                found, name, torch.cat([v.view(len(words), -1) for v in decode(words.T)[0]], 1).T
            )
    return found


class Rig:
    """One seed's loop and state, with no trainer around them."""

    def __init__(self, **settings):
        exact = {"backend": "numba", "precision": "float32"}
        trainer = fastdqn.Trainer(fastdqn.Config(**exact | settings))
        self.plan = trainer.plan
        seed_batch = SeedBatch(self.plan, trainer.choices, 1, Console(quiet=True))
        self.state = seed_batch.state[0]
        initial_state.initialize(self.plan, self.state, self.plan.config.seed)
        seed_batch.start(self.plan.config.seed, 0)
        self.loop = seed_batch.loop

    @property
    def counters(self):
        return counters_of(self.state)

    def run(self, iterations):
        stop = self.counters["iteration"] + iterations
        while (done := self.counters["iteration"]) < stop:
            self.loop.run(self.plan.timetable.updates_in(done, stop))
        return self

    def transitions(self):
        """The filled part of the replay by field, each `[..., records]`."""
        sizes = self.plan.sizes
        rows = min(self.counters["iteration"] + 1 - sizes.window, sizes.replay_rows)
        return transitions_in(self.plan, self.state, rows * sizes.num_envs)

    def visible(self):
        """The state without the lanes that hold nothing."""
        tensors = {name: tensor.cpu() for name, tensor in self.state.tensors().items()}
        for buffer in self.plan.program.buffers:
            if buffer.name in tensors and buffer.over in ("num_envs", "batch_size"):
                lanes = getattr(self.plan.sizes, buffer.over)
                tensors[buffer.name] = by_lane(tensors[buffer.name].flatten(1, -2), lanes)
        return tensors


def assert_same_state(one, other, **tolerance):
    """Two rigs agree: to the bit, or within `rtol` and `atol`."""
    torch.testing.assert_close(one.visible(), other.visible(), **{"rtol": 0, "atol": 0} | tolerance)
