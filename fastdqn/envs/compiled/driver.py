"""The compiled loop over environments: it steps each, resets those that end, and stores frames.

A *job* is a table of int64s. Frame `row * count + lane` is an environment's observation at the
iteration `row`, modulo the `RING`. Last observations of episodes go to a second ring after that.
"""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled import observing
from fastdqn.envs.compiled.compiler.memory import WORD
from fastdqn.envs.compiled.compiler.registry import Item
from fastdqn.envs.compiled.executable import LANE_WORDS
from fastdqn.envs.compiled.library import collector
from fastdqn.envs.compiled.library.collector import CONTEXT_WORDS, FAULT, FAULTY_LANE, HEAP_WORDS
from fastdqn.envs.compiled.library.intrinsics import object_at, peek, poke, status_of
from fastdqn.envs.compiled.observing import FLOAT, write_observation
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.masks import KEY
from fastdqn.kernels import TILE

(
    COUNT,
    LANES,
    CONTEXTS,  # one for each tile
    ACTIONS,  # float32 tiles. An action below 0 lets its environment rest.
    ACTION_ROWS,
    HOST_STEP,
    FRAMES,
    RING,
    FIRST_NUMBER,  # a frame's number is reported plus this, as the bits of a float32
    ITERATION,  # the address of the count of iterations
    AHEAD,  # 1 if the frames are those of the next iteration
    TWO_ROWS,  # 1 if FRAMES has only one row for each of the two rings
    KEEPS_LAST,  # 1 to store the last observation of an episode that has terminated
    PLAYS_ONCE,  # 1 if an environment rests once its episode has ended
    MAX_STEPS,
) = range(JOB_WORDS := 15)

COUNTER, ELAPSED, SCORE, REWARD, STATUS, LAST_ROW, REPORTS_SUCCESS, SUCCEEDED = range(
    HEAP_WORDS, HEAP_WORDS + 8
)
"""The rest of a lane. The score and the reward are float64. `LAST_ROW` is in the second ring."""

NEEDS_RESET, PLAYING, RESTARTED, FINISHED = range(4)
"""A `STATUS`. A reset on its own is reported as an idle step. After `RESTARTED`, `ELAPSED` and
`SCORE` are still those of the episode before."""

_ROWS, REPORT_ROWS = HostedTask.host_step.places, HostedTask.host_step.size
REWARD_ROW, TERMINATED, TRUNCATED, SUCCESS, IDLE, NEXT_FRAME, AUTORESET_FRAME = (
    TILE * _ROWS[name]  # type: ignore[operator]
    for name in "reward terminated truncated success idle next_frame autoreset_frame".split()
)


class Interface:
    """What the loop needs to know of a task. Each task has a subclass, as its constants."""

    plan: Any  # see `observing.frame_plan`
    words: int  # in a frame
    mask_word: int
    actions: int
    first_action: int
    elements: Any  # each joint action, or None
    threshold: float | None
    mask_source: str | None
    mask_depth: int  # how many wrappers lie around the one that has `action_masks`
    mask_size: int
    mask_entries: Any  # `[actions, parts]`: the entries of a mask that make an action legal


