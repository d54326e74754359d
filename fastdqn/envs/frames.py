"""A frame: one observation and its action mask, in the compact form that the replay keeps."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from fastdqn.envs.packing import Packing
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy.spaces import describe, flat_size

_BITS_AND_LOWEST = {"bool": (1, 0), "one_hot": (1, 0), "uint8": (8, 0), "int8": (8, -128)}


class Part(NamedTuple):
    """`size` values of a flat observation: a one-hot, or numbers of that numpy type."""

    kind: Literal["one_hot", "bool", "uint8", "int8", "float32"]
    size: int


def parts_of(space: spaces.Space[Any], examples: Sequence[Any]) -> Iterator[Part]:
    """The parts, in order. A small type counts only if the raw `examples` really have it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in named:
            try:
                values = [example[key] for example in examples]
            except (LookupError, TypeError):  # the first step will say so
                values = []
            yield from parts_of(part, values)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        yield from (Part("one_hot", count) for count in np.ravel(counts).tolist())
    elif size := flat_size(describe(space)):
        kind: Any = str(space.dtype)
        seen = {str(getattr(value, "dtype", "")).removeprefix("torch.") for value in examples}
        yield Part(
            kind if seen == {kind} and kind in ("bool", "uint8", "int8") else "float32", size
        )


class _Run(NamedTuple):
    """Neighbouring parts of one kind: where they lie in the flat observation, and in a frame."""

    kind: str
    values: slice
    words: slice
    packing: Packing | None  # None for float32
    lowest: int


def _check_fit(numbers: Any, kind: str) -> None:
    bits, lowest = _BITS_AND_LOWEST[kind]
    if (wrong := numbers.clip(0, 2**bits - 1).round() != numbers).any():
        raise ValueError(
            f"the observation {float(numbers[wrong][0]) + lowest:g} where it had given only "
            f"{kind}; declare that space as float32"
        )


class FrameFormat:
    """A frame is float32 words: the observation's, then those of a mask of `masked_actions`.

    If all parts are one-hots, the observation's words are the `picks` places of its ones. Otherwise
    small numbers are packed.
    """

    def __init__(self, parts: Sequence[Part], masked_actions: int) -> None:
        self._parts, self.values = parts, sum(part.size for part in parts)
        self.picks = len(parts) if all(part.kind == "one_hot" for part in parts) else 0
        self.runs, value, word = list[_Run](), 0, self.picks
        for kind, alike in itertools.groupby(() if self.picks else parts, lambda part: part.kind):
            size, (bits, lowest) = sum(p.size for p in alike), _BITS_AND_LOWEST.get(kind, (0, 0))
            packing = Packing(size, bits) if bits else None
            words = packing.words if packing else size
            places = slice(value, value + size), slice(word, word + words)
            self.runs.append(_Run(kind, *places, packing, lowest))
            value, word = value + size, word + words
        self.mask, self.observation_words = Packing(masked_actions), word
        self.words = word + self.mask.words

    def rounded(self, flat: np.ndarray) -> np.ndarray:
        """Flat observations with the nearest values that their parts can hold."""
        sizes = [part.size for part in self._parts]
        whole = np.repeat([part.kind != "float32" for part in self._parts], sizes)
        return np.where(whole, flat.round(), flat).astype(np.float32)

    def encoder(self, convert: Callable[[np.ndarray], Any]) -> Callable[[Any, Any, Any], None]:
        """`encode(observations, masks, frames)`, which fills `frames` for a batch.

        It takes arrays, or else the tensors that `convert` makes of arrays. It raises a
        `ValueError` for a value that its part's type cannot hold.
        """
        powers = {bits: convert(Packing(0, bits).powers) for bits in (1, 8)}
        where = torch.where if isinstance(powers[1], Tensor) else np.where

        def encode(flat: Any, masks: Any, frames: Any) -> None:
            if self.picks == 1:
                frames[:, 0] = flat.argmax(1)
            elif self.picks:
                ones = where(flat.reshape(-1) != 0)[0]
                frames[:, : self.picks] = ones.reshape(len(flat), self.picks) % self.values
            for kind, values, words, packing, lowest in self.runs:
                if not packing:
                    frames[:, words] = flat[:, values]
                    continue
                numbers = flat[:, values] - lowest if lowest else flat[:, values]
                if kind != "one_hot":
                    _check_fit(numbers, kind)
                packing.pack_batch(numbers, powers[packing.bits], frames[:, words])
            if self.mask.count:
                self.mask.pack_batch(masks, powers[1], frames[:, self.observation_words :])

        return encode

    def decode(self, frame: Sequence[Value]) -> Iterator[tuple[slice, list[Value]]]:
        """From a rule's input rows: places in the flat observation, and their `tracing.vectors`."""
        first = 0
        for pick, part in enumerate(self._parts[: self.picks]):
            ones = [(frame[pick] == first + i).float() for i in vectors.positions(part.size)]
            yield slice(first, first := first + part.size), ones
        for _, values, words, packing, lowest in self.runs:
            if packing:
                yield values, [(number + lowest).float() for number in packing.unpack(frame[words])]
            else:
                yield values, vectors.each(frame[words])
