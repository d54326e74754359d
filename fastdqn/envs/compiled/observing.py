"""Writes a raw observation and its mask as a frame, in compiled code; and reads frames in numpy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const
from fastdqn.envs.compiled.compiler.registry import Item, staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.intrinsics import address_of, peek, poke
from fastdqn.envs.frames import FrameFormat
from fastdqn.envs.packing import WORD_BITS, Packing
from fastdqn.policy import spaces

FLOAT = 4
_GATHERS_BITS = np.uint64(0x0102040810204080)
"""Times eight bytes of 0 or 1, its top byte has them as bits."""


def _leaves(description: spaces.Description, path: tuple[Any, ...] = ()) -> Iterator[Any]:
    parts = description.get("dict") or enumerate(description.get("tuple", ()))
    if "dict" not in description and "tuple" not in description and spaces.flat_size(description):
        yield path, description
    for key, part in parts:
        yield from _leaves(part, (*path, key))


def frame_plan(description: spaces.Description, frames: FrameFormat) -> list[tuple[Any, ...]]:
    """For each part of the observation: its keys, the function that writes it, and constants."""
    plan, value, pick = list[tuple[Any, ...]](), 0, 0
    for path, leaf in _leaves(description):
        size, run = (
            spaces.flat_size(leaf),
            next((r for r in frames.runs if value < r.values.stop), None),
        )
        word, first = (run.words.start, value - run.values.start) if run else (pick, value)
        if "shape" not in leaf:
            counts = np.ravel(leaf.get("nvec", leaf.get("n")))
            table = np.stack([np.ravel(leaf["start"]), counts, first + counts.cumsum() - counts], 1)
            plan.append((path, write_choices, word, table, bool(run)))
            pick += len(counts)
        elif run and run.packing:
            plan.append((path, write_packed, word, size, first, run.packing.bits, run.lowest))
        else:
            plan.append((path, write_floats, word + first, size))
        value += size
    return plan


def flat(values: Any, size: int, dtype: Any = None) -> Any:
    """`size` numbers in a row."""
    if values is None or isinstance(values, str | dict):
        raise ValueError("an observation or a mask holds something else than numbers")
    row = np.ravel(values if isinstance(values, np.ndarray) else np.array(values, dtype or float))
    if len(row) != size:
        raise ValueError("an observation or a mask does not have the size of its space")
    return row


def write_floats(frame: int, values: Any, word: int, size: int) -> None:
    """A part that is stored as float32."""
    finite = True
    for index, value in enumerate(flat(values, size)):
        poke(frame, word + index, value, np.float32)
        finite &= bool(np.isfinite(np.float32(value)))
    if not finite:
        raise ValueError("an observation is not finite")


def add_to_word(frame: int, word: int, bits: int) -> None:
    """Set some more of a packed word's bits."""
    poke(frame, word, peek(frame, word, np.float32) + np.float32(bits), np.float32)


def write_choices(frame: int, values: Any, word: int, table: Any, as_bits: bool) -> None:
    """A discrete part. `table` has each number's lowest value, count, and first flat place."""
    for index, value in enumerate(
        flat(values, len(table), int if isinstance(values, int | np.integer) else float)
    ):
        choice = value - table[index, 0]
        if not 0 <= choice < table[index, 1] or choice != int(choice):
            raise ValueError("an observation is not in its space")
        place = int(choice) + int(table[index, 2])
        if as_bits:
            add_to_word(frame, word + place // WORD_BITS, 1 << place % WORD_BITS)
        else:
            poke(frame, word + index, place, np.float32)


def write_packed(
    frame: int, values: Any, word: int, size: int, first: int, bits: int, lowest: int
) -> None:
    """A part of small whole numbers. It begins at number `first` of those from `word` on."""
    row, to_a_word, done = flat(values, size), WORD_BITS // bits, 0
    if row.dtype.kind == "b" and bits == 1 and size >= WORD_BITS and first % WORD_BITS == 0:
        source, done = address_of(row.storage) + row.offset, size - size % WORD_BITS
        for index in range(size // WORD_BITS):
            total = np.uint64(0)
            for third in (0, 1, 2):
                total |= (
                    peek(source, 3 * index + third, np.uint64) * _GATHERS_BITS >> 56 << 8 * third
                )
            poke(frame, word + first // WORD_BITS + index, np.int64(total), np.float32)
    bits_so_far = 0
    for index in range(done, size):
        number, place = np.int64(row[index]) - lowest, first + index
        if not 0 <= number < 1 << bits or number + lowest != row[index]:
            raise ValueError("an observation no longer fits its first type; declare it as float32")
        bits_so_far |= int(number << place % to_a_word * bits)
        if place % to_a_word == to_a_word - 1 or index == size - 1:
            add_to_word(frame, word + place // to_a_word, bits_so_far)
            bits_so_far = 0


def _part(observation: Item, path: Any) -> Any:
    for key in path:
        observation = observation[key]
    return observation


@staged
def write_observation(frame: Frame, address: Value, observation: Unsplit, interface: Value) -> None:
    """Follow the `plan` of an `Interface`. The frame at `address` is all zeros."""
    for path, write, *constants in interface.constant.plan:
        values = frame.library(_part, observation, const(path))
        frame.library(
            write, address, values, *(memory.shared_value(frame, one) for one in constants)
        )


def _numbers(words: np.ndarray, packing: Packing) -> np.ndarray:
    in_bytes = words.astype("<u4").view(np.uint8).reshape(len(words), -1, FLOAT)[..., :3]
    each = in_bytes.reshape(len(words), -1)
    return (np.unpackbits(each, 1, bitorder="little") if packing.bits == 1 else each)[
        :, : packing.count
    ]


def read_frames(frames: FrameFormat, words: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The flat observations in `[count, words]`, and the masks if there are any."""
    observations = np.zeros((len(words), frames.values), np.float32)
    if frames.picks:
        np.put_along_axis(observations, words[:, : frames.picks].astype(int), 1, 1)
    for run in frames.runs:
        own = words[:, run.words]
        observations[:, run.values] = (
            _numbers(own, run.packing) + np.float32(run.lowest) if run.packing else own
        )
    if not frames.mask.count:
        return observations, None
    return observations, _numbers(words[:, frames.observation_words :], frames.mask).astype(bool)
