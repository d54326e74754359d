"""CartPole, Snake and 2048 written by hand in numba, with one row of fixed size for each copy.

Each is `reset(state)`, `step(state, action) -> (reward, terminated, truncated)`, and
`observe(state, frame)`, which writes what fastdqn's replay stores. `stage` makes them a stage of
fastdqn's own loop, so that they can be timed under the same learner.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from fastdqn.envs.compiled import driver
from fastdqn.kernels import TILE

inline = numba.njit(inline="always", error_model="numpy")


class Simulator(NamedTuple):
    dtype: type
    size: int
    reset: Any
    step: Any
    observe: Any


@inline
def _reset_cart_pole(s: Any) -> None:
    for i in range(4):
        s[i] = np.random.uniform(-0.05, 0.05)
    s[4] = 0


@inline
def _step_cart_pole(s: Any, action: int) -> tuple[float, bool, bool]:
    cos, sin = math.cos(s[2]), math.sin(s[2])
    push = ((10.0 if action == 1 else -10.0) + 0.05 * s[3] * s[3] * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    s[0], s[1] = s[0] + 0.02 * s[1], s[1] + 0.02 * (push - 0.05 * turn * cos / 1.1)
    s[2], s[3], s[4] = s[2] + 0.02 * s[3], s[3] + 0.02 * turn, s[4] + 1
    return 1.0, abs(s[0]) > 2.4 or abs(s[2]) > math.pi / 15, s[4] >= 500


@inline
def _observe_cart_pole(s: Any, frame: Any) -> None:
    for i in range(4):
        frame[i] = s[i]


# Snake: a ring of the body's cells, which cells are taken, and these.
_TAKEN, _FIRST, _LENGTH, _FOOD, _HUNGER = 64, 128, 129, 130, 131


@inline
def _place_food(s: Any) -> None:
    s[_FOOD] = np.random.randint(64)
    while s[_TAKEN + s[_FOOD]]:
        s[_FOOD] = np.random.randint(64)


@inline
def _reset_snake(s: Any) -> None:
    for i in range(len(s)):
        s[i] = 0
    s[0], s[1], s[_TAKEN + 36], s[_TAKEN + 35], s[_LENGTH] = 36, 35, 1, 1, 2
    _place_food(s)


@inline
def _step_snake(s: Any, action: int) -> tuple[float, bool, bool]:
    first, length = int(s[_FIRST]), int(s[_LENGTH])
    row, column = s[first] // 8 + (-1, 0, 1, 0)[action], s[first] % 8 + (0, 1, 0, -1)[action]
    head, tail = 8 * row + column, s[(first + length - 1) % 64]
    if not (0 <= row < 8 and 0 <= column < 8):
        return -1.0, True, False
    if s[_TAKEN + head] and not (head == tail and length > 2):
        return -1.0, True, False
    ate = head == s[_FOOD]
    s[_TAKEN + tail], s[_FIRST], s[_LENGTH] = ate, (first - 1) % 64, length + ate
    s[s[_FIRST]], s[_TAKEN + head], s[_HUNGER] = head, 1, 0 if ate else s[_HUNGER] + 1
    if ate and length < 63:
        _place_food(s)
    return 1.0 * ate, ate and length == 63, s[_HUNGER] >= 128


@inline
def _set_bit(frame: Any, bit: int) -> None:
    frame[bit // 24] += 1 << bit % 24


@inline
def _observe_snake(s: Any, frame: Any) -> None:
    for word in range(len(frame)):
        frame[word] = 0
    for i in range(s[_LENGTH]):
        _set_bit(frame, 4 * s[(s[_FIRST] + i) % 64])
    _set_bit(frame, 4 * s[s[_FIRST]] + 1)
    _set_bit(frame, 4 * s[(s[_FIRST] + 1) % 64] + 2)
    _set_bit(frame, 4 * s[_FOOD] + 3)


@inline
def _cell(action: int, line: int, place: int) -> int:
    """The board's cell at this place of this line, counted from the side that tiles move to."""
    return (0, 3, 15, 12)[action] + (4, -1, -4, 1)[action] * line + (1, 4, -1, -4)[action] * place


