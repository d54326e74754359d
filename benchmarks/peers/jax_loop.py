"""Compile, advance and race a JAX training loop; shared by every peer that is built on JAX."""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax

from benchmarks.peers.jobs import Goal, Race, Result

State = TypeVar("State")


def device() -> str:
    """Name JAX's default device."""
    return str(jax.devices()[0].device_kind)


class Loop(Generic[State]):
    """A state, and the compiled function that advances it in place."""

    def __init__(
        self,
        run: Callable[[State, Any, Any], State],
        initialize: Callable[[jax.Array], State],
        key: jax.Array,
    ) -> None:
        """`run(state, first, last)` does the iterations from `first` up to `last`."""
        began = time.perf_counter()
        self.state: State = jax.block_until_ready(jax.jit(initialize)(key))
        self.iterations = 0
        self._run = jax.jit(run, donate_argnums=0).lower(self.state, 0, 0).compile()
        self.advance(0)  # the first call loads the code
        self.compile_seconds = time.perf_counter() - began

    def advance(self, count: int) -> None:
        """Run `count` more iterations, and wait for them."""
        first, self.iterations = self.iterations, self.iterations + count
        self.state = jax.block_until_ready(self._run(self.state, first, self.iterations))


def race(
    goal: Goal,
    loop: Loop[State],
    evaluate: Callable[[State, int, jax.Array], jax.Array],
    *,
    iteration_steps: int,
    eval_every: int,
    total_steps: int,
) -> Result:
    """Run a `solve` job. `evaluate(state, episodes, key)` is the greedy mean return."""
    score = jax.jit(evaluate, static_argnums=1)
    chunk, total = math.ceil(eval_every / iteration_steps), math.ceil(total_steps / iteration_steps)
    clock = Race(
        goal,
        lambda episodes, seed: float(score(loop.state, episodes, jax.random.key(seed))),
        loop.compile_seconds,
    )
    while loop.iterations < total:
        loop.advance(min(chunk, total - loop.iterations))
        if clock.check(loop.iterations * iteration_steps):
            break
    return {**clock.result(), "device": device()}
