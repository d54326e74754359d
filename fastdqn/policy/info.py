"""What a policy's checkpoint holds besides its arrays."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fastdqn.kernels.network import Description
from fastdqn.policy import spaces


@dataclasses.dataclass(frozen=True)
class PolicyInfo:
    """What a policy was trained on, and how to read its outputs."""

    env: str
    env_params: Sequence[str]
    max_steps: int | None
    env_steps: int
    actions: int
    first_action: int
    space: spaces.Description | None  # None if observations are flat vectors
    grid: Sequence[int]  # a Q-table's cells along each axis; empty for a network
    atoms: int
    dueling: bool
    reward_scale: float
    layers: Sequence[Description] = ()  # if empty, a table, or dense layers with ReLU
    picture: Mapping[str, Any] | None = None  # the fields of the network's `Picture`
    history: int = 1  # the observations in a window; see `history`
    env_defaults: Sequence[str] = ()  # the parameters that `env_params` did not set
    advantage: float = 0.0  # the weight of the bonus that the learner added to its targets
    temperature: float = 0.0  # Munchausen's, in scaled rewards; 0 for advantage learning
    action_space: spaces.Description | None = None  # see `actions`; None for `Discrete`
    masked: bool = False  # whether it was trained with action masks
    mask_start: int | None = None  # where the mask lies in the flat observation, if it is there
    network: str | None = None  # the name of the user's module; loading never runs it
    observation_names: Sequence[str] = ()  # empty if the environment gives none
    action_names: Sequence[str] = ()
    score: Mapping[str, Any] | None = None  # see `Policy.scored`