@numba.njit
def _add_tile(s: Any) -> None:
    empty = 0
    for cell in range(16):
        empty += s[cell] == 0
    left = np.random.randint(empty) if empty else -1
    for cell in range(16):
        if s[cell] == 0 and (left := left - 1) == -1:
            s[cell] = 1 if np.random.random() < 0.9 else 2


@numba.njit
def _legal_moves(s: Any) -> int:
    bits = 0
    for action in range(4):
        for line in range(4):
            for place in range(3):
                near, far = s[_cell(action, line, place)], s[_cell(action, line, place + 1)]
                bits |= ((far > 0) & ((near == 0) | (near == far))) << action
    return bits


@inline
def _reset_2048(s: Any) -> None:
    for cell in range(16):
        s[cell] = 0
    _add_tile(s)
    _add_tile(s)
    s[16] = _legal_moves(s)


@inline
def _step_2048(s: Any, action: int) -> tuple[float, bool, bool]:
    points = 0
    for line in range(4):
        filled, may_merge = 0, False
        for place in range(4):
            power, s[_cell(action, line, place)] = s[_cell(action, line, place)], 0
            if power and may_merge and s[_cell(action, line, filled - 1)] == power:
                s[_cell(action, line, filled - 1)], may_merge = power + 1, False
                points += 2 << power
            elif power:
                s[_cell(action, line, filled)], filled, may_merge = power, filled + 1, True
    _add_tile(s)
    s[16] = _legal_moves(s)
    return float(points), s[16] == 0, False


@inline
def _observe_2048(s: Any, frame: Any) -> None:
    for cell in range(16):
        frame[cell] = 18 * cell + s[cell]
    frame[16] = s[16]


SIMULATORS = {
    "CartPole": Simulator(np.float64, 5, _reset_cart_pole, _step_cart_pole, _observe_cart_pole),
    "Snake": Simulator(np.int16, 132, _reset_snake, _step_snake, _observe_snake),
    "2048": Simulator(np.int8, 17, _reset_2048, _step_2048, _observe_2048),
}


@numba.extending.intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), build


@inline
def _longs(address: int) -> Any:
    return numba.carray(_pointer(address), 2**20, np.int64)


def stage(simulator: Simulator, count: int, words: int) -> tuple[Any, np.ndarray]:
    """A `cfunc` that does a job of `driver.advance` for `count` copies; and their state."""
    dtype, size, reset, step, observe = simulator
    states = np.zeros((count, size), dtype)
    address, rows = states.ctypes.data, driver.REPORT_ROWS * TILE
    for state in states:
        reset(state)

    @numba.cfunc("void(int64, int64, int64, int64)", error_model="numpy")
    def run(bindings: int, first: int, stop: int, _task: int) -> None:
        job = _longs(_longs(bindings - 8)[0])
        row = (_longs(job[driver.ITERATION])[0] + 1) % job[driver.RING] * count
        own = numba.carray(_pointer(address), (count, size), dtype)
        frames = numba.carray(_pointer(job[driver.FRAMES]), (2**30, words), np.float32)
        actions = numba.carray(_pointer(job[driver.ACTIONS]), 2**30, np.float32)
        report = numba.carray(_pointer(job[driver.HOST_STEP]), 2**30, np.float32)
        numbers = numba.carray(_pointer(job[driver.HOST_STEP]), 2**30, np.int32)
        for lane in range(first * TILE, min(stop * TILE, count)):
            action = actions[lane // TILE * job[driver.ACTION_ROWS] * TILE + lane % TILE]
            at, s = lane // TILE * rows + lane % TILE, own[lane]
            reward, terminated, truncated = step(s, int(action))
            report[at + driver.REWARD_ROW], report[at + driver.IDLE] = reward, 0
            report[at + driver.TERMINATED], report[at + driver.TRUNCATED] = terminated, truncated
            last = row + lane + truncated * job[driver.RING] * count
            if truncated:
                observe(s, frames[last])
            if terminated or truncated:
                reset(s)
            observe(s, frames[row + lane])
            numbers[at + driver.NEXT_FRAME] = job[driver.FIRST_NUMBER] + last
            numbers[at + driver.AUTORESET_FRAME] = job[driver.FIRST_NUMBER] + row + lane

    return run, states
