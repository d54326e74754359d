"""One worker process: starting it, calling it quickly, and seeing that it ends.

Workers are forked. A fresh interpreter would take seconds to import torch and the user's modules,
and would need a pickle of the environment, which loses ids registered in a notebook, edited
modules and whatever cannot be pickled. A fork takes milliseconds and has all of it. Its danger is
that other threads' locks and a CUDA context do not carry over; so a worker makes its own
environments, keeps torch to one thread, runs nothing of the learner, and is tried out before it is
chosen by default. Only Linux forks safely, and can tie a process's life to its parent's.
"""

import contextlib
import ctypes
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from fastdqn.errors import FastDQNError
from fastdqn.kernels.lazy_torch import is_loaded, torch

AVAILABLE = sys.platform == "linux"
SPIN_SECONDS, MOST_MISSES, RETRY_EVERY = 1e-3, 3, 128
CHECK_SECONDS = 0.05  # between looks at a worker that has not answered
PATIENCE = 100  # a worker hangs once it takes this many times as long as it ever has

_PR_SET_PDEATHSIG = 1
_COMMAND, _HAS_REPLY, _AT_WORK = 0, 1, 16  # places in the shared integers; the last on its own line
_MESSAGE = -1


class WorkerLost(Exception):
    """A worker has died or hangs. The text says which, as in "was killed by SIGSEGV"."""


class _Signal:
    """A semaphore that is polled for a moment, since waking a sleeper takes several steps' time.

    Where polling keeps failing, the waits are long or the other side needs this very core; then it
    is only tried now and again.
    """

    def __init__(self) -> None:
        semaphore = multiprocessing.get_context("fork").Semaphore(0)
        self.take, self.give, self._misses = semaphore.acquire, semaphore.release, 0

    def poll(self) -> bool:
        """Whether it could be taken without sleeping."""
        if self.take(False):
            return True
        if self._misses < MOST_MISSES or not self._misses % RETRY_EVERY:
            deadline = time.perf_counter() + SPIN_SECONDS
            while time.perf_counter() < deadline:
                if self.take(False):
                    self._misses = 0
                    return True
        self._misses += 1
        return False


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


class Worker:
    """A process that answers each `post` with `serve(command)`, where `serve = begin(at_work)`.

    A command that is a whole number goes through shared memory, and others through a pipe. Neither
    the memory nor the semaphores have a name, so nothing is left behind, however the run ends.
    """

    def __init__(self, begin: Callable[[Any], Callable[[Any], Any]], least_patience: float) -> None:
        self._posted, self._done = _Signal(), _Signal()
        self._shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")
        self.at_work = self._shared[_AT_WORK : _AT_WORK + 1]
        """Its one entry is the worker's to write. A change shows that it does not hang."""
        self.patience, self.busy = least_patience, False
        self._lost = ""
        self._pipe, far_end = multiprocessing.Pipe()
        parent = os.getpid()
        _flush()
        with warnings.catch_warnings(action="ignore"):  # about threads; see above
            self.pid = os.fork()
        if not self.pid:
            self._pipe = far_end
            self._live(parent, begin)
        far_end.close()

    def _live(self, parent: int, begin: Callable[[Any], Callable[[Any], Any]]) -> NoReturn:
        status = 1
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.setpgid(0, 0)  # out of reach of the terminal's Ctrl-C
            for number in (signal.SIGINT, signal.SIGTERM):  # the parent saves, and then stops us
                signal.signal(number, lambda *_: None)
            gc.freeze()  # the parent's objects are not ours to finalize
            if is_loaded():
                torch.set_num_threads(1)
            if os.getppid() == parent:
                self._serve(begin(self.at_work))
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            _flush()
            os._exit(status)

    def _serve(self, serve: Callable[[Any], Any]) -> NoReturn:
        shared = self._shared
        while True:
            if not self._posted.poll():
                _flush()
                self._posted.take()
            command = shared[_COMMAND]
            try:
                reply = serve(self._pipe.recv() if command == _MESSAGE else command)
            except FastDQNError as error:
                reply = error
            if command == _MESSAGE:
                _flush()
            shared[_HAS_REPLY] = reply is not None
            self._done.give()
            if reply is not None:
                self._pipe.send(reply)

    def post(self, command: Any) -> None:
        """Hand over a command. The last one's `reply` must have been taken."""
        self._shared[_COMMAND] = command if (is_number := type(command) is int) else _MESSAGE
        self.busy = True
        self._posted.give()
        if not is_number:
            with contextlib.suppress(OSError):  # `reply` will say why
                self._pipe.send(command)

    def reply(self) -> Any:
        """Wait for what `serve` returned, or the `FastDQNError` that it raised."""
        if not self._done.poll():
            self._wait()
        self.busy = False
        return self._pipe.recv() if self._shared[_HAS_REPLY] else None

    def _wait(self) -> None:
        waited, at_work = 0.0, self.at_work[0]
        while not self._lost:
            if self._done.take(timeout=CHECK_SECONDS):
                self.patience = max(self.patience, PATIENCE * waited)
                return
            if at_work != self.at_work[0]:
                self.patience = max(self.patience, PATIENCE * waited)
                waited, at_work = 0.0, self.at_work[0]
            waited += CHECK_SECONDS  # and not the clock, which runs on while a job is suspended
            if ending := self._ending():
                self.stop(ending)
            elif waited > self.patience:
                self.stop(f"hangs: it gave no answer for {waited:.0f} s")
        raise WorkerLost(self._lost)

    def _ending(self) -> str:
        """How the process ended, if it has. It is left for `stop` to reap."""
        try:
            end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # the program ignores SIGCHLD
            return "died"
        if end and end.si_code != os.CLD_EXITED:
            return f"died of signal {end.si_status} ({signal.strsignal(end.si_status)})"
        return f"died with exit code {end.si_status}" if end else ""

    def stop(self, why: str = "was stopped") -> None:
        """End the process, and any that it has started."""
        if not self._lost:
            self._lost = why
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(self.pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
            self._pipe.close()
