"""Double DQN on MountainCar in pure JAX, written to run under one `jax.jit`.

It is the strongest baseline that the project knows. Every setting is a constant at trace time, so
a part of the recipe that is switched off costs nothing.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from benchmarks.peers.jobs import Shape

Network = list[tuple[Array, Array]]

ACTIONS = 3
TIME_LIMIT = 200
# Columns of a replay row. LINKED: the action is greedy, and not the first of its episode.
OBS, NEXT_OBS = slice(0, 2), slice(2, 4)
ACTION, REWARD, DISCOUNT, LINKED = range(4, 8)


@dataclasses.dataclass(frozen=True)
class Recipe(Shape):
    """How to train. The defaults are fastdqn's base recipe; steps are summed over environments."""

    total_steps: int = 600 * 4096
    learning_starts: int = 100 * 4096  # every action before this is exploratory
    obs_center: Sequence[float] = (-0.3, 0.0)
    obs_scale: Sequence[float] = (1 / 0.9, 1 / 0.07)  # multiplies the centred observation
    reward_scale: float = 0.05
    gamma: float = 0.99
    n_step: int = 4  # a return is cut at a non-greedy action
    advantage: float = 0.0  # advantage learning (Bellemare et al. 2016)
    learning_rate: float = 5e-3
    final_learning_rate: float = 0.0  # reached linearly, at the last update
    polyak: float = 0.05  # per update
    max_hold: int = 30  # an exploratory action lasts 1 to this many steps (Dabney et al. 2021)
    epsilon_start: float = 1.0  # share of exploratory steps
    epsilon_end: float = 0.05
    exploration_fraction: float = 0.5
    precision: str = "float32"  # or "bfloat16": the factors of the products between hidden layers

    @property
    def slots(self) -> int:
        """Steps of all environments that the replay holds."""
        return max(self.n_step, self.buffer_size // self.num_envs)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Adam, with the learning rate's schedule."""
        updates = (self.total_steps - self.learning_starts) // self.cycle_steps * self.cycle[1]
        schedule = optax.linear_schedule(self.learning_rate, self.final_learning_rate, updates)
        return optax.adam(schedule)


class Learner(NamedTuple):
    """What an update changes."""

    online: Network
    target: Network
    moments: optax.OptState


class Actors(NamedTuple):
    """What a step of the environments changes."""

    obs: Array  # (num_envs, 2): position and velocity
    age: Array  # (num_envs,)
    action: Array  # (num_envs,): the latest
    hold: Array  # (num_envs,): further steps for which to repeat it
    replay: Array  # (slots * num_envs, 8)


class Agent(NamedTuple):
    """One seed's whole training state."""

    key: Array
    learner: Learner
    actors: Actors


def random_bits(key: Array, rows: int, columns: int) -> Array:
    """Hash a counter with MurmurHash3's finalizer; on a CPU, `jax.random.bits` slows acting."""
    offset, salt = jax.random.key_data(key)
    x = jnp.arange(rows * columns, dtype=jnp.uint32).reshape(rows, columns) + offset
    x = (x ^ x >> 16) * jnp.uint32(0x85EBCA6B) + salt
    x = (x ^ x >> 13) * jnp.uint32(0xC2B2AE35)
    return jnp.bitwise_xor(x, x >> 16)


def reset(uniform: Array) -> Array:
    """Return one start state for each uniform draw."""
    return jnp.stack([0.2 * uniform - 0.6, jnp.zeros_like(uniform)], -1)


def drive(obs: Array, action: Array) -> tuple[Array, Array]:
    """Return the next states of Gymnasium's MountainCar-v0, and which of them are terminal."""
    position, velocity = obs.T
    velocity += 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * position)
    velocity = velocity.clip(-0.07, 0.07)
    position = (position + velocity).clip(-1.2, 0.6)
    velocity = jnp.where(position > -1.2, velocity, velocity.clip(min=0))
    return jnp.stack([position, velocity], -1), (position >= 0.5) & (velocity >= 0)


def forward(recipe: Recipe, network: Network, obs: Array) -> Array:
    """Return the Q-values of raw observations."""
    x = (obs - jnp.array(recipe.obs_center)) * jnp.array(recipe.obs_scale)
    for depth, (weight, bias) in enumerate(network):
        x = jax.nn.relu(x) if depth else x
        kind = recipe.precision if 0 < depth < len(network) - 1 else "float32"
        x = jnp.dot(x.astype(kind), weight.astype(kind), preferred_element_type="float32") + bias
    return x


def value_of(q: Array, action: Array) -> Array:
    """Select by mask, which unlike a gather has no scatter for its gradient."""
    return jnp.where(action[:, None] == jnp.arange(ACTIONS), q, 0).sum(-1)


def initialize(recipe: Recipe, key: Array) -> Agent:
    """Return an untrained agent."""
    widths = (2, *recipe.hidden, ACTIONS)
    key, reset_key, *layer_keys = jax.random.split(key, len(widths) + 1)
    online = [
        (jax.nn.initializers.lecun_uniform()(layer_key, shape), jnp.zeros(shape[1]))
        for layer_key, shape in zip(layer_keys, itertools.pairwise(widths), strict=True)
    ]
    obs = reset(jax.random.uniform(reset_key, (recipe.num_envs,)))
    zeros = jnp.zeros(recipe.num_envs, int)
    replay = jnp.zeros((recipe.slots * recipe.num_envs, LINKED + 1))
    learner = Learner(online, online, recipe.optimizer.init(online))
    return Agent(key, learner, Actors(obs, zeros, zeros, zeros, replay))