def _in_dict(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _inner(env: Any, depth: int) -> Any:
    return _inner(env.env, depth - 1) if depth else env


def _mask_of(env: Any, observation: Item, info: Item, interface: Any) -> Any:
    if interface.mask_source == "method":
        return _inner(env, interface.mask_depth).action_masks()
    return _in_dict(info if interface.mask_source == "info" else observation, KEY)


def _write_mask(frame: int, mask: Any, must_have_one: bool, interface: Any) -> None:
    legal = np.ones(interface.actions, bool)
    if mask is not None:
        entries = observing.flat(mask, interface.mask_size)
        for action in range(interface.actions):
            legal[action] = all(entries[entry] for entry in interface.mask_entries[action])
    if must_have_one and not legal.any():
        raise ValueError("the action mask is empty, though the episode has not ended")
    observing.write_packed(frame, legal, interface.mask_word, interface.actions, 0, 1, 0)


def _cleared_frame(job: int, lane: int, row: int, interface: Any) -> int:
    count, ring = peek(job, COUNT), peek(job, RING)
    row = int(row >= ring) if peek(job, TWO_ROWS) else row
    frame = peek(job, FRAMES) + FLOAT * interface.words * (row * count + lane)
    for word in range(interface.words):
        poke(frame, word, 0, np.float32)
    return frame


def _success(info: Any, score: float, interface: Any) -> tuple[bool, bool]:
    """Whether the episode succeeded, and whether the environment said so itself."""
    if isinstance(info, dict) and "is_success" in info:
        return bool(info["is_success"]), True
    return interface.threshold is not None and score >= interface.threshold, False


def _number(reward: Any) -> float:
    if reward is None:
        raise ValueError("a reward must be one number")
    in_array = isinstance(reward, list | tuple | np.ndarray)
    return float(np.asarray(reward).item() if in_array else reward)


def _step(
    env: Any, action: int, job: int, lane: int, row: int, report: int, interface: Any
) -> bool:
    """Take one action, and return whether the episode has ended."""
    own, elements = peek(job, LANES) + lane * LANE_WORDS * WORD, interface.elements
    chosen = action + interface.first_action if elements is None else elements[action].copy()
    observation, given, terminated, truncated, info = env.step(chosen)
    reward, is_new = _number(given), peek(own, STATUS) == RESTARTED
    if not math.isfinite(reward):
        raise ValueError("a reward is not finite")
    elapsed = 1 if is_new else peek(own, ELAPSED) + 1
    score = reward if is_new else peek(own, SCORE, float) + reward
    terminated, truncated = bool(terminated), bool(truncated) or elapsed == peek(job, MAX_STEPS)
    poke(own, ELAPSED, elapsed)
    poke(own, SCORE, score, float)
    poke(own, REWARD, reward, float)
    poke(own, STATUS, RESTARTED if terminated or truncated else PLAYING)
    poke(report, REWARD_ROW, reward, np.float32)
    if ended := terminated or truncated:
        success, reported = _success(info, score, interface)
        poke(own, REPORTS_SUCCESS, peek(own, REPORTS_SUCCESS) | reported)
        poke(own, SUCCEEDED, success)
        poke(report, TERMINATED, terminated, np.float32)
        poke(report, TRUNCATED, truncated, np.float32)
        poke(report, SUCCESS, success, np.float32)
        if terminated and not peek(job, KEEPS_LAST):  # nothing is backed up from it
            return True
        row = peek(job, RING) + peek(own, LAST_ROW)
        poke(own, LAST_ROW, (peek(own, LAST_ROW) + 1) % peek(job, RING))
        poke(report, NEXT_FRAME, peek(job, FIRST_NUMBER) + row * peek(job, COUNT) + lane, np.int32)
    write_observation(frame := _cleared_frame(job, lane, row, interface), observation, interface)
    if interface.mask_source:
        mask = None if terminated else _mask_of(env, observation, info, interface)
        if mask is None and not ended:
            raise ValueError("the action mask is missing, though the episode has not ended")
        _write_mask(frame, mask, not ended, interface)
    return ended


def _one_env(
    job: int, lane: int, row: int, action: int, report: int, kind: Any, interface: Any
) -> None:
    own = peek(job, LANES) + lane * LANE_WORDS * WORD
    env = object_at(peek(own, collector.HEAP), kind)
    if peek(own, STATUS) == NEEDS_RESET:
        poke(report, IDLE, 1, np.float32)
        poke(own, STATUS, RESTARTED)
    elif not _step(env, action, job, lane, row, report, interface):
        return
    elif peek(job, PLAYS_ONCE):
        return poke(own, STATUS, FINISHED)
    observation, info = env.reset()
    write_observation(frame := _cleared_frame(job, lane, row, interface), observation, interface)
    if interface.mask_source:
        _write_mask(frame, _mask_of(env, observation, info, interface), True, interface)


def _blank(report: int, number: int) -> None:
    for place in (REWARD_ROW, TERMINATED, TRUNCATED, SUCCESS, IDLE):
        poke(report, place, 0, np.float32)
    poke(report, NEXT_FRAME, number, np.int32)
    poke(report, AUTORESET_FRAME, number, np.int32)


def advance(bindings: int, first: int, stop: int, _task: int, kind: Any, interface: Any) -> None:
    """Step the tiles from `first` up to `stop`, as a stage. The job's address precedes `bindings`.

    An environment that raises leaves its status in the context, and is idle until it is reset.
    """
    job = peek(bindings, -1)
    count, row = (
        peek(job, COUNT),
        (peek(peek(job, ITERATION), 0) + peek(job, AHEAD)) % peek(job, RING),
    )
    for lane in range(first * TILE, min(stop * TILE, count)):
        tile, place = lane // TILE, lane % TILE
        context = peek(job, CONTEXTS) + tile * CONTEXT_WORDS * WORD
        own = peek(job, LANES) + lane * LANE_WORDS * WORD
        report = peek(job, HOST_STEP) + FLOAT * (tile * REPORT_ROWS * TILE + place)
        action = int(
            np.int64(
                peek(peek(job, ACTIONS), tile * peek(job, ACTION_ROWS) * TILE + place, np.float32)
            )
        )
        _blank(report, number := peek(job, FIRST_NUMBER) + row * count + lane)
        if action < 0 or peek(own, STATUS) == FINISHED:
            poke(own, REWARD, 0)
            continue
        collector.prefetch_heap(peek(job, LANES) + min(lane + 2, count - 1) * LANE_WORDS * WORD)
        poke(context, collector.COUNTER, peek(own, COUNTER))
        if status := status_of(context, _one_env, job, lane, row, action, report, kind, interface):
            if not peek(context, FAULT):
                poke(context, FAULT, status)
                poke(context, FAULTY_LANE, lane)
            _blank(report, number)
            _cleared_frame(job, lane, row, interface)
            poke(report, IDLE, 1, np.float32)
            poke(own, STATUS, FINISHED if peek(job, PLAYS_ONCE) else NEEDS_RESET)
        poke(own, COUNTER, peek(context, collector.COUNTER))
        collector.collect_after_step(context, own)
