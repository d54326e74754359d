"""gymnax's environments, on JAX's default device."""

import itertools
from typing import Any

import gymnax
import jax

from benchmarks.peers.jax_loop import Loop, device
from benchmarks.peers.jobs import STEP_SECONDS, Result, UnsupportedError, rate


def step(env: str, num_envs: int, seconds: float = STEP_SECONDS) -> Result:
    """Time one compiled step called from Python, and many steps inside one compiled loop."""
    if env not in gymnax.registered_envs:
        raise UnsupportedError(f"gymnax has no {env}")
    task, params = gymnax.make(env)
    actions = jax.random.randint(jax.random.key(0), (16, num_envs), 0, task.num_actions)

    def transition(carry: Any, action: jax.Array) -> Any:
        key, step_key = jax.random.split(carry[0])
        keys = jax.random.split(step_key, num_envs)
        obs, state, reward, done, _ = jax.vmap(task.step, (0, 0, 0, None))(
            keys, carry[1], action, params
        )
        return key, state, (obs, reward, done)  # carried, or the compiler would drop them

    def reset(key: jax.Array) -> Any:
        _, state = jax.vmap(task.reset, (0, None))(jax.random.split(key, num_envs), params)
        return transition((key, state), actions[0])

    def run(carry: Any, first: jax.Array, last: jax.Array) -> Any:
        return jax.lax.fori_loop(
            first, last, lambda i, carry: transition(carry, actions[i % len(actions)]), carry
        )

    loop = Loop(run, reset, jax.random.key(1))
    one_step, rows = jax.jit(transition, donate_argnums=0), itertools.cycle(actions)

    def from_python(count: int) -> None:
        for action in itertools.islice(rows, count):
            loop.state = one_step(loop.state, action)
        jax.block_until_ready(loop.state)

    scanned = num_envs * rate(loop.advance, seconds)
    from_python(len(actions))  # `rows` slices the actions on its first pass
    return {
        "steps_per_second": num_envs * rate(from_python, seconds),
        "scanned_steps_per_second": scanned,
        "device": device(),
    }
