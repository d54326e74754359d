"""This process's place among those that torchrun started, read from the environment."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from fastdqn.backends.choice import BackendChoice, usable
from fastdqn.errors import ConfigError
from fastdqn.kernels.devices import Device
from fastdqn.kernels.lazy_torch import torch


class Rank(NamedTuple):
    """Process `number` of `size` in all, and the `local`-th on its machine."""

    number: int = 0
    size: int = 1
    local: int = 0

    @classmethod
    def of_this_process(cls) -> "Rank":
        """The rank that `RANK`, `WORLD_SIZE` and `LOCAL_RANK` give; rank 0 of 1 without them."""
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
        """Those of `seeds` that this rank trains."""
        return seeds[self.number :: self.size]

    def placed(self, choices: Sequence[BackendChoice], asked: str) -> list[BackendChoice]:
        """The usable `choices` on this rank's own GPU, unless `asked` gives a GPU's number."""
        first = choices[0].device
        if first.type != "cpu" and ":" not in asked and self.local:
            own = Device(first.type, self.local % max(1, torch.accelerator.device_count()))
            choices = [c._replace(device=own) if c.device == first else c for c in choices]
        return usable(choices)
