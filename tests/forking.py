"""New Python processes that need not wait for torch: they fork from one that has imported it.

They import fastdqn anew. What concerns torch's import or the interpreter's exit needs
`support.python` instead.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "gymnasium", "tyro", "joblib", "unittest.mock"])


def settle(env):
    """Give a forked process these variables, and keep the collector off what it has inherited."""
    os.environ.clear()
    os.environ.update(env)
    gc.freeze()
    gc.set_threshold(50_000)


def _main(args, env, outputs):
    """What `python *args` does."""
    settle(env)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.path[:0] = [os.getcwd(), *env.get("PYTHONPATH", "").split(os.pathsep)]
    if args[0] == "-m":
        sys.argv = args[1:]
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    elif args[0] == "-c":
        sys.argv = ["-c", *args[2:]]
        exec(args[1], {"__name__": "__main__"})
    else:
        sys.argv = args
        runpy.run_path(args[0], run_name="__main__")


class Forked:
    """`python *args`, with more environment variables. It is killed when its `with` block ends."""

    def __init__(self, *args, **env):
        self.args, self.folder = list(map(str, args)), tempfile.TemporaryDirectory()
        self.stdout, self.stderr = outputs = [Path(self.folder.name, name) for name in "12"]
        for path in outputs:
            path.touch()
        self.process = CONTEXT.Process(target=_main, args=(self.args, os.environ | env, outputs))
        self.process.start()
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self.folder.cleanup()

    def wait_until(self, ready):
        """Let it run until `ready()`. It must not end before."""
        while not ready():
            assert self.process.is_alive(), self.stderr.read_text()
            time.sleep(0.005)

    def result(self):
        """Its exit code and what it printed, once it has ended."""
        self.process.join(300)
        assert not self.process.is_alive()
        printed = (path.read_bytes().decode() for path in (self.stdout, self.stderr))
        return subprocess.CompletedProcess(self.args, self.process.exitcode, *printed)


def forked(*args, **env):
    """The result of `python *args`."""
    with Forked(*args, **env) as process:
        return process.result()
