"""Rejax's DQN, on gymnax's environments."""

from typing import Any

import jax
import rejax
from rejax.evaluate import evaluate

from benchmarks.peers.jax_loop import Loop, device, race
from benchmarks.peers.jobs import Goal, Result, UnsupportedError, Work, rate

# The `dqn` entries of configs/gymnax/ in Rejax 0.1.3's source distribution.
_COMMON = {
    "agent": "DuelingQNetwork",
    "agent_kwargs": {"activation": "swish"},
    "num_envs": 10,
    "buffer_size": 10_000,
    "fill_buffer": 1000,
    "batch_size": 100,
    "max_grad_norm": 10,
    "learning_rate": 1e-3,
    "num_epochs": 5,
    "total_timesteps": 100_000,
    "eval_freq": 2500,
    "eps_start": 1.0,
    "eps_end": 0.05,
    "exploration_fraction": 0.5,
    "gamma": 0.99,
    "ddqn": True,
}
PUBLISHED: dict[str, dict[str, Any]] = {
    "MountainCar-v0": {
        **_COMMON,
        "target_update_freq": 200,
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "learning_rate": 5e-3,
        "eval_freq": 1000,
        "gamma": 1.0,
    },
    "CartPole-v1": {**_COMMON, "buffer_size": 50_000, "fill_buffer": 5000, "polyak": 0.98},
    "Acrobot-v1": {**_COMMON, "target_update_freq": 200},
}


def _loop(dqn: rejax.DQN, seed: int) -> Loop[Any]:
    """The inner loop of `DQN.train`, which on its own cannot stop early or skip evaluations."""

    def run(state: Any, first: jax.Array, last: jax.Array) -> Any:
        return jax.lax.fori_loop(first, last, lambda _, state: dqn.train_iteration(state), state)

    return Loop(run, dqn.init_state, jax.random.PRNGKey(seed))


def throughput(**args: Any) -> Result:
    """Time training. Rejax samples without replacement, at a cost that grows with the replay."""
    work = Work(**args)
    steps, updates = work.cycle
    if steps > 1:
        raise UnsupportedError("Rejax updates after every step")
    dqn = rejax.DQN.create(
        env="MountainCar-v0",
        agent_kwargs={"activation": "relu"},
        num_envs=work.num_envs,
        batch_size=work.batch_size,
        num_epochs=updates,
        buffer_size=work.buffer_size,
        fill_buffer=0,
        eps_start=0.1,
        eps_end=0.1,
    )
    # `create` has no setting for the widths.
    loop = _loop(dqn.replace(agent=dqn.agent.clone(hidden_layer_sizes=tuple(work.hidden))), 0)
    return {
        "steps_per_second": work.num_envs * rate(loop.advance, work.seconds),
        "compile_seconds": loop.compile_seconds,
        "device": device(),
    }


def solve(settings: dict[str, Any] | None = None, **args: Any) -> Result:
    """Train with Rejax's published settings; `settings` overrides them, by Rejax's names."""
    goal = Goal(**args)
    if goal.env not in PUBLISHED:
        raise UnsupportedError(f"no settings for {goal.env}")
    dqn = rejax.DQN.create(env=goal.env, **PUBLISHED[goal.env] | (settings or {}))

    def greedy_return(state: Any, episodes: int, key: jax.Array) -> jax.Array:
        def act(obs: jax.Array, _: jax.Array) -> Any:  # Rejax's own policy keeps exploring
            return dqn.agent.apply(state.q_ts.params, obs[None]).argmax()

        return jax.numpy.mean(evaluate(act, key, dqn.env, dqn.env_params, episodes)[1])

    return race(
        goal,
        _loop(dqn, goal.seed),
        greedy_return,
        iteration_steps=dqn.num_envs,
        eval_every=dqn.eval_freq,
        total_steps=dqn.total_timesteps,
    )
