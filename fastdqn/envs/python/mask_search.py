"""Finds an environment's action mask, and what the wrappers above it do to actions.

A mask speaks of the actions of the layer that made it. To see what a wrapper further out makes of
an action, the action is caught on its way in, before the environment could take it.
"""

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FilterObservation, TransformObservation

from fastdqn.envs.python import masks
from fastdqn.envs.python.attributes import is_stock, replaced, wrapper_stack
from fastdqn.envs.python.hosted_task import check_action_space
from fastdqn.envs.python.masks import JointActions, Masks, Walker, in_mapping
from fastdqn.envs.python.wrapper_probe import numbers_in
from fastdqn.errors import ConfigError
from fastdqn.policy.actions import MaskError

MOST_TRIED = 64  # of the legal actions, in each state


class _Caught(BaseException):  # which no wrapper's `except Exception` stops
    pass


def _catch(action: Any) -> None:
    raise _Caught(action)


def _same(first: Any, second: Any) -> bool:
    """Whether two masks hold the same values, in any type and shape."""
    return (first is None) == (second is None) and np.array_equal(
        numbers_in(first), numbers_in(second), equal_nan=True
    )


def _only_reshapes(wrapper: Any) -> bool:
    """Whether a wrapper may flatten, stack or delay an observation's mask, but never writes one."""
    return is_stock(wrapper) and type(wrapper) not in (FilterObservation, TransformObservation)


class MaskSearch:
    """Call `look` in each state of a probe, inside `watching`. Then `masks` is the result."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env, self._stack = env, wrapper_stack(env)
        self._outer = JointActions(env.action_space)
        self._given: dict[int, dict[str, Any]] = {}  # the masks that each layer last returned
        self._source: masks.Source | None = None
        self._depth = 0  # of the layer that makes the mask
        self._tables: list[np.ndarray] = []
        self._unchanged: list[float] = []
        self._noisy = self._reshaped = False
        self.masks: Masks | None = None
        self.in_observation = True
        """Whether the observation always held the very mask."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Note what each layer returns."""

        def noting(depth: int, method: Any) -> Any:
            @functools.wraps(method)  # Gymnasium's checker reads the signature
            def call(*args: Any, **options: Any) -> Any:
                result = method(*args, **options)
                given = {"observation": in_mapping(result[0]), "info": in_mapping(result[-1])}
                self._given[depth] = copy.deepcopy(given)
                return result

            return call

        with contextlib.ExitStack() as undo:
            undo.callback(lambda: self.masks and self.masks.prepare(self._env))
            for depth, layer in enumerate(self._stack):
                for name in ("reset", "step"):
                    undo.enter_context(replaced(layer, name, noting(depth, getattr(layer, name))))
            yield

    def _made(self, source: str) -> tuple[int, Any]:
        """The depth of the last layer that wrote or dropped this source's mask, and that mask."""
        made = [self._given.get(n, {}).get(source) for n in range(len(self._stack))]
        depth = self._depth
        for above in range(depth + 1, len(made)):
            passes = source == "observation" and _only_reshapes(self._stack[above])
            if not passes and not _same(made[above], made[above - 1]):
                depth = above
        return depth, made[depth]

    def look(self, walker: Walker) -> None:
        """Learn from the walker's present state, and tell it how to read masks."""
        outermost = self._given[len(self._stack) - 1]
        if not self._source:
            if (depth := masks.method_depth(self._env)) is not None:
                self._source, self._depth = "method", depth
            elif self._made("observation")[1] is not None:
                self._source = "observation"
            elif outermost["info"] is not None:
                self._source = "info"
            else:
                return
        if self._source != "method":
            depth, made = self._made(self._source)
            if depth != self._depth:
                self._depth, self._tables, self._unchanged = depth, [], []
            self._reshaped |= self._source == "observation" and not _same(
                made, outermost["observation"]
            )
            if self._reshaped:
                vars(self._stack[depth])[masks.KEPT] = made
        plain = Masks(self._source, self._outer, depth=self._depth if self._reshaped else None)
        if (mask := plain.reader(self._env)(walker.observation, walker.info)) is None:
            return
        walker.masks = self.masks = self._interpreted(plain, copy.deepcopy(mask))
        try:
            shown = self._outer.legal(outermost["observation"])
            self.in_observation &= np.array_equal(shown, walker.legal())
        except (MaskError, TypeError, ValueError):
            self.in_observation = False

    def _arrivals(self, inner: JointActions, numbers: Iterable[int]) -> np.ndarray:
        """What each of these actions is when it reaches the mask's layer, or -1."""
        arrived = []
        with replaced(self._stack[self._depth], "step", _catch):
            for number in numbers:
                arrived.append(-1)
                try:
                    with contextlib.suppress(Exception):
                        self._env.step(self._outer.element(int(number)))
                except _Caught as caught:
                    arrived[-1] = inner.number(caught.args[0])
        return np.array(arrived)

    def _interpreted(self, plain: Masks, mask: Any) -> Masks | None:
        """How to read `mask`; None if the wrappers' actions have no fixed meaning under it."""
        space = self._stack[self._depth].action_space
        suspects = [
            wrapper
            for wrapper in self._stack[self._depth + 1 :]
            if not is_stock(wrapper) or isinstance(wrapper, gymnasium.ActionWrapper)
        ]
        try:
            check_action_space("", space)
            legal = np.flatnonzero((inner := JointActions(space)).legal(mask))[:MOST_TRIED]
        except ConfigError:  # then it can only be meant for the outermost actions
            self._outer.legal(mask)
            return plain
        if not suspects or not len(legal):
            return (self.masks or plain)._replace(depth=plain.depth)
        if space == self._env.action_space:
            tries = np.array([self._arrivals(inner, legal) for _ in range(4)])
            self._unchanged.append(float((tries == legal).mean()))
            self._noisy |= bool((tries != tries[0]).any())  # as sticky actions are
            if min(self._unchanged) == 1 or (self._noisy and np.mean(self._unchanged) > 0.5):
                return plain
        self._tables.append(table := self._arrivals(inner, range(self._outer.count)))
        if table.min() >= 0 and all(np.array_equal(table, other) for other in self._tables):
            return plain._replace(actions=inner, table=table)
        return None

    def remarks(self) -> tuple[str, ...]:
        """A line for the user, if a mask was found that cannot be used."""
        if self.masks or not self._tables:
            return ()
        names = [type(one).__name__ for one in self._stack[self._depth + 1 :] if not is_stock(one)]
        return (
            f"left out the action mask, since {' or '.join(names) or 'a wrapper'} changes what "
            "actions mean from step to step; give that wrapper its own action_masks()",
        )
