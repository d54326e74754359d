"""The settings that decide what code is compiled. All the others are data."""

import dataclasses
import typing

from fastdqn.config.settings import ResolvedConfig


@dataclasses.dataclass(frozen=True)
class Switches:
    """Each has its name in the config. Of a number that is a `bool` here, only 0 or not counts."""

    algorithm: str
    double: bool
    dueling: bool
    advantage: bool
    munchausen: bool
    sarsa: bool
    quantiles: int
    prioritized: bool
    deep_exploration: bool
    optimizer: str
    weight_decay: bool
    max_grad_norm: bool

    @classmethod
    def of(cls, config: ResolvedConfig) -> "Switches":
        """Those of a config."""
        kinds = typing.get_type_hints(cls)
        return cls(**{name: kind(getattr(config, name)) for name, kind in kinds.items()})

    @property
    def atoms(self) -> int:
        """How many values the network predicts for each action: its quantiles, or one mean."""
        return self.quantiles or 1
