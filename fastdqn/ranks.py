"""This process's place among those that torchrun started, read from the environment."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .backends.choice import Choice
from .errors import ConfigError


class Rank(NamedTuple):
    """Process `number` of `size` in all, and the `local`-th on its machine."""

    number: int = 0
    size: int = 1
    local: int = 0

    @classmethod
    def of_this_process(cls) -> "Rank":
        """The only rank, unless a launcher says otherwise."""
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls()
        texts = [os.environ.get(name, "0") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
        if not all(map(str.isdecimal, texts)) or int(texts[0]) >= int(texts[1]):
            raise ConfigError(
                "RANK, WORLD_SIZE and LOCAL_RANK must be whole numbers, with RANK below "
                f"WORLD_SIZE; they are {', '.join(texts)}"
            )
        return cls(*map(int, texts))

    def share(self, seeds: Sequence[int]) -> Sequence[int]:
        """The seeds that are this rank's to train."""
        return seeds[self.number :: self.size]

    def placed(self, choices: Sequence[Choice], asked: str) -> list[Choice]:
        """`choices` on this rank's own GPU, unless the user `asked` for one by its number."""
        kind = choices[0].device.type
        if kind == "cpu" or ":" in asked or not self.local:
            return list(choices)
        device = torch.device(kind, self.local % torch.accelerator.device_count())
        return [choice._replace(device=device) for choice in choices]
