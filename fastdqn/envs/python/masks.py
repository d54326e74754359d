"""Where a Gymnasium environment keeps its action mask, and how to read it."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.policy import actions, spaces

KEY, METHOD = "action_mask", "action_masks"
KEPT = "_fastdqn_action_mask"  # the attribute in which a layer keeps its observation's mask
TURN_OFF = "--no-action-masks ignores the mask"

Source = Literal["method", "info", "observation"]
Reader = Callable[[Any, Any], Any]
"""From an observation and its info to the mask as the user gave it, or None."""


class JointActions:
    """The elements of a `Discrete`, `MultiDiscrete` or `MultiBinary` space, counted from 0."""

    def __init__(self, space: Any) -> None:
        self.description = actions.describe(space)
        self.elements: Any = (
            actions.elements(self.description)
            if self.description
            else range(int(space.start), int(space.start + space.n))
        )
        self.count = len(self.elements)

    def element(self, number: int) -> Any:
        """A Python int, or a new array."""
        return self.elements[number].copy() if self.description else self.elements[number]

    def number(self, element: Any) -> int:
        """The inverse of `element`, or -1 for anything outside the space."""
        with contextlib.suppress(TypeError, ValueError):
            if not self.description:
                return self.elements.index(int(np.asarray(element).item()))
            digits = np.ravel(element).astype(int) - np.ravel(self.description["start"])
            return int(np.ravel_multi_index(tuple(digits), np.ravel(self.description["nvec"])))
        return -1

    def legal(self, mask: Any) -> np.ndarray:
        """One environment's mask as `[count]` booleans, maybe the same array; or a `MaskError`."""
        return actions.joint_mask(mask, self.count, self.description, batched=False)


def in_mapping(value: Any) -> Any:
    """The mask in an info or an observation, or None."""
    return value.get(KEY) if isinstance(value, dict | Mapping) else None


def method_depth(env: gymnasium.Env[Any, Any]) -> int | None:
    """The depth of the outermost `action_masks()`. A wrapper's `__getattr__` does not count."""
    for depth, layer in reversed(list(enumerate(wrapper_stack(env)))):
        own = not depth or inspect.getattr_static(layer, METHOD, None) is not None
        if own and callable(getattr(layer, METHOD, None)):
            return depth
    return None


def start_in(description: spaces.Description) -> int | None:
    """Where an observation's `action_mask` begins in the flat observation, if it lies there."""
    offset = 0
    for name, leaf in spaces.leaves(description):
        if name == KEY and "shape" in leaf:
            return offset
        offset += spaces.flat_size(leaf)
    return None


def start_in_wrapped(
    env: gymnasium.Env[Any, Any], examples: Sequence[Any], masks: Sequence[np.ndarray]
) -> int | None:
    """`start_in` for `Discrete` actions, where wrappers have flattened or stacked the `Dict`.

    The newest frame comes last. None unless each of `examples` holds its one of `masks` there.
    """
    described = [spaces.describe(layer.observation_space) for layer in wrapper_stack(env)]
    inner = next((one for one in described[::-1] if start_in(one) is not None), None)
    if not inner or not masks:
        return None
    earlier = spaces.flat_size(described[-1]) - (frame := spaces.flat_size(inner))
    stop = earlier + (start_in(inner) or 0) + spaces.flat_size(dict(inner["dict"])[KEY])
    start, flatten = stop - len(masks[0]), spaces.flattener(described[-1])
    with contextlib.suppress(spaces.ObservationError):  # a simulator reports it
        shown = [flatten(example)[start:stop] for example in examples]
        if not earlier % frame and np.array_equal(shown, masks):
            return start
    return None


def _keeping(layer: Any, method: Any, *args: Any, **options: Any) -> Any:
    result = method(*args, **options)
    vars(layer)[KEPT] = in_mapping(result[0])
    return result


class Masks(NamedTuple):
    """How to read the masks of any copy of one environment."""

    source: Source
    actions: JointActions  # those that the mask is written for
    table: np.ndarray | None = None  # which of them each action is, if a wrapper translates
    depth: int | None = None  # of the layer whose observation has it, if wrappers then reshape that

    def prepare(self, env: gymnasium.Env[Any, Any]) -> None:
        """Let a new copy, which has all its wrappers, keep the masks that they would hide."""
        if self.depth is not None:
            layer = wrapper_stack(env)[self.depth]
            vars(layer).setdefault(KEPT, None)
            for name in ("reset", "step"):
                vars(layer)[name] = functools.partial(_keeping, layer, getattr(layer, name))

    def reader(self, env: gymnasium.Env[Any, Any]) -> Reader:
        """The reader for this copy."""
        if self.depth is not None:
            kept = next(vars(one) for one in wrapper_stack(env)[::-1] if KEPT in vars(one))
            return lambda *_: kept[KEPT]
        if self.source == "info":
            return lambda _, info: in_mapping(info)
        if self.source == "observation":
            return lambda observation, _: in_mapping(observation)
        layer = wrapper_stack(env)[method_depth(env) or 0]
        return lambda *_: layer.action_masks()

    def legal(self, mask: Any) -> np.ndarray:
        """What a reader gave, as a boolean for each of the outermost wrapper's actions."""
        legal = self.actions.legal(mask)
        return legal if self.table is None else legal[self.table]


class Walker:
    """Steps one environment for a probe, with legal actions only."""

    def __init__(self, env: gymnasium.Env[Any, Any], masks: Masks | None, reset: Any) -> None:
        """`reset` is what the environment's `reset` has just returned."""
        self.env, self.masks, self.actions = env, masks, JointActions(env.action_space)
        self.observation, self.info = reset
        self.episodes = 0
        self.step_seconds: list[float] = []

    def legal(self) -> np.ndarray:
        """Whether each action is legal now."""
        masks = self.masks
        if not masks or (mask := masks.reader(self.env)(self.observation, self.info)) is None:
            return np.ones(self.actions.count, bool)
        return masks.legal(mask)

    def take(self, number: int) -> bool:
        """Take action `number`, and return whether the episode has ended."""
        action, began = self.actions.element(number), time.perf_counter()
        self.observation, _, terminated, truncated, self.info = self.env.step(action)
        self.step_seconds.append(time.perf_counter() - began)
        return bool(terminated or truncated)

    def step(self, number: int) -> None:
        """Take legal action `number`, modulo their count, and reset after an episode's end."""
        legal = np.flatnonzero(self.legal()).tolist()
        if self.take(legal[number % len(legal)]):
            self.episodes += 1
            self.observation, self.info = self.env.reset()
