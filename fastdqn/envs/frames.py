"""A frame: one observation and its action mask, in the compact form that the replay keeps."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from fastdqn.policy.spaces import describe, flat_size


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
