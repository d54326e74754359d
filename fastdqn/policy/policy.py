"""A trained policy: numpy in, numpy out, and no torch unless a user's module needs it."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastdqn.config import convolutions
from fastdqn.errors import ConfigError, unknown
from fastdqn.files import storage
from fastdqn.kernels.layers import Head, LayerNorm, Parameters, Sliding
from fastdqn.kernels.network import Network
from fastdqn.kernels.pictures import Picture
from fastdqn.policy import actions, encoding, heads, history, inference, spaces
from fastdqn.policy.history import History
from fastdqn.policy.info import PolicyInfo

_ILLEGAL = np.float32(-np.inf)


def _only(legal: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    return values if legal is None else np.where(legal, values, _ILLEGAL)


class Policy:
    """Greedy actions and their values, for raw observations.

    `trained` holds each layer's parameters as they were learned. `layers` holds those of `network`,
    which is the same but has one output for each action, in the environment's own reward.
    Both take `(observation - center) * scale`; `input_center` and `input_scale` are the same for a
    whole window. Their outputs rank the actions, but include the bonus by which the learner widened
    the gaps between them; `q_values` takes it off.
    """

    def __init__(
        self, trained: Sequence[Parameters], center: np.ndarray, scale: np.ndarray, info: PolicyInfo
    ) -> None:
        self.trained, self.info = list(trained), info
        self.center, self.scale = center.astype(np.float32), scale.astype(np.float32)
        self.input_center, self.input_scale = (
            history.for_window(values, info.history, info.actions, fill)
            for values, fill in ((self.center, 0), (self.scale, 1))
        )
        if info.layers and info.layers[0]["kind"] == "module":
            head = Head(info.atoms, info.dueling, info.reward_scale)
            only = {**info.layers[0], "outputs": info.actions, "head": head}
            self.layers, self.network = self.trained, Network.build(len(self.input_center), [only])
        else:
            weights, biases = (self._by_atom(array).mean(-2) for array in self.trained[-1])
            self.layers = [*self.trained[:-1], (weights, biases)]
            self.network = self._network_for(self.layers)
        self._scales = bool(self.center.any() or (self.scale != 1).any())
        self._flatten = spaces.flattener(info.space) if info.space else spaces.as_vectors

    def _network_for(self, layers: Sequence[Parameters]) -> Network:
        info, widths = self.info, (len(layers[0][0]), *(len(biases) for _, biases in layers))
        if not info.layers:
            return Network.of(widths, table=bool(info.grid))
        described = [*info.layers[:-1], {**info.layers[-1], "outputs": widths[-1]}]
        picture = Picture(**info.picture) if info.picture else None
        return Network.build(len(self.input_center), described, picture)

    @functools.cached_property
    def trained_network(self) -> Network:
        """The network that `trained` is for."""
        if not self.network.module:
            return self._network_for(self.trained)
        only = {**self.info.layers[0], "head": Head(1, False, 1.0)}
        return Network.build(len(self.input_center), [only])

    @functools.cached_property
    def _forward(self) -> inference.Forward:
        return inference.forward(self.network, self.layers)

    @functools.cached_property
    def _by_row(self) -> inference.Forward | None:
        """`_learned` for a `Discrete` observation, at the same cost however large its space is."""
        plain = "n" in (self.info.space or ()) and self.info.history == 1 and not self._scales
        return inference.by_row(self.network, self.layers) if plain else None

    def __getstate__(self) -> Any:
        return self.trained, self.center, self.scale, self.info

    def __setstate__(self, state: Any) -> None:
        Policy.__init__(self, *state)

    def scored(
        self, mean: float, interval: Sequence[float] | None, episodes: int, env_params: Any = None
    ) -> "Policy":
        """The same policy, with its mean return and that mean's 95% interval in `info.score`.

        `env_params` are those of the environment that scored it, if that is not the training one.
        """
        score = {"return": mean, "interval": interval and list(interval), "episodes": episodes}
        info = dataclasses.replace(self.info, score=score | {"env_params": env_params})
        return Policy(self.trained, self.center, self.scale, info)

    def history(self) -> History:
        """A new keeper of the window that `act` takes: without `--history`, the observation."""
        return History(self.info.history, self.actions, self._flatten)

    def _by_atom(self, outputs: np.ndarray) -> np.ndarray:
        """Raw outputs as `[..., atoms, actions]`. Being linear, it serves for weights too."""
        values = outputs.reshape(*outputs.shape[:-1], self.info.atoms, -1)
        if self.info.dueling:
            own, value = values[..., :-1], values[..., -1:]
            values = own + heads.dueling_baseline(value, own.sum(-1, keepdims=True), own.shape[-1])
        return values / np.float32(self.info.reward_scale)

    def _window(self, given: Any) -> np.ndarray:
        with contextlib.suppress(TypeError, ValueError):
            if (window := spaces.as_vectors(given)).shape[-1] == len(self.input_center):
                return window
        raise ConfigError(
            f"this policy takes a window of {self.info.history} observations: make history = "
            "policy.history(), and pass what history.reset(obs) or history.step(action, obs) gives"
        )

    def _flat(self, observation: Any) -> np.ndarray:
        flat = self._flatten(observation) if self.info.history == 1 else self._window(observation)
        if flat.shape[-1:] != self.input_center.shape:
            raise ConfigError(
                f"an observation has {len(self.center)} values here; got shape {flat.shape}"
            )
        if np.count_nonzero(np.isfinite(flat)) != flat.size:  # faster than `all`
            raise ConfigError("an observation holds NaN or an infinity, so no action is best")
        return flat

    def _inputs(self, flat: np.ndarray) -> np.ndarray:
        x = encoding.scaled(flat, self.input_center, self.input_scale) if self._scales else flat
        if not (grid := self.info.grid):
            return x
        if len(grid) < x.shape[-1]:  # a one-hot
            return x.argmax(-1)[..., None]
        return encoding.cell(list(np.moveaxis(x, -1, 0)), grid)[..., None]

    def _bonus(self, learned: np.ndarray) -> np.ndarray:
        """What advantage learning or Munchausen added to each of these `[..., actions]` values."""
        info, log_policy = self.info, learned - learned.max(-1, keepdims=True)
        if info.temperature:
            temperature = np.float32(info.temperature / info.reward_scale)
            odds = np.exp(log_policy / temperature)
            log_policy -= temperature * np.log(odds.sum(-1, keepdims=True))
            log_policy = log_policy.clip(np.float32(heads.LOWEST_LOG_POLICY / info.reward_scale))
        return np.float32(info.advantage) * log_policy

    @functools.cached_property
    def _observed_mask(self) -> tuple[slice, tuple[int, ...]]:
        """Where the action mask lies in a window of observations, and its shape."""
        info, shape = self.info, actions.observed_mask_shape(self.info)
        start = history.newest(info.history, len(self.center)).start + info.mask_start
        return slice(start, start + math.prod(shape)), shape

    def _legal(self, flat: np.ndarray, mask: Any, needed: bool = True) -> np.ndarray | None:
        """The legal actions by `mask`, or else by the observation; None if neither says."""
        info, rows = self.info, flat.shape[:-1]
        if mask is None and info.mask_start is not None:
            place, shape = self._observed_mask
            mask = flat[..., place].reshape(rows + shape)
        if mask is not None:
            return actions.checked_mask(mask, info.actions, info.action_space, rows)
        if info.masked and needed:
            raise actions.MaskError(
                "this policy was trained with action masks, so it needs mask=..., such as "
                'policy.act(obs, mask=info["action_mask"]) or mask=env.action_masks(); '
                "one trained with --no-action-masks does not"
            )
        return None

    def _learned(self, flat: np.ndarray) -> np.ndarray:
        if flat.ndim == 1:
            return self._forward(self._inputs(flat))
        return inference.in_blocks(self.network, lambda x: self._forward(self._inputs(x)), flat)

    def _flat_and_learned(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """If rows are looked up, the flat observations have no values."""
        if self._by_row and (rows := spaces.choices_in(self.info.space, observation)) is not None:
            return np.empty((*rows.shape, 0)), self._by_row(rows)
        flat = self._flat(observation)
        return flat, self._learned(flat)

    def _without_bonus(
        self, values: np.ndarray, means: np.ndarray, legal: np.ndarray | None
    ) -> np.ndarray:
        """`values` less the bonus that follows from `means`, and -inf for illegal actions."""
        if self.info.advantage:
            bonus = self._bonus(_only(legal, means))
            values = values - (bonus if legal is None else np.where(legal, bonus, 0))
        return _only(legal, values)

    def flat_q_values(self, flat: np.ndarray, legal: np.ndarray | None = None) -> np.ndarray:
        """`q_values` for flattened observations, and a bool for each action. Nothing is checked."""
        learned = self._learned(flat)
        return self._without_bonus(learned, learned, legal)

    def flat_act(self, flat: np.ndarray, legal: np.ndarray | None = None) -> Any:
        """The number of the greedy action, from 0, for the arguments of `flat_q_values`."""
        return _only(legal, self._learned(flat)).argmax(-1)

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each action's value: `[actions]` for one observation, `[batch, actions]` for a batch.

        An illegal action's is -inf. With no mask, its value is one that was never trained.
        """
        flat, learned = self._flat_and_learned(observation)
        legal = self._legal(flat, mask, bool(self.info.advantage))
        return self._without_bonus(learned, learned, legal)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy legal action, as the environment takes it; an array of them for a batch.

        `mask` has any form that `actions.joint_mask` reads. One mask may serve a whole batch.
        """
        (flat, learned), info = self._flat_and_learned(observation), self.info
        if info.masked or mask is not None:
            learned = _only(self._legal(flat, mask), learned)
        if info.action_space:
            return self.actions.take(learned.argmax(-1), 0)
        best = learned.argmax() if learned.ndim == 1 else learned.argmax(-1)
        return best + info.first_action if info.first_action else best

    @functools.cached_property
    def actions(self) -> np.ndarray:
        """The action that each entry of `q_values` is for, `[actions, *the space's shape]`."""
        if self.info.action_space:
            return actions.elements(self.info.action_space)
        return np.arange(self.info.actions) + self.info.first_action

    def quantiles(self, observation: Any, mask: Any = None) -> np.ndarray:
        """QR-DQN's quantiles of each action's return, `[..., actions, quantiles]`."""
        flat = self._flat(observation)
        legal = self._legal(flat, mask, bool(self.info.advantage))
        raw = inference.forward(self.trained_network, self.trained)(self._inputs(flat))
        learned, legal = self._by_atom(raw), None if legal is None else legal[..., None, :]
        return self._without_bonus(learned, learned.mean(-2, keepdims=True), legal).swapaxes(-1, -2)

    def describe(self) -> str:
        """The network's shape, in words. Policies with the same words can swap their weights."""
        info = self.info
        kind = "a dueling" if info.dueling else "a"
        quantiles = f" and {info.atoms} quantiles" if info.atoms > 1 else ""
        if info.grid:
            cells = "x".join(map(str, info.grid))
            return f"{kind} Q-table with {cells} cells, {info.actions} actions{quantiles}"
        window = f" on the last {info.history} observations" if info.history > 1 else ""
        if module := self.network.module:
            return f"{kind} module with {module.count:,} weights{quantiles}{window}"
        network, names = self.network, [str(self.network.inputs)]
        if network.picture:
            names = ["x".join(map(str, network.picture.shape))]
            names[0] += f"+{network.bypass}" if network.bypass else ""
        for number, layer in enumerate(network.layers):
            if isinstance(layer, Sliding):
                names.append(convolutions.text_of(info.layers[number]))
            else:
                names.append("norm" if isinstance(layer, LayerNorm) else str(layer.outputs))
        used = dict.fromkeys(layer.activation for layer in network.layers if layer.activation)
        kind += "" if used.keys() <= {"relu"} else f" {'/'.join(used)}"
        return f"{kind} network with layers {'-'.join(names)}{quantiles}{window}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `load` reads with nothing beside it."""
        arrays = {"center": self.center, "scale": self.scale}
        for number, (weights, biases) in enumerate(self.trained):
            arrays |= {f"weights.{number}": weights, f"biases.{number}": biases}
        storage.save(Path(path), "policy", arrays, dataclasses.asdict(self.info))


