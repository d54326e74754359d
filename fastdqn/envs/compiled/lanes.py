"""A batch of compiled environments: their heaps, and the job that steps them."""

from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.compiled import driver
from fastdqn.envs.compiled.executable import Executable, Heaps
from fastdqn.envs.compiled.library.collector import FAULT, FAULTY_LANE, HEAP_WORDS
from fastdqn.envs.compiled.observing import read_frames
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.user.user_errors import located
from fastdqn.kernels import TILE, count_of


class Fault(NamedTuple):
    """What an environment raised. It `is_pythons` unless Python itself would have gone on."""

    lane: int
    message: str
    place: tuple[str, int]
    is_pythons: bool

    def __str__(self) -> str:
        return located(self.message, [self.place] if self.place[0] else [], any_file=True)


class Lanes:
    """`count` environments that need a reset, each a copy of one of the executable's images.

    At first the job writes to `actions`, `host_step` and two rows of `frames` of its own.
    """

    def __init__(self, task: HostedTask, executable: Executable, count: int, seed: int) -> None:
        self.count, self.tiles, self._format = count, count_of(count, TILE), task.frame_format
        self.heaps, rng = Heaps(executable, count, self.tiles), np.random.default_rng(seed)
        self.table = self.heaps.lanes
        self.table[:, driver.COUNTER] = rng.integers(-(2**63), 2**63, count)
        images = [image.words() for image in executable.images]
        for lane, number in enumerate(rng.integers(len(images), size=count).tolist()):
            self.heaps.load(lane, images[number])

        self.actions = np.zeros(self.tiles * TILE, np.float32)
        self.host_step = np.zeros((self.tiles, task.host_step.size, TILE), np.float32)
        self.frames = np.zeros((2, count, self._format.words), np.float32)
        self.iteration, self.job = np.zeros(1, np.int64), np.zeros(driver.JOB_WORDS, np.int64)
        self._layout, self._before_bindings = task.host_step, np.array([self.job.ctypes.data])
        self._call = executable.call
        self._arguments = (
            self._before_bindings.ctypes.data + self._before_bindings.itemsize,
            0,
            self.tiles,
            0,
        )
        self.set(
            COUNT=count, LANES=self.table, CONTEXTS=self.heaps.contexts, ITERATION=self.iteration
        )
        self.set(ACTIONS=self.actions, ACTION_ROWS=1, HOST_STEP=self.host_step, FRAMES=self.frames)
        self.set(RING=1, TWO_ROWS=1, KEEPS_LAST=1, MAX_STEPS=task.max_steps or 0)

    def set(self, **fields: Any) -> None:
        """Set fields of the job by their names in `driver`. An array stands for its address."""
        for name, value in fields.items():
            address = value.ctypes.data if isinstance(value, np.ndarray) else value
            self.job[getattr(driver, name)] = address

    def advance(self) -> None:
        """Step them all, on this thread."""
        self._call(*self._arguments)

    def fault(self) -> Fault | None:
        """The first exception since the last call, if there was one."""
        contexts = self.heaps.contexts
        if not np.count_nonzero(contexts[:, FAULT]):
            return None
        status, lane = contexts[contexts[:, FAULT].nonzero()[0][0], [FAULT, FAULTY_LANE]].tolist()
        contexts[:, FAULT] = 0
        return Fault(lane, *self.heaps.executable.module.explain(status))

    def reported(self) -> Any:
        """The fields of `host_step`, each `[count]`."""
        return self._layout.unpack(
            self.host_step.swapaxes(0, 1).reshape(self._layout.size, -1)[:, : self.count]
        )

    def observed(self, row: int, lanes: Any = slice(None)) -> tuple[np.ndarray, np.ndarray | None]:
        """Flat observations and masks: in row 0 to act on, and in row 1 an episode's last."""
        return read_frames(self._format, self.frames[row, lanes])

    def floats(self, field: int) -> np.ndarray:
        """A copy of a float64 field of each lane."""
        return self.table[:, field].copy().view(np.float64)

    def saved(self) -> dict[str, np.ndarray]:
        """All their state, as arrays that hold no address."""
        images = [self.heaps.image(lane) for lane in range(self.count)]
        digest = np.frombuffer(bytes.fromhex(self.heaps.executable.digest), np.uint8)
        sizes = np.array(list(map(len, images)), np.int64)
        return {
            "digest": digest,
            "sizes": sizes,
            "heaps": np.concatenate(images),
            "lanes": self.table[:, HEAP_WORDS:].copy(),
        }

    def restore(self, saved: dict[str, np.ndarray]) -> bool:
        """The inverse of `saved`. If other code wrote the heaps, it is false: episodes restart."""
        self.table[:, HEAP_WORDS:] = saved["lanes"]
        if saved["digest"].tobytes().hex() != self.heaps.executable.digest:
            self.table[:, driver.STATUS] = driver.NEEDS_RESET
            return False
        for lane, image in enumerate(np.split(saved["heaps"], saved["sizes"].cumsum()[:-1])):
            self.heaps.load(lane, image)
        return True
