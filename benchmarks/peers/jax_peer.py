"""The project's own JAX DQN, on JAX's default device."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import jax

from benchmarks.peers import jax_dqn
from benchmarks.peers.jax_loop import Loop, device, race
from benchmarks.peers.jobs import Goal, Result, UnsupportedError, Work, rate


def _loop(recipe: jax_dqn.Recipe, seed: int, num_seeds: int = 1) -> Loop[jax_dqn.Agent]:
    initialize = functools.partial(jax_dqn.initialize, recipe)
    train = functools.partial(jax_dqn.train, recipe)
    key = jax.random.key(seed)
    if num_seeds == 1:
        return Loop(train, initialize, key)
    keys = jax.random.split(key, num_seeds)
    return Loop(jax.vmap(train, (0, None, None)), jax.vmap(initialize), keys)


def throughput(
    num_seeds: int = 1, precisions: Sequence[str] = ("float32",), rounds: int = 1, **args: Any
) -> Result:
    """Time training. `num_seeds` agents run under `jax.vmap`, and their steps are summed.

    The result is for the best of `precisions`: the median of `rounds` that share the seconds.
    """
    seconds = Work(**args).seconds
    args.pop("seconds", None)
    recipe = jax_dqn.Recipe(
        **args,
        learning_starts=0,
        n_step=1,
        max_hold=1,
        epsilon_start=0.1,
        epsilon_end=0.1,
        learning_rate=1e-3,
        final_learning_rate=1e-3,
    )
    loops = [_loop(dataclasses.replace(recipe, precision=p), 0, num_seeds) for p in precisions]
    rates = [[rate(loop.advance, seconds / rounds) for loop in loops] for _ in range(rounds)]
    best = max(map(statistics.median, zip(*rates, strict=True)))
    return {
        "steps_per_second": num_seeds * recipe.cycle_steps * best,
        "compile_seconds": loops[0].compile_seconds,
        "device": device(),
    }


def solve(eval_every: int = 10 * 4096, **args: Any) -> Result:
    """Train on MountainCar. Any field of `jax_dqn.Recipe` is an argument too."""
    names = [field.name for field in dataclasses.fields(jax_dqn.Recipe) if field.name in args]
    recipe = jax_dqn.Recipe(**{name: args.pop(name) for name in names})
    goal = Goal(**args)
    if goal.env != "MountainCar-v0":
        raise UnsupportedError(f"the JAX DQN has no {goal.env}")

    def evaluate(agent: jax_dqn.Agent, episodes: int, key: jax.Array) -> jax.Array:
        return jax_dqn.greedy_return(recipe, agent.learner.online, episodes, key)

    return race(
        goal,
        _loop(recipe, goal.seed),
        evaluate,
        iteration_steps=recipe.cycle_steps,
        eval_every=eval_every,
        total_steps=recipe.total_steps,
    )
