"""The layers that a config asks for, and their first weights."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastdqn.config import convolutions
from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError
from fastdqn.kernels.layers import Convolution, Dense, LayerNorm, Lookup
from fastdqn.kernels.network import Description, Network
from fastdqn.kernels.pictures import Picture
from fastdqn.policy import history

if TYPE_CHECKING:  # these import torch
    from fastdqn.networks.modules import Inputs
    from fastdqn.networks.user_network import UserNetwork

MOST_CELLS = 2**24  # a cell's number is a float32


def grid_of(config: ResolvedConfig, task: Task) -> tuple[int, ...]:
    """A Q-table's cells along each axis of the observation; empty for a network."""
    if not config.tabular:
        return ()
    if task.space and "n" in task.space:
        return (task.observations,)
    grid = config.bins * task.observations if len(config.bins) == 1 else config.bins
    if len(grid) != task.observations:
        raise ConfigError(f"--bins needs 1 or {task.observations} numbers for {task.name}")
    if math.prod(grid) > MOST_CELLS:
        most = int(MOST_CELLS ** (1 / len(grid)) + 1e-9)
        cells = f"{grid[0]}^{len(grid)}" if len(set(grid)) == 1 else " x ".join(map(str, grid))
        raise ConfigError(
            f"--bins gives {cells} cells for the {len(grid):,} observation values of {task.name}; "
            f"at most {MOST_CELLS:,} fit, so "
            + f"use --bins {most} or fewer, or " * (most > 1)
            + "train a network in place of a Q-table"
        )
    return grid


def _layers_of(config: ResolvedConfig, outputs: int) -> Iterator[Description]:
    dense = [{"kind": "dense", "outputs": width} for width in config.hidden]
    for layer in (*map(convolutions.description_of, config.conv), *dense):
        if "outputs" not in layer:  # pooling
            yield layer
        elif config.layer_norm and layer["outputs"] == 1:
            raise ConfigError(
                "LayerNorm turns a layer of 1 unit or channel into a constant, so the network "
                "would see nothing; widen that layer, or use --no-layer-norm"
            )
        elif config.layer_norm:
            yield from (layer, {"kind": "layer_norm", "activation": config.activation})
        else:
            yield layer | {"activation": config.activation}
    yield {"kind": "dense", "outputs": outputs}


def _picture_of(task: Task, length: int) -> Picture:
    """The task's picture in a window of `length` observations, whose frames are stacked."""
    if not (picture := task.picture):
        raise ConfigError(
            f"--conv needs a picture or a grid, and {task.name} shows none; use --conv none"
        )
    if length == 1:
        return picture
    if picture.pieces > 1 and picture.pieces * picture.spacing != task.observations:
        raise ConfigError(f"{task.name} stacks its frames already, so leave out --history")
    spacing = task.observations // picture.pieces
    return dataclasses.replace(picture, pieces=length * picture.pieces, spacing=spacing)


def _module_inputs(task: Task, length: int, size: int) -> "Inputs":
    """A `Box` in its own shape, with a picture's `length` frames as channels; or else a vector."""
    from fastdqn.networks.modules import Inputs

    shape = (task.space or {}).get("shape")
    if shape and length == 1:
        return Inputs.of(shape, task.picture)
    if not shape or not task.looks_like_picture:
        return Inputs.of([size])._replace(has_actions=length > 1)
    picture = _picture_of(task, length)
    places = picture.places if picture.channels_last else picture.places.transpose(2, 0, 1)
    return Inputs(places, size, picture)


class Architecture:
    """A run's `network`, built from the descriptions `layers`; a table has none.

    For each atom, it has an output for each action and, if dueling, one for the state.
    `input_scale` and `unfused` are those of a user's module's `Translation`.
    """

    def __init__(self, config: ResolvedConfig, task: Task) -> None:
        outputs = (config.quantiles or 1) * (task.actions + config.dueling)
        inputs = history.window_size(config.history, task.observations, task.actions)
        self.grid, self._init = grid_of(config, task), config.init
        self.layers: list[Description] = []
        self.user: UserNetwork | None = None
        self.input_scale: float | None = None
        self.unfused = ""
        if self.grid:
            self.network = Network.of((math.prod(self.grid), outputs), table=True)
            return
        if config.network is None:
            self.layers = list(_layers_of(config, outputs))
            picture = _picture_of(task, config.history) if config.conv else None
        else:
            from fastdqn.networks import user_network

            taken = _module_inputs(task, config.history, inputs)
            ends = zip(task.bounds.T, (0, 1), strict=True)
            bounds = [history.for_window(end, config.history, task.actions, n) for end, n in ends]
            self.user = user_network.UserNetwork(
                config.network, taken, outputs, np.transpose(bounds)
            )
            made = self.user.translation(config.seed)
            self.layers, picture, _, self.input_scale, self.unfused = made
        try:
            self.network = Network.build(inputs, self.layers, picture)
        except ValueError as error:
            sides = "x".join(map(str, picture.shape[:2] if picture else ()))
            raise ConfigError(
                f"--conv {' '.join(config.conv)} cannot take the {sides} picture of {task.name}: "
                f"{error}"
            ) from error
        picks = task.frame_format and task.frame_format.picks
        if (
            picks
            and not self.input_scale
            and config.history == 1
            and type(self.network.layers[0]) is Dense
        ):
            self.network = self.network.with_lookup(picks)

    @property
    def described(self) -> dict[str, Any]:
        """The `layers` and the `picture`, in the plain values that a checkpoint holds."""
        picture = self.network.picture
        return {"layers": self.layers, "picture": picture and dataclasses.asdict(picture)}

    @property
    def notes(self) -> Iterator[str]:
        """Lines for the user, on how their module is run."""
        if self.unfused:
            yield f"the network trains by autograd on the torch backend, because {self.unfused}"
        if self.input_scale:
            yield "the network works on raw observations itself, so they are not scaled for it"

    def initial_weights(self, seed: int) -> np.ndarray:
        """The flat parameters of a new network: a user's module's own, or by `init`."""
        if not self.user:
            return initial_weights(self.network, self._init, seed)
        if (made := self.user.translation(seed)).layers != self.layers:
            raise ConfigError(f"--network {self.user.name} must give the same layers at each call")
        return made.weights


def takes_scales(network: Network) -> bool:
    """Whether its inputs can be scaled. One-hots that are looked up cannot."""
    return not isinstance(network.layers[0], Lookup)


def fold_scales(network: Network, flat: np.ndarray, center: np.ndarray, scale: np.ndarray) -> None:
    """Change the weights `flat` so that they give for `x` what they gave for scaled `x`."""
    weights, biases = network.layers[0].split(flat)
    weights *= scale[:, None]
    biases -= center @ weights


def initial_weights(network: Network, init: str, seed: int) -> np.ndarray:
    """Flat parameters that are drawn as `init` says. A table starts at zero."""
    flat, rng = np.zeros(network.size, np.float32), np.random.default_rng(seed)
    for layer in network.layers:
        weights, biases = layer.split(flat)
        if isinstance(layer, LayerNorm):
            weights[:] = 1
        elif not isinstance(layer, Dense | Convolution):
            continue
        elif init == "glorot":
            cells = math.prod(layer.window.kernel) if isinstance(layer, Convolution) else 1
            limit = math.sqrt(6 / (layer.inputs + cells * layer.outputs))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        else:
            for values in (weights, biases):
                values[:] = rng.uniform(-1, 1, values.shape) / math.sqrt(layer.inputs)
    return flat
