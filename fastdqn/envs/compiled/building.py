"""Compiles a Gymnasium task's class, and checks it against the original before it is used."""

import contextlib
import itertools
import weakref
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled import driver, observing
from fastdqn.envs.compiled.comparison import Difference
from fastdqn.envs.compiled.compiler.images import Misfit
from fastdqn.envs.compiled.compiler.link import NotCompilable
from fastdqn.envs.compiled.compiler.memory import SHARED_WRITE
from fastdqn.envs.compiled.executable import Executable
from fastdqn.envs.compiled.local_classes import adopt_classes
from fastdqn.envs.compiled.oracle import Disagreement, Twins
from fastdqn.envs.compiled.simulator import CompiledSimulator
from fastdqn.envs.python import generators
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.env_group import nth_seed
from fastdqn.envs.python.factory import close_all
from fastdqn.envs.python.masks import Walker, method_depth
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.user.user_errors import describe
from fastdqn.policy import actions

COMPARED_COPIES, DIFFERING_COPIES, MOST_BYTES = 8, 64, 2**29
"""So many copies are made to see whether they differ after a reset. If they do, environments are
drawn from that many, or from as many as fit in the bytes. That many are also compared if the
constructor draws, since it may differ only now and then."""

CHECKED_STEPS, LONGEST_HOLD = 300, 8


def _mask_entries(
    task: PythonTask, env: gymnasium.Env[Any, Any], first: Any
) -> tuple[int, np.ndarray]:
    """The size of the environment's masks, and the entries of one that make each action legal."""
    masks = task.factory.masks
    assert masks
    if masks.depth is not None:
        raise NotCompilable(
            "a wrapper reshapes the observation that has the mask; write action_masks()"
        )
    own, walker = masks.actions, Walker(env, masks, first)
    if (mask := masks.reader(env)(walker.observation, walker.info)) is None:
        size = own.count
    else:
        size = sum(map(np.size, mask)) if isinstance(mask, tuple) else np.size(mask)
    form = actions.form_of((size,), own.count, own.description)
    entries = np.arange(own.count)[:, None]
    if own.description and form == "parts":
        counts = np.ravel(own.description["nvec"])
        entries = np.stack(np.unravel_index(entries[:, 0], counts), 1) + counts.cumsum() - counts
    elif form != "joint":
        raise NotCompilable("this form of mask is not supported; give one entry for each action")
    return size, entries if masks.table is None else entries[masks.table]


def _interface(
    task: PythonTask, env: gymnasium.Env[Any, Any], first: Any
) -> type[driver.Interface]:
    frames, masks = task.frame_format, task.factory.masks

    class Interface(driver.Interface):
        plan = observing.frame_plan(task.description, frames)
        words, mask_word = frames.words, frames.observation_words
        actions, first_action, threshold = task.actions, task.first_action, task.threshold
        elements = task.action_elements if task.action_space else None
        mask_source = masks and masks.source
        if masks:
            mask_depth = len(wrapper_stack(env)) - 1 - (method_depth(env) or 0)
            mask_size, mask_entries = _mask_entries(task, env, first)

    return Interface


class Build:
    """The `executable` of a task's environment. Making one raises `NotCompilable`.

    Its images are of Python objects that have had their first, seeded reset. Those live on as
    the `twins` of compiled lanes.
    """

    def __init__(self, task: PythonTask) -> None:
        self._task, self._envs = task, list[gymnasium.Env[Any, Any]]()
        self.close = weakref.finalize(self, close_all, self._envs, quietly=True)
        try:
            with generators.PrivateStates(task.factory.shared_rngs, 0):
                self._build()
        except BaseException as error:
            self.close()
            if isinstance(error, NotCompilable) or not isinstance(error, Exception):
                raise
            # Python can step it, or else says what to do about it.
            raise NotCompilable(f"copying and checking it failed: {describe(error)}") from error

    def _new_copy(self) -> tuple[gymnasium.Env[Any, Any], Any]:
        """An environment, and what its first reset returned."""
        factory, seed = self._task.factory, nth_seed(1, self._made)
        generators.seed_all(factory.shared_rngs, seed, salt=2)
        self._made += 1
        with generators.watching(factory.shared_rngs, drawn := list[Any]()):
            self._envs.append(env := factory.make(training=True))
        self._constructor_draws = bool(drawn or generators.own_generators(env))
        first = factory.seeded_reset(env, seed)
        adopt_classes(env, self._envs[0])
        return env, first

    def _compile(self, interface: type[driver.Interface]) -> None:
        self.executable = Executable(driver.advance, self._envs, interface)
        self._twins: dict[int, Twins] = {}
        self._turns = itertools.cycle(range(len(self._envs)))
        try:
            self._play_at_random()
        except Disagreement as error:
            what = "it failed" if error.both_raised else "compiled, it differed from Python"
            raise NotCompilable(f"{what} {error}") from error

    def _build(self) -> None:
        self._made = 0
        self._compile(interface := _interface(self._task, *self._new_copy()))
        size = self.executable.shared.nbytes + self.executable.images[0].words().nbytes
        many = max(COMPARED_COPIES, min(DIFFERING_COPIES, MOST_BYTES // size))
        if self._copies_differ(many if self._constructor_draws else COMPARED_COPIES):
            close_all(self._envs, quietly=True)
            self._envs.clear()
            for _ in range(many):
                self._new_copy()
            self._compile(interface)

    def _copies_differ(self, count: int) -> bool:
        """Whether other copies, given the same random numbers, reset to another state."""
        executable = self.executable
        for number in range(1, count):
            env = self._new_copy()[0]
            if number == 1:
                with contextlib.suppress(Misfit):
                    if executable.writer.changed_objects(
                        env, executable.kind
                    ) & executable.writer.changed_objects(self._envs[0], executable.kind):
                        raise NotCompilable(SHARED_WRITE)
            if not self._resets_like_first_image(env):
                return True
            close_all([self._envs.pop()], quietly=True)
        return False

    def _resets_like_first_image(self, env: gymnasium.Env[Any, Any]) -> bool:
        try:
            (twins := Twins(self._task, self.executable, env, 0)).advance()
            twins.compare_state(with_shared=True)
        except (Disagreement, Difference):
            return False
        return True

    def starts_afresh(self) -> bool:
        """Whether all copies are alike, and a reset leaves no trace of the episodes so far."""
        self._twins.clear()
        env, *others = self._envs  # twice, since a count that wraps around may match once
        return not others and all(self._resets_like_first_image(env) for _ in range(2))

    def _play_at_random(self) -> None:
        twins, rng = self.next_twins(), np.random.default_rng(0)
        simulator = CompiledSimulator(twins.lanes, twins.advance)
        simulator.reset()
        for step in range(CHECKED_STEPS):
            if step < CHECKED_STEPS // 2 or not step % LONGEST_HOLD:
                action = rng.integers(self._task.actions, size=1)
            mask = simulator.mask
            simulator.step(action if mask is None else actions.legal_or_redrawn(action, mask, rng))

    def next_twins(self) -> Twins:
        """Those of each image in turn."""
        if (number := next(self._turns)) not in self._twins:
            self._twins[number] = Twins(self._task, self.executable, self._envs[number], number)
        return self._twins[number]
