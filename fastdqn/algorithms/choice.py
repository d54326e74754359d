"""From a config to its algorithm, and to the sizes of that one's buffers."""

import functools

from fastdqn.algorithms import history
from fastdqn.algorithms.acting import Acting
from fastdqn.algorithms.dqn import DQN
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.pqn import PQN
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.user_rules.rules import Rules
from fastdqn.config.settings import ResolvedConfig
from fastdqn.errors import ConfigError
from fastdqn.kernels import count_of
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.network import Network

ALGORITHMS = {"dqn": DQN, "pqn": PQN}


@functools.lru_cache(maxsize=32)
def describe(network: Network, acting: Acting, switches: Switches, rules: Rules) -> Learner:
    """The same `Learner` for the same arguments, so that seeds and trials trace nothing again."""
    return ALGORITHMS[switches.algorithm](network, acting, switches, rules)


def sizes_of(config: ResolvedConfig, actions: int) -> Sizes:
    """Those of a run on a task with this many actions."""
    c, earlier = config, config.history - 1
    if earlier and (c.n_step or 1) > history.most_steps(c.history, actions):
        raise ConfigError(f"with {actions:,} actions, --history or --n-step must be lower")
    if c.algorithm == "pqn":
        batch_size = min(c.batch_size, c.rollout_steps * c.num_envs)
        return Sizes(c.num_envs, batch_size, c.rollout_steps, c.rollout_steps, earlier)
    rows, window = count_of(c.buffer_size, c.num_envs), c.n_step + c.sarsa
    return Sizes(c.num_envs, c.batch_size, rows, window, earlier and earlier + window - 1)
