"""Settings that between them use every environment and option, on awkward sizes."""

from tests.algorithms import own_rules

BASE = {
    "num_envs": 37,
    "batch_size": 33,
    "hidden": (24, 100),
    "buffer_size": 37 * 9,
    "learning_starts": 0,
    "total_steps": 37 * 40,
    "updates_per_step": 1.0,
    "n_step": 3,
    "max_steps": 7,
    "max_hold": 3,
    "learning_rate": 1e-3,
    "optimizer_epsilon": 1e-3,  # keeps rounding in a tiny gradient from deciding a whole step
    "epsilon_start": 0.5,
}
_CHANGES = {
    "default": {},
    "one-env": {"num_envs": 1, "total_steps": 40, "buffer_size": 9, "env": "Flyer-v0", "n_step": 1},
    "plain": {"env": "CartPole-v1", "double": False, "advantage": 0.0, "loss": "huber"},
    "deep": {"env": "Acrobot-v1", "hidden": (16, 5, 70), "num_envs": 130, "batch_size": 150,
             "total_steps": 5200, "optimizer": "rmsprop"},
    "linear": {"hidden": (), "optimizer": "sgd", "updates_per_step": 0.4},
    "clipped": {"max_grad_norm": 0.05, "target_every": 100, "updates_per_step": 2.5},
    "tutorial": {"shaping": "mountaincar-tutorial", "target_every": 20, "target_unit": "episodes",
                 "epsilon_decay": 0.9, "env_params": ("gravity=0.002:0.003",)},
    "no-dueling": {"dueling": False},
    "munchausen": {"munchausen": True, "temperature": 0.1},
    "prioritized": {"prioritized": True},
    "quantiles": {"quantiles": 5},
    "sarsa": {"sarsa": True, "env": "CartPole-v1"},
    "rules": own_rules.ALL,
    "rainbow": {"dueling": True, "munchausen": True, "temperature": 0.1, "prioritized": True,
                "quantiles": 7, "max_grad_norm": 1.0, "env": "Flyer-v0",
                "deep_exploration": True},
}  # fmt: skip
NETWORK_CASES = {name: BASE | changes for name, changes in _CHANGES.items()}
CASES = NETWORK_CASES | {"table": BASE | {"tabular": True, "bins": (7, 5), "learning_rate": 0.3}}
