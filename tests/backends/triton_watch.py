"""Makes Triton's interpreter show what it hides: races, stray addresses and stale scratch memory.

The interpreter runs one block after the other, each as a single thread. So every load and store of
a launch is logged with its block and the barriers before it, and the log is then searched.
"""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import torch
from triton.runtime import interpreter

from fastdqn.kernels.gpu.launch import Launch

builder = interpreter.interpreter_builder
# It would do each sum twice, for an assertion that is off.
builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
SCRATCH = ("workspaces", "shards", "partials", "slots_", "importance_", "priorities_")


def _differ(groups, values):
    """For each access, whether its group holds more than one of `values`."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return _any(group, values != values[first][group])


def _any(groups, flags):
    return np.isin(groups, groups[flags])


class Log:
    def __init__(self, launch):
        self.spans = {
            name: (t.data_ptr(), t.data_ptr() + t.nbytes)
            for name, t in launch.arguments.items()
            if torch.is_tensor(t)
        }
        self.name, self.barriers, self.accesses = launch.kernel.__name__, 0, []

    def note(self, pointers, mask, writes):
        addresses = np.unique(pointers.data[np.broadcast_to(mask.data, pointers.data.shape)])
        if addresses.size:
            low, high = int(addresses[0]), int(addresses[-1])
            homes = [name for name, (a, b) in self.spans.items() if a <= low and high < b]
            assert homes, f"{self.name} reaches outside its tensors"
            block = builder.grid_idx[0] * 2**16 + builder.grid_idx[1]
            facts = (len(self.accesses), block, self.barriers, writes, homes[0] == "priority_tree_")
            self.accesses.append(np.stack(np.broadcast_arrays(addresses.astype(int), *facts)))

    def barrier(self):
        self.barriers += 1

    def check(self):
        if not self.accesses:
            return
        log, self.accesses = np.concatenate(self.accesses, 1), []
        address, step, block, barriers, writes, in_tree = log[:, _any(log[0], log[4] > 0)]
        address = np.unique(address, return_inverse=True)[1]
        # A node that several samples lead to gets the same value from each.
        counts = (in_tree == 0) | _any(address, writes == 0)
        assert not (counts & _differ(address, block)).any(), f"blocks of {self.name} race"
        stretch = address * (self.barriers + 1) + barriers
        unordered = counts & _any(stretch, writes > 0) & _differ(stretch, step)
        assert not unordered.any(), f"{self.name} lacks a barrier"


def _before(name, hook):
    original = getattr(builder, name)

    def method(*args):
        hook(*args)
        return original(*args)

    return mock.patch.object(builder, name, method)


def _watch(launch, run=Launch.__call__):
    log = Log(launch)
    if log.name in ("act", "learn"):
        for tensor in (launch.arguments[name] for name in SCRATCH if name in launch.arguments):
            tensor.fill_(torch.nan if tensor.is_floating_point() else -(2**30))

    def atomic(operation, *_):
        # Only the last block of an agent exchanges, and all else is then in its past.
        if operation.name == "XCHG" and log.accesses:
            assert builder.grid_idx[0] == launch.grid[0] - 1
            log.check()

    # The interpreter sets itself up anew for each call of a function, which takes most of its time.
    set_up, scopes = interpreter._patch_lang, {}

    def set_up_once(function):
        is_ours = "tl" in function.__globals__
        if is_ours not in scopes:
            scopes[is_ours] = set_up(function)
        return scopes[is_ours]

    with (
        mock.patch.object(interpreter, "_patch_lang", set_up_once),
        _before("create_masked_load", lambda to, mask, *_: log.note(to, mask, False)),
        _before("create_masked_store", lambda to, _, mask, *__: log.note(to, mask, True)),
        _before("create_barrier", log.barrier),
        _before("create_atomic_rmw", atomic),
    ):
        run(launch)
    log.check()


@contextlib.contextmanager
def watched():
    """Check every launch, and poison the scratch memory before each phase."""
    with mock.patch.object(Launch, "__call__", _watch), np.errstate(all="ignore"):
        yield