def locate(run: str | os.PathLike[str], checkpoint: str | int = "best") -> Path:
    """The file of a run's checkpoint. A path to a file stands for itself."""
    run = Path(run)
    if run.is_file():
        return run
    if not run.exists():
        raise ConfigError(f"{run} does not exist")
    found = {path.stem: path for path in sorted(run.glob(f"checkpoints/[!.]*{storage.SUFFIX}"))}
    found.pop("state", None)
    if not found:
        seeds = sorted(run.glob("seed-*"))
        advice = f"; name one of its seeds, such as {seeds[0]}" if seeds else ""
        raise ConfigError(f"{run} holds no policy{advice}")
    name = f"step-{checkpoint}" if str(checkpoint).isdigit() else str(checkpoint)
    if name not in found:
        raise unknown("checkpoint", name, found)
    return found[name]


def load(run: str | os.PathLike[str], checkpoint: str | int = "best") -> Policy:
    """The policy that a run reports, or its "last" one, or the one saved at a step."""
    with storage.opened(locate(run, checkpoint), "policy") as (file, info, _):
        depth = sum(name.startswith("weights.") for name in file.keys())  # noqa: SIM118
        trained = [
            (file.get_tensor(f"weights.{number}"), file.get_tensor(f"biases.{number}"))
            for number in range(depth)
        ]
        center, scale = file.get_tensor("center"), file.get_tensor("scale")
        policy = Policy(trained, center, scale, PolicyInfo(**info))
        if module := policy.network.module:  # it may take no observation but a real one
            if trained[0][0].shape != (module.count,):
                raise ValueError("its weights do not fit its module")
            inference.forward(policy.network, trained)
        elif policy.flat_q_values(policy.input_center).shape != (policy.info.actions,):
            raise ValueError("its layers do not give one value for each action")
        return policy