def explore_chance(recipe: Recipe, step: Array) -> Array:
    """Return the chance of starting a hold that gives the scheduled share of exploratory steps."""
    span = recipe.exploration_fraction * recipe.total_steps / recipe.num_envs
    share = optax.linear_schedule(recipe.epsilon_start, recipe.epsilon_end, round(span))(step)
    share = jnp.where(step < recipe.learning_starts // recipe.num_envs, 1, share)
    return share / (share + (1 - share) * (1 + recipe.max_hold) / 2)


def act(recipe: Recipe, network: Network, actors: Actors, key: Array, step: Array) -> Actors:
    """Step every environment once, and store the transitions."""
    coin, start = (random_bits(key, 2, recipe.num_envs) >> 8) * 2.0**-24
    chance = explore_chance(recipe, step)
    # Below `chance` the coin is still uniform, so it also picks the action and its duration.
    choice = (coin / chance * ACTIONS * recipe.max_hold).astype(int)
    holding, exploring = actors.hold > 0, coin < chance
    greedy = forward(recipe, network, actors.obs).argmax(-1)
    action = jnp.where(holding, actors.action, jnp.where(exploring, choice % ACTIONS, greedy))
    hold = jnp.where(holding, actors.hold - 1, exploring * (choice // ACTIONS))

    obs, terminated = drive(actors.obs, action)
    reward = jnp.full(recipe.num_envs, -recipe.reward_scale)
    linked = (action == greedy) & (actors.age > 0)
    rows = jnp.column_stack([actors.obs, obs, action, reward, recipe.gamma * ~terminated, linked])
    first_row = step % recipe.slots * recipe.num_envs
    replay = lax.dynamic_update_slice_in_dim(actors.replay, rows, first_row, 0)

    running = ~terminated & (actors.age < TIME_LIMIT - 1)
    obs = jnp.where(running[:, None], obs, reset(start))
    return Actors(obs, running * (actors.age + 1), action, running * hold, replay)


def sample(recipe: Recipe, replay: Array, key: Array, steps: Array) -> Array:
    """Return (updates, batch_size, 8) rows, each extended to at most `n_step` transitions."""
    stored = jnp.minimum(steps, recipe.slots) * recipe.num_envs
    bits = random_bits(key, recipe.cycle[1], recipe.batch_size)
    index = (bits % stored.astype(bits.dtype)).astype(int)
    rows, unbroken = replay[index], jnp.array(True)
    for _ in range(recipe.n_step - 1):
        index = (index + recipe.num_envs) % len(replay)
        later = replay[index]
        unbroken &= (later[..., LINKED] > 0) & (index // recipe.num_envs != steps % recipe.slots)
        longer = rows.at[..., NEXT_OBS].set(later[..., NEXT_OBS])
        longer = longer.at[..., REWARD].add(rows[..., DISCOUNT] * later[..., REWARD])
        longer = longer.at[..., DISCOUNT].multiply(later[..., DISCOUNT])
        rows = jnp.where(unbroken[..., None], longer, rows)
    return rows


def update(recipe: Recipe, learner: Learner, rows: Array) -> Learner:
    """Take one gradient step on the Huber loss of a batch."""
    obs, action, next_obs = rows[:, OBS], rows[:, ACTION], rows[:, NEXT_OBS]
    best = forward(recipe, learner.online, next_obs).argmax(-1)
    future = value_of(forward(recipe, learner.target, next_obs), best)
    target = rows[:, REWARD] + rows[:, DISCOUNT] * future
    if recipe.advantage:
        q = forward(recipe, learner.target, obs)
        target += recipe.advantage * (value_of(q, action) - q.max(-1))

    def loss(network: Network) -> Array:
        return jnp.mean(optax.l2_loss(value_of(forward(recipe, network, obs), action), target))

    steps, moments = recipe.optimizer.update(jax.grad(loss)(learner.online), learner.moments)
    online = optax.apply_updates(learner.online, steps)
    return Learner(online, optax.incremental_update(online, learner.target, recipe.polyak), moments)


def train(recipe: Recipe, agent: Agent, first: Array, last: Array) -> Agent:
    """Run the cycles from `first` up to `last`. A cycle is some steps, then some updates."""
    steps = recipe.cycle[0]

    def collect(cycle: Array, agent: Agent) -> Agent:
        def one_step(offset: Array, actors: Actors) -> Actors:
            step = cycle * steps + offset
            key = jax.random.fold_in(agent.key, 2 * step)
            return act(recipe, agent.learner.online, actors, key, step)

        return agent._replace(actors=lax.fori_loop(0, steps, one_step, agent.actors))

    def collect_and_learn(cycle: Array, agent: Agent) -> Agent:
        agent = collect(cycle, agent)
        key = jax.random.fold_in(agent.key, 2 * cycle + 1)
        batches = sample(recipe, agent.actors.replay, key, (cycle + 1) * steps)
        learner, _ = lax.scan(lambda *xs: (update(recipe, *xs), None), agent.learner, batches)
        return agent._replace(learner=learner)

    if recipe.learning_starts:
        warm = jnp.clip(recipe.learning_starts // recipe.cycle_steps, first, last)
        agent, first = lax.fori_loop(first, warm, collect, agent), warm
    agent = lax.fori_loop(first, last, collect_and_learn, agent)
    return agent


def greedy_return(recipe: Recipe, network: Network, episodes: int, key: Array) -> Array:
    """Return the greedy policy's mean return, in the environment's own reward."""

    def one_step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        obs, running = state
        obs, terminated = drive(obs, forward(recipe, network, obs).argmax(-1))
        return (obs, running & ~terminated), running

    start = reset(jax.random.uniform(key, (episodes,))), jnp.ones(episodes, bool)
    return -lax.scan(one_step, start, length=TIME_LIMIT)[1].sum() / episodes
